"""Carrying out a plan: work left is the wanted keys less the stored ones."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.features import ModelError
from memefuse.features.regions import Imported
from memefuse.pipeline.cluster import Cluster
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options
from memefuse.pipeline.paths import require_folder
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.stages.cached import CachedFeatures, StageResult
from memefuse.pipeline.stages.inputs import Digests, Feed, Keys, Unreadable
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.stage import Stage

if TYPE_CHECKING:
    from memefuse.pipeline.stages.compute import Loaded

log = logging.getLogger(__name__)

OCR_TEXT = Feature(OCR, "text")


class Filled(NamedTuple):
    keys: Keys  # Each meme's, if it now has a row.
    failed: dict[int, str]  # Why, by row.
    computed: int
    seconds: Mapping[str, float]


Fill = Callable[[Stage, Feed, Sequence[str]], Filled]


class StageError(InputError):
    """A stage's model cannot be had. `cached` has the stages before it."""

    def __init__(self, message: str, cached: CachedFeatures, by_ocr: bool) -> None:
        super().__init__(message)
        self.cached = cached
        self.by_ocr = by_ocr  # Whether it might not be needed, were no picture read.


@dataclass(frozen=True)
class Runner:
    options: Options
    retry_failed: bool = False
    # A stage that cannot run is noted as `unavailable`, with those that read it.
    keep_going: bool = False
    # For memes that come a few at a time: models stay loaded, and the caller tells of failures.
    streaming: bool = False
    # Whether to hash each shard that is relied on, or to trust the digest that was remembered.
    verify: bool = True
    loaded: "Loaded" = field(default_factory=dict)

    def run(self, plan: Plan, dataset: Dataset, digests: Digests) -> CachedFeatures:
        """Compute what the cache lacks, one stage after another."""
        with Cluster(self.options) as cluster:
            return self._run(plan, dataset, digests, partial(self._fill, cluster))

    def _run(self, plan: Plan, dataset: Dataset, digests: Digests, fill: Fill) -> CachedFeatures:
        cached = CachedFeatures(plan.features, plan.stages, {}, {}, {}, plan.unavailable)
        for name, stage in plan.stages.items():
            with self._attempt(name, cached):
                _check_ahead(stage, digests)
        done: dict[str, Keys] = {}

        def run_stage(stage: Stage) -> None:
            for source, _ in stage.sources.values():
                if source.name in cached.unavailable:
                    cached.unavailable[stage.name] = cached.unavailable[source.name]
            if stage.name not in cached.unavailable:
                with self._attempt(stage.name, cached):
                    feed = Feed(stage, dataset, digests, done)
                    filled = fill(stage, feed, plan.sequences(stage.name))
                    cached.add_failures(stage.name, dataset, filled.failed, self.streaming)
                    self._record(cached, stage, dataset, filled)
                    done[stage.name] = filled.keys

        if first := plan.stages.get(OCR) if plan.open_ocr else None:
            run_stage(first)
        if plan.reads_text:
            dataset = self._supply_text(plan, dataset, digests, cached, fill)
        for stage in plan.stages.values():
            if stage is not first:
                run_stage(stage)
        if plan.raw_text:
            cached.add_failures(RAW_TEXT, dataset, _failed(digests.text), self.streaming)
        return cached

    def _supply_text(
        self, plan: Plan, dataset: Dataset, digests: Digests, cached: CachedFeatures, fill: Fill
    ) -> Dataset:
        """Read the pictures of the memes that have no text."""
        rows = [row for row, meme in enumerate(dataset.memes) if meme.text is None and meme.image]
        if not rows or plan.open_ocr is None:
            return dataset
        bare = dataset.with_memes(dataset.memes[row] for row in rows)
        try:
            stage = plan.open_ocr()
            feed = Feed(stage, bare, digests.of(bare), {})
            filled = fill(stage, feed, ())
        except ModelError as error:
            advice = "Or do without the memes that have no text: --ocr none."
            raise StageError(f"stage {OCR}: {error} {advice}", cached, by_ocr=True) from error
        cached.ocr = CachedFeatures([OCR_TEXT], {OCR: stage}, {}, {}, {})
        self._record(cached.ocr, stage, bare, filled)
        read = list(cached.ocr.keys[OCR])
        for index, text in zip(read, cached.ocr.read_each(OCR_TEXT, read), strict=True):
            cached.texts[rows[index]] = normalise_text(str(text))
        for row, key in zip(rows, filled.keys, strict=True):
            digests.supply_text(row, key if isinstance(key, Unreadable) else cached.texts[row])
        return cached.with_texts(dataset)

    def _fill(self, cluster: Cluster, stage: Stage, feed: Feed, sequences: Sequence[str]) -> Filled:
        rows = {key: row for row, key in enumerate(feed.keys) if isinstance(key, str)}
        columns = [*stage.extractor.outputs, *sequences]
        if self.verify:
            stage.store.verify(rows, columns)
        missing = stage.store.missing(rows, columns)
        recorded = {} if self.retry_failed else stage.store.failures
        reasons = {key: recorded[key] for key in missing if key in recorded}
        if isinstance(stage.extractor, Imported):
            reasons = dict.fromkeys(missing, "no regions were imported for it")
        items = [feed.item(rows[key]) for key in missing if key not in reasons]
        computed, seconds = 0, dict[str, float]()
        if items:
            require_folder(stage.store.folder, "--cache", writable=True)
            # These import torch, which takes seconds.
            from memefuse.pipeline.stages.compute import RowMaker
            from memefuse.pipeline.stages.dispatch import compute_rows

            stage.require_weights()
            if self.streaming:
                work = RowMaker(stage, sequences, self.options, self.loaded)(items)
            else:
                work = compute_rows(stage, items, sequences, self.options, cluster)
            reasons |= work.failures
            computed, seconds = len(items) - len(work.failures), work.seconds
        keys = feed.keys
        if reasons:
            keys = [
                Unreadable(reasons[k]) if isinstance(k, str) and k in reasons else k for k in keys
            ]
        return Filled(keys, _failed(keys), computed, seconds)

    def _record(
        self, cached: CachedFeatures, stage: Stage, dataset: Dataset, filled: Filled
    ) -> None:
        good = {row: key for row, key in enumerate(filled.keys) if isinstance(key, str)}
        read = partial(stage.store.read, list(good.values()))
        doubts = not (stage.weights_absent or self.streaming)
        if doubts and (doubt := stage.extractor.doubt_outputs(read)):
            log.warning("%s: %s", stage.name, doubt)
        failures = [(dataset.memes[row], reason) for row, reason in filled.failed.items()]
        cached.keys[stage.name] = good
        cached.results[stage.name] = StageResult(
            filled.computed, len(good) - filled.computed, failures, filled.seconds
        )

    @contextmanager
    def _attempt(self, name: str, cached: CachedFeatures) -> Iterator[None]:
        try:
            yield
        except (InputError, ModelError) as error:
            message = f"stage {name}: {error}" if isinstance(error, ModelError) else str(error)
            if self.keep_going:
                cached.unavailable[name] = message
            elif isinstance(error, ModelError):
                raise StageError(message, cached, by_ocr=bool(cached.texts)) from error
            else:
                raise


def _failed(keys: Keys) -> dict[int, str]:
    return {row: key.reason for row, key in enumerate(keys) if isinstance(key, Unreadable)}


def _check_ahead(stage: Stage, digests: Digests) -> None:
    """Stop now, and not after the earlier stages, if it has work that it cannot do."""
    if isinstance(stage.extractor, Imported) and not stage.store.folder.exists():
        raise InputError(
            f"stage {stage.name}: the cache holds no import named {stage.extractor.model!r}. "
            "Run `memefuse cache import DATA FILES` first."
        )
    try:
        stage.require_weights()
    except ModelError as error:
        keys = [] if stage.sources else digests.keys(stage.extractor.reads)
        wanted = [key for key in keys if isinstance(key, str)]
        if set(stage.store.missing(wanted, stage.extractor.outputs)) - {*stage.store.failures}:
            raise InputError(f"stage {stage.name}: {error}") from error
