"""The contract that every extractor keeps."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_origin

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from memefuse.features.errors import ModelError as ModelError

if TYPE_CHECKING:
    from memefuse.features.device import Device

# One meme as an extractor reads it: "image" is an RGB PIL image, "text" a string, and each of
# its `sources` that meme's row of an earlier stage's column.
Inputs = Mapping[str, Any]
# An array of (batch, ...), or a (length, ...) array per meme where lengths differ.
Columns = dict[str, NDArray[Any] | list[NDArray[Any]]]
# What decides a stage's features, whatever the precision: its extractor, settings and weights.
Signature = Mapping[str, Any]

FOLDER_MARK = "folder@"  # Starts the name of weights that a folder holds.
HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class PreparePicture:
    """A `prepare` that reads the picture alone, and so can run in the process that decodes it.

    `transform` and its result must survive pickling. Its result should be small.
    """

    transform: Callable[[Any], Any]
    # Whether it keeps the aspect ratio, and pictures of one shape are quicker together.
    by_shape: bool = False

    def __call__(self, inputs: Inputs) -> Any:
        return self.transform(inputs["image"])


@dataclass(frozen=True)
class Encoder:
    """A loaded model. Calling it on a batch of inputs gives their columns.

    The two halves are apart so that `prepare`, which takes one meme and is thread-safe, can
    run in workers ahead of `run`, which takes a batch of its results.
    """

    prepare: Callable[[Inputs], Any]
    run: Callable[[Sequence[Any]], Columns]
    # A meme's padded length, where batching memes of like length saves work.
    length: Callable[[Inputs], int] | None = None
    # What the user should hear about, such as texts that were cut, and how often it happened.
    notes: Counter[str] = field(default_factory=Counter)
    # What a reader of the columns needs, such as the names of classes. It is stored with them.
    legend: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int | None = None  # If the device's own does not suit it.
    # Whether `run` may be called from several threads, which lets batches overlap.
    thread_safe: bool = False

    def __call__(self, batch: Sequence[Inputs]) -> Columns:
        return self.run([self.prepare(inputs) for inputs in batch])


class Extractor(BaseModel, ABC):
    """Frozen settings for one model. Every field that is not None is part of the cache key."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    # Raise the version whenever the same settings would give other values.
    version: ClassVar[int] = 1
    reads: ClassVar[tuple[str, ...]]
    # Columns of (batch, width) float32, which a head gets when it is given the stage's name.
    vectors: ClassVar[tuple[str, ...]] = ("embedding",)
    # Other columns that are always given, such as boxes or a caption.
    details: ClassVar[tuple[str, ...]] = ()
    # Large columns of (length, width) per meme. Unless they are details, only on request.
    sequences: ClassVar[tuple[str, ...]] = ()
    # Small columns that only warnings read. They are given on request, and a row may lack them.
    remarks: ClassVar[tuple[str, ...]] = ()
    # The settings that say which weights to use. Their content is in the key, and not their text.
    weight_settings: ClassVar[tuple[str, ...]] = ("model", "revision")
    # Other settings that describe the model, and so are not inherited when a recipe swaps it.
    model_facts: ClassVar[tuple[str, ...]] = ()
    # Settings that decide only warnings, and so are not in the key.
    warning_settings: ClassVar[tuple[str, ...]] = ()
    # Whether it is one transformer, whose first output is its embedding. Others stay exact.
    has_int8: ClassVar[bool] = False
    remedy: ClassVar[str] = (
        "Check its name and the connection to huggingface.co, or set the stage's `model` in a "
        "recipe to a folder that holds it."
    )

    model: str = Field(min_length=1)  # A Hugging Face repository or a folder.
    revision: str | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _list_as_tuple(cls, value: Any, info: ValidationInfo) -> Any:
        """TOML and JSON have no tuples."""
        is_tuple = get_origin(cls.model_fields[str(info.field_name)].annotation) is tuple
        return tuple(value) if is_tuple and isinstance(value, list) else value

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns that are always given."""
        return (*self.vectors, *self.details)

    def repository(self) -> str:
        """The Hugging Face repository that `model` stands for."""
        return self.model

    def sources(self) -> dict[str, str]:
        """The inputs that earlier stages give, each with its STAGE.COLUMN."""
        return {}

    def with_sources(self, extractors: Mapping[str, "Extractor"]) -> Self:
        """These settings, given the extractors of those stages that it reads whose weights load."""
        return self

    def reads_own(self, part: str) -> bool:
        """Whether it reads the meme's own "image" or "text", and not an earlier stage's."""
        return part in self.reads and part not in self.sources()

    def check_sources(self, signatures: Mapping[str, Signature]) -> None:
        """Raise ModelError if the stages, given by their names, do not suit this model."""

    def doubt_sources(self, signatures: Mapping[str, Signature]) -> str | None:
        """A warning about stages that this model can read, and was not made for."""
        return None

    def doubt_outputs(self, read: Callable[[str], Any]) -> str | None:
        """A warning about what it gave for a dataset. `read` gives a column's rows."""
        return None

    def locate(self, find: Callable[[str], Path]) -> Self:
        """These settings with whole paths. `find` gives a setting's value as a path."""
        return self

    def identify(self, digest: Callable[[Path], str]) -> str | None:
        """Name weights that are neither a repository nor a folder of a repository's files."""
        return None

    def model_files(self, folder: Path) -> list[Path]:
        """The files that make up the model, where `model` is a folder of a repository's files."""
        return [path for path in folder.iterdir() if path.is_file() and path.name[0] != "."]

    def require_libraries(self) -> None:
        """Raise ModelError, with the command that installs it, if an optional library is absent."""

    @abstractmethod
    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        """Load the weights strictly. The encoder gives every output, and these other columns."""


class TextReader(Extractor):
    """Reads the meme's text, or in its place what the stage named by `caption` wrote."""

    reads = ("text",)

    caption: str | None = None

    def sources(self) -> dict[str, str]:
        return {"text": f"{self.caption}.caption"} if self.caption else {}


def to_half(values: NDArray[Any]) -> NDArray[np.float16]:
    """Sequences are large, so they are kept in half precision."""
    return values.clip(-HALF_MAX, HALF_MAX).astype(np.float16)
