"""What the `fit` commands share: their settings, splits of texts, and checks of output folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from memefuse.cache import write_json
from memefuse.classifiers.blocks import Integers
from memefuse.features.captions.checkpoint import MOST_WORDS
from memefuse.features.fitted import WEIGHTS_FILE, read_checkpoint_json
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.ownership import STATE, read_own, require_own, starts_as
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.runs.run_folder import METRICS_FILE, Run

_SEED = Field(
    0, ge=0, lt=2**31, description="The random seed for initialisation, batch order and dropout."
)

STATE_FILE = "training.safetensors"

Settings = TypeVar("Settings", bound=BaseModel)


# Each setting is a flag, with its description as the help.
class CaptionerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(8, ge=1, description="Passes over the training captions.")
    width: int = Field(
        256,
        ge=1,
        le=4096,
        description="The size of the word embeddings and of the projected image features.",
    )
    hidden: int = Field(384, ge=1, le=4096, description="The hidden size of each LSTM.")
    words: int = Field(
        MOST_WORDS, ge=1, le=MOST_WORDS, description="The most words in the vocabulary."
    )
    min_count: int = Field(
        5, ge=1, description="Leave words that occur fewer times than this out of the vocabulary."
    )
    captions_per_step: int = Field(96, ge=1, description="The training batch size, in captions.")
    learning_rate: float = Field(0.002, gt=0, description="The peak learning rate of AdamW.")
    seed: int = _SEED


class AdapterSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(2, ge=1, description="Passes over the training texts.")
    rank: int = Field(8, ge=1, le=256, description="The rank of each layer's LoRA update.")
    texts_per_step: int = Field(16, ge=1, description="The training batch size, in texts.")
    learning_rate: float = Field(0.0004, gt=0, description="The peak learning rate of AdamW.")
    seed: int = _SEED


class HateAdapterSettings(AdapterSettings):
    epochs: int = Field(2, ge=1, description="Passes over the training texts, each with new noise.")
    texts_per_step: int = Field(32, ge=1, description="The training batch size, in texts.")
    learning_rate: float = Field(0.0006, gt=0, description="The peak learning rate of AdamW.")
    max_words: int = Field(40, ge=1, description="Leave longer texts out of training.")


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
