"""Reusing cached rows between stages that run the same model on different text sources."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from memefuse.cache import CacheError, ShardWriter, StageStore
from memefuse.cache.store import read_spec
from memefuse.features.base import TextReader
from memefuse.pipeline.stages.inputs import PIECE
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.workers import in_pieces


def find_equivalent_stores(stage: Stage, opened: Sequence[StageStore]) -> list[StageStore]:
    """Other stores with the same model and settings. Those `opened` may have no folder yet."""
    if not isinstance(stage.extractor, TextReader):
        return []
    own, root = _without_caption(stage.store.identity), stage.store.folder.parent
    stores = {store.folder: store for store in opened if _without_caption(store.identity) == own}
    for folder in sorted(root.glob("*-*")):
        spec = None if folder in stores else read_spec(folder)
        if spec and _without_caption(spec["identity"]) == own:
            with suppress(CacheError):  # A later release wrote it.
                stores[folder] = StageStore(root, folder.name.rpartition("-")[0], spec["identity"])
    return [store for folder, store in stores.items() if folder != stage.store.folder]


def copy_rows(
    other: StageStore, stage: Stage, keys: Sequence[str], columns: Collection[str]
) -> None:
    """Copy the rows that the other store has for these keys, so that each folder stands alone."""
    try:
        other.verify(keys, columns)
    except (CacheError, PermissionError):  # The model can compute them instead.
        return
    absent = set(other.missing(keys, columns))
    provenance = {
        **(read_spec(other.folder) or {}).get("provenance", {}),
        "from": other.folder.name,
    }
    with ShardWriter(stage.store, provenance, stage.stored_apart) as writer:
        for piece in in_pieces([key for key in keys if key not in absent], 4 * PIECE):
            writer.add(piece, {column: other.read(piece, column) for column in columns})


def _without_caption(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {**identity, "settings": {**identity.get("settings", {}), "caption": None}}
