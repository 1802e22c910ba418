"""Region features that another program computed, and `memefuse cache import` stored."""

from pydantic import Field

from memefuse.features.imported_vectors import Import
from memefuse.features.regions.base import RegionSource


class Imported(Import, RegionSource):
    """Gives the regions that were imported. It cannot compute any.

    Attributes:
        model: The name that the import was given.
    """

    model: str = Field(default="imported", min_length=1)
