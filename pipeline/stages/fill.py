"""`fill_cache`: running a plan on a whole dataset, and telling the user how each stage went."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.recipe import NO_OCR
from memefuse.pipeline.stages.cached import run_cached
from memefuse.pipeline.stages.distribute import open_compute
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.job import Output
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.ocr import describe_illegible
from memefuse.pipeline.stages.plan import Plan, make_plan
from memefuse.pipeline.stages.run import StageError

log = logging.getLogger(__name__)

FAILURES_SHOWN = 20


def fill_cache(
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    hashed: HashedMemes | None = None,
    *,
    verify: bool = True,
    retry_failed: bool = False,
    **planning: bool,
) -> Extraction:
    """Extract the named features. `planning` goes to `make_plan`, and the rest to `run_cached`."""
    root = cache_root(options.cache)
    memes = hashed or HashedMemes.of_dataset(dataset, root)

    def fill(recipe: Recipe) -> Extraction:
        plan = make_plan(dataset, recipe, names, root, options.precision, **planning)
        with open_compute(options) as compute:
            if not plan.keep_going:  # Fail now, and not after hours of other stages.
                run_cached(*_without_weights(plan, memes), compute, verify=False)
            report = _Report(plan)
            done = run_cached(plan, memes, compute, report.stage, verify, retry_failed)
        if plan.raw_text:
            report.failures(RAW_TEXT, memes.memes, done.failures)
        return done

    try:
        return fill(recipe)
    except StageError as error:
        # A cache that was filled without OCR must still work on a machine with no models.
        if error.by_ocr and options.ocr is None:
            with suppress(InputError):
                done = fill(recipe.with_ocr(NO_OCR))
                log.warning("OCR is not used, because of this: %s", error)
                return done
        advice = _workaround_advice(error.done) if recipe.features_built_in and not names else ""
        raise InputError(f"{error}{advice}") from error


def read_texts(dataset: Dataset, recipe: Recipe, options: Options) -> Dataset:
    """The dataset with OCR's text for each meme that has none, and whose picture can be read."""
    root = cache_root(options.cache)
    plan = make_plan(dataset, recipe, None, root, options.precision, raw_text=True)
    with open_compute(options) as compute:
        done = run_cached(plan, HashedMemes.of_dataset(dataset, root), compute, _Report(plan).stage)
    return done.with_texts(dataset)


def warnings_of(output: Output) -> list[str]:
    """Warnings about suspect outputs, such as OCR with no words, or an unsupported language."""
    found, extractor = [output.warning], output.stage.extractor
    if not output.stage.weights_absent:
        found.append(describe_illegible(output) or extractor.warning_for_outputs(output.read_all))
    return [warning for warning in found if warning]


class _Report:
    """Warns of suspect outputs, and of each failure once, even if several stages share it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._reported: dict[int, str] = {}

    def stage(self, output: Output) -> None:
        for warning in warnings_of(output):
            log.warning("%s: %s", output.stage.name, warning)
        if output.stage.name in self._plan.stages:  # OCR's failures show in its readers.
            self.failures(output.stage.name, output.memes[: output.count], output.failures)

    def failures(self, name: str, memes: Sequence[Meme], failed: dict[int, str]) -> None:
        """Raises InputError if all the memes failed."""
        if len(failed) == len(memes):
            raise InputError(
                f"stage {name}: no meme is usable. The first, {memes[0].id}: {failed[0]}."
            )
        new = [(row, why) for row, why in failed.items() if self._reported.get(row) != why]
        for row, reason in new[:FAILURES_SHOWN]:
            log.warning("%s: meme %s failed: %s", name, memes[row].id, reason)
        if (more := len(new) - FAILURES_SHOWN) > 0:
            log.warning("%s: %d more failed; `memefuse features --json` lists all", name, more)
        self._reported = dict(new) | self._reported


def _without_weights(plan: Plan, hashed: HashedMemes) -> tuple[Plan, HashedMemes]:
    """The part of a plan that reads only the memes, and must find all its rows in the cache."""
    stages = {n: stage for n, stage in plan.stages.items() if not (stage.sources or stage.can_run)}
    if stages and plan.ocr:  # A post or an empty cell does not stand for what OCR is yet to read.
        memes = (replace(m, post=None, origin=None) if m.text is None else m for m in hashed.memes)
        hashed = hashed.of_stripped([*memes])
    return replace(plan, features=[], stages=stages, raw_text=False, ocr=None), hashed


def _workaround_advice(done: Extraction) -> str:
    """Advice on which --features to train on, if an older cache lacks a newer default stage."""
    ready = [
        feature.stage if len(done.stages[feature.stage].extractor.vectors) == 1 else str(feature)
        for feature in done.features
        if feature.stage in done.outputs
    ]
    if ready:
        return f" To train on the stages before it, add --features {','.join(ready)}."
    return " If the cache holds only embeddings, train on those with --features image,text."
