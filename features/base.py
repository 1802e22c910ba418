"""The contract that every extractor keeps."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    from memefuse.features.device import Device

# One meme as an extractor reads it: "image" is an RGB PIL image, and "text" a string.
Inputs = Mapping[str, Any]
# A vector column is (batch, width) float32; a sequence column, a (length, width) array per meme.
Columns = dict[str, NDArray[Any] | list[NDArray[Any]]]


class ModelError(Exception):
    """A model or a device cannot be used as asked."""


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

    def __call__(self, batch: Sequence[Inputs]) -> Columns:
        return self.run([self.prepare(inputs) for inputs in batch])


class Extractor(BaseModel, ABC):
    """Frozen settings for one model. Every field that is not None is part of the cache key."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    # Raise the version whenever the same settings would give other values.
    version: ClassVar[int] = 1
    reads: ClassVar[tuple[str, ...]]
    vectors: ClassVar[tuple[str, ...]] = ("embedding",)
    # Large columns, given only on request.
    sequences: ClassVar[tuple[str, ...]] = ()

    model: str = Field(min_length=1)  # A Hugging Face repository or a folder.
    revision: str | None = None

    def repository(self) -> str:
        """The Hugging Face repository that `model` stands for."""
        return self.model

    @abstractmethod
    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        """Load the weights strictly. The encoder gives every vector, and these sequences."""
