"""The run being audited: which of its classes are harmless, and the memes to audit it on."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.labels import fold_label, meaning, split_labels
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.matching import Kin
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting.labelled import LabelledRun, choose_splits, with_run_classes
from memefuse.pipeline.predicting.learned import LearnedMemes
from memefuse.pipeline.runs.run_folder import REFERENCE_FILE
from memefuse.pipeline.runs.saved_run import SavedRun

log = logging.getLogger(__name__)

Mask = NDArray[np.bool_]


class AuditedRun(LabelledRun):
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
        super().__init__(run, target, options, label or column)
        first, *others = [*tasks] or [""]
        if others and fold(label or column or "") not in labels:
            log.warning("only %s is audited. --label chooses among %s too.", first, listing(others))
        self.harmless = _harmless(self.model.classes, harmless)  # Any other class is flagged.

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


def choose_memes(audited: AuditedRun, dataset: Dataset, splits: Sequence[str]) -> Dataset:
    """The memes of `splits`, else of the test split, else all, labelled with the run's classes."""
    if all(meme.label is None for meme in dataset.memes):
        raise InputError(
            f"{dataset.path} has no labels, and error rates need them. Name their column with "
            "--label-column, or leave DATA out to audit the templates alone."
        )
    wanted = choose_splits(dataset, splits)
    wanted = [split for split in wanted if not splits and role_of(split) == "test"] or wanted
    return with_run_classes(
        audited, dataset.with_memes(m for m in dataset.memes if m.split in wanted)
    )


def find_learned(audited: AuditedRun, dataset: Dataset) -> tuple[Mask, list[Kin]]:
    """Whether each meme is a training meme or an edited copy of one, and each one's kin."""
    search = LearnedMemes([audited], dataset)
    if not search.families.is_complete:
        log.warning(
            "the cache lacks some training pictures, so their edited copies may be among the "
            "memes. Give the --cache that the run was trained with."
        )
    if audited.training is None:
        log.warning(
            "the run has no %s, so memes that it learned from cannot be left out. They would "
            "lower the error rates.",
            REFERENCE_FILE,
        )
    return search.training_copies(audited), search.kin
