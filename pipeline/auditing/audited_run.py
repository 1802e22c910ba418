"""The run being audited: its model for one label, and the memes that it did not learn from."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.data import Dataset, Meme, read_dataset
from memefuse.pipeline.data.dataset import given_text
from memefuse.pipeline.data.labels import fold_label, meaning, split_labels
from memefuse.pipeline.data.layout import role_of, split_name
from memefuse.pipeline.data.reader import is_dataset_file
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.evaluation.duplicates import find_similar_texts
from memefuse.pipeline.matching import Families, Kin
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.predicting.trained import TrainedModel
from memefuse.pipeline.runs.reference import LONGEST_TEXT
from memefuse.pipeline.runs.run_folder import REFERENCE_FILE
from memefuse.pipeline.runs.saved_run import SavedRun
from memefuse.pipeline.stages.fill import read_texts
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

Mask = NDArray[np.bool_]


class AuditedRun:
    """A run, loaded for `label`. Without one, DATA's `column` is used if the run has that label."""

    def __init__(
        self,
        run: SavedRun,
        target: ThresholdTarget,
        options: Options,
        label: str | None,
        column: str | None,
        harmless: Sequence[str],
    ) -> None:
        tasks = run.record.tasks
        labels = {fold(name): name for name in tasks}
        if label is not None and fold(label) not in labels:
            own = f"Its labels are {listing(tasks)}" if labels else "It has only one"
            raise InputError(f"--label: {run.folder} has no label {label!r}. {own}.")
        first, *others = [*tasks] or [""]
        label = labels.get(fold(label or column or ""))
        if others and label is None:
            log.warning("only %s is audited. --label chooses among %s too.", first, listing(others))
        run, self.label = run.further.get(label or first, run), label or first or None
        self.model = TrainedModel(run, target, options, write_cache=True)
        self.harmless = _harmless(self.model.classes, harmless)  # Any other class is flagged.
        self.reading = run.record.dataset  # How its dataset was read.
        self.training = run.reference()  # A shared run keeps nothing of its training memes.
        memes = self.training.memes if self.training else []
        self.training_texts: list[str] = [meme["text"] for meme in memes if meme["text"]]

    def predict(self, name: str, memes: Iterable[Any], count: int) -> Iterable[Prediction]:
        """Score `count` memes, with a progress bar that is titled `name`."""
        return progress_bar(name, count, "meme", iterable=self.model.predict_many(memes))

    def score_drawn(self, name: str, memes: Iterable[Any], count: int) -> tuple[Floats, Mask]:
        """Each meme's probability of a class that is not harmless, and whether it is flagged."""
        scores, flagged = [], []
        for prediction in self.predict(name, memes, count):
            if prediction.error is not None:  # The audit made them, so none may fail.
                # Keep only the cause: the advice after it is meant for the user's own memes.
                raise InputError(f"{prediction.error.partition('. ')[0]}.")
            shares = enumerate((prediction.probabilities or {}).values())
            scores.append(sum(share for index, share in shares if index not in self.harmless))
            flagged.append(prediction.label not in (None, *self.harmless))  # None if unread.
        return np.array(scores), np.array(flagged)


def _harmless(classes: Sequence[str], given: Sequence[str]) -> frozenset[int]:
    if len(classes) == 2:
        if given:
            raise InputError("--harmless is for a run with more than two classes. Leave it out.")
        return frozenset([0])
    indices = {fold_label(name): index for index, name in enumerate(classes)}
    named = split_labels(indices, given) or {name for name in indices if meaning(name) == 0}
    if not (named and named < indices.keys()):
        raise InputError(
            f"which of the run's classes are harmless? They are {listing(map(repr, classes))}. "
            "Name one or more of them, and not all, with --harmless."
        )
    return frozenset(indices[name] for name in named)


def read_with_run_labels(
    audited: AuditedRun, path: str | Path, given: Mapping[str, Any]
) -> Dataset:
    """Read a dataset with the run's label column, if it has one so named and no other is given."""
    if is_dataset_file(path):
        return read_dataset(path, **given)
    if len(audited.model.classes) > 2 and not given.get("hateful"):
        given = {**given, "multiclass": True}
    column = audited.label or audited.reading.get("label_column")
    if not isinstance(column, str) or given.get("label_column"):
        return read_dataset(path, **given)
    try:
        return read_dataset(path, **{**given, "label_column": column})
    except InputError:
        if _has_column(dataset := read_dataset(path, **given), column):
            raise
        return dataset


def choose_memes(audited: AuditedRun, dataset: Dataset, splits: Sequence[str]) -> Dataset:
    """The memes of `splits`, else of the test split, else all, labelled with the run's classes."""
    labelled = {meme.split for meme in dataset.memes if meme.label is not None}
    if not labelled:
        raise InputError(
            f"{dataset.path} has no labels, and error rates need them. Name their column with "
            "--label-column, or leave DATA out to audit the templates alone."
        )
    wanted = [split_name(split) for split in splits]
    for split in wanted:
        if split not in labelled:
            raise InputError(
                f"--split: no split {split!r} with labels. {dataset.path} has "
                f"{listing(name for name in dataset.splits if name in labelled)}."
            )
    wanted = wanted or [split for split in labelled if role_of(split) == "test"] or [*labelled]
    indices = _match_classes(audited, dataset)
    _warn_of_reading(audited, dataset)
    memes = (
        meme if meme.label is None else replace(meme, label=indices[meme.label])
        for meme in dataset.memes
        if meme.split in wanted
    )
    return replace(dataset.with_memes(memes), classes=audited.model.classes)


def find_learned(audited: AuditedRun, dataset: Dataset) -> tuple[Mask, list[Kin]]:
    """Whether each meme is a training meme or an edited copy of one, and each one's kin.

    They are recognised by their content, whatever they are named now.
    """
    training, options, reads = audited.training, audited.model.options, audited.model.reads
    pictures = HashedMemes.of_dataset(dataset, cache_root(options.cache)).pictures
    known = training.pictures if training else None
    # A run keeps only its pictures' digests, so their sketches come from the cache or the dataset.
    absent = {picture for picture, _ in known or () if picture} - {*pictures}
    memes = zip(pictures, dataset.memes, strict=True)
    families = Families(dict.fromkeys(absent)).plus(memes, options, dataset.path)
    if not families.is_complete:
        log.warning(
            "the cache lacks some training pictures, so their edited copies may be among the "
            "memes. Give the --cache that the run was trained with."
        )
    kin = [*map(families.kin_of, pictures, (_cut(given_text(meme)) for meme in dataset.memes))]
    learned = np.zeros(len(kin), bool)
    if training is None:
        log.warning(
            "the run has no %s, so memes that it learned from cannot be left out. They would "
            "lower the error rates.",
            REFERENCE_FILE,
        )
        return learned, kin
    if known is None or "image" not in reads:
        dataset = read_texts(dataset, recipe_for(options), options)
        learned |= has_training_text(audited, dataset.memes)
    if known is None:  # Earlier releases stored no digests, so a meme with no text goes by its id.
        wordless = (meme["id"] for meme in training.memes if not meme["text"])
        # A run on several datasets has DATASET/ID.
        ids = {name for each in wordless for name in (each, each.partition("/")[2])}
        return learned | [not meme.text and meme.id in ids for meme in dataset.memes], kin
    by_picture: dict[str | None, list[Kin]] = defaultdict(list)
    for meme, (picture, is_by_ocr) in zip(training.memes, known, strict=True):
        own = families.kin_of(picture, meme["text"] if "text" in reads and not is_by_ocr else None)
        if own.copies:
            by_picture[own.copies].append(own)
    return learned | [any(map(k.is_copy_of, by_picture[k.copies])) for k in kin], kin


def has_training_text(audited: AuditedRun, memes: Sequence[Meme]) -> Mask:
    return find_similar_texts([_cut(meme.text) for meme in memes], audited.training_texts)


def _cut(text: str | None) -> str | None:
    return text and text[:LONGEST_TEXT]


def _has_column(dataset: Dataset, name: str) -> bool:
    return fold(name) in map(fold, dataset.columns)


def _match_classes(audited: AuditedRun, dataset: Dataset) -> list[int]:
    """The run's index for each of the dataset's classes."""
    own = [fold_label(name) for name in audited.model.classes]
    given = [fold_label(name) for name in dataset.classes]
    if len(own) == len(given) == 2:
        return [0, 1]
    if len(given) > 2 and set(given) <= set(own):
        return [own.index(name) for name in given]
    advice = "Make two with --hateful" if len(own) == 2 else "Give labels of the run's classes"
    raise InputError(
        f"{dataset.path} has the classes {listing(map(repr, dataset.classes))}, and the run has "
        f"{listing(map(repr, audited.model.classes))}. {advice}, or choose another --label-column."
    )


def _warn_of_reading(audited: AuditedRun, dataset: Dataset) -> None:
    """Warn if the labels mean something else than in training, which would distort the rates."""
    own, given = audited.reading, dataset.reading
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
