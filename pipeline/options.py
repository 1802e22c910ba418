"""Where features are kept and how they are computed."""

import os
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand, require_folder


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that every operation on features shares."""

    cache: str | Path | None = None
    recipe: str | Path = "default"
    device: str = "auto"
    precision: str = "exact"
    batch_size: int | None = None
    detector: str | None = None  # KIND or KIND:MODEL, in place of the recipe's.
    ocr: str | None = None  # The same for reading memes that have no text, or "none".

    def __post_init__(self) -> None:
        if self.precision != "exact":
            raise InputError(f"no precision {self.precision!r}. The only one is exact.")
        if self.batch_size is not None and self.batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {self.batch_size}.")


def cache_root(given: str | Path | None = None) -> Path:
    """The given folder, else `$MEMEFUSE_CACHE`, else the user's cache folder."""
    root = Path(given or os.environ.get("MEMEFUSE_CACHE") or user_cache_path("memefuse"))
    root = expand(root).absolute()
    require_folder(root, "--cache")
    return root
