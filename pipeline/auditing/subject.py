"""The run being audited: its model for one label, its harmless classes and its training memes."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from memefuse.pipeline.data.labels import fold_label, meaning, split_labels
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.predicting import Model, Prediction
from memefuse.pipeline.predicting.given import MemeInput
from memefuse.pipeline.runs.reference import Reference, TrainingPicture
from memefuse.pipeline.runs.run_folder import REFERENCE_FILE, RUN_FILE, task_folders
from memefuse.pipeline.runs.saved_run import as_read_errors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditedRun:
    model: Model
    label: str | None  # In a run with several.
    harmless: frozenset[int]  # A meme is flagged if it gets any other class.
    # Each training meme's id, label and text. None for a run that does not keep them.
    training_memes: list[dict[str, Any]] | None
    training_pictures: Sequence[TrainingPicture] | None
    reading: dict[str, Any]  # How its dataset was read.

    @classmethod
    def open(
        cls,
        load: Callable[[str | Path], Model],
        run: str | Path,
        label: str | None,
        label_column: str | None,
        harmless: Sequence[str],
    ) -> Self:
        """Load the run for `label`. Without it, DATA's `label_column` is used if the run has it."""
        model = load(run)
        labels = {fold(name): name for name in model.tasks}
        if label is not None and fold(label) not in labels:
            own = f"Its labels are {listing(model.tasks)}" if labels else "It has only one"
            raise InputError(f"--label: {model.folder} has no label {label!r}. {own}.")
        first, *others = [*model.tasks] or [""]
        label = labels.get(fold(label or label_column or ""))
        if others and label is None:
            log.warning("only %s is audited. --label chooses among %s too.", first, listing(others))
        if label in others:
            model = load(model.folder / task_folders(others)[label])
        memes = pictures = None
        if (file := model.folder / REFERENCE_FILE).is_file():
            with as_read_errors(file):
                reference = Reference.load(file.read_bytes())
            memes, pictures = reference.memes, reference.pictures
        with as_read_errors(file := model.folder / RUN_FILE):
            how = dict(json.loads(file.read_bytes()).get("dataset") or {})
        return cls(
            model, label or first or None, _harmless(model.classes, harmless), memes, pictures, how
        )

    def score_drawn(
        self, memes: Iterable[MemeInput], advance: Callable[[], object]
    ) -> Iterator[tuple[float, bool]]:
        """Each meme's score, and whether it is flagged. The audit made them, so none may fail."""
        for prediction in self.model.predict_many(memes):
            if prediction.error is not None:
                # Keep only the cause: the advice after it is meant for the user's own memes.
                raise InputError(f"{prediction.error.partition('. ')[0]}.")
            advance()
            yield self.score(prediction), self.flags(prediction.label)

    def score(self, prediction: Prediction) -> float:
        """The total probability of the classes that are not harmless."""
        shares = enumerate((prediction.probabilities or {}).values())
        return sum(share for index, share in shares if index not in self.harmless)

    def flags(self, label: int | None) -> bool:
        """Whether this class counts as flagged."""
        return label not in self.harmless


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
