"""Where each row of a stage lies, as its shards say."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from memefuse.cache.keys import KEY_LENGTH
from memefuse.cache.shard import Array, read_contents

ROW_BITS = 32  # A place is one integer: a shard's number, and below it the row within that shard.
ABSENT = -1
_MIXERS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(KEY_LENGTH // 8, dtype=np.uint64)


class Places:
    """Some shards' keys, in arrays: a dictionary of a million is five times as slow to search."""

    def __init__(self, keys_by_shard: dict[int, Array]) -> None:
        self.keys = np.concatenate([_as_array([]), *keys_by_shard.values()])
        ranges = [(n << ROW_BITS) + np.arange(len(keys)) for n, keys in keys_by_shard.items()]
        self._places = np.concatenate([np.empty(0, np.int64), *ranges])
        hashes = _hash(self.keys)
        # Stable, so that the oldest copy wins, and a row's value never changes once it is read.
        self._order = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._order]

    def find(self, keys: Sequence[str]) -> Array:
        """Each key's place, or ABSENT."""
        hashes = _hash(wanted := _as_array(keys))
        found, left = np.full(len(wanted), ABSENT), np.argsort(hashes)
        at = np.searchsorted(self._hashes, hashes[left])
        while len(left):  # Again only for keys whose hash is another key's too.
            is_alike = at < len(self._hashes)
            is_alike[is_alike] = self._hashes[at[is_alike]] == hashes[left[is_alike]]
            left, at = left[is_alike], at[is_alike]
            is_same = self.keys[rows := self._order[at]] == wanted[left]
            found[left[is_same]] = self._places[rows[is_same]]
            left, at = left[~is_same], at[~is_same] + 1
        return found


class Index:
    def __init__(self) -> None:
        self.shards: list[Path] = []
        self.failures: dict[str, str] = {}
        self.holders: dict[str, list[int]] = defaultdict(list)  # By column, its shards' numbers.
        self._keys: list[Array] = []
        self._places: dict[tuple[int, ...], Places] = {}

    def add(self, path: Path) -> None:
        """Take in a shard that is newer than the others."""
        contents = read_contents(path)
        for column in contents.columns if len(contents.raw_keys) else ():
            self.holders[column].append(len(self.shards))
        self.shards.append(path)
        self.failures.update(contents.failures)
        self._keys.append(contents.raw_keys)
        self._places.clear()

    def of(self, columns: Collection[str]) -> list[Places]:
        """These columns' places. Columns that have always come together share theirs."""
        kinds = dict.fromkeys(tuple(self.holders.get(column, ())) for column in columns)
        for numbers in kinds.keys() - self._places.keys():
            self._places[numbers] = Places({number: self._keys[number] for number in numbers})
        return [self._places[numbers] for numbers in kinds]


def _as_array(keys: Sequence[str]) -> Array:
    return np.array(keys, f"S{KEY_LENGTH}")


def _hash(keys: Array) -> Array:
    hashes: Array = keys.view(np.uint64).reshape(len(keys), len(_MIXERS)) @ _MIXERS
    return hashes
