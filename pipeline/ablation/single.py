"""An ablation on one dataset: prepare the variants, train them, and write the results."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from memefuse.pipeline.ablation.details import find_details
from memefuse.pipeline.ablation.study import Study
from memefuse.pipeline.ablation.training import run_trials
from memefuse.pipeline.ablation.trial import OK, Trial
from memefuse.pipeline.ablation.variants import (
    MAJORITY,
    add_modalities,
    add_settings,
    make_grid,
    make_head,
)
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.media.source import file_of
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.evaluation.design import Design, make_design
from memefuse.pipeline.evaluation.outcome import majority_baseline
from memefuse.pipeline.evaluation.pooling import without_shared
from memefuse.pipeline.evaluation.scores import find_design_warnings, find_head_warnings
from memefuse.pipeline.evaluation.splits import Splits, choose_splits, for_ablation
from memefuse.pipeline.evaluation.suspects import find_label_errors
from memefuse.pipeline.options import EXACT, Options, cache_root, take_shard
from memefuse.pipeline.recipes import Recipe, Variant
from memefuse.pipeline.recipes.plugins import without_folder
from memefuse.pipeline.recipes.recipe import check_metric
from memefuse.pipeline.report.sharing import without_folders
from memefuse.pipeline.report.tables import as_csv, as_latex, as_markdown, score_table, shown
from memefuse.pipeline.runs.ablation_folder import (
    COLUMNS,
    LABELS_COLUMNS,
    LABELS_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    choose_folder,
    claim_folder,
    write_folder,
)
from memefuse.pipeline.runs.folders import version_and_date
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache
from memefuse.pipeline.stages.plan import make_plan, recipe_for

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ablation:
    """The result of `ablate`.

    Attributes:
        folder: The folder that the tables, the predictions and the report were written to.
        results: The rows of `results.csv` as dictionaries, one per variant, in rank order. With
            several datasets, the rows of their mean come first, and then each dataset's. Empty if
            `shard` was given.
        record: The findings and settings that `ablation.json` stores, such as the `summary`, the
            `best` variant and the `warnings`. If `shard` was given, it has only `trained`, the
            names of the variants that were trained.
    """

    folder: Path
    results: list[dict[str, Any]]
    record: dict[str, Any]

    @property
    def report(self) -> Path:
        """The path of `report.html`."""
        return self.folder / REPORT_FILE


@dataclass(frozen=True)
class Request:
    """The arguments of `ablate` that are the same for every dataset."""

    features: Sequence[Sequence[str]] | None
    fusions: Sequence[str]
    heads: Sequence[str]
    settings: Mapping[str, Any]
    leave_one_out: bool
    baseline: str | None
    metric: str | None
    seed: int | None
    seeds: int | None
    folds: int | None
    val: str | None
    test: str | None
    group_column: str | None
    memes: bool
    options: Options
    shard: tuple[int, int] | None

    def choose_splits(self, dataset: Dataset) -> Splits:
        root = cache_root(self.options.cache)
        return choose_splits(dataset, self.val, self.test, self.folds, self.group_column, root)

    @property
    def train_flags(self) -> dict[str, object]:
        """The flags that `train` needs to reproduce any variant. Those not given are None."""
        options = self.options
        return {
            "recipe": options.recipe,
            "detector": options.detector,
            "ocr": options.ocr,
            "precision": None if options.precision == EXACT else options.precision,
            "seed": self.seed,
            "val": self.val,
            "group-column": self.group_column,
        }

    @property
    def ending(self) -> str:
        """The suffix of the default folder's name."""
        return f"-{self.folds}-folds" if self.folds else ""


@dataclass(frozen=True)
class FinishedAblation:
    """A finished ablation, with what is needed to combine it with those of other datasets."""

    ablation: Ablation
    study: Study
    cached: CachedFeatures
    places: list[str | Path]  # The user's folders, which a report must not name.


def ablate_one(
    splits: Splits, request: Request, out: str | Path | None, test_on: Dataset | None = None
) -> FinishedAblation | Ablation:
    """Run the ablation. With a shard, nothing is compared: the result lists what was trained."""
    options, folds, seed, seeds = request.options, request.folds, request.seed, request.seeds
    recipe, root = recipe_for(options), cache_root(options.cache)
    metric = check_metric(request.metric or recipe.metric)
    # A wrong --seeds must stop the ablation, and not just fail each variant.
    make_head(recipe, Variant(fusion="concat"), seed, seeds)
    splits = for_ablation(splits, folds, bool(recipe.ocr))
    dataset, described = splits.dataset, splits.describe()
    ending = f"-on-{test_on.name}" if test_on else request.ending
    folder = choose_folder(out, f"{dataset.name}-ablation{ending}", described)

    features, fusions, heads = request.features, request.fusions, request.heads
    leave_one_out, baseline, memes = request.leave_one_out, request.baseline, request.memes
    is_grid = bool(features or fusions or heads or leave_one_out or not recipe.variants)
    needs_defaults = (
        not features if is_grid else any(not v.features for v in recipe.variants.values())
    )
    defaults = _default_features(dataset, recipe, options) if needs_defaults else []
    chosen = recipe.variants
    if is_grid:
        chosen = make_grid(recipe, defaults, features, fusions, heads, leave_one_out)
    variants, modalities = add_modalities(chosen, baseline, recipe, dataset)
    variants = add_settings(variants, chosen, request.settings, recipe)
    if MAJORITY in variants:
        raise InputError(f"the variant {MAJORITY!r} is always there. Give yours another name.")
    if baseline not in (None, MAJORITY, *variants):
        raise InputError(
            f"--baseline: no variant {baseline!r}. Choose from {listing(variants, 40)}."
        )

    trials = [Trial(name, variant) for name, variant in variants.items()]
    for trial in trials:
        trial.prepare(dataset, recipe, defaults, options, seed, seeds)
    cached = _fill_cache(trials, splits, recipe, options)
    design = make_design(splits, cached, recipe, options)
    design = design.in_folds(folds) if folds else design.on_split([*splits.names][-1])
    notes = [] if is_grid or not recipe.note else [recipe.note]
    if test_on:
        design, shared = _leave_out_shared(design, request.group_column, test_on)
        notes += shared
    metric, warnings = _usable_metric(design, metric)
    share = [trial for trial in take_shard(trials, request.shard) if trial.status == OK]
    run_trials(share, design, cached, recipe, options, claim_folder(folder, described))
    if request.shard:
        return Ablation(folder, [], {"trained": [trial.name for trial in share if trial.is_new]})
    first = _ready(trials)[0].name
    trials.append(Trial(MAJORITY, Variant(), outcome=majority_baseline(design)))

    baseline = baseline or trials[0].name
    if not any(trial.name == baseline and trial.outcome for trial in trials):
        notes.append(f"The baseline “{baseline}” did not run, so “{first}” stands in its place.")
        baseline = first
    if added := [name for name in modalities if name not in chosen]:
        names = " and ".join(f"“{name}”" for name in added)
        notes.append(f"The head for {names} is {without_folder(variants[added[0]].head)}.")
    warnings = [*dict.fromkeys([*_find_warnings(trials, design), *warnings])]
    for warning in warnings:
        log.warning("%s", warning)
    if failed := len(cached.failures):
        notes.append(f"Memes that failed for one variant, and so are left out of all: {failed}.")
    if cached.texts:
        notes.append(f"Memes that came without text, and whose text is OCR's: {len(cached.texts)}.")
    scored_on = test_on.name if test_on else design.scored_on
    study = Study(design, trials, metric, baseline, modalities, scored_on)
    record = {
        **_record(study, cached, study.best.train_flags(request.train_flags)),
        "notes": notes + warnings,
        "warnings": warnings,
        "dataset": described,
        "test_on": test_on
        and {"name": test_on.name, "manifests": test_on.manifests, **test_on.reading},
    }

    from memefuse.pipeline.report.page import make_report  # matplotlib takes a while to import.

    places: list[str | Path] = [options.recipe, root, dataset.path, *recipe.local_paths()]
    places += [test_on.path] if test_on else []
    images = (dataset.memes[row].image for row in cached.failures)
    places += [file_of(image) or "" for image in images if image]
    places += [trial.variant.head.rpartition(":")[0] for trial in trials]
    public, rows = without_folders([record, study.rows], places)
    suspects = find_label_errors(study.scores[study.best.name])
    details = find_details(study, cached, memes) | {"suspects": suspects}
    predictions = {name: scores.predictions() for name, scores in study.scores.items()}
    if not memes:
        public["failures"] = [dict.fromkeys(each) for each in public["failures"]]
        suspects = [each | {"id": _without_path(each["id"])} for each in suspects]
        predictions = {n: [(_without_path(i), a) for i, a in own] for n, own in predictions.items()}
    table = score_table(public, rows)
    texts = {
        RESULTS_FILE: as_csv(rows, COLUMNS),
        "results.md": as_markdown(table, public["summary"]),
        "results.tex": as_latex(table),
        LABELS_FILE: as_csv(suspects, LABELS_COLUMNS if memes else LABELS_COLUMNS[:-2]),
    }
    report = make_report(public, rows, details)
    write_folder(folder, record if memes else public, texts, report, predictions, dataset.classes)
    return FinishedAblation(Ablation(folder, rows, record), study, cached, places)


def _without_path(name: str) -> str:
    """An id is the picture's name if the manifest has none, and that may be a whole path."""
    path = PureWindowsPath(name)  # It reads the paths of every system.
    return path.name if path.root or name.startswith(("../", "~")) else name


def _default_features(dataset: Dataset, recipe: Recipe, options: Options) -> list[str]:
    """The recipe's features that are available for this dataset, as `train` would choose them."""
    root = cache_root(options.cache)
    plan = make_plan(dataset, recipe, recipe.features, root, options.precision, keep_going=True)
    for stage, reason in plan.unavailable.items():
        log.warning("%s: left out of the recipe's features: %s", stage, reason)
    suited = [name for name in recipe.features if name.partition(".")[0] not in plan.unavailable]
    return suited or recipe.features


def _ready(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that can run. It is an error if there are none."""
    if ready := [trial for trial in trials if trial.status == OK]:
        return ready
    raise InputError(f"no variant could be run. The first, {trials[0].name}: {trials[0].status}")


def _fill_cache(
    trials: Sequence[Trial], splits: Splits, recipe: Recipe, options: Options
) -> CachedFeatures:
    """Extract all the variants' features in one pass, so that no model runs twice."""
    names = [str(feature) for trial in _ready(trials) for feature in trial.features]
    raw_text = any(trial.head and trial.head.reads_text for trial in _ready(trials))
    dataset, digests = splits.dataset, splits.digests
    cached = fill_cache(
        dataset, recipe, names, options, digests=digests, keep_going=True, raw_text=raw_text
    )
    for trial in trials:
        trial.require(cached)
    return cached


def _leave_out_shared(
    design: Design, column: str | None, test_on: Dataset
) -> tuple[Design, list[str]]:
    """The design without the memes that the two datasets share, and a note if there are any."""
    left = without_shared(design, column)
    if not (shared := len(design.scored) - len(left.scored)):
        return left, []
    count = f"{shared} of {len(design.scored)}"
    if len({*left.truth.y}) < 2:
        raise InputError(
            f"--test-on: {count} memes of {test_on.path} resemble ones that the model learns from, "
            "which leaves under two classes to score. Give a dataset of other memes."
        )
    return left, [f"Memes of {test_on.name} that resemble training ones are not scored: {count}."]


def _usable_metric(design: Design, metric: str) -> tuple[str, list[str]]:
    """The metric, or weighted F1 with a warning if the metric needs a class that a split lacks."""
    parts = {design.scored_on: design.scored}
    if len(design.rounds) == 1:
        parts[f"the {design.splits['val']} split"] = design.rounds[0].val
    found = {name: len(set(design.y[rows])) for name, rows in parts.items()}
    name = min(found, key=found.__getitem__)
    if found[name] < 2:
        raise InputError(
            f"{design.dataset.path}: {name} needs usable memes of two classes. "
            "Mend it, or choose another with --val or --test."
        )
    if found[name] < len(design.dataset.classes) and metric in ("auroc", "f1_macro"):
        return "f1_weighted", [f"Weighted F1 stands in for {metric}, since {name} lacks a class."]
    return metric, []


def _find_warnings(trials: Sequence[Trial], design: Design) -> Iterator[str]:
    yield from find_design_warnings(design)
    for trial in trials:
        if trial.head and trial.outcome:
            yield from find_head_warnings(trial.head, trial.outcome)
            if trial.head.chooses_on_validation and len(design.rounds) == 1:
                yield f"The {trial.head.name} head chooses on validation, which flatters its rank."


def _record(study: Study, cached: CachedFeatures, train_flags: list[str]) -> dict[str, Any]:
    memes, best = study.design.dataset.memes, study.best.name
    [row] = (row for row in study.rows if row["variant"] == best)
    return {
        **version_and_date(),
        "summary": study.summary,
        "metric": study.metric,
        "baseline": study.baseline,
        "ranked_on": study.ranked_on,
        "scored_on": study.scored_on,
        "scored": len(study.design.scored),
        "grouped_by": study.design.grouped_by,
        "best": {
            "variant": best,
            "score": shown(row, "mean"),
            "without_duplicates": row["without_duplicates"],
            "flags": train_flags,
        },
        "leakage": study.design.leakage.counts(),
        "trained": [trial.name for trial in study.trials if trial.is_new],
        "failures": [{"id": memes[row].id, "reason": why} for row, why in cached.failures.items()],
        "stages": {name: cached.stages[name].record() for name in cached.results},
        "heads": {t.name: t.head.model_dump() for t in study.trials if t.head and t.outcome},
    }
