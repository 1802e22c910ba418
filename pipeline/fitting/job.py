"""What the `fit` commands share: splits of texts, and checks of settings and output folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from memefuse.cache import write_json
from memefuse.classifiers.blocks import Integers
from memefuse.features.fitted import WEIGHTS_FILE, read_checkpoint_json
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.ownership import STATE, read_own, require_own, starts_as
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.runs.run_folder import METRICS_FILE, Run

STATE_FILE = "training.safetensors"

Settings = TypeVar("Settings", bound=BaseModel)


class Split(NamedTuple):
    """Texts with their class indices."""

    texts: list[str]
    y: Integers

    @classmethod
    def of(cls, pairs: Sequence[tuple[str, int]]) -> Self:
        return cls([text for text, _ in pairs], np.array([label for _, label in pairs], int))


def check_settings(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {first['msg'].lower()}.") from error


def claim_folder(out: str | Path | None, stage: str, description_file: str) -> Path:
    """The output folder. It is refused if writing the model there would replace a user's files."""
    folder = expand(out or Path("models", stage)).absolute()
    require_folder(folder, "--out", writable=True)
    if not read_own(folder / description_file, "training"):
        # An interruption may have left the weights without their description.
        weights = [] if starts_as(folder / STATE_FILE, STATE) else [WEIGHTS_FILE]
        for name in (description_file, *weights, METRICS_FILE):
            require_own(folder / name)
    return folder


def is_fitted(path: Path, description: BaseModel, what: str) -> bool:
    """Whether `path` already holds this description. If it holds another, that is an error."""
    if path.exists() and read_checkpoint_json(path, type(description), what) != description:
        raise InputError(
            f"{path.parent} holds {what} from another corpus, another backbone or other settings. "
            "Remove it, or choose another --out."
        )
    return path.exists()


def finish(folder: Path, **metrics: Any) -> Run:
    write_json(folder / METRICS_FILE, metrics)
    return Run(folder, metrics)
