"""The rows of one stage: a folder of shards beside a `spec.json`."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.cache.errors import DamagedShardError
from memefuse.cache.files import write_json
from memefuse.cache.keys import digest_json
from memefuse.cache.memo import DigestMemo
from memefuse.cache.shard import (
    FORMAT,
    Array,
    Column,
    check_format,
    find_shards,
    is_intact,
    read_contents,
    read_rows,
    write_shard,
)

log = logging.getLogger(__name__)

SPEC_FILE = "spec.json"


class StageStore:
    """The rows stored under `identity`, which holds everything that decides their values.

    There is no index on disk: the shards' own keys are read when the store opens. The rows of a
    damaged shard count as missing.
    """

    def __init__(self, root: Path, stage: str, identity: Mapping[str, object]) -> None:
        key = digest_json(identity)[:16]
        self.folder = root / f"{stage}-{key}"
        self.identity = identity
        self.spec = {"format": FORMAT, "stage": stage, "key": key, "identity": identity}
        self.failures: dict[str, str] = {}
        self._places: dict[str, dict[str, tuple[Path, int]]] = defaultdict(dict)
        self._intact: set[Path] = set()
        self._damaged: list[Path] = []
        if spec := read_spec(self.folder):
            check_format(spec["format"], self.folder)
        self._index_all()

    def keys(self, column: str) -> list[str]:
        return list(self._places[column])

    def missing(self, keys: Iterable[str], columns: Collection[str]) -> list[str]:
        """The distinct keys that lack one of the columns, in their given order."""
        stored = [self._places[column] for column in columns]
        return [key for key in dict.fromkeys(keys) if any(key not in rows for rows in stored)]

    def verify(self, keys: Collection[str], columns: Collection[str]) -> None:
        """Hash the shards that hold these rows, to find damage that left a file's times alone."""
        while True:  # Another shard may have a second copy of a damaged one's rows.
            stored = [self._places[column] for column in columns]
            try:
                for path in {rows[key][0] for rows in stored for key in keys if key in rows}:
                    self._check(path)
                return
            except DamagedShardError as error:
                self._reject(error.path)
                self._index_all()
            except FileNotFoundError:
                self._index_all()

    def write(
        self,
        keys: Sequence[str],
        columns: Mapping[str, Column],
        failures: Mapping[str, str],
        provenance: Mapping[str, object],
    ) -> None:
        """Add one shard. Any number of processes may do so at once."""
        for name, column in columns.items():
            if len(column) != len(keys):
                raise ValueError(f"column {name} has {len(column)} rows for {len(keys)} keys")
        if read_spec(self.folder) is None:
            write_json(self.folder / SPEC_FILE, {**self.spec, "provenance": provenance})
        self._index(write_shard(self.folder, keys, columns, failures, provenance))

    def read(self, keys: Sequence[str], column: str) -> Column:
        """One row per key, in order. A key that is not stored is a KeyError."""
        wanted: dict[Path, dict[int, int]] = defaultdict(dict)
        for position, key in enumerate(keys):
            if self._damaged and key not in self._places[column]:
                raise DamagedShardError(self._damaged[0])
            path, row = self._places[column][key]
            wanted[path][position] = row
        array: Array | None = None
        ragged: dict[int, Array] = {}
        for path, rows in wanted.items():
            self._check(path)
            part = read_rows(path, column, list(rows.values()))
            if isinstance(part, list):
                ragged.update(zip(rows, part, strict=True))
            else:
                if array is None:
                    array = np.empty((len(keys), *part.shape[1:]), part.dtype)
                array[list(rows)] = part
        return [ragged[position] for position in range(len(keys))] if array is None else array

    def _check(self, path: Path) -> None:
        # HDF5's own checksum passes a block of zeros, and does not cover shapes or types.
        if path not in self._intact and not is_intact(path):
            note_damage(path)
            raise DamagedShardError(path)
        self._intact.add(path)

    def _index_all(self) -> None:
        self._places.clear()
        self.failures.clear()
        with DigestMemo(self.folder.parent, self.folder) as memo:
            for path in (path for path in find_shards(self.folder) if path not in self._damaged):
                try:
                    # Before HDF5 opens it, since damage can crash or hang that.
                    if not path.stem.endswith(memo.digest(path)):
                        raise DamagedShardError(path)
                    self._index(path)
                except DamagedShardError:
                    self._reject(path)
                except FileNotFoundError:  # It has just been pruned.
                    continue

    def _reject(self, path: Path) -> None:
        self._damaged.append(path)
        log.warning("%s is damaged, so its rows count as missing. `cache prune` removes it.", path)

    def _index(self, path: Path) -> None:
        contents = read_contents(path)
        self.failures.update(contents.failures)
        for column in contents.columns:
            places = self._places[column]
            for row, key in enumerate(contents.keys):
                # The oldest copy wins, so a row's value never changes once it has been read.
                places.setdefault(key, (path, row))


def note_damage(shard: Path) -> None:
    """See to it that no later store takes this shard for sound, on the memo's word."""
    with DigestMemo(shard.parent.parent, shard.parent) as memo:
        memo.forget(shard)


def read_spec(folder: Path) -> dict[str, Any] | None:
    """A stage folder's spec, or None if it has no sound one."""
    try:
        spec: dict[str, Any] = json.loads((folder / SPEC_FILE).read_bytes())
        return spec if isinstance(spec["format"], int) and "identity" in spec else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
