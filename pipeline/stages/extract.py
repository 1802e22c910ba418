"""`fill_cache`: running the scheduler's steps to cache a dataset's features."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.recipe import NO_OCR
from memefuse.pipeline.stages.cached import CachedFeatures, StageResult
from memefuse.pipeline.stages.dispatch import open_compute
from memefuse.pipeline.stages.inputs import Digests, failures_in
from memefuse.pipeline.stages.plan import make_plan
from memefuse.pipeline.stages.scheduler import Scheduler, StageError, Step
from memefuse.pipeline.stages.texts import supply_texts

__all__ = ["CachedFeatures", "StageResult", "fill_cache"]

log = logging.getLogger(__name__)


def fill_cache(
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    digests: Digests | None = None,
    **planning: bool,
) -> CachedFeatures:
    """Extract and verify the named features. `planning` goes to `make_plan`."""

    def job(scheduler: Scheduler) -> None:
        steps = (Scheduler.fill, Scheduler.verify, Scheduler.warn_of_outputs)
        start(scheduler, *steps)
        run_stages(scheduler, *steps, Scheduler.report)
        if scheduler.plan.raw_text:
            scheduler.report_failures(RAW_TEXT, failures_in(scheduler.digests.text))

    return run_job(job, dataset, recipe, names, options, digests, **planning)


def read_texts(dataset: Dataset, recipe: Recipe, options: Options) -> Dataset:
    """The dataset with OCR's text for each meme that has none, and whose picture can be read."""
    root = cache_root(options.cache)
    plan = make_plan(dataset, recipe, None, root, options.precision, raw_text=True)
    with open_compute(options) as compute:
        scheduler = Scheduler(plan, dataset, Digests(dataset, root), compute)
        supply_texts(scheduler, [Scheduler.fill, Scheduler.warn_of_outputs])
    return scheduler.dataset


def start(scheduler: Scheduler, *steps: Step) -> None:
    """Check every stage. Then, if any reads text, run the steps on OCR."""
    scheduler.take_all(Scheduler.check)
    if scheduler.plan.reads_text:
        supply_texts(scheduler, steps)


def run_stages(scheduler: Scheduler, *steps: Step) -> CachedFeatures:
    """Run the steps on every stage, and record the memes that failed in any."""
    scheduler.take_all(*steps)
    cached = scheduler.cached
    for name in cached.results:
        cached.add_failures(scheduler.keys[name])
    if scheduler.plan.raw_text:
        cached.add_failures(scheduler.digests.text)
    return cached


def run_job(
    job: Callable[[Scheduler], None],
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    digests: Digests | None = None,
    **planning: bool,
) -> CachedFeatures:
    root = cache_root(options.cache)

    def run(recipe: Recipe, digests: Digests) -> CachedFeatures:
        plan = make_plan(dataset, recipe, names, root, options.precision, **planning)
        with open_compute(options) as compute:
            job(scheduler := Scheduler(plan, dataset, digests, compute))
        return scheduler.cached

    try:
        return run(recipe, digests or Digests(dataset, root))
    except StageError as error:
        # A cache that was filled without OCR must still work on a machine with no models.
        if error.by_ocr and options.ocr is None:
            with suppress(InputError):
                cached = run(recipe.with_ocr(NO_OCR), Digests(dataset, root))
                log.warning("OCR is not used, because of this: %s", error)
                return cached
        advice = _workaround_advice(error.cached) if recipe.features_built_in and not names else ""
        raise InputError(f"{error}{advice}") from error


def _workaround_advice(cached: CachedFeatures) -> str:
    """Advice on which --features to train on, if an older cache lacks a newer default stage."""
    ready = [
        feature.stage if len(cached.stages[feature.stage].extractor.vectors) == 1 else str(feature)
        for feature in cached.features
        if feature.stage in cached.results
    ]
    if ready:
        return f" To train on the stages before it, add --features {','.join(ready)}."
    return " If the cache holds only embeddings, train on those with --features image,text."
