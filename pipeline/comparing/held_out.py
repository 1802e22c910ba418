"""Which memes a run learned from, in training or in validation, or else why that is not known."""

import csv
from collections import Counter
from collections.abc import Sequence

import numpy as np

from memefuse.pipeline.data import Dataset
from memefuse.pipeline.evaluation.duplicates import MOST_COPIES, Flags
from memefuse.pipeline.predicting.labelled import LabelledRun
from memefuse.pipeline.predicting.learned import LearnedMemes, Seen, recorded_memes
from memefuse.pipeline.runs.predictions import as_cell
from memefuse.pipeline.runs.run_folder import REFERENCE_FILE, predictions_name
from memefuse.pipeline.runs.saved_run import as_read_errors


def learned_by(run: LabelledRun, search: LearnedMemes, declared: Flags) -> Flags:
    """The run's training and validation memes among those of a search, and their duplicates.

    `declared` flags the memes that are not the searched dataset's own.
    """
    named = np.zeros_like(declared)
    if _is_own(run, search.dataset):  # Then even a run that records no memes names its splits.
        named = _in_own_splits(run, search) & ~declared
    seen = [*recorded_memes(run), *search.seen_at(named)]
    if "image" in run.model.reads:
        named |= _has_picture(search, seen)
    return named | search.training_copies(run) | search.duplicates(run, seen)


def _has_picture(search: LearnedMemes, seen: Sequence[Seen]) -> Flags:
    """Whether each meme has a seen one's very picture, as with a translation of its text."""
    families = Counter(search.families.kin_of(picture, None).copies for picture, *_ in {*seen})
    # One picture under a great many texts is a placeholder.
    return np.array(
        [bool(own.copies) and 0 < families[own.copies] <= MOST_COPIES for own in search.kin]
    )


def why_unknown(run: LabelledRun, search: LearnedMemes) -> str | None:
    """Why `learned_by` may miss some of the run's memes, or their edited copies."""
    if _is_own(run, search.dataset):
        return None
    if run.saved.record.shared:
        return "it is a shared run, which keeps nothing of them"
    if run.training is None:
        return f"it has no {REFERENCE_FILE}"
    if run.training.validation is None:
        return "an earlier release trained it, which did not record them all"
    is_absent = any(seen.picture in search.absent for seen in recorded_memes(run))
    if "image" in run.model.reads and is_absent and not search.families.is_complete:
        return "this --cache lacks some training pictures, by which edited copies are found"
    return None


def _is_own(run: LabelledRun, dataset: Dataset) -> bool:
    """Whether a dataset has the very manifests and splits of the run's, wherever it lies now."""
    own, column = run.reading, dataset.reading.get("split_column")
    is_split_alike = "splits" in own and own.get("split_column", column) == column
    return bool(dataset.manifests) and own.get("manifests") == dataset.manifests and is_split_alike


def _in_own_splits(run: LabelledRun, search: LearnedMemes) -> Flags:
    splits = run.reading["splits"]
    is_held_out = splits.get("test") not in search.dataset.splits
    tested = _ids(run, "test") - _ids(run, "val") if is_held_out else set()
    used = splits["train"], splits.get("val")
    return np.array([m.split in used and as_cell(m.id) not in tested for m in search.memes])


def _ids(run: LabelledRun, role: str) -> set[str]:
    """The ids of one of the run's held-out splits, as cells of a CSV file."""
    saved = run.saved
    path = saved.folder / predictions_name(saved.metrics.get(role, {}).get("split", role))
    if not path.is_file():
        return set()
    with as_read_errors(path), path.open(encoding="utf-8-sig", newline="") as file:
        return {row["id"] for row in csv.DictReader(file)}
