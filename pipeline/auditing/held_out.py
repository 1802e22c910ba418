"""Reading, checking and scoring the held-out memes on which a run's error rates are measured."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from memefuse.pipeline.auditing.subject import AuditedRun
from memefuse.pipeline.data import Dataset, Meme, read_dataset
from memefuse.pipeline.data.dataset_file import is_dataset_file
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.data.layout import role_of, split_name
from memefuse.pipeline.data.text import bare_text, fold
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.runs.reference import LONGEST_TEXT
from memefuse.pipeline.runs.run_folder import REFERENCE_FILE
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredMemes:
    """The scored memes, with each one's true and predicted binary label."""

    dataset: Dataset  # The scored memes, with any text that the run read by OCR.
    hateful: list[bool]
    flagged: list[bool]
    facts: dict[str, Any]  # Which memes they are, and how many were left out.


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


def score_labelled(audited: AuditedRun, dataset: Dataset) -> ScoredMemes:
    """Score the labelled memes, leaving out the run's training memes unless there are no others."""
    labelled = [meme for meme in dataset.memes if meme.label is not None]
    training_memes = _TrainingMemes(audited.training_memes or ())
    # Training memes are filtered out here and again below, since they are recognised partly by
    # their text, which OCR may not have read yet.
    memes = [m for m in labelled if m.text is None or not training_memes.holds(m)] or labelled
    scored, failures = [], []
    predictions = audited.model.predict_many(memes)
    bar = progress_bar(dataset.name, len(memes), "meme", iterable=predictions)
    for prediction, meme in zip(bar, memes, strict=True):
        if prediction.error is None:
            scored.append((replace(meme, text=prediction.text), audited.flags(prediction.label)))
        else:
            failures.append({"id": meme.id, "reason": prediction.error})
    if failures:
        first = "The first, {id}: {reason}.".format_map(failures[0])
        if not scored:
            raise InputError(f"{dataset.path}: no meme could be scored. {first}")
        log.warning("memes that failed, and are left out: %d. %s", len(failures), first)
    unseen = [(meme, flag) for meme, flag in scored if not training_memes.holds(meme)]
    used = unseen or scored
    facts = {
        "splits": dataset.splits,
        "memes": len(dataset.memes),
        "used": len(used),
        "unlabelled": len(dataset.memes) - len(labelled),
        "failures": failures,
        "learned_left_out": len(labelled) - len(failures) - len(used),
        "learned_used": 0 if unseen else len(used),
        "learned_text_used": sum(training_memes.holds_text(meme) for meme, _ in used),
    }
    _warn_of_learned(audited, facts)
    return ScoredMemes(
        dataset.with_memes(meme for meme, _ in used),
        [audited.flags(meme.label) for meme, _ in used],
        [flag for _, flag in used],
        facts,
    )


class _TrainingMemes:
    """Recognises the run's training memes. An id is not enough: many datasets number from 1."""

    def __init__(self, memes: Sequence[Mapping[str, Any]]) -> None:
        self._by_id = defaultdict(list)
        for meme in memes:  # A run on several datasets has DATASET/ID.
            for name in {meme["id"], meme["id"].partition("/")[2]}:
                self._by_id[name].append(meme)
        self._texts = {bare_text(meme["text"]) for meme in memes if meme["text"]}

    def holds(self, meme: Meme) -> bool:
        text = meme.text and meme.text[:LONGEST_TEXT]
        return any(
            own["text"] == text and (text or own["label"] == meme.label)
            for own in self._by_id.get(meme.id, ())
        )

    def holds_text(self, meme: Meme) -> bool:
        return bool(meme.text and bare_text(meme.text[:LONGEST_TEXT]) in self._texts)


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


def _warn_of_learned(audited: AuditedRun, facts: Mapping[str, Any]) -> None:
    if audited.training_memes is None:
        log.warning(
            "the run has no %s, so memes that it learned from cannot be left out. They would "
            "lower the error rates.",
            REFERENCE_FILE,
        )
    elif facts["learned_used"]:
        log.warning("the run learned from all these memes, which flatters it. Give others.")
    elif count := facts["learned_text_used"]:
        log.warning(
            "memes with the text of a training meme: %d of %d. If they are its copies, they "
            "lower the error rates.",
            *(count, facts["used"]),
        )
