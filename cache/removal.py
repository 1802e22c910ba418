"""Removing rows for good, by replacing each shard that holds any with a copy that lacks them."""

import json
import logging
from collections.abc import Set
from pathlib import Path

import numpy as np

from memefuse.cache.shard import find_shards, read_contents, read_rows, write_shard
from memefuse.cache.writer import join_columns

log = logging.getLogger(__name__)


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
            write_shard(folder, [*kept.values()], columns, failures, provenance, before=path)
        if path.is_symlink() or path.stat().st_nlink > 1:
            log.warning("%s is linked to a file elsewhere, which keeps the rows.", path)
        path.unlink()
