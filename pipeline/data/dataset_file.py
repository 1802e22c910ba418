"""A `.toml` file that says where a dataset is, and how to read it."""

import tomllib
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.columns import KNOWN_NAMES
from memefuse.pipeline.data.formats.limits import read_manifest
from memefuse.pipeline.data.tables import decode_text
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

_TEXT = (str, "text in quotes")
_KINDS: dict[str, tuple[Any, str]] = {
    "path": _TEXT,
    "images": _TEXT,
    **{f"{role}_column": _TEXT for role in KNOWN_NAMES},
    "hateful": (list | str | int, "a list of labels"),
    "multiclass": (bool, "true or false"),
}


class ShippedFolder(str):
    """The `images` of a file that may have come with the data. The user did not name it."""


def is_dataset_file(path: str | Path) -> bool:
    return str(path).lower().endswith(".toml") and expand(path).is_file()


def read_dataset_file(path: str | Path) -> dict[str, Any]:
    """The file's keys, as arguments of `read_dataset`. Paths are relative to its folder."""
    path = expand(path).absolute()
    try:
        keys = tomllib.loads(decode_text(path, read_manifest(path, path)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    for key, value in keys.items():
        if key not in _KINDS:
            raise InputError(
                f"{path}: no key {key!r} for a dataset. The keys are {listing(_KINDS)}."
            )
        if not isinstance(value, _KINDS[key][0]):
            raise InputError(f"{path}: {key} must be {_KINDS[key][1]}.")
    if "path" not in keys:
        raise InputError(f'{path} does not say where the dataset is. Add path = "FOLDER".')
    for key in {"path", "images"} & keys.keys():
        keys[key] = path.parent / expand(keys[key])
    if is_dataset_file(keys["path"]) or not keys["path"].exists():
        raise InputError(f"{path}: no dataset at {keys['path']}. Mend its path.")
    if "images" in keys:
        own, data, images = (p.resolve() for p in (path.parent, keys["path"], keys["images"]))
        is_with_data = data.is_relative_to(own) or own.is_relative_to(data)
        if is_with_data and not images.is_relative_to(own):
            keys["images"] = ShippedFolder(images)
    if "hateful" in keys:
        labels = keys["hateful"] if isinstance(keys["hateful"], list) else [keys["hateful"]]
        keys["hateful"] = list(map(str, labels))
    return keys
