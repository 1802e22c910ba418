"""Reading, checking and scoring the held-out memes on which a run's error rates are measured."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.pipeline.auditing.learned import find_learned, has_training_text
from memefuse.pipeline.auditing.subject import AuditedRun
from memefuse.pipeline.data import Dataset, read_dataset
from memefuse.pipeline.data.dataset_file import is_dataset_file
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.data.layout import role_of, split_name
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.matching import Kin
from memefuse.pipeline.options import Options
from memefuse.pipeline.runs.run_folder import REFERENCE_FILE
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredMemes:
    """The scored memes, with each one's true and predicted binary label."""

    dataset: Dataset  # The scored memes, with any text that the run read by OCR.
    kin: list[Kin]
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


def score_labelled(audited: AuditedRun, dataset: Dataset, options: Options) -> ScoredMemes:
    """Score the labelled memes, leaving out those that the run learned from."""
    labelled = dataset.with_memes(meme for meme in dataset.memes if meme.label is not None)
    learned, all_kin = find_learned(audited, labelled, options)
    rows = np.flatnonzero(~learned).tolist()
    used, kin, flagged, failures = [], [], [], []
    predictions = audited.model.predict_many(labelled.memes[row] for row in rows)
    bar = progress_bar(dataset.name, len(rows), "meme", iterable=predictions)
    for prediction, row in zip(bar, rows, strict=True):
        meme = replace(labelled.memes[row], text=prediction.text)
        if prediction.error is not None:
            failures.append({"id": meme.id, "reason": prediction.error})
        else:
            used.append(meme)
            kin.append(all_kin[row])
            flagged.append(audited.flags(prediction.label))
    if failures:
        first = "The first, {id}: {reason}.".format_map(failures[0])
        if len(failures) == len(labelled.memes):
            raise InputError(f"{dataset.path}: no meme could be scored. {first}")
        log.warning("memes that failed, and are left out: %d. %s", len(failures), first)
    facts = {
        "splits": dataset.splits,
        "memes": len(dataset.memes),
        "used": len(used),
        "unlabelled": len(dataset.memes) - len(labelled.memes),
        "failures": failures,
        "learned_left_out": int(learned.sum()),
        "learned_text_used": int(has_training_text(audited, used).sum()),
    }
    _warn_of_learned(audited, facts)
    hateful = [audited.flags(meme.label) for meme in used]
    return ScoredMemes(dataset.with_memes(used), kin, hateful, flagged, facts)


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
    elif count := facts["learned_text_used"]:
        log.warning(
            "memes with the text of a training meme and another picture: %d of %d. They may "
            "lower the error rates.",
            *(count, facts["used"]),
        )
