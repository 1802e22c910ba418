"""In-memory index from a row's cache key to its shard and its position in that shard."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from memefuse.cache.keys import KEY_LENGTH
from memefuse.cache.shard import Array, read_contents

# A location is one integer: the shard's number, with the row's number in these low bits.
ROW_BITS = 32
ABSENT = -1
_MIXERS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(KEY_LENGTH // 8, dtype=np.uint64)


class KeyLookup:
    """Lookup from keys to locations. Sorted arrays search a million keys 5x faster than a dict."""

    def __init__(self, keys_by_shard: dict[int, Array]) -> None:
        self.keys = np.concatenate([_as_array([]), *keys_by_shard.values()])
        locations = [(n << ROW_BITS) + np.arange(len(keys)) for n, keys in keys_by_shard.items()]
        self._locations = np.concatenate([np.empty(0, np.int64), *locations])
        hashes = _hash(self.keys)
        # A stable sort, so that the oldest copy wins and a row never changes once it is read.
        self._order = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._order]

    def find(self, keys: Sequence[str]) -> Array:
        """Each key's location, or ABSENT."""
        hashes = _hash(wanted := _as_array(keys))
        found, left = np.full(len(wanted), ABSENT), np.argsort(hashes)
        at = np.searchsorted(self._hashes, hashes[left])
        while len(left):  # Repeats only for hash collisions.
            is_alike = at < len(self._hashes)
            is_alike[is_alike] = self._hashes[at[is_alike]] == hashes[left[is_alike]]
            left, at = left[is_alike], at[is_alike]
            is_same = self.keys[rows := self._order[at]] == wanted[left]
            found[left[is_same]] = self._locations[rows[is_same]]
            left, at = left[~is_same], at[~is_same] + 1
        return found


class Index:
    """The shards of one stage, the columns that each holds, and the recorded failures."""

    def __init__(self) -> None:
        self.shards: list[Path] = []
        self.failures: dict[str, str] = {}
        self.shards_by_column: dict[str, list[int]] = defaultdict(list)  # Shard numbers by column.
        self._keys: list[Array] = []
        self._locations: dict[tuple[int, ...], KeyLookup] = {}

    def add(self, path: Path) -> None:
        """Index a shard, which must be newer than those already indexed."""
        contents = read_contents(path)
        for column in contents.columns if len(contents.raw_keys) else ():
            self.shards_by_column[column].append(len(self.shards))
        self.shards.append(path)
        self.failures.update(contents.failures)
        self._keys.append(contents.raw_keys)
        self._locations.clear()

    def of(self, columns: Collection[str]) -> list[KeyLookup]:
        """The lookups for these columns. Columns stored in the same shards share one."""
        kinds = dict.fromkeys(tuple(self.shards_by_column.get(column, ())) for column in columns)
        for numbers in kinds.keys() - self._locations.keys():
            self._locations[numbers] = KeyLookup({number: self._keys[number] for number in numbers})
        return [self._locations[numbers] for numbers in kinds]


def _as_array(keys: Sequence[str]) -> Array:
    return np.array(keys, f"S{KEY_LENGTH}")


def _hash(keys: Array) -> Array:
    hashes: Array = keys.view(np.uint64).reshape(len(keys), len(_MIXERS)) @ _MIXERS
    return hashes
