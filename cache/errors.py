"""Exceptions raised by the cache."""

from pathlib import Path


class CacheError(Exception):
    """The cache cannot be used as asked."""


class DamagedShardError(CacheError):
    """A shard is corrupt: its bytes differ from those that were written.

    Args:
        path: The shard file. It is kept as the attribute `path`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        super().__init__(
            f"the shard {path} is damaged. Run the command again to compute its rows anew. "
            f"`memefuse cache prune --cache {path.parent.parent}` removes it."
        )
