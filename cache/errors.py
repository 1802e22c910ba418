"""What can go wrong with a cache."""

from pathlib import Path


class CacheError(Exception):
    """The cache cannot be used as asked."""


class DamagedShardError(CacheError):
    """A shard's bytes are not those that were written."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"the shard {path} is damaged. Remove it with `memefuse cache prune --yes "
            f"--cache {path.parent.parent}`; its rows are then computed again."
        )
