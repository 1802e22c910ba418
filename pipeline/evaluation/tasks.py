"""Several labels of the same memes, with one set of splits for them all."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.design import UNLABELLED, Design, labels_of
from memefuse.pipeline.evaluation.pooling import as_datasets

Datasets = Dataset | Sequence[Dataset]
Labels = tuple[int | None, ...]  # One meme's, for each task.

UNNAMED = ""  # The one task of datasets that were given by themselves.


class Tasks:
    """With several, a meme's label in `datasets` stands for the combination of all its labels."""

    def __init__(self, given: Datasets | Mapping[str, Datasets]) -> None:
        named = given if isinstance(given, Mapping) else {UNNAMED: given}
        self.readings = {name: as_datasets(each) for name, each in named.items()}
        if len({len(datasets) for datasets in self.readings.values()}) != 1:
            raise InputError("give at least one label, and the same datasets for each.")
        self._numbers: dict[Labels, int] = {}
        self.datasets = [*map(self._combine, zip(*self.readings.values(), strict=True))]

    @property
    def strata(self) -> dict[int | None, Hashable]:
        """For each combination, its rarest label. Most combinations are too rare to divide."""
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
        """The design of `datasets`, with one task's labels."""
        if len(self.readings) == 1:
            return joint
        task = [*self.readings].index(name)
        own = {number: labels[task] for labels, number in self._numbers.items()}
        memes = (
            meme if meme.label is None else replace(meme, label=own[meme.label])
            for meme in joint.dataset.memes
        )
        dataset = replace(joint.dataset.with_memes(memes), classes=self.readings[name][0].classes)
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
