"""Replacing shards, to merge small ones or to remove rows, while all others stay readable."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memefuse.cache.files import UPKEEP, lock
from memefuse.cache.shard import (
    DamagedShardError,
    find_shards,
    read_contents,
    read_rows,
    write_shard,
)
from memefuse.cache.store import StageStore, read_spec
from memefuse.cache.upkeep import stage_folders
from memefuse.cache.writer import join_columns

log = logging.getLogger(__name__)

MERGED_BYTES = 64 * 2**20  # A shard is built in memory, and hashed whole for any row of it.


@dataclass(frozen=True)
class ShardCounts:
    """The number of shards in one stage folder, before and after compaction."""

    folder: str
    before: int
    after: int


def compact(root: Path) -> list[ShardCounts]:
    """Merge each stage's small shards. Damaged shards are left for `memefuse cache prune`.

    Args:
        root: The cache folder.

    Returns:
        For each stage, its `folder` name and its number of shards `before` and `after`.
    """
    done = []
    for folder in stage_folders(root):
        before, spec = len(find_shards(folder)), read_spec(folder)
        if spec and before > 1:
            store = StageStore(root, folder.name.rpartition("-")[0], spec["identity"])
            if store.folder == folder:  # Otherwise it was renamed by hand, and is never read.
                _compact_stage(store)
        done.append(ShardCounts(folder.name, before, len(find_shards(folder))))
    return done


def _compact_stage(store: StageStore) -> None:
    for column in store.columns:
        store.verify(store.keys(column), [column])
    for paths in _merge_groups(store.shards):
        # Another command may have got there first.
        with lock(store.folder.parent, UPKEEP), suppress(FileNotFoundError, DamagedShardError):
            _merge(store, paths)


def _merge_groups(shards: list[Path]) -> Iterator[list[Path]]:
    """Group shards with the same columns and provenance, oldest first, up to the size limit."""
    groups: dict[object, list[Path]] = defaultdict(list)
    sizes: dict[object, int] = defaultdict(int)
    for path in shards:
        with suppress(FileNotFoundError):
            if (size := path.stat().st_size) <= MERGED_BYTES / 2:
                contents = read_contents(path)
                kind = (*contents.columns, contents.provenance)
                if sizes[kind] + size > MERGED_BYTES:
                    yield groups.pop(kind)
                    sizes[kind] = 0
                groups[kind].append(path)
                sizes[kind] += size
    yield from (paths for paths in groups.values() if len(paths) > 1)


def _merge(store: StageStore, paths: list[Path]) -> None:
    parts = [read_contents(path) for path in paths]
    keys = list(dict.fromkeys(key for part in parts for key in part.keys))
    # Read through the store, so that a duplicated row keeps the copy that is being served.
    columns = {name: store.read(keys, name) for name in parts[0].columns if keys}
    failures = {key: reason for part in parts for key, reason in part.failures.items()}
    # The new shard is dated before those it replaces, so two merges never delete each other's.
    write_shard(store.folder, keys, columns, failures, json.loads(parts[0].provenance), paths[0])
    for path in paths:
        path.unlink(missing_ok=True)


def remove_rows(folder: Path, keys: Set[str]) -> None:
    """Remove rows and failures from a stage whose shards are intact. Hold the `UPKEEP` lock.

    The other rows stay readable throughout, with the same values.
    """
    shards = find_shards(folder)
    for path in shards:
        contents = read_contents(path)
        if keys.isdisjoint(contents.all_keys):
            continue
        kept = {row: key for row, key in enumerate(contents.keys) if key not in keys}
        failures = {key: why for key, why in contents.failures.items() if key not in keys}
        columns = {
            name: join_columns([part for _, part in read_rows(path, name, np.array([*kept]))])
            for name in (contents.columns if kept else ())
        }
        # An imported file with no shard would count as pruned, so a stage's only shard stays.
        if kept or failures or len(shards) == 1:
            provenance = json.loads(contents.provenance)
            write_shard(folder, [*kept.values()], columns, failures, provenance, path)
        if path.is_symlink() or path.stat().st_nlink > 1:
            log.warning("%s is linked to a file elsewhere, which keeps the rows.", path)
        path.unlink()
