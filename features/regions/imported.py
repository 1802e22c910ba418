"""Region features that another program computed, and `memefuse cache import` stored."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from memefuse.features.base import Encoder, ModelError
from memefuse.features.regions.base import RegionSource

if TYPE_CHECKING:
    from memefuse.features.device import Device


class Imported(RegionSource):
    """Gives the regions that were imported. It cannot compute any.

    Attributes:
        model: The name that the import was given.
    """

    model: str = Field(default="imported", min_length=1)
    revision: None = None

    def identify(self, digest: Callable[[Path], str]) -> str:
        return f"import:{self.model}"

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        raise ModelError("imported regions cannot be computed. See `memefuse cache import --help`.")
