"""The run being audited: its model for one label, its harmless classes and its training memes."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats
from memefuse.pipeline.data.labels import fold_label, meaning, split_labels
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.predicting import Model, Prediction
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.runs.run_folder import REFERENCE_FILE, RUN_FILE, task_folders
from memefuse.pipeline.runs.saved_run import as_read_errors
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

Mask = NDArray[np.bool_]


class AuditedRun:
    """A run, loaded for `label`. Without one, DATA's `column` is used if the run has that label."""

    def __init__(
        self,
        load: Callable[[str | Path], Model],
        run: str | Path,
        label: str | None,
        column: str | None,
        harmless: Sequence[str],
    ) -> None:
        model = load(run)
        labels = {fold(name): name for name in model.tasks}
        if label is not None and fold(label) not in labels:
            own = f"Its labels are {listing(model.tasks)}" if labels else "It has only one"
            raise InputError(f"--label: {model.folder} has no label {label!r}. {own}.")
        first, *others = [*model.tasks] or [""]
        label = labels.get(fold(label or column or ""))
        if others and label is None:
            log.warning("only %s is audited. --label chooses among %s too.", first, listing(others))
        if label in others:
            model = load(model.folder / task_folders(others)[label])
        self.model, self.label = model, label or first or None
        self.harmless = _harmless(model.classes, harmless)  # Any other class counts as flagged.
        self.training: Reference | None = None  # A shared run keeps nothing of its training memes.
        if (file := model.folder / REFERENCE_FILE).is_file():
            with as_read_errors(file):
                self.training = Reference.load(file.read_bytes())
        memes = self.training.memes if self.training else []
        self.training_texts: list[str] = [meme["text"] for meme in memes if meme["text"]]
        with as_read_errors(file := model.folder / RUN_FILE):  # How its dataset was read.
            self.reading = dict(json.loads(file.read_bytes()).get("dataset") or {})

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
            flagged.append(prediction.label not in self.harmless)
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
