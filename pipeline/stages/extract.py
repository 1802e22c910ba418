"""Filling the cache for a dataset."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from memefuse.cache import DamagedShardError
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, cache_root, take_share
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.recipe import NO_OCR
from memefuse.pipeline.stages.cached import CachedFeatures, StageResult
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.plan import make_plan, recipe_for
from memefuse.pipeline.stages.runner import Runner, StageError

__all__ = ["CachedFeatures", "StageResult", "extract", "fill_cache"]

log = logging.getLogger(__name__)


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
    try:
        # It serves no rows, so it spares itself hashing gigabytes of them.
        cached = fill_cache(dataset, recipe, stages, options, retry_failed, verify=False)
    except DamagedShardError:  # One that a later stage reads.
        cached = fill_cache(dataset, recipe, stages, options, retry_failed)
    return {**(cached.ocr.results if cached.ocr else {}), **cached.results}


def fill_cache(
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    retry_failed: bool = False,
    digests: Digests | None = None,
    details: bool = False,
    keep_going: bool = False,
    raw_text: bool = False,
    verify: bool = True,
) -> CachedFeatures:
    """Compute what the cache lacks of the named features. See `make_plan` and `Runner`."""
    root = cache_root(options.cache)
    runner = Runner(options, retry_failed, keep_going, verify=verify)

    def run(recipe: Recipe, digests: Digests) -> CachedFeatures:
        plan = make_plan(
            dataset, recipe, names, root, options.precision, details, keep_going, raw_text
        )
        return runner.run(plan, dataset, digests)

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
