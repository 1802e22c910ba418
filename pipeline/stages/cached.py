"""`run_cached`: `run`, but computing only the rows that the cache lacks."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from memefuse.features import ModelError
from memefuse.features.ocr.engines import Ocr
from memefuse.pipeline.data.dataset import written_text
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.job import Compute, Job, LostRowsError, Output, Rows, Work
from memefuse.pipeline.stages.keys import MARKS, HashedMemes, Keys, usable
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.run import run
from memefuse.pipeline.stages.stage import NOT_STORED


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
    as_earlier = cache(lambda marks: run(plan, _as_written(hashed).unmarked(marks), _look_up))

    def earlier_keys(job: Job, marks: str) -> Keys | None:
        if isinstance(job.stage.extractor, Ocr):  # Its memes are not all of the plan's.
            return _look_up(Job.of(job.stage, (), job.hashed.unmarked(marks), {})).keys
        output = as_earlier(marks).outputs.get(job.stage.name)
        return output.keys if output else None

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
            output = _from_earlier_release(job, (earlier_keys(job, m) for m in MARKS), error)
        watch(output := replace(output, rows=replace(output.rows, store=store)).failing(failed))
        return output

    for _ in range(len(plan.stages) + 1):  # Each try finds all that one stage has lost.
        with suppress(LostRowsError):
            return run(plan, hashed, cached)
        as_earlier.cache_clear()
    return run(plan, hashed, cached)


def _as_written(hashed: HashedMemes) -> HashedMemes:
    """Earlier releases took any text that came with a picture for its transcript."""
    return hashed.of([replace(meme, text=written_text(meme), post=None) for meme in hashed.memes])


def _look_up(job: Job) -> Output:
    keys = job.stage.stored(job.keys, job.task.columns)
    return replace(job.output(Rows(job.stage.store), Work()), keys=keys)


def _from_earlier_release(job: Job, earlier: Iterable[Keys | None], error: Exception) -> Output:
    """For a stage that cannot run, the rows of a release that read some memes less well.

    So a copied cache still serves on a machine with no weights. A view that it lacks gets the row
    of the whole meme. If that is lacking too, raise `error`.
    """
    now = _look_up(job)
    keys, lacking = [*now.keys], [row for row, key in enumerate(now.keys) if key is NOT_STORED]
    for then in filter(None, earlier):
        for row in (row for row in lacking if keys[row] is NOT_STORED):
            keys[row] = then[row] if row == now.owners[row] else keys[now.owners[row]]
        if NOT_STORED not in keys:
            ids = [now.memes[row].id for row in sorted({now.owners[row] for row in lacking})]
            warning = (
                "memes that are now read better, and keep what an earlier release made of them: "
                f"{len(ids)} ({listing(ids, 3)}). They cannot be computed again here: {error}"
            )
            return replace(now, keys=keys, warning=warning)
    raise error
