"""`Scheduler`: the steps that check a stage, compute its missing rows, verify and report them."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from memefuse.features import ModelError
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import require_folder
from memefuse.pipeline.stages.cached import CachedFeatures, StageResult
from memefuse.pipeline.stages.dispatch import Compute
from memefuse.pipeline.stages.earlier import LegacyRows
from memefuse.pipeline.stages.imports import describe_absence, describe_missing_row
from memefuse.pipeline.stages.inputs import (
    Digests,
    Feed,
    Keys,
    Texts,
    Unreadable,
    digest_texts,
    failures_in,
)
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.scripts import describe_illegible, find_illegible
from memefuse.pipeline.stages.sharing import copy_rows
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.stages.work import Work

log = logging.getLogger(__name__)

FAILURES_SHOWN = 20

Step = Callable[["Scheduler", Stage], None]


class StageError(InputError):
    """A stage's model is unavailable. `cached` has the results of the stages before it."""

    def __init__(self, message: str, cached: CachedFeatures, by_ocr: bool) -> None:
        super().__init__(message)
        self.cached = cached
        self.by_ocr = by_ocr  # Whether running without OCR might avoid the error.


@dataclass
class Scheduler:
    """Fills the cache for a plan, and collects the results in `cached`.

    Each step is a method that takes one stage, whose upstream stages must have been filled.
    """

    plan: Plan
    dataset: Dataset
    digests: Digests
    compute: Compute

    def __post_init__(self) -> None:
        plan = self.plan
        self.cached = CachedFeatures(plan.features, plan.stages, {}, {}, {}, plan.unavailable)
        self.keys: dict[str, Keys] = {}  # By stage: each meme's row key, or why it has no row.
        self.warnings: dict[str, str] = {}  # The warning about each stage's outputs.
        self.is_complete = True  # Whether a rerun would have nothing left to try.
        self.earlier = LegacyRows(self.digests)
        self._texts: dict[str, Texts] = {}
        self._reported: dict[int, str] = {}

    def take_all(self, *steps: Step) -> None:
        """Run the steps on each stage in turn."""
        unavailable = self.cached.unavailable
        for name, stage in self.plan.stages.items():
            for source, _ in stage.sources.values():
                if source.name in unavailable:
                    unavailable.setdefault(name, unavailable[source.name])
            try:
                for step in () if name in unavailable else steps:
                    step(self, stage)
            except InputError as error:
                if not self.plan.keep_going:
                    raise
                self.cached.mark_unavailable(name, str(error))

    def check(self, stage: Stage) -> None:
        """Fail before any stage runs, if this one has missing rows that it cannot compute."""
        if absence := describe_absence(stage.extractor, stage.store):
            raise InputError(f"stage {stage.name}: {absence}")
        try:
            stage.require_weights()
        except ModelError as error:
            keys = [] if stage.sources else self.digests.keys_for(stage.extractor)
            if self.earlier.fallback_keys(stage, keys, stage.extractor.outputs) is None:
                raise InputError(f"stage {stage.name}: {error}") from error

    def fill(self, stage: Stage) -> None:
        """Compute the rows that the cache lacks. Cached rows are not verified."""
        feed = self.feed(stage)
        keys, work = feed.keys, Work(seconds={})
        missing = stage.store.missing(_usable(keys), self.plan.stored_columns(stage.name))
        known = stage.store.failures
        if reason := describe_missing_row(stage.extractor, stage.store):
            known = dict.fromkeys(missing, reason)
        reasons = {key: known[key] for key in missing if key in known}
        if wanted := [key for key in missing if key not in reasons]:
            try:
                work = self._compute_missing(stage, feed, wanted)
            except (ModelError, InputError) as error:  # InputError, if the cache is read-only.
                keys = self._fall_back_to_earlier(stage, keys, error)
        self.is_complete &= work.failures.keys() <= stage.store.failures.keys()
        self._record(stage, keys, reasons | work.failures, work)

    def verify(self, stage: Stage) -> None:
        """Verify the shards of the columns that may be read, and recompute damaged rows."""
        asked = [feature.column for feature in self.plan.features if feature.stage == stage.name]
        keys = list(self.cached.keys[stage.name].values())
        self._verify(stage, keys, {*stage.extractor.outputs, *asked})

    def warn_of_outputs(self, stage: Stage) -> None:
        """Warn of suspect outputs, such as OCR with no words, or an unsupported language."""
        if not stage.weights_absent:
            illegible = find_illegible(stage, self.keys[stage.name], self.dataset.memes)
            warning = describe_illegible(stage, illegible)
            self.warn(
                stage.name,
                warning or stage.extractor.warning_for_outputs(partial(self.read, stage)),
            )

    def warn(self, name: str, warning: str | None) -> None:
        if warning and name not in self.warnings:
            log.warning("%s: %s", name, self.warnings.setdefault(name, warning))

    def report(self, stage: Stage) -> None:
        """Warn of the memes that failed. It is an error if all did."""
        self.report_failures(stage.name, failures_in(self.keys[stage.name]))

    def report_failures(self, name: str, failed: Mapping[int, Unreadable]) -> None:
        """Warn of each failure once, even if several stages share it. Raises if all failed."""
        memes = self.dataset.memes
        if len(failed) == len(memes):
            raise InputError(
                f"stage {name}: no meme is usable. The first, {memes[0].id}: {failed[0].reason}."
            )
        new = [
            (row, why.reason)
            for row, why in failed.items()
            if self._reported.get(row) != why.reason
        ]
        for row, reason in new[:FAILURES_SHOWN]:
            log.warning("%s: meme %s failed: %s", name, memes[row].id, reason)
        if (more := len(new) - FAILURES_SHOWN) > 0:
            log.warning("%s: %d more failed; `memefuse features --json` lists all", name, more)
        self._reported = dict(new) | self._reported

    def read(self, stage: Stage, column: str) -> Any:
        """Verify and read a column, for the memes that have a row."""
        self._verify(stage, _usable(self.keys[stage.name]), [column])
        return stage.store.read(_usable(self.keys[stage.name]), column)

    def read_texts(self, stage: Stage, column: str) -> Texts:
        if (name := f"{stage.name}.{column}") not in self._texts:
            found = iter(list(self.read(stage, column)))
            texts = [next(found) if isinstance(k, str) else k for k in self.keys[stage.name]]
            self._texts[name] = Texts(texts, digest_texts(texts))
        return self._texts[name]

    def feed(self, stage: Stage) -> Feed:
        sources = dict(stage.sources)
        captions = self.read_texts(*sources.pop("text")) if "text" in sources else None
        upstream = {part: self.keys[source.name] for part, (source, _) in sources.items()}
        return Feed(stage, self.dataset, self.digests, upstream, captions)

    def _compute_missing(self, stage: Stage, feed: Feed, wanted: list[str]) -> Work:
        require_folder(stage.store.folder, "--cache", writable=True)
        columns = self.plan.stored_columns(stage.name)
        for other in self.plan.equivalent_stores(stage):
            copy_rows(other, stage, wanted, columns)
            wanted = stage.store.missing(wanted, columns)
        # Use the first of a picture's copies, so that a container is read from front to back.
        rows = {key: row for row, key in reversed([*enumerate(feed.keys)])}
        items = [feed.item(rows[key]) for key in wanted]
        lost: dict[str, str] = {}
        for part, (source, column) in stage.sources.items():
            if part != "text":
                self._verify(source, [item.upstream[part] for item in items], [column])
                gone = failures_in(self.keys[source.name])
                lost |= {key: gone[rows[key]].reason for key in wanted if rows[key] in gone}
        work = Work(seconds={})
        if items := [item for item in items if item.key not in lost]:
            stage.require_weights()
            work = self.compute(stage, self.plan.sequences(stage.name), items)
            work.computed = len(items) - len(work.failures)
        work.failures |= lost
        return work

    def _fall_back_to_earlier(self, stage: Stage, keys: Keys, error: Exception) -> Keys:
        """An earlier release's keys for a stage that cannot run. Without them, raise `error`."""
        served = self.earlier.fallback_keys(stage, keys, self.plan.stored_columns(stage.name))
        if served is None or served is keys:
            if isinstance(error, ModelError):
                message = f"stage {stage.name}: {error}"
                raise StageError(message, self.cached, bool(self.cached.texts)) from error
            raise error
        rows = zip(self.dataset.memes, keys, served, strict=True)
        ids = [meme.id for meme, key, earlier in rows if key != earlier]
        log.warning(
            "%s: pictures that are now read better, and keep what an earlier release made of "
            "them: %d (%s). They cannot be computed again here: %s",
            *(stage.name, len(ids), listing(ids, 3), error),
        )
        self.is_complete = False
        return served

    def _verify(self, stage: Stage, keys: Sequence[str], columns: Collection[str]) -> None:
        stage.store.verify(keys, columns)
        if stage.store.missing(keys, columns):
            self.fill(stage)

    def _record(self, stage: Stage, keys: Keys, reasons: Mapping[str, str], work: Work) -> None:
        if reasons:
            instead: dict[object, Unreadable] = {k: Unreadable(why) for k, why in reasons.items()}
            keys = [instead.get(key, key) for key in keys]
        failed, cached = failures_in(keys), self.cached
        good = {row: key for row, key in enumerate(keys) if isinstance(key, str)}
        failures = [(self.dataset.memes[row], why.reason) for row, why in failed.items()]
        result = StageResult(work.computed, len(good) - work.computed, failures, work.seconds)
        self.keys[stage.name], cached.keys[stage.name] = keys, good
        cached.results[stage.name] = result.merged_with(cached.results.get(stage.name))


def _usable(keys: Keys) -> list[str]:
    return [key for key in keys if isinstance(key, str)]
