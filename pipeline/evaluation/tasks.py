"""Training on several label columns (tasks) of the same memes, with shared splits."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.design import UNLABELLED, Design, labels_of
from memefuse.pipeline.evaluation.pooling import as_datasets

Datasets = Dataset | Sequence[Dataset]
Labels = tuple[int | None, ...]  # One meme's label for each task.

UNNAMED = ""  # The task's name when there is only one label column.


class Tasks:
    """The datasets of each task, and joint `datasets` from which the splits are made.

    With several tasks, a meme's label in `datasets` is the number of its combination of labels.
    """

    def __init__(self, given: Datasets | Mapping[str, Datasets]) -> None:
        named = given if isinstance(given, Mapping) else {UNNAMED: given}
        self.by_task = {name: as_datasets(each) for name, each in named.items()}
        if len({len(datasets) for datasets in self.by_task.values()}) != 1:
            raise InputError("give at least one label, and the same datasets for each.")
        self._numbers: dict[Labels, int] = {}
        self.datasets = [*map(self._combine, zip(*self.by_task.values(), strict=True))]

    @property
    def strata(self) -> dict[int | None, Hashable]:
        """Each label combination's stratum: its rarest label. Most are too rare to be strata."""
        sizes = Counter(meme.label for dataset in self.datasets for meme in dataset.memes)
        given = {
            number: [(task, label) for task, label in enumerate(labels) if label is not None]
            for labels, number in self._numbers.items()
        }
        counts = Counter[tuple[int, int]]()
        for number, own in given.items():
            counts.update(dict.fromkeys(own, sizes[number]))
        return {number: min(own, key=counts.__getitem__) for number, own in given.items()}

    def design_for(self, name: str, joint: Design) -> Design:
        """The joint design, with its labels replaced by those of one task."""
        if len(self.by_task) == 1:
            return joint
        task = [*self.by_task].index(name)
        own = {number: labels[task] for labels, number in self._numbers.items()}
        memes = (
            meme if meme.label is None else replace(meme, label=own[meme.label])
            for meme in joint.dataset.memes
        )
        classes, reading = self.by_task[name][0].classes, self.by_task[name][0].reading
        dataset = replace(joint.dataset.with_memes(memes), classes=classes, reading=reading)
        y = labels_of(dataset)[joint.rows]
        return replace(joint, dataset=dataset, y=y, known=joint.known[y[joint.known] != UNLABELLED])

    def _combine(self, readings: Sequence[Dataset]) -> Dataset:
        first, *others = readings
        if not others:
            return first
        if len({tuple((meme.split, meme.id) for meme in each.memes) for each in readings}) > 1:
            raise InputError(f"{first.path}: the labels must all be of the same memes, in order.")
        memes = []
        for same in zip(*(each.memes for each in readings), strict=True):
            labels, number = tuple(meme.label for meme in same), None
            if any(label is not None for label in labels):
                number = self._numbers.setdefault(labels, len(self._numbers))
            memes.append(replace(same[0], label=number))
        return replace(first.with_memes(memes), classes=())
