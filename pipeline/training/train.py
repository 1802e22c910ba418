"""`train`: fit and evaluate one head, and save it in a run folder."""

import logging
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.decisions import HATEFUL, Question, answered_by, policy_question
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.evaluation.design import UNLABELLED, Design, labels_of, make_design
from memefuse.pipeline.evaluation.inputs import choose_features, load_backbones
from memefuse.pipeline.evaluation.pooling import as_datasets, describe_all, pool
from memefuse.pipeline.evaluation.splits import Splits, choose_splits, require_classes
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.ownership import version_and_date
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.plugins import class_name, head_name
from memefuse.pipeline.runs.run_folder import Run, check_run_folder, new_folder
from memefuse.pipeline.runs.stage_records import record_ocr
from memefuse.pipeline.stages.extraction import Extraction, join_extractions
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.policy import RANK, Policy, read_policy, with_policy
from memefuse.pipeline.stages.posts import Posts, reads_text
from memefuse.pipeline.training.trained import UNNAMED, TrainedTask, write_tasks

log = logging.getLogger(__name__)

Datasets = Dataset | Sequence[Dataset]

TOO_FEW_LABELS = 200  # With fewer, a head trained from scratch does worse than `rank`.


@as_input_errors()
def train(
    dataset: Datasets | Mapping[str, Datasets],
    head: str | None = None,
    features: Sequence[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    fusion: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    val: str | None = None,
    test: str | None = None,
    group_column: str | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    threshold: float | None = None,
    prevalence: float | None = None,
    policy: str | Path | None = None,
    out: str | Path | None = None,
    options: Options | None = None,
) -> Run:
    """Train and evaluate a head, and save it in a run folder.

    Features that the cache lacks are extracted first. Early stopping, the calibration and the
    threshold use the validation split, never the test split. Without a validation split, about an
    eighth of the training memes are held out as one. If there is only a training split, a test
    split is held out too.

    Give at most one of `min_precision`, `min_recall` and `threshold`. Without any, the threshold is
    the one with the best macro F1 on validation. These three and `prevalence` need two classes.

    Args:
        dataset: The labelled memes, from `read_dataset`. A list of datasets gives one model, in
            which each dataset has the same weight. A dictionary maps label names to the same memes
            read with different label columns, and gives a model for each label.
        head: The classifier on top of the features: a built-in name, or a class as "file.py:Class"
            or "package.module:Class". By default the recipe's, or else "mlp".
        features: The features to train on, each a stage, a STAGE.COLUMN or the name of an import.
            By default, the recipe's, or none for a head that reads the raw text.
        settings: Hyperparameters of the head, by name, as `--set` gives them. They override the
            recipe's.
        fusion: How the features are combined. By default the head's own, usually "concat".
        seed: The first random seed. Splits and folds do not depend on it. By default, 0.
        seeds: How many models with different seeds to train and average. By default 5, or 1 for a
            head that fine-tunes.
        folds: Also cross-validate on the training and validation memes, in this many folds that
            keep duplicates together.
        val: The split for early stopping, calibration and the threshold. By default, the one named
            val, dev or the like, or else one held out of training.
        test: The split to report test scores on. By default the one named test, or one held out if
            there is only a training split.
        group_column: A manifest column, such as the author. Memes with the same value in it stay on
            one side of each fold, and of each split that memefuse holds out.
        min_precision: Use the threshold with the highest recall that has at least this precision on
            the validation split, such as 0.9.
        min_recall: Use the highest threshold with at least this recall on the validation split,
            such as 0.9.
        threshold: Label a meme hateful if its probability is at least this. By default, the
            threshold with the best macro F1 on validation.
        prevalence: The share of hateful memes where the model will be used, such as 0.01. The
            probabilities and the threshold are adjusted to it. By default, the validation split's.
        policy: A text file of your own rules, as plain sentences, by which the `rank` stage scores
            memes. A sentence may also allow something. By default, the recipe's sentences.
        out: The run folder. An earlier run in it is replaced. By default, a new folder in `runs/`.
        options: The cache, the recipe and the device.

    Returns:
        The run's folder and its metrics.

    Raises:
        InputError: If the arguments or the dataset are unusable. Also if no threshold meets
            `min_precision` or `min_recall`, in which case the run is still saved, with the default
            threshold.
    """
    options = options or Options()
    tasks = Tasks(dataset)
    datasets, by_task = tasks.datasets, tasks.by_task
    rules = read_policy(policy)
    recipe, root = with_policy(recipe_for(options), rules), cache_root(options.cache)
    flags = {"fusion": fusion, "seed": seed, "seeds": seeds}
    head = recipe.default_head if head is None else head
    model = recipe.head(head, settings or {}, flags)
    target = ThresholdTarget(threshold, min_precision, min_recall, prevalence)
    for own in by_task.values():
        target.check(len(own[0].classes))
    question = _question_of(datasets, rules) if UNNAMED in by_task else None
    for each in datasets:
        names = choose_features(model, each, recipe, features)
    chosen = recipe.select(names or ([] if model.needs.text else recipe.features))
    if rules and RANK not in chosen:
        raise InputError("--policy sets the feature rank. Add rank to --features, or --recipe few.")
    text_columns = {}
    if model.needs.any_text or reads_text(recipe, map(str, chosen)):
        posts = Posts(recipe.ocr, root, options)
        datasets = [*map(posts.separate_all, datasets)]
        text_columns = posts.record(datasets)
    splits = [choose_splits(each, val, test, folds, group_column, root) for each in datasets]
    splits = [replace(each, strata=tasks.strata) for each in splits]
    for own in by_task.values():
        for each, split in zip(own, splits, strict=True):
            require_classes(each, [m.label for m in each.memes if m.split == split.names["train"]])
    folder = expand(out).absolute() if out else None
    held = [splits[0].names.get(r, r) if len(splits) == 1 else r for r in ("val", "test")]
    check_run_folder(folder or Path("runs"), held, [*by_task][1:])
    backbones = load_backbones(model, recipe, names, options)
    model.check([str(feature) for feature in recipe.select(names or [])])
    if RANK not in chosen and _would_gain_from_ranking(datasets):
        log.info("with so few labels, try --recipe few, which starts from what `rank` gives")
    design, extracted = _design_for(splits, recipe, names, model.needs.text, options)
    record: dict[str, Any] = {
        **version_and_date(),
        "stages": {name: stage.record() for name, stage in extracted.stages.items()},
        "ocr": record_ocr(recipe, extracted),
        **({"text_columns": text_columns} if text_columns else {}),
        **({"question": vars(question)} if question else {}),
        **({"started_from": backbones} if backbones else {}),
    }

    trained: dict[str, TrainedTask] = {}
    for task, own in by_task.items():
        described = [s.describe() | each.reading for s, each in zip(splits, own, strict=True)]
        record |= {"head": head, "dataset": describe_all(design.dataset.name, described)}
        copy, labelled = model.model_copy(), tasks.design_for(task, design)
        try:
            trained[task] = TrainedTask(copy, labelled, extracted, folds, target, record)
        except InputError as error:
            raise InputError(_about(task, str(error))) from error
        for warning in trained[task].warnings:
            if warning not in design.input_warnings:
                log.warning("%s", _about(task, warning))

    folder = folder or new_folder(f"{design.dataset.name}-{class_name(head_name(head))}")
    paths = [options.recipe, root, *recipe.local_paths(), *(each.path for each in datasets)]
    metrics = write_tasks(folder, trained, paths)
    for task, result in trained.items():
        if result.threshold_error:  # Raised only now, so that the trained model is not lost.
            saved = f"The run is saved in {folder}, with the default threshold."
            raise InputError(_about(task, f"{result.threshold_error} {saved}"))
    return Run(folder, metrics)


class Tasks:
    """The datasets of each task, and joint `datasets` from which the splits are made.

    With several tasks, a meme's label in `datasets` is the number of its combination of labels.
    """

    def __init__(self, given: Datasets | Mapping[str, Datasets]) -> None:
        named = given if isinstance(given, Mapping) else {UNNAMED: given}
        self.by_task = {name: as_datasets(each) for name, each in named.items()}
        if len({len(datasets) for datasets in self.by_task.values()}) != 1:
            raise InputError("give at least one label, and the same datasets for each.")
        self._numbers: dict[tuple[int | None, ...], int] = {}  # By a meme's labels.
        self.datasets = [*map(self._combine, zip(*self.by_task.values(), strict=True))]

    @property
    def strata(self) -> dict[int | None, Hashable]:
        """Each label combination's stratum: its rarest label. Most are too rare to be strata."""
        sizes = Counter(meme.label for dataset in self.datasets for meme in dataset.memes)
        given = {
            number: [(task, label) for task, label in enumerate(labels) if label is not None]
            for labels, number in self._numbers.items()
        }
        counts = Counter[tuple[int, int]]()
        for number, own in given.items():
            counts.update(dict.fromkeys(own, sizes[number]))
        return {number: min(own, key=counts.__getitem__) for number, own in given.items()}

    def design_for(self, name: str, joint: Design) -> Design:
        """The joint design, with its labels replaced by those of one task."""
        if len(self.by_task) == 1:
            return joint
        task = [*self.by_task].index(name)
        own = {number: labels[task] for labels, number in self._numbers.items()}
        memes = (
            meme if meme.label is None else replace(meme, label=own[meme.label])
            for meme in joint.dataset.memes
        )
        classes, reading = self.by_task[name][0].classes, self.by_task[name][0].reading
        dataset = replace(joint.dataset.with_memes(memes), classes=classes, reading=reading)
        y = labels_of(dataset)[joint.rows]
        return replace(joint, dataset=dataset, y=y, known=joint.known[y[joint.known] != UNLABELLED])

    def _combine(self, readings: Sequence[Dataset]) -> Dataset:
        first, *others = readings
        if not others:
            return first
        if len({tuple((meme.split, meme.id) for meme in each.memes) for each in readings}) > 1:
            raise InputError(f"{first.path}: the labels must all be of the same memes, in order.")
        memes = []
        for same in zip(*(each.memes for each in readings), strict=True):
            labels, number = tuple(meme.label for meme in same), None
            if any(label is not None for label in labels):
                number = self._numbers.setdefault(labels, len(self._numbers))
            memes.append(replace(same[0], label=number))
        return replace(first.with_memes(memes), classes=())


def _question_of(datasets: Sequence[Dataset], policy: Policy | None) -> Question | None:
    """The question of the decision files among the datasets. The others must answer it too."""
    question = next(filter(None, map(answered_by, datasets)), None)
    own = policy_question(policy._asdict() if policy else {}) or HATEFUL
    if question and question.is_policy and len(datasets) > 1 and own.name != question.name:
        raise InputError(
            f"the decisions answer {question.name!r}, and a model learns one question. Train on "
            "them alone, or if all the labels follow that policy, give its file as --policy."
        )
    return question


def _would_gain_from_ranking(datasets: Sequence[Dataset]) -> bool:
    labels = sum(meme.label is not None for each in datasets for meme in each.memes)
    suits = all(each.classes == BINARY_CLASSES and each.has("image") for each in datasets)
    return suits and labels < TOO_FEW_LABELS


def _about(task: str, message: str) -> str:
    """The message, prefixed with its task's name if there is one."""
    return message if task == UNNAMED else f"{task}: {message}"


def _design_for(
    splits: Sequence[Splits],
    recipe: Recipe,
    names: Sequence[str] | None,
    raw_text: bool,
    options: Options,
) -> tuple[Design, Extraction]:
    """The design and its features. Each dataset is extracted separately."""
    designs, parts = [], []
    for own in splits:
        parts.append(fill_cache(own.dataset, recipe, names, options, own.hashed, raw_text=raw_text))
        designs.append(make_design(own, parts[-1], recipe, options))
    if len(designs) == 1:
        return designs[0], parts[0]
    extracted = join_extractions(parts, [len(design.dataset.memes) for design in designs])
    warnings = []
    if lost := {str(f) for part in parts for f in part.features if f not in extracted.features}:
        if not extracted.features:
            raise InputError("no feature suits all the datasets. Each needs pictures, or texts.")
        warnings = [
            f"Features left out, since not all datasets have them: {listing(sorted(lost))}."
        ]
    pooled = pool(designs, splits[0].group_column, options)
    return replace(pooled, warnings=[*pooled.warnings, *warnings]), extracted
