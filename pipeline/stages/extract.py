"""Filling the cache: work left is the wanted keys less the stored ones."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from memefuse.features import ModelError
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import require_folder
from memefuse.pipeline.recipes import Feature, Recipe, read_recipe
from memefuse.pipeline.stages.inputs import Digests, Unreadable
from memefuse.pipeline.stages.stage import Stage, open_stage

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

    def read(self, feature: Feature, rows: Sequence[int]) -> NDArray[Any] | list[NDArray[Any]]:
        keys = [self.keys[feature.stage][row] for row in rows]
        return self.stages[feature.stage].store.read(keys, feature.column)

    def read_each(self, feature: Feature, rows: Sequence[int]) -> list[NDArray[Any]]:
        return list(self.read(feature, rows))

    def is_sequence(self, feature: Feature) -> bool:
        return feature.column in self.stages[feature.stage].extractor.sequences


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
    recipe = read_recipe(options.recipe)
    return fill_cache(dataset, recipe, stages, options, retry_failed=retry_failed).results


def fill_cache(
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    retry_failed: bool = False,
    digests: Digests | None = None,
) -> CachedFeatures:
    """Compute what the cache lacks of the named features, one stage after another."""
    features = choose_features(dataset, recipe, names)
    root = cache_root(options.cache)
    # All keys first, so that a mistyped model stops the run before the long work starts.
    stages = {
        name: open_stage(name, recipe.stages[name], root, options.precision)
        for name in dict.fromkeys(feature.stage for feature in features)
    }
    digests = digests or Digests(dataset, root)
    cached = CachedFeatures(features, stages, {}, {}, {})
    for name, stage in stages.items():
        asked = {*recipe.stages[name].store, *(f.column for f in features if f.stage == name)}
        sequences = [column for column in stage.extractor.sequences if column in asked]
        keys = digests.keys(stage.extractor.reads)
        computed, reasons = _fill(stage, dataset, keys, sequences, options, retry_failed)
        good = cached.keys[name] = {}
        failures = []
        for row, (meme, key) in enumerate(zip(dataset.memes, keys, strict=True)):
            if isinstance(key, str) and key not in reasons:
                good[row] = key
            else:
                reason = reasons[key] if isinstance(key, str) else key.reason
                failures.append((meme, reason))
                cached.failures.setdefault(row, reason)
        _report(name, failures, len(keys))
        cached.results[name] = StageResult(computed, len(good) - computed, failures)
    return cached


def choose_features(dataset: Dataset, recipe: Recipe, names: Sequence[str] | None) -> list[Feature]:
    """The named features, or those of the recipe's that the dataset has the inputs for."""
    names = names.split(",") if isinstance(names, str) else names
    chosen = []
    for feature in recipe.select(names or recipe.features):
        reads = recipe.stages[feature.stage].extractor.reads
        lacking = next((part for part in reads if not dataset.has(part)), None)
        if lacking is None:
            chosen.append(feature)
        elif names:
            flags = "--image-column or --images" if lacking == "image" else "--text-column"
            raise InputError(
                f"stage {feature.stage} reads each meme's {lacking}, and {dataset.path} has none. "
                f"Choose another stage, or point to it with {flags}."
            )
        else:
            log.info("%s: skipped, since the dataset has no %s", feature.stage, lacking)
    if not chosen:
        raise InputError(f"{dataset.path} has nothing that the recipe's stages read. Name others.")
    return chosen


def _fill(
    stage: Stage,
    dataset: Dataset,
    keys: Sequence[str | Unreadable],
    sequences: Sequence[str],
    options: Options,
    retry_failed: bool,
) -> tuple[int, dict[str, str]]:
    """Returns how many rows were computed, and the reason for each key that has no row."""
    memes = {
        key: meme for key, meme in zip(keys, dataset.memes, strict=True) if isinstance(key, str)
    }
    missing = stage.store.missing(memes, [*stage.extractor.vectors, *sequences])
    recorded = {} if retry_failed else stage.store.failures
    known = {key: recorded[key] for key in missing if key in recorded}
    work = {key: memes[key] for key in missing if key not in known}
    if not work:
        return 0, known
    require_folder(stage.store.folder, "--cache", writable=True)
    log.info("%s: extracting %d that the cache lacks", stage.name, len(work))
    # This imports torch, which takes seconds.
    from memefuse.pipeline.stages.compute import compute_rows

    try:
        failed = compute_rows(stage, work, sequences, options)
    except ModelError as error:
        raise InputError(f"stage {stage.name}: {error}") from error
    return len(work) - len(failed), known | failed


def _report(stage: str, failures: Sequence[tuple[Meme, str]], total: int) -> None:
    if len(failures) == total:
        meme, reason = failures[0]
        raise InputError(f"stage {stage}: no meme is usable. The first, {meme.id}: {reason}.")
    for meme, reason in failures[:FAILURES_SHOWN]:
        log.warning("%s: meme %s failed: %s", stage, meme.id, reason)
    if len(failures) > FAILURES_SHOWN:
        more = len(failures) - FAILURES_SHOWN
        log.warning("%s: %d more failed; `memefuse features --json` lists all", stage, more)
