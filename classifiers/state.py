"""A trained head's state: JSON facts and named arrays, and the two files that hold them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from memefuse.classifiers.errors import HeadError

FORMAT = 4
MODEL_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"

Arrays = dict[str, NDArray[Any]]


def write_state(folder: Path, record: dict[str, Any], arrays: Arrays) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MODEL_FILE).write_text(json.dumps({"format": FORMAT, **record}, indent=2) + "\n")
    (folder / WEIGHTS_FILE).write_bytes(save(arrays))


def read_state(folder: Path) -> tuple[dict[str, Any], Arrays]:
    record = json.loads((folder / MODEL_FILE).read_bytes())
    if (version := record.pop("format")) > FORMAT:
        raise HeadError(f"{folder} has model format {version}. Upgrade memefuse.")
    try:
        return record, load_file(folder / WEIGHTS_FILE)
    except SafetensorError as error:
        raise HeadError(f"{folder / WEIGHTS_FILE} is damaged. Train it again.") from error


def select_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays whose names start with a prefix such as "seed0/", named without it."""
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def pack_json(value: object) -> NDArray[np.uint8]:
    """Encode JSON data as an array, to keep long values out of the readable `model.json`.

    Args:
        value: Any data that JSON can hold, such as a vocabulary.

    Returns:
        The JSON text's bytes, of shape (length,).
    """
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack_json(packed: NDArray[np.uint8]) -> Any:
    """Decode the result of `pack_json`.

    Args:
        packed: The JSON text's bytes, of shape (length,).

    Returns:
        The data.
    """
    return json.loads(packed.tobytes())
