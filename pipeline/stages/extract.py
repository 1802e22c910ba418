"""Filling the cache for a dataset: the scheduler's steps, as each kind of caller needs them."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, cache_root, take_share
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.recipe import NO_OCR
from memefuse.pipeline.stages.cached import CachedFeatures, StageResult
from memefuse.pipeline.stages.dispatch import computing
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.plan import Plan, make_plan, recipe_for
from memefuse.pipeline.stages.scheduler import Scheduler, StageError
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.stages.texts import supply_texts

__all__ = ["CachedFeatures", "StageResult", "extract", "fill_cache"]

log = logging.getLogger(__name__)

Step = Callable[[Scheduler, Stage], None]


@as_input_errors()
def extract(
    dataset: Dataset,
    stages: Sequence[str] | None = None,
    *,
    options: Options | None = None,
    retry_failed: bool = False,
    shard: tuple[int, int] | None = None,
) -> dict[str, StageResult]:
    """Fill the cache for the named stages, or else for the recipe's.

    With the `shard` (I, N), only for the Ith of N parts of the memes.
    """
    options = options or Options()
    recipe = recipe_for(dataset, options)
    if shard:
        dataset = dataset.with_memes(take_share(dataset.memes, shard))
        if not dataset.memes:
            return {}
    plan = partial(make_plan, dataset, names=stages, precision=options.precision)
    # It serves no rows, so it spares itself verifying gigabytes of them.
    fill = _fill_afresh if retry_failed else Scheduler.fill
    cached = _run(dataset, recipe, stages, options, plan, fill)
    read = cached.ocr.results if cached.ocr else {}
    return read | {name: result.after(read.get(name)) for name, result in cached.results.items()}


def fill_cache(
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    digests: Digests | None = None,
    **planning: bool,
) -> CachedFeatures:
    """The named features, ready to be read. The keywords are `make_plan`'s."""
    plan = partial(make_plan, dataset, names=names, precision=options.precision, **planning)
    return _run(dataset, recipe, names, options, plan, fill_to_read, digests)


def read_texts(dataset: Dataset, recipe: Recipe, options: Options) -> Dataset:
    """The dataset with OCR's text for each meme that has none, and whose picture can be read."""
    root = cache_root(options.cache)
    plan = make_plan(dataset, recipe, None, root, options.precision, raw_text=True)
    with computing(options) as compute:
        scheduler = Scheduler(plan, dataset, Digests(dataset, root), compute)
        supply_texts(scheduler, fill_to_read)
    return scheduler.dataset


def run_plan(scheduler: Scheduler, fill: Step, *after: Step) -> CachedFeatures:
    """Check, supply texts, and then take each stage through `fill` and the steps `after` it."""
    plan, cached = scheduler.plan, scheduler.cached

    def take(stage: Stage, *steps: Step) -> None:
        for source, _ in stage.sources.values():
            if source.name in cached.unavailable:
                cached.unavailable.setdefault(stage.name, cached.unavailable[source.name])
        try:
            for step in () if stage.name in cached.unavailable else steps:
                step(scheduler, stage)
        except InputError as error:
            if not plan.keep_going:
                raise
            cached.give_up(stage.name, str(error))

    for stage in plan.stages.values():
        take(stage, Scheduler.check)
    if plan.reads_text:
        supply_texts(scheduler, fill)
    for stage in plan.stages.values():
        take(stage, fill, *after)
    for name in cached.results:
        cached.add_failures(scheduler.keys[name])
    if plan.raw_text:
        cached.add_failures(scheduler.digests.text)
    return cached


def fill_to_read(scheduler: Scheduler, stage: Stage) -> None:
    scheduler.fill(stage)
    scheduler.verify(stage)


def _fill_afresh(scheduler: Scheduler, stage: Stage) -> None:
    stage.store.failures.clear()
    scheduler.fill(stage)


def _run(
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    plan: Callable[..., Plan],
    fill: Step,
    digests: Digests | None = None,
) -> CachedFeatures:
    root = cache_root(options.cache)

    def fill_and_doubt(scheduler: Scheduler, stage: Stage) -> None:
        fill(scheduler, stage)
        scheduler.warn_of_outputs(stage)

    def run(recipe: Recipe, digests: Digests) -> CachedFeatures:
        with computing(options) as compute:
            scheduler = Scheduler(plan(recipe=recipe, root=root), dataset, digests, compute)
            cached = run_plan(scheduler, fill_and_doubt, Scheduler.report)
        if scheduler.plan.raw_text:
            scheduler.report_failures(RAW_TEXT, digests.text)
        return cached

    try:
        return run(recipe, digests or Digests(dataset, root))
    except StageError as error:
        # A cache that was filled without OCR must still serve on a machine with no models.
        if error.by_ocr and options.ocr is None:
            with suppress(InputError):
                cached = run(recipe.with_ocr(NO_OCR), Digests(dataset, root))
                log.warning("OCR is not used, because of this: %s", error)
                return cached
        advice = _way_round(error.cached) if recipe.features_built_in and not names else ""
        raise InputError(f"{error}{advice}") from error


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
