"""What can go wrong with a cache."""

from pathlib import Path


class CacheError(Exception):
    """The cache cannot be used as asked."""


class DamagedShardError(CacheError):
    """A shard's bytes are not those that were written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        super().__init__(
            f"the shard {path} is damaged. Run the command again to compute its rows anew. "
            f"`memefuse cache prune --cache {path.parent.parent}` removes it."
        )
