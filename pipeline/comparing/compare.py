"""`compare`: paired differences between saved runs, on the memes that none of them learned from."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.comparing.held_out import learned_by, why_unknown
from memefuse.pipeline.comparing.report import choose_folder, write_folder
from memefuse.pipeline.comparing.results import Paired, describe_left_out, summarise
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.labels import BINARY_CLASSES, TASK_CLASSES, fold_label
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.data.reader import read_unlabelled
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.evaluation.duplicates import find_groups
from memefuse.pipeline.options import Options, split_names
from memefuse.pipeline.ownership import read_record
from memefuse.pipeline.paths import expand
from memefuse.pipeline.predicting.labelled import (
    LabelledRun,
    choose_splits,
    read_with_run_labels,
    warn_of_reading,
    with_run_classes,
)
from memefuse.pipeline.predicting.learned import LearnedMemes
from memefuse.pipeline.predicting.trained import open_run
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.recipes.plugins import class_name
from memefuse.pipeline.recipes.recipe import check_metric
from memefuse.pipeline.runs.run_folder import FORMAT, RUN_FILE

log = logging.getLogger(__name__)


@as_input_errors()
def compare(
    runs: Sequence[str | Path],
    data: Dataset | str | Path,
    *,
    metric: str | None = None,
    split: Sequence[str] | None = None,
    trained_on: str | Path | Sequence[str | Path] = (),
    assume_new: bool = False,
    memes: bool = True,
    out: str | Path | None = None,
    head: Sequence[str] | None = None,
    trust: Sequence[str] | None = None,
    options: Options | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Compare saved runs on the same memes, and write a page of the decisions that flip.

    Every run's training and validation memes, and their duplicates, are left out. So is a meme
    that any run fails on. Each run scores the rest as `predict` does, at its own threshold, and is
    compared with the first by a paired bootstrap interval over groups of like memes.

    Args:
        runs: Two or more folders that `train` or `share` wrote. The first is the baseline.
        data: The labelled memes, as a `Dataset` or a path.
        metric: The metric to compare by, which is "auroc", "accuracy", "f1_weighted" or
            "f1_macro". By default the recipe's, or else "auroc".
        split: The splits of `data` to compare on. By default, all.
        trained_on: A dataset that a run learned from, for a run that does not record it, such as a
            shared one. All its memes are left out, but those of its test split.
        assume_new: Compare even a run of which it cannot be known what it learned from, because
            you know that `data` is new to it.
        memes: Whether the page shows memes. With False, it holds no picture, text or id.
        out: The folder to write. By default `runs/NAME-comparison`, after the dataset's name.
        head: Your own heads, each as "file.py:Class", if runs were trained with them.
        trust: As for `load_model`.
        options: The cache, the recipe, the OCR engine and the device.
        **reading: Keywords for `read_dataset`, if `data` is a path.

    Returns:
        The dictionary that `memefuse compare --json` prints. `results` has each run's `score`, its
        `difference` from the first, their intervals and the `verdict`, which are None if the memes
        are too few. `scored` and `left_out` count the memes, `summary` is the result in words, and
        `report` is the path of the page.

    Raises:
        InputError: If the runs and `data` differ in their classes, it cannot be known what a run
            learned from, no meme is left to score, or `out` holds files that would be lost.
    """
    options, folders = options or Options(), _name_runs(_as_list(runs))
    metric = check_metric(metric or read_recipe(options.recipe).metric)
    if data == "" or "" in _as_list(trained_on):
        raise InputError("DATA is empty. Name a dataset folder or a manifest file.")
    if isinstance(data, Dataset) and reading:
        raise InputError(f"the dataset is read already. Give `{min(reading)}` to `read_dataset`.")
    column = (data.reading if isinstance(data, Dataset) else reading).get("label_column")
    loaded = {}
    for name, path in folders.items():
        trained = class_name(str(read_record(path / RUN_FILE, FORMAT).get("head")))
        own = next((each for each in split_names(head) if class_name(each) == trained), None)
        run = LabelledRun(open_run(path, own, trust, options), ThresholdTarget(), options, column)
        loaded[name], column = run, column or run.label or _label_column(run)
    dataset = _read(loaded, data, reading)
    splits = choose_splits(dataset, split_names(split))
    folder = choose_folder(out, dataset.name, [*loaded])
    others = [
        read_unlabelled(path, text_is=reading.get("text_is")) for path in _as_list(trained_on)
    ]

    paired, counts = _score(loaded, dataset, splits, others, assume_new)
    record: dict[str, Any] = {
        "dataset": dataset.name,
        "label_column": dataset.reading.get("label_column"),
        "splits": splits,
        "classes": [*dataset.classes],
        **counts,
        "metric": metric,
        "results": paired.results(metric),
    }
    record["summary"] = summarise(record)
    for warning in record["warnings"]:
        log.warning("%s", warning)
    return {**write_folder(folder, record, paired, memes), **record}


def _as_list(paths: str | Path | Sequence[str | Path]) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else [*paths]


def _name_runs(runs: Sequence[str | Path]) -> dict[str, Path]:
    """Each run's folder by the shortest end of its path that tells it apart."""
    if len(runs) < 2:
        raise InputError("give two runs or more, and then DATA: memefuse compare OLD NEW DATA.")
    paths, named = [expand(run).resolve() for run in runs], {}
    for path in paths:
        if paths.count(path) > 1:
            raise InputError(f"{path} is given twice. Give different runs.")
        ends = (Path(*path.parts[-size:]) for size in range(1, len(path.parts) + 1))
        others = [other.parts for other in paths if other != path]
        own = (end for end in ends if all(o[-len(end.parts) :] != end.parts for o in others))
        named[next(own, path).as_posix()] = path
    return named


def _label_column(run: LabelledRun) -> str | None:
    column = run.reading.get("label_column")  # A list, if its datasets differ in it.
    return column if isinstance(column, str) else None


def _read(
    runs: Mapping[str, LabelledRun], data: Dataset | str | Path, reading: Mapping[str, Any]
) -> Dataset:
    """The dataset, labelled with the classes that all the runs must have."""

    def folded(classes: tuple[str, ...]) -> list[str]:
        return [*map(fold_label, BINARY_CLASSES if classes == TASK_CLASSES else classes)]

    (baseline, first), *others = runs.items()
    classes = first.model.classes
    for name, run in others:
        if folded(run.model.classes) != folded(classes):
            raise InputError(
                f"{baseline} has the classes {listing(map(repr, classes))}, and {name} has "
                f"{listing(map(repr, run.model.classes))}. Give runs of the same classes, or train "
                "one again with the other's --hateful or --multiclass."
            )
    dataset = data if isinstance(data, Dataset) else read_with_run_labels(first, data, reading)
    if all(meme.label is None for meme in dataset.memes):
        raise InputError(
            f"{dataset.path} has no labels, and a comparison needs them. Name their column with "
            "--label-column, or label some memes on the page of `memefuse predict --report`."
        )
    if len(dataset.classes) == len(classes) == 2 and folded(dataset.classes) != folded(classes):
        raise InputError(
            f"{dataset.path} has the classes {listing(map(repr, dataset.classes))}, and the runs "
            f"have {listing(map(repr, classes))}. Give the --hateful or --multiclass of training."
        )
    for _, run in others:
        warn_of_reading(run, dataset)
    return with_run_classes(first, dataset)


def _check_known(
    runs: Mapping[str, LabelledRun], search: LearnedMemes, is_vouched: bool
) -> Iterator[str]:
    """Refuse a run whose memes are not known. If the user has vouched for it, yield a warning."""
    for name, run in runs.items():
        if cause := why_unknown(run, search):
            unknown = f"memes {name} learned from cannot be known: {cause}."
            if not is_vouched:
                raise InputError(
                    f"which {unknown} Name the dataset that it was trained on with --trained-on, "
                    "or if you know that DATA is new to it, give --assume-new."
                )
            yield f"Which {unknown} Its score is too high if any of them are left in."


def _score(
    runs: Mapping[str, LabelledRun],
    dataset: Dataset,
    splits: Sequence[str],
    trained_on: Sequence[Dataset],
    assume_new: bool,
) -> tuple[Paired, dict[str, Any]]:
    """The runs' predictions for the memes that all can be held to, and why the others are not."""
    declared = [m for each in trained_on for m in each.memes if role_of(m.split) != "test"]
    memes = [*dataset.memes, *(replace(meme, label=None) for meme in declared)]
    searched = memes
    for run in runs.values():  # Its training memes had their posts apart from their words too.
        searched = [*map(run.model._with_post, searched)]
    search = LearnedMemes([*runs.values()], dataset.with_memes(searched))
    is_declared = np.arange(len(memes)) >= len(dataset.memes)
    is_labelled = np.array([meme.label is not None for meme in memes])
    is_chosen = ~is_declared & [meme.split in splits for meme in memes]
    warnings = [*_check_known(runs, search, is_vouched=assume_new or bool(trained_on))]
    learned = {
        name: learned_by(run, search, is_declared) & is_chosen & is_labelled
        for name, run in runs.items()
    }
    is_learned = np.any([*learned.values()], 0)
    is_left, seen = is_chosen & is_labelled & ~is_learned, search.seen_at(is_declared)
    is_copy = np.any([search.duplicates(run, seen) for run in runs.values()], 0)
    new = np.flatnonzero(is_left & ~is_copy).tolist()
    predictions = {
        name: dict(zip(new, run.predict(name, (memes[row] for row in new), len(new)), strict=True))
        for name, run in runs.items()
    }
    rows, failures = [], []
    for row in new:
        reasons = ((name, own[row].error or own[row].unread) for name, own in predictions.items())
        if failed := next(((name, reason) for name, reason in reasons if reason), None):
            failures.append({"id": memes[row].id, "run": failed[0], "reason": failed[1]})
        else:
            rows.append(row)
    counts: dict[str, Any] = {
        "memes": int(is_chosen.sum()),
        "scored": len(rows),
        "left_out": {
            "learned": int(is_learned.sum()),
            "trained_on": int((is_left & is_copy).sum()),
            "unlabelled": int((is_chosen & ~is_labelled).sum()),
            "failed": len(failures),
        },
        "learned": {name: int(own.sum()) for name, own in learned.items()},
        "failures": failures,
    }
    first = "The first, {id}, for {run}: {reason}.".format_map(failures[0]) if failures else ""
    if not rows:
        advice = first or "Give memes that are new to all the runs."
        raise InputError(f"{dataset.path}: no meme is left. {describe_left_out(counts)} {advice}")
    if failures:
        log.warning(
            "memes that failed or are unread, and are left out: %d. %s", len(failures), first
        )

    used = [search.memes[row] for row in rows]
    columns = (run.reading.get("group_column") for run in runs.values())
    column = next((name for name in columns if name in dataset.columns), None)
    groups = find_groups(used, [search.kin[row] for row in rows], column=column)
    warnings += groups.warnings
    answers = {name: [own[row] for row in rows] for name, own in predictions.items()}
    return Paired.of(runs, used, groups.ids, answers), counts | {"warnings": warnings}
