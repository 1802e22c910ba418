"""`ablate`: comparing combinations of features, fusions and heads, on one dataset or several."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.pipeline.ablation.failures import describe_failures
from memefuse.pipeline.ablation.results import Comparison, Study, list_trained
from memefuse.pipeline.ablation.trials import MAJORITY, OK, Trainer, Trial
from memefuse.pipeline.ablation.variants import Grid
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.text_column import POST
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation import pooling
from memefuse.pipeline.evaluation.design import Design, Round, make_design
from memefuse.pipeline.evaluation.inputs import find_modalities
from memefuse.pipeline.evaluation.outcome import majority_baseline
from memefuse.pipeline.evaluation.scores import (
    Scores,
    estimate,
    find_design_warnings,
    find_head_warnings,
)
from memefuse.pipeline.evaluation.splits import Splits, choose_splits, for_ablation, with_test_of
from memefuse.pipeline.options import AUTO, Options, cache_root, shard_rows, split_names
from memefuse.pipeline.ownership import file_stems
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Recipe, Variant
from memefuse.pipeline.recipes.recipe import check_metric
from memefuse.pipeline.runs.ablation_folder import (
    DATASETS,
    OUTCOMES,
    REPORT_FILE,
    TRANSFER_COLUMNS,
    check_folder,
    claim_folder,
    default_folder,
)
from memefuse.pipeline.stages.extraction import join_extractions
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.posts import Posts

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


@as_input_errors()
def ablate(
    dataset: Dataset | Sequence[Dataset],
    features: Sequence[Sequence[str]] | None = None,
    fusions: Sequence[str] | None = None,
    heads: Sequence[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    axes: Mapping[str, Sequence[Any]] | None = None,
    leave_one_out: bool = False,
    baseline: str | None = None,
    metric: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    test_on: Dataset | None = None,
    transfer: bool = False,
    val: str | None = None,
    test: str | None = None,
    group_column: str | None = None,
    memes: bool = True,
    out: str | Path | None = None,
    options: Options | None = None,
    shard: tuple[int, int] | None = None,
) -> Ablation:
    """Train and compare variants on the same memes, and write tables and a report.

    A variant is a set of features, a fusion and a head. With `features`, `fusions`, `heads` or
    `leave_one_out`, the variants are every combination of those. Otherwise they are the recipe's.
    The majority class is always added, and so is each single modality, with the baseline's head.
    Each variant is compared with the baseline by a paired bootstrap interval.

    Variants are ranked on the validation split, or by cross-validation, and never on the test
    split. One that cannot run is listed with the reason. Finished variants are kept in the folder,
    so a later call trains only new ones. No model is saved.

    Args:
        dataset: The labelled memes, from `read_dataset`. With a list of datasets, there are results
            for each one and for their mean.
        features: The feature sets to compare, as a list of lists, such as `[["image"], ["image",
            "text"]]`. By default, the recipe's features as one set.
        fusions: The fusions to compare. By default, each head's own.
        heads: The heads to compare, each a built-in name, or a class as "file.py:Class" or
            "package.module:Class". By default, "mlp".
        settings: Hyperparameters by name, as `--set` gives them. Each one goes to the variants
            whose heads have it.
        axes: Hyperparameters to compare, each with its values, such as `{"dropout": [0.1, 0.3]}`.
            A variant whose head has some becomes one for each combination. The default recipe's
            many variants are not multiplied: one on image and text takes their place.
        leave_one_out: Compare one whole feature set with that set minus each feature in turn.
        baseline: The variant to compare with, by its name in the table. By default, the first.
        metric: The metric to rank and compare by, which is "auroc", "accuracy", "f1_weighted" or
            "f1_macro". By default the recipe's, or else "auroc".
        seed: As for `train`.
        seeds: As for `train`.
        folds: Score by cross-validation instead of on the test split, in this many folds that keep
            duplicates together. Use this to choose a variant.
        test_on: Score on another dataset's test split, or on all of that dataset if it has none.
            Memes that resemble training ones are left out. It cannot be given with `folds` or with
            several datasets.
        transfer: With several datasets, also test each one's models on the others, and write
            `transfer.csv`.
        val: As for `train`.
        test: The split to report test scores on, which with `test_on` is the other dataset's. By
            default the one named test, or one held out if there is only a training split.
        group_column: As for `train`.
        memes: Whether the report shows memes. With False, it holds no picture, text or id.
        out: The folder to write. By default `runs/NAME-ablation`, after the dataset's name, with a
            suffix for `folds` or `test_on`.
        options: The cache, the recipe, the device and the workers.
        shard: Divide the variants into N parts and train only part I, as in a job array. I may
            count from 0 or from 1. Afterwards, run once without it to compare all the parts.

    Returns:
        The ablation's folder, the path of its report, the rows of results and the record.

    Raises:
        InputError: If the arguments or a dataset are unusable, no variant can be run, or `out`
            holds files that would be lost.
    """
    shard_rows(shard)  # Refuses a wrong shard before anything is extracted.
    options, datasets = options or Options(), pooling.as_datasets(dataset)
    is_several = len(datasets) > 1
    if test_on and is_several:
        raise InputError("--test-on takes one DATA. To test each on the others, give --transfer.")
    if transfer and not is_several:
        raise InputError("--transfer needs two datasets or more.")
    if test_on and folds is not None:
        raise InputError("--folds cannot go with --test-on. Give only one.")
    recipe, root = recipe_for(options), cache_root(options.cache)
    metric = check_metric(metric or recipe.metric)
    fusions, heads = split_names(fusions), split_names(heads)
    settings, axes = settings or {}, axes or {}
    grid = Grid(
        features or (), fusions, heads, leave_one_out, settings, axes, baseline, seed, seeds
    )
    posts = Posts(recipe.ocr, root, options)
    datasets = [*map(posts.separate_all, datasets)]
    if test_on:
        test_on = posts.separate_all(test_on)
        datasets, test = [with_test_of(datasets[0], test_on, test)], "test"
    chosen = [choose_splits(each, val, test, folds, group_column, root) for each in datasets]
    chosen = [for_ablation(each, folds, bool(recipe.ocr)) for each in chosen]

    described = pooling.describe_all(pooling.joint_name(datasets), [s.describe() for s in chosen])
    ending = f"-on-{test_on.name}" if test_on else f"-{folds}-folds" if folds else ""
    name = f"{described['name']}-ablation{ending}"
    folder = expand(out).absolute() if out else default_folder(name, described)
    check_folder(folder, described)
    inner = {n: f"{DATASETS}/{s}" for n, s in file_stems(d.name for d in datasets).items()}
    for splits in chosen if is_several else ():
        check_folder(folder / inner[splits.dataset.name], splits.describe())
    # What `train` needs to reproduce any variant, and the paths that a report must not name.
    precision = None if options.precision == AUTO else options.precision
    flags = {each: getattr(options, each) for each in ("recipe", "detector", "ocr")}
    flags |= {"precision": precision, "seed": seed, "val": val, "group-column": group_column}
    flags["text-is"] = POST if described["text_is"] == POST else None
    paths = [options.recipe, root, *recipe.local_paths(), *([test_on.path] if test_on else [])]
    other = test_on and {"name": test_on.name, "manifests": test_on.manifests, **test_on.reading}

    studies: list[Study] = []
    for splits in chosen:
        place = folder / inner[splits.dataset.name] if is_several else folder
        if is_several:
            log.info("dataset %d of %d: %s", len(studies) + 1, len(chosen), splits.dataset.name)
        studies.append(study := _prepare(splits, grid, metric, folds, test_on, recipe, options))
        share = [t for t in [*study.trials.values()][shard_rows(shard)] if t.status == OK]
        outcomes = claim_folder(folder, described)
        own = claim_folder(place, splits.describe())
        Trainer(study.design, study.extracted, recipe, options).run(share, own)
        if not shard:
            _conclude(study)
    if shard:
        return Ablation(folder, [], {"trained": list_trained(studies)})
    from memefuse.pipeline.ablation.report import write_results  # It is slow to import.

    def write_each(overall: str | None) -> None:
        for study, splits in zip(studies, chosen, strict=True) if is_several else ():
            own = Comparison([study])
            found = own.record(flags, overall, dataset=splits.describe(), test_on=None)
            write_results(folder / inner[splits.dataset.name], own, found, paths, memes)

    try:
        comparison = Comparison(studies)
    except InputError:
        write_each(None)  # The error points to their reports.
        raise
    write_each(comparison.best)
    if is_several:
        record = comparison.record(flags, dataset=described, folders=inner)
        overlaps = [*pooling.find_overlaps([study.design for study in studies])]
        for warning in overlaps:
            log.warning("%s", warning)
        record |= {kind: [*record[kind], *overlaps] for kind in ("notes", "warnings")}
        if transfer:
            cells, notes = _run_transfer(comparison, group_column, recipe, options, outcomes)
            record |= {"transfer": cells, "notes": [*record["notes"], *notes]}
    else:
        record = comparison.record(flags, dataset=chosen[0].describe(), test_on=other)
    return Ablation(folder, write_results(folder, comparison, record, paths, memes), record)


def _prepare(
    splits: Splits,
    grid: Grid,
    metric: str,
    folds: int | None,
    test_on: Dataset | None,
    recipe: Recipe,
    options: Options,
) -> Study:
    """Extract all the variants' features in one pass, so that no model runs twice, and split."""
    dataset, hashed = splits.dataset, splits.hashed
    trials, modalities, notes, left_out = grid.choose(dataset, recipe, options)
    ready = _ready(trials)
    names = [str(feature) for trial in ready for feature in trial.features]
    raw_text = any(trial.head and trial.head.needs.text for trial in ready)
    extracted = fill_cache(
        dataset, recipe, names, options, hashed, keep_going=True, raw_text=raw_text
    )
    for trial in ready:
        with trial.attempt():
            for stage in (f.stage for f in trial.features if f.stage in extracted.unavailable):
                raise InputError(extracted.unavailable[stage])
            assert trial.head is not None
            trial.modalities = find_modalities(trial.head, trial.features, extracted.stages)
    design = make_design(splits, extracted, recipe, options)
    design = replace(design, input_warnings=(*design.input_warnings, *left_out))
    design = design.in_folds(folds) if folds else design.on_split([*splits.names][-1])
    if test_on:
        design, shared = _leave_out_shared(design, splits.group_column, test_on)
        notes = shared + notes
    if read := len(extracted.texts):
        notes.append(f"Memes that came without text, and whose text is OCR's: {read}.")
    metric, warnings = _usable_metric(design, metric)
    if extracted.failures:
        warnings.append(describe_failures(extracted.failures, len(dataset.memes)))
    baseline = grid.baseline or next(iter(trials))
    scored_on = test_on.name if test_on else design.scored_on
    return Study(
        design, extracted, trials, metric, baseline, modalities, scored_on, notes, warnings
    )


def _ready(trials: Mapping[str, Trial]) -> list[Trial]:
    """The trials that can run. It is an error if there are none."""
    if ready := [trial for trial in trials.values() if trial.status == OK]:
        return ready
    first = next(iter(trials.values()))
    raise InputError(f"no variant could be run. The first, {first.name}: {first.status}")


def _leave_out_shared(
    design: Design, column: str | None, test_on: Dataset
) -> tuple[Design, list[str]]:
    """The design without the memes that the two datasets share, and a note if there are any."""
    links, warnings = pooling.find_links(design, column)
    warnings = [*design.warnings, *(f"Across the datasets: {each}" for each in warnings)]
    left = replace(pooling.without_shared(design, links), warnings=warnings)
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


def _conclude(study: Study) -> Study:
    """Add to a trained study the majority class, its warnings, and a baseline that has run."""
    design, trials, first = study.design, study.trials, _ready(study.trials)[0].name
    trials[MAJORITY] = Trial(MAJORITY, Variant(), outcome=majority_baseline(design))
    if not trials[wanted := study.baseline].outcome:
        note = f"The baseline “{wanted}” did not run, so “{first}” stands in its place."
        study.baseline, study.notes = first, [note, *study.notes]
    if any(t.modalities and t.outcome and not t.outcome.additive.size for t in trials.values()):
        study.notes.append(
            "Variants that an earlier release trained have no additive projection. To train them "
            f"again, delete the folder {OUTCOMES}."
        )
    warnings = [*find_design_warnings(design)]
    for head, outcome in ((t.head, t.outcome) for t in trials.values() if t.head and t.outcome):
        warnings += find_head_warnings(head, outcome)
        if head.needs.chooses_on_validation and len(design.rounds) == 1:
            warnings.append(f"The {head.name} head chooses on validation, which flatters its rank.")
    study.warnings = [*dict.fromkeys([*warnings, *study.warnings])]
    for warning in study.warnings:
        if warning not in design.input_warnings:
            log.warning("%s", warning)
    return study


def _run_transfer(
    comparison: Comparison, column: str | None, recipe: Recipe, options: Options, outcomes: Path
) -> tuple[list[dict[str, Any]], list[str]]:
    """The cells of each variant's transfer matrix, in rank order and row by row, and notes.

    Each row of a matrix is one model. Each column is scored on the same memes as that dataset's own
    result, minus any duplicates of the model's training and validation memes.
    """
    studies, metric = comparison.studies, comparison.metric
    names, notes = [], []
    for name in (n for n, row in comparison.ranking.items() if row["rank"] and row["head"]):
        if len({row["features"] for row in comparison.rows_of(name).values()}) == 1:
            names.append(name)
        else:
            notes.append(f"“{name}” is not transferred, since its features differ by dataset.")
    designs = [study.design for study in studies.values()]
    pooled = pooling.concatenate(designs, options)
    extracted = join_extractions(
        [s.extracted for s in studies.values()], [len(d.dataset.memes) for d in designs]
    )
    links, warnings = pooling.find_links(pooled, column)
    notes += [f"Across the datasets: {each}" for each in warnings]
    figures: dict[tuple[str, ...], tuple[Any, ...]] = {}  # By variant and pair of datasets.
    counts = {}  # Of the scored memes, by pair of datasets.
    for source, own in studies.items():
        first, *folds = own.design.rounds  # With folds, one model learns from all of them.
        parts = own.design.hold_out(own.design.known) if folds else (first.train, first.val)
        train, val = (pooled.members[source][rows] for rows in parts)
        others = [pooled.members[n][s.design.scored] for n, s in studies.items() if n != source]
        design = replace(pooled, rounds=(Round(train, val, np.concatenate(others)),))
        design = pooling.without_shared(design, links)
        trials = [
            replace(comparison.first.trials[n], outcome=None, modalities=None)
            for n in names
            if len(design.targets)
        ]
        Trainer(design, extracted, recipe, options).run(trials, outcomes)
        notes += [
            f"“{t.name}” did not train on {source}: {t.status}" for t in trials if not t.outcome
        ]
        scores = {t.name: Scores(design, t.outcome) for t in trials if t.outcome}
        for target, rows in design.scored_by_dataset().items():
            counts[source, target] = len(own.design.leakage.clean if target == source else rows)
            found = own.without_duplicates if target == source else estimate(metric, scores, rows)
            figures |= {(name, source, target): astuple(each) for name, each in found.items()}
    cells = []
    for key in product(names, studies, studies):
        left, whole = counts[key[1:]], len(studies[key[2]].design.scored)
        values = *key, *figures.get(key, [None] * 3), metric, left, whole - left
        cells.append(dict(zip(TRANSFER_COLUMNS, values, strict=True)))
    return cells, notes
