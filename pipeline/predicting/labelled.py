"""A run loaded for one of its labels, and reading a dataset to hold that label against."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.data import Dataset, read_dataset
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.data.layout import split_name
from memefuse.pipeline.data.reader import is_dataset_file
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.predicting.trained import TrainedModel
from memefuse.pipeline.runs.saved_run import SavedRun
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)


class LabelledRun:
    """A run, loaded for `label` if it has one so named, and otherwise for its first."""

    def __init__(
        self, run: SavedRun, target: ThresholdTarget, options: Options, label: str | None
    ) -> None:
        tasks = run.record.tasks
        named = (name for name in tasks if fold(name) == fold(label or ""))
        self.label = next(named, next(iter(tasks), None))
        self.saved = run.further.get(self.label or "", run)
        self.model = TrainedModel(self.saved, target, options, write_cache=True)
        self.reading = self.saved.record.dataset  # How its dataset was read.
        self.training = self.saved.reference()  # A shared run keeps nothing of its training memes.
        memes = self.training.memes if self.training else []
        self.training_texts: list[str] = [meme["text"] for meme in memes if meme["text"]]

    def predict(self, name: str, memes: Iterable[Any], count: int) -> Iterable[Prediction]:
        """Score `count` memes, with a progress bar that is titled `name`."""
        return progress_bar(name, count, "meme", iterable=self.model.predict_many(memes))


def read_with_run_labels(run: LabelledRun, path: str | Path, given: Mapping[str, Any]) -> Dataset:
    """Read a dataset with the run's label column, if it has one so named and no other is given."""
    if is_dataset_file(path):
        return read_dataset(path, **given)
    if len(run.model.classes) > 2 and not given.get("hateful"):
        given = {**given, "multiclass": True}
    column = run.label or run.reading.get("label_column")
    if not isinstance(column, str) or given.get("label_column"):
        return read_dataset(path, **given)
    try:
        return read_dataset(path, **{**given, "label_column": column})
    except InputError:
        if _has_column(dataset := read_dataset(path, **given), column):
            raise
        return dataset


def choose_splits(dataset: Dataset, splits: Sequence[str]) -> list[str]:
    """The `splits` by their own names, or else all that have labels."""
    labelled = [*dict.fromkeys(meme.split for meme in dataset.memes if meme.label is not None)]
    for split in (wanted := [*map(split_name, splits)]):
        if split not in labelled:
            raise InputError(
                f"--split: no split {split!r} with labels. {dataset.path} has {listing(labelled)}."
            )
    return wanted or labelled


def with_run_classes(run: LabelledRun, dataset: Dataset) -> Dataset:
    """The dataset, with labels that index the run's classes."""
    indices = _match_classes(run, dataset)
    warn_of_reading(run, dataset)
    memes = (m if m.label is None else replace(m, label=indices[m.label]) for m in dataset.memes)
    return replace(dataset.with_memes(memes), classes=run.model.classes)


def _has_column(dataset: Dataset, name: str) -> bool:
    return fold(name) in map(fold, dataset.columns)


def _match_classes(run: LabelledRun, dataset: Dataset) -> list[int]:
    """The run's index for each of the dataset's classes."""
    own = [fold_label(name) for name in run.model.classes]
    given = [fold_label(name) for name in dataset.classes]
    if len(own) == len(given) == 2:
        return [0, 1]
    if len(given) > 2 and set(given) <= set(own):
        return [own.index(name) for name in given]
    advice = "Make two with --hateful" if len(own) == 2 else "Give labels of the run's classes"
    raise InputError(
        f"{dataset.path} has the classes {listing(map(repr, dataset.classes))}, and the run has "
        f"{listing(map(repr, run.model.classes))}. {advice}, or choose another --label-column."
    )


def warn_of_reading(run: LabelledRun, dataset: Dataset) -> None:
    """Warn if the labels mean something else than in training, which would distort the rates."""
    own, given = run.reading, dataset.reading
    column, now = own.get("label_column"), given.get("label_column")
    hateful = [label for label in own.get("hateful") or () if isinstance(label, str)]
    if isinstance(column, str) and now and fold(column) != fold(now):
        if _has_column(dataset, column):
            log.warning("the run learned the column %r, and is held against %r", column, now)
    elif set(hateful) & set(counted := given.get("hateful", ())) and hateful != counted:
        log.warning(
            "hateful meant %s in training, and here it means %s. --hateful changes that.",
            *(listing(map(repr, hateful)), listing(map(repr, counted))),
        )
