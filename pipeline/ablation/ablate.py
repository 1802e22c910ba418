"""`ablate`: from a dataset to a folder of results, with a report."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from memefuse.classifiers.auto.head import AutoHead
from memefuse.pipeline.ablation.design import Design, choose_memes, make_design
from memefuse.pipeline.ablation.folder import REPORT_FILE, check_folder, write_folder
from memefuse.pipeline.ablation.leakage import find_leakage
from memefuse.pipeline.ablation.outcome import guess_majority
from memefuse.pipeline.ablation.study import Study
from memefuse.pipeline.ablation.training import run_trials
from memefuse.pipeline.ablation.trial import OK, Trial
from memefuse.pipeline.ablation.variants import MAJORITY, add_modalities, make_grid, make_head
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.options import EXACT, Options, cache_root, take_share
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Recipe, Variant
from memefuse.pipeline.recipes.recipe import check_metric
from memefuse.pipeline.report.tables import as_csv, as_latex, as_markdown
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.plan import make_plan, recipe_for
from memefuse.pipeline.training.groups import LIKENESS
from memefuse.pipeline.training.run_folder import file_name

log = logging.getLogger(__name__)

FEWEST_GROUPS = 30  # For a bootstrap to be trusted.


@dataclass(frozen=True)
class Ablation:
    folder: Path
    results: list[dict[str, Any]]  # The rows of `results.csv`.
    record: dict[str, Any]  # What `ablation.json` holds.

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE


@as_input_errors()
def ablate(
    dataset: Dataset,
    features: Sequence[Sequence[str]] | None = None,
    fusions: Sequence[str] | None = None,
    heads: Sequence[str] | None = None,
    *,
    leave_one_out: bool = False,
    baseline: str | None = None,
    metric: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    test_on: Dataset | None = None,
    val: str | None = None,
    test: str | None = None,
    memes: bool = True,
    out: str | Path | None = None,
    options: Options | None = None,
    shard: tuple[int, int] | None = None,
) -> Ablation:
    """Compare the recipe's variants, or else every combination of features, fusions and heads.

    With the `shard` (I, N), only train the Ith of N parts of them, for a later call to compare.
    """
    options = options or Options()
    take_share([], shard)  # A wrong one is refused before anything is extracted.
    recipe, root = recipe_for(dataset, options), cache_root(options.cache)
    metric = check_metric(metric or recipe.metric)
    # A wrong --seeds is no one variant's fault.
    make_head(recipe, Variant(fusion="concat"), seed, seeds)
    ending = f"-on-{test_on.name}" if test_on else f"-{folds}-folds" if folds else ""
    folder = expand(out or Path("runs", file_name(f"{dataset.name}-ablation{ending}"))).absolute()
    check_folder(folder)
    dataset, digests, splits = choose_memes(
        dataset, test_on, folds, val, test, root, bool(recipe.ocr)
    )

    is_grid = bool(features or fusions or heads or leave_one_out or not recipe.variants)
    takes_usual = not features if is_grid else any(not v.features for v in recipe.variants.values())
    usual = _usual_features(dataset, recipe, options) if takes_usual else []
    chosen = recipe.variants
    if is_grid:
        chosen = make_grid(recipe, usual, features, fusions, heads, leave_one_out)
    variants, modalities = add_modalities(chosen, recipe, dataset)
    if MAJORITY in variants:
        raise InputError(f"the variant {MAJORITY!r} is always there. Give yours another name.")
    if baseline not in (None, MAJORITY, *variants):
        raise InputError(
            f"--baseline: no variant {baseline!r}. Choose from {listing(variants, 40)}."
        )

    trials = [Trial(name, variant) for name, variant in variants.items()]
    for trial in trials:
        trial.prepare(dataset, recipe, usual, options, seed, seeds)
    cached = _fill_cache(trials, dataset, recipe, options, digests)
    design = make_design(cached.with_texts(dataset), digests, splits, cached, folds)
    share = [trial for trial in take_share(trials, shard) if trial.status == OK]
    run_trials(share, design, cached, recipe, options, folder)
    if shard:
        return Ablation(folder, [], {"trained": [trial.name for trial in share if trial.is_new]})
    first = _ready(trials)[0].name
    trials.append(Trial(MAJORITY, Variant(), outcome=guess_majority(design)))

    notes = [] if is_grid or not recipe.note else [recipe.note]
    baseline = baseline or trials[0].name
    if not any(trial.name == baseline and trial.outcome for trial in trials):
        notes.append(f"The baseline “{baseline}” did not run, so “{first}” stands in its place.")
        baseline = first
    notes += _cautions(trials, design, cached, is_optimistic=not folds and "test" not in splits)
    scored_on = test_on.name if test_on else f"{folds} folds" if folds else ""
    scored_on = scored_on or f"the {design.scored_splits[0]} split"
    study = Study(
        design, trials, find_leakage(design), metric, baseline, modalities, scored_on, notes
    )
    shared = {"recipe": options.recipe, "detector": options.detector, "ocr": options.ocr}
    shared["precision"] = None if options.precision == EXACT else options.precision
    flags = study.best.train_flags(shared | {"seed": seed, "val": val})
    record = _record(study, cached, splits, test_on, flags)

    from memefuse.pipeline.report.page import render_report  # matplotlib takes a while to import.

    texts = {
        "results.csv": as_csv(study.rows),
        "results.md": as_markdown(study),
        "results.tex": as_latex(study),
        REPORT_FILE: render_report(study, cached, record, show_memes=memes),
    }
    write_folder(folder, study, texts, record)
    return Ablation(folder, study.rows, record)


def _usual_features(dataset: Dataset, recipe: Recipe, options: Options) -> list[str]:
    """Those of the recipe's features that suit this dataset, as `train` would take them."""
    root = cache_root(options.cache)
    plan = make_plan(dataset, recipe, recipe.features, root, options.precision, keep_going=True)
    for stage, reason in plan.unavailable.items():
        log.warning("%s: left out of the recipe's features: %s", stage, reason)
    suited = [name for name in recipe.features if name.partition(".")[0] not in plan.unavailable]
    return suited or recipe.features


def _ready(trials: Sequence[Trial]) -> list[Trial]:
    if ready := [trial for trial in trials if trial.status == OK]:
        return ready
    raise InputError(f"no variant could be run. The first, {trials[0].name}: {trials[0].status}")


def _fill_cache(
    trials: Sequence[Trial], dataset: Dataset, recipe: Recipe, options: Options, digests: Digests
) -> CachedFeatures:
    """All the variants' features in one pass, so that no model runs twice."""
    names = [str(feature) for trial in _ready(trials) for feature in trial.features]
    if dataset.has("image") and LIKENESS.stage in recipe.stages:
        names.append(LIKENESS.stage)
    raw_text = any(trial.head and trial.head.reads_text for trial in _ready(trials))
    cached = fill_cache(
        dataset, recipe, names, options, digests=digests, keep_going=True, raw_text=raw_text
    )
    for trial in trials:
        trial.require(cached)
    return cached


def _cautions(
    trials: Sequence[Trial], design: Design, cached: CachedFeatures, is_optimistic: bool
) -> Iterator[str]:
    if failed := len(cached.failures):
        yield f"Memes that failed for one variant, and so are left out of all: {failed}."
    if cached.texts:
        yield f"Memes that came without text, and whose text is OCR's: {len(cached.texts)}."
    if is_optimistic:
        yield "The scored split also stopped the training, so its scores are optimistic."
    if any(trial.outcome and trial.head and trial.head.seeds == 1 for trial in trials):
        yield "With one seed, an interval leaves out the noise of training, and may be too narrow."
    if any(trial.outcome and isinstance(trial.head, AutoHead) for trial in trials):
        yield "The auto head tries less on a slow or busy machine."
        if len(design.rounds) == 1:
            yield "It chooses on the validation memes too, which flatters its score on them."
    if (groups := len(set(design.truth.groups))) < FEWEST_GROUPS:
        yield f"The scored memes form only {groups} groups, so the intervals may be too narrow."


def _record(
    study: Study,
    cached: CachedFeatures,
    splits: dict[str, str],
    test_on: Dataset | None,
    train_flags: list[str],
) -> dict[str, Any]:
    dataset, best = study.design.dataset, study.best
    failures = [
        {"id": dataset.memes[row].id, "reason": why} for row, why in cached.failures.items()
    ]
    return {
        "memefuse": version("memefuse"),
        "summary": study.summary,
        "notes": study.notes,
        "metric": study.metric,
        "baseline": study.baseline,
        "ranked_on": study.ranked_on,
        "scored_on": study.scored_on,
        "scored": len(study.design.scored),
        "best": {"variant": best.name, "flags": train_flags},
        "leakage": study.leakage.counts(),
        "trained": [trial.name for trial in study.trials if trial.is_new],
        "failures": failures,
        "dataset": {"name": dataset.name, "manifests": dataset.manifests, "splits": splits},
        "test_on": test_on and {"name": test_on.name, "manifests": test_on.manifests},
        "stages": {name: cached.stages[name].record() for name in cached.results},
        "heads": {t.name: t.head.model_dump() for t in study.trials if t.head and t.outcome},
    }
