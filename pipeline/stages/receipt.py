"""Receipts: saved results of `features`, replayed while no input or shard has changed.

A replay saves computing every row's key again.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from memefuse.cache import StageStore, digest_bytes, digest_json, write_json
from memefuse.cache.memo import receipt_path, stamp_of
from memefuse.cache.shard import find_shards
from memefuse.features.imported_vectors import ImportedVectors
from memefuse.pipeline.stages.cached import StageResult
from memefuse.pipeline.stages.inputs import Unreadable, failures_in
from memefuse.pipeline.stages.scheduler import Scheduler

DIGESTS = {"image": "fingerprints", "text": "text"}  # The `Digests` attribute for each part.


def write_receipt(scheduler: Scheduler, root: Path) -> None:
    stages = scheduler.plan.stages.values()
    if not scheduler.is_complete or any(stage.store.has_damage for stage in stages):
        return
    if any(isinstance(stage.extractor, ImportedVectors) for stage in stages):
        return  # Their keys depend on meme ids, which a receipt does not cover.
    failures = {
        name: [(row, why.reason) for row, why in failures_in(keys).items()]
        for name, keys in scheduler.keys.items()
    }
    with suppress(OSError):  # The cache is read-only, or a shard has just been merged.
        state = _state(scheduler, lambda store: store.shards)
        receipt = {"state": state, "failures": failures, "doubts": scheduler.warnings}
        write_json(_path(scheduler, root), receipt, indent=None)


def replay_receipt(scheduler: Scheduler, root: Path) -> bool:
    """Replay the saved results and warnings. False if any input or shard has changed."""
    try:
        receipt = json.loads(_path(scheduler, root).read_bytes())
        if receipt["state"] != _state(scheduler, lambda store: find_shards(store.folder)):
            return False
        warnings = dict(receipt["doubts"])
        failures = {name: dict(receipt["failures"][name]) for name in scheduler.plan.stages}
    except (OSError, ValueError, KeyError, TypeError):
        return False
    memes = scheduler.dataset.memes
    for name, failed in failures.items():
        scheduler.warn(name, warnings.get(name))
        scheduler.report_failures(name, {row: Unreadable(why) for row, why in failed.items()})
        listed = [(memes[row], why) for row, why in failed.items()]
        scheduler.cached.results[name] = StageResult(0, len(memes) - len(failed), listed)
    return True


def _path(scheduler: Scheduler, root: Path) -> Path:
    return receipt_path(root, [str(scheduler.dataset.path), *scheduler.plan.stages])


def _state(scheduler: Scheduler, shards_of: Callable[[StageStore], Sequence[Path]]) -> str:
    """A digest of all that the results depend on."""
    plan = scheduler.plan
    inputs = [getattr(scheduler.digests, DIGESTS[part]) for part in DIGESTS if plan.reads(part)]
    stages = [
        [
            stage.store.folder.name,
            stage.extractor.model_dump(mode="json"),
            stage.weights_absent,
            [(part, source.name, column) for part, (source, column) in stage.sources.items()],
            plan.stored_columns(name),
            sorted(f"{path.name} {stamp_of(path.stat())}" for path in shards_of(stage.store)),
        ]
        for name, stage in plan.stages.items()
    ]
    memes = "\n".join(" ".join(map(str, digests)) for digests in inputs)
    return digest_json([digest_bytes(memes.encode(errors="replace")), stages])
