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


def find_twins(stage: Stage, opened: Sequence[StageStore]) -> list[StageStore]:
    """Other stores with the same model and settings. Those `opened` may have no folder yet."""
    if not isinstance(stage.extractor, TextReader):
        return []
    own, root = _less_caption(stage.store.identity), stage.store.folder.parent
    stores = {store.folder: store for store in opened if _less_caption(store.identity) == own}
    for folder in sorted(root.glob("*-*")):
        spec = None if folder in stores else read_spec(folder)
        if spec and _less_caption(spec["identity"]) == own:
            with suppress(CacheError):  # A later release wrote it.
                stores[folder] = StageStore(root, folder.name.rpartition("-")[0], spec["identity"])
    return [store for folder, store in stores.items() if folder != stage.store.folder]


def copy_rows(
    twin: StageStore, stage: Stage, keys: Sequence[str], columns: Collection[str]
) -> None:
    """Copy the rows that the other store has for these keys, so that each folder stands alone."""
    try:
        twin.verify(keys, columns)
    except (CacheError, PermissionError):  # The model can compute them instead.
        return
    absent = set(twin.missing(keys, columns))
    provenance = {**(read_spec(twin.folder) or {}).get("provenance", {}), "from": twin.folder.name}
    with ShardWriter(stage.store, provenance, stage.stored_apart) as writer:
        for piece in in_pieces([key for key in keys if key not in absent], 4 * PIECE):
            writer.add(piece, {column: twin.read(piece, column) for column in columns})


def _less_caption(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {**identity, "settings": {**identity.get("settings", {}), "caption": None}}
