"""`run_cached`: `run`, but computing only the rows that the cache lacks."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from memefuse.features import ModelError
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.job import Compute, Job, LostRowsError, Output, Rows, Work
from memefuse.pipeline.stages.keys import HashedMemes, usable
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.run import run
from memefuse.pipeline.stages.stage import NOT_STORED, or_earlier


def run_cached(
    plan: Plan,
    hashed: HashedMemes,
    compute: Compute,
    watch: Callable[[Output], object] = lambda _: None,
    verify: bool = True,
    retry_failed: bool = False,
) -> Extraction:
    """Run a plan on the cache's rows. Whether new rows are stored is up to `compute`.

    Args:
        plan: The stages.
        hashed: The memes.
        compute: Computes the rows that a stage's store lacks.
        watch: Is shown each stage's output as soon as it is there.
        verify: Checksum the features' rows, which can be gigabytes, since they will be read.
        retry_failed: Compute the rows whose failure the cache has recorded, too.
    """
    as_earlier = cache(lambda: run(plan, hashed.unmarked(), _look_up))

    def cached(job: Job) -> Output:
        stage, store, keys = job.stage, job.stage.store, usable(job.keys)
        if verify:
            asked = [feature.column for feature in plan.features if feature.stage == stage.name]
            store.verify(keys, {*stage.extractor.outputs, *asked})
        missing = store.missing(keys, job.task.columns)
        if stage.why_not_imported:
            failed = dict.fromkeys(missing, stage.why_not_imported)
        else:
            known = {} if retry_failed else store.failures
            failed = {key: known[key] for key in missing if key in known}
        output = job.output(Rows(), Work())
        try:
            if wanted := [key for key in missing if key not in failed]:
                stage.require_weights()
                output = compute(replace(job, wanted=wanted))
        except (ModelError, InputError) as error:  # InputError, if the cache is read-only.
            output = _from_earlier_release(job, as_earlier(), error)
        watch(output := replace(output, rows=replace(output.rows, store=store)).failing(failed))
        return output

    for _ in range(len(plan.stages) + 1):  # Each try finds all that one stage has lost.
        with suppress(LostRowsError):
            return run(plan, hashed, cached)
        as_earlier.cache_clear()
    return run(plan, hashed, cached)


def _look_up(job: Job) -> Output:
    keys = job.stage.stored(job.keys, job.task.columns)
    return Output(job.stage, job.hashed.memes, keys, Rows(job.stage.store), Work())


def _from_earlier_release(job: Job, earlier: Extraction, error: Exception) -> Output:
    """For a stage that cannot run, the rows of the release that decoded some pictures differently.

    So a copied cache still serves on a machine with no weights. If any is lacking, raise `error`.
    """
    now, then = _look_up(job), earlier.outputs.get(job.stage.name) or earlier.ocr
    if not (then and (keys := or_earlier(now.keys, then.keys))):
        raise error
    ids = [meme.id for meme, key in zip(now.memes, now.keys, strict=True) if key is NOT_STORED]
    warning = (
        "pictures that are now read better, and keep what an earlier release made of them: "
        f"{len(ids)} ({listing(ids, 3)}). They cannot be computed again here: {error}"
    )
    return replace(now, keys=keys, warning=warning)
