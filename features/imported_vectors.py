"""A vector for each meme, which another program computed and `cache import` stored."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from memefuse.features.base import Encoder, Extractor, ModelError

if TYPE_CHECKING:
    from memefuse.features.device import Device


class ImportedVectors(Extractor):
    """`model` is the name that the import was given. By default it is the stage's."""

    reads = ()

    model: str = ""
    revision: None = None
    # The digests of the imported files. A run records them, and so never reads other values.
    parts: list[str] | None = None

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"import:{self.model}"

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        raise ModelError("imported vectors cannot be computed. See `memefuse cache import --help`.")
