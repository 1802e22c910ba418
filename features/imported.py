"""Vectors and regions that another program computed, and `memefuse cache import` stored."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from memefuse.features.base import Encoder, Extractor, ModelError
from memefuse.features.regions.base import RegionSource

if TYPE_CHECKING:
    from memefuse.features.device import Device


class Import(Extractor):
    """Base class of extractors that have only the rows that were imported."""

    revision: None = None

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"import:{self.model}"

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        raise ModelError("an import cannot be computed. See `memefuse cache import --help`.")


class ImportedVectors(Import):
    """Gives the `embedding` (width,) that was imported. It cannot compute any.

    Attributes:
        model: The name that the import was given. By default, the stage's name.
        parts: The imported files' digests. A run records them, so that it never reads other values.
    """

    reads = ()

    model: str = ""
    parts: list[str] | None = None


class Imported(Import, RegionSource):
    """Gives the regions that were imported. It cannot compute any.

    Attributes:
        model: The name that the import was given.
    """

    model: str = Field(default="imported", min_length=1)
