"""Which memes a run learned from, in training or in validation, and refusing if it is not known.

A run keeps its training memes' content, but of its validation memes only the ids and the scores.
Ids repeat between datasets and change with a new export, so each needs the other.
"""

import csv
from collections import Counter
from collections.abc import Mapping

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.duplicates import Flags
from memefuse.pipeline.predicting.labelled import LabelledRun
from memefuse.pipeline.predicting.learned import LearnedMemes, has_text, plain_ids, training_memes
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.runs.predictions import as_cell
from memefuse.pipeline.runs.run_folder import REFERENCE_FILE, predictions_name
from memefuse.pipeline.runs.saved_run import as_read_errors

# How far a meme's score moves with the batch that it is in: in log-odds, and by float32 near 1.
LOGIT_NOISE, ROUNDING = 2e-6, 1e-7
MOST_ALIKE = 3  # A score that more memes share identifies none. Trees give few distinct ones.
MOST_BY_CHANCE = 0.02  # Of the memes. A run that has learned nothing gives all nearly one score.


class History:
    """What one run learned from, among the memes of a search.

    `declared` flags the memes of --trained-on. With `is_vouched`, the user has said what the run
    does not, and so a gap in its record is a warning instead of an error.

    Attributes:
        learned: Its training and validation memes that are found so far, and their duplicates.
    """

    def __init__(
        self, name: str, run: LabelledRun, search: LearnedMemes, declared: Flags, is_vouched: bool
    ) -> None:
        self.warnings: list[str] = []
        self._name, self._run, self._search, self._is_vouched = name, run, search, is_vouched
        trained, stored = search.training_copies(run), run.saved.validation
        self._shares_memes = bool(trained.any())
        self._scores: list[float] = []  # Of its validation memes, if those may have other ids now.
        if _is_own(run, search.dataset):
            self._named = self._in_own_splits() & ~declared
        else:
            self._named = self._validation(trained)
            if stored and (self._named & declared).sum() < len(stored[0]):
                self._scores = stored[1][:, 1].tolist()
            if gap := self._find_gap():
                self._cannot_know(gap)
                trained |= has_text(search.memes, run.training_texts)
        seen = [*training_memes(run), *search.seen_at(self._named)]
        self.learned = trained | self._named | search.duplicates(run, seen)

    def add_renamed(self, predictions: Mapping[int, Prediction]) -> None:
        """Add the validation memes that have other ids now, by the scores that the run kept."""
        if not self._scores:
            return
        search, scores = self._search, np.full(len(self.learned), np.nan)
        for row, each in predictions.items():
            scores[row] = [*each.probabilities.values()][1] if each.probabilities else np.nan
        sought = [own for own in self._scores if not _is_same(scores[self._named], own).any()]
        found, by_chance = np.zeros((2, len(scores)), bool)
        is_tied, missing = False, 0
        for score in sought:
            same = _is_same(scores, score)
            is_tied = is_tied or self._is_common(scores, np.flatnonzero(same))
            found, missing = found | same, missing + (not same.any())
            # A score just beside it shows how many memes match for no reason.
            by_chance |= _is_same(scores, score + 3 * _noise(score))
        is_tied = is_tied or by_chance.sum() > max(MOST_ALIKE, MOST_BY_CHANCE * len(predictions))
        if is_tied:
            found, missing = np.zeros_like(found), len(sought)
        if is_tied and self._shares_memes:
            self._cannot_know(
                "DATA has some of its training memes, and neither ids nor scores tell which "
                "others it validated on"
            )
        elif missing and not self._is_vouched:
            self.warnings.append(
                f"Validation memes of {self._name} that are not in DATA as they were: {missing}. "
                "The run keeps only their scores, so edited copies are found only by --trained-on."
            )
        self.learned |= found | search.duplicates(self._run, search.seen_at(found))

    def unscored(self) -> Flags:
        """The memes whose scores neither the comparison nor `add_renamed` needs."""
        return self.learned & ~self._named if self._scores else self.learned

    def _is_common(self, scores: Floats, rows: Integers) -> bool:
        """Whether many of these memes have one score, though the run reads them differently."""
        search, reads = self._search, self._run.model.reads
        parts = [{"image": search.pictures[r], "text": search.memes[r].text} for r in rows]
        distinct = {(*map(own.get, reads),): scores[r] for own, r in zip(parts, rows, strict=True)}
        return max(Counter(distinct.values()).values(), default=0) > MOST_ALIKE

    def _in_own_splits(self) -> Flags:
        splits, memes = self._run.reading["splits"], self._search.memes
        is_held_out = splits.get("test") not in self._search.dataset.splits
        tested = self._ids("test") - self._ids("val") if is_held_out else set()
        used = splits["train"], splits.get("val")
        return np.array([m.split in used and as_cell(m.id) not in tested for m in memes])

    def _validation(self, trained: Flags) -> Flags:
        """The memes with its validation memes' ids, unless those are another dataset's."""
        training, memes = self._run.training, self._search.memes
        ids = plain_ids([meme["id"] for meme in training.memes] if training else [])
        has_its_ids = any(memes[row].id in ids for row in np.flatnonzero(trained).tolist())
        validated, tested = self._ids("val"), self._ids("test")

        def is_named(name: str, role: str | None) -> bool:
            is_tested = role == "test" and name in tested  # Splits may use the same ids.
            return name in validated and (has_its_ids or role == "val") and not is_tested

        return np.array([is_named(as_cell(meme.id), role_of(meme.split)) for meme in memes])

    def _ids(self, role: str) -> set[str]:
        """The ids of one of the run's held-out splits, as cells of a CSV file."""
        saved = self._run.saved
        path = saved.folder / predictions_name(saved.metrics.get(role, {}).get("split", role))
        if not path.is_file():
            return set()
        with as_read_errors(path), path.open(encoding="utf-8-sig", newline="") as file:
            return {*map(as_cell, plain_ids([row["id"] for row in csv.DictReader(file)]))}

    def _find_gap(self) -> str | None:
        """Why its training memes, or their edited copies, cannot be recognised."""
        run, search = self._run, self._search
        if run.saved.record.shared:
            return "it is a shared run, which keeps nothing of them"
        if run.training is None:
            return f"it has no {REFERENCE_FILE}"
        if run.saved.validation is None:
            return "it keeps no scores of its validation memes"
        if "image" not in run.model.reads:
            return None
        if run.training.pictures is None:
            return "an earlier release trained it, which kept no digests of their pictures"
        is_absent = any(seen.picture in search.absent for seen in training_memes(run))
        if is_absent and not search.families.is_complete:
            return "this --cache lacks some training pictures, by which edited copies are found"
        return None

    def _cannot_know(self, cause: str) -> None:
        start = f"which memes {self._name} learned from cannot be known: {cause}."
        if not self._is_vouched:
            raise InputError(
                f"{start} Name the dataset that it was trained on with --trained-on, or if you "
                "know that DATA is new to it, give --assume-new."
            )
        self.warnings.append(f"W{start[1:]} Its score is too high if any of them are left in.")


def _is_own(run: LabelledRun, dataset: Dataset) -> bool:
    """Whether a dataset has the very manifests and splits of the run's, wherever it lies now."""
    own, column = run.reading, dataset.reading.get("split_column")
    is_split_alike = "splits" in own and own.get("split_column", column) == column
    return bool(dataset.manifests) and own.get("manifests") == dataset.manifests and is_split_alike


def _is_same(scores: Floats, score: float) -> Flags:
    return np.asarray(abs(scores - score) <= _noise(score))


def _noise(score: float) -> float:
    return score * (LOGIT_NOISE * (1 - score) + ROUNDING)
