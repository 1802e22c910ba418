"""Filling the cache: work left is the wanted keys less the stored ones."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from numpy.typing import NDArray

from memefuse.features import ModelError
from memefuse.features.regions import Imported
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import require_folder
from memefuse.pipeline.recipes import Feature, Recipe, read_recipe
from memefuse.pipeline.stages.inputs import Digests, Feed, Keys, Unreadable
from memefuse.pipeline.stages.plan import make_plan
from memefuse.pipeline.stages.stage import Stage

log = logging.getLogger(__name__)

FAILURES_SHOWN = 20


@dataclass(frozen=True)
class StageResult:
    """What one stage did. `computed`, `cached` and `failed` add up to the number of memes."""

    computed: int
    cached: int  # This includes the duplicates of a meme that was just computed.
    failures: list[tuple[Meme, str]]

    @property
    def failed(self) -> int:
        return len(self.failures)


@dataclass(frozen=True)
class CachedFeatures:
    """A dataset's features in the cache. A row is a meme's position in the dataset."""

    features: list[Feature]
    stages: dict[str, Stage]
    keys: dict[str, dict[int, str]]  # By stage and row, for the rows that did not fail.
    results: dict[str, StageResult]
    failures: dict[int, str]  # The first reason why each failed row failed.
    unavailable: dict[str, str] = field(default_factory=dict)  # Why each such stage did not run.

    def read(self, feature: Feature, rows: Sequence[int]) -> NDArray[Any] | list[NDArray[Any]]:
        keys = [self.keys[feature.stage][row] for row in rows]
        return self.stages[feature.stage].store.read(keys, feature.column)

    def read_each(self, feature: Feature, rows: Sequence[int]) -> list[NDArray[Any]]:
        return list(self.read(feature, rows))

    def is_sequence(self, feature: Feature) -> bool:
        return feature.column in self.stages[feature.stage].extractor.sequences

    def add_failures(self, stage: str, dataset: Dataset, failed: dict[int, str]) -> None:
        _report(stage, dataset, failed, self.failures)
        for row, reason in failed.items():
            self.failures.setdefault(row, reason)


@as_input_errors()
def extract(
    dataset: Dataset,
    stages: Sequence[str] | None = None,
    *,
    options: Options | None = None,
    retry_failed: bool = False,
) -> dict[str, StageResult]:
    """Fill the cache for the named stages, or else for the recipe's."""
    options = options or Options()
    recipe = read_recipe(options.recipe, options.detector)
    return fill_cache(dataset, recipe, stages, options, retry_failed=retry_failed).results


def fill_cache(
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    retry_failed: bool = False,
    digests: Digests | None = None,
    details: bool = False,
    keep_going: bool = False,
) -> CachedFeatures:
    """Compute what the cache lacks of the named features, one stage after another.

    With `keep_going`, a stage that cannot run is noted as `unavailable`, with those that read it.
    """
    root = cache_root(options.cache)
    plan = make_plan(dataset, recipe, names, root, options.precision, details, keep_going)
    digests = digests or Digests(dataset, root)
    cached = CachedFeatures(plan.features, plan.stages, {}, {}, {}, plan.unavailable)

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except (InputError, ModelError) as error:
            message = f"stage {name}: {error}" if isinstance(error, ModelError) else str(error)
            if not keep_going:
                advises = isinstance(error, ModelError) and recipe.features_built_in and not names
                raise InputError(message + (_way_round(cached) if advises else "")) from error
            cached.unavailable[name] = message

    for name, stage in plan.stages.items():
        with attempt(name):
            _check_ahead(stage, digests)
    done: dict[str, Keys] = {}
    for name, stage in plan.stages.items():
        for source, _ in stage.sources.values():
            if source.name in cached.unavailable:
                cached.unavailable[name] = cached.unavailable[source.name]
        if name not in cached.unavailable:
            asked = {*recipe.stages[name].store, *plan.columns[name]}
            sequences = [column for column in stage.extractor.sequences if column in asked]
            feed = Feed(stage, dataset, digests, done)
            with attempt(name):
                computed, reasons = _fill(stage, feed, sequences, options, retry_failed)
                done[name] = [
                    Unreadable(reasons[key]) if isinstance(key, str) and key in reasons else key
                    for key in feed.keys
                ]
                _record(cached, stage, dataset, done[name], computed)
    return cached


def _record(
    cached: CachedFeatures, stage: Stage, dataset: Dataset, keys: Keys, computed: int
) -> None:
    good = {row: key for row, key in enumerate(keys) if isinstance(key, str)}
    failed = {row: key.reason for row, key in enumerate(keys) if isinstance(key, Unreadable)}
    cached.add_failures(stage.name, dataset, failed)
    read = partial(stage.store.read, list(good.values()))
    if not stage.weights_absent and (doubt := stage.extractor.doubt_outputs(read)):
        log.warning("%s: %s", stage.name, doubt)
    failures = [(dataset.memes[row], reason) for row, reason in failed.items()]
    cached.keys[stage.name] = good
    cached.results[stage.name] = StageResult(computed, len(good) - computed, failures)


def _way_round(cached: CachedFeatures) -> str:
    """A cache from an earlier release lacks the stages that have joined the defaults since."""
    ready = [
        feature.stage if len(cached.stages[feature.stage].extractor.vectors) == 1 else str(feature)
        for feature in cached.features
        if feature.stage in cached.results
    ]
    if ready:
        return f" To train on the stages before it, add --features {','.join(ready)}."
    return " If the cache holds only embeddings, train on those with --features image,text."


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


def _fill(
    stage: Stage, feed: Feed, sequences: Sequence[str], options: Options, retry_failed: bool
) -> tuple[int, dict[str, str]]:
    """Returns how many rows were computed, and the reason for each key that has no row."""
    rows = {key: row for row, key in enumerate(feed.keys) if isinstance(key, str)}
    missing = stage.store.missing(rows, [*stage.extractor.outputs, *sequences])
    if isinstance(stage.extractor, Imported):
        return 0, dict.fromkeys(missing, "no regions were imported for it")
    recorded = {} if retry_failed else stage.store.failures
    known = {key: recorded[key] for key in missing if key in recorded}
    work = {key: rows[key] for key in missing if key not in known}
    if not work:
        return 0, known
    require_folder(stage.store.folder, "--cache", writable=True)
    log.info("%s: extracting %d that the cache lacks", stage.name, len(work))
    # This imports torch, which takes seconds.
    from memefuse.pipeline.stages.compute import compute_rows

    stage.require_weights()
    failed = compute_rows(stage, feed, work, sequences, options)
    return len(work) - len(failed), known | failed


def _report(stage: str, dataset: Dataset, failed: dict[int, str], told: dict[int, str]) -> None:
    """Warn of each failure, unless an earlier stage has `told` of the same one."""
    if len(failed) == len(dataset.memes):
        first = dataset.memes[0].id
        raise InputError(f"stage {stage}: no meme is usable. The first, {first}: {failed[0]}.")
    new = [(row, reason) for row, reason in failed.items() if told.get(row) != reason]
    for row, reason in new[:FAILURES_SHOWN]:
        log.warning("%s: meme %s failed: %s", stage, dataset.memes[row].id, reason)
    if len(new) > FAILURES_SHOWN:
        more = len(new) - FAILURES_SHOWN
        log.warning("%s: %d more failed; `memefuse features --json` lists all", stage, more)
