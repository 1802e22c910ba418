"""`FusedHead`, the base class of heads that read one matrix of concatenated features."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import ClassVar, Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Inputs, Integers, Labels
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.fusion import Concatenation
from memefuse.classifiers.head import Arrays, Head, Sample, Validation, select_prefix


@dataclass(frozen=True)
class Task:
    """The training data that `FusedHead` passes to a subclass's `_fit`.

    Attributes:
        train: The training set.
        validation: The validation set. Never None for a head that sets `stops_early`.
        groups: Each training meme's group, of shape (memes,). A split must keep groups whole.
        classes: The number of classes.
        widths: The number of columns of each feature, in their order in `x`.
        second: Each training meme's auxiliary label, with -1 where it is unknown. None if there is
            no auxiliary task.
    """

    train: Sample
    validation: Sample | None
    groups: Integers
    classes: int
    widths: Sequence[int] = ()
    second: Integers | None = None

    def columns(self, span: slice) -> "Task":
        """Restrict the task to one feature, for late fusion.

        Args:
            span: The feature's columns.

        Returns:
            A task with the same memes and only those columns.
        """

        def narrow(sample: Sample) -> Sample:
            return replace(sample, x=np.ascontiguousarray(sample.x[:, span]))

        train, held = narrow(self.train), self.validation and narrow(self.validation)
        return replace(self, train=train, validation=held, widths=[train.x.shape[1]])


class FusedHead(Head):
    """Base class of heads that read one matrix of concatenated, standardised features.

    A subclass implements `_fit(task)`, which takes a `Task` and returns arrays by name, and
    `_predict(arrays, x)`, which returns probabilities of shape (seeds, memes, classes). With late
    fusion, one model is fitted per feature and their probabilities are averaged.

    Attributes:
        stops_early: A class variable that says whether `_fit` needs a validation set. If so, and
            none is given, part of the training set is held out.
    """

    fusions: ClassVar[tuple[str, ...]] = ("concat", "late")
    stops_early: ClassVar[bool] = True

    @abstractmethod
    def _fit(self, task: Task) -> Arrays:
        """Train, and return all that `_predict` needs."""

    @abstractmethod
    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        """Probabilities of shape (seeds, memes, classes), for `x` of shape (memes, width)."""

    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        classes = self._count_classes(y)
        groups = np.arange(len(y)) if groups is None else groups
        if validation is None and self.stops_early:
            inputs, y, groups, validation = self._hold_out(inputs, y, groups)
        fuse, x = Concatenation.fit(inputs)
        self.check(list(fuse.widths))
        self._facts, self._arrays = {"widths": fuse.widths}, {}
        if (shares := self._weigh_features(x, fuse.widths, y, groups)) is not None:
            fuse, factors = fuse.weighted(shares)
            x *= factors
            self._facts["feature_weights"] = dict(zip(fuse.widths, shares.tolist(), strict=True))
        held_out = validation and self._sample(fuse(validation.inputs), validation.y)
        second = next((b.values for b in inputs.values() if isinstance(b, Labels)), None)
        if second is not None and second.max() < 1:
            raise HeadError(
                f"{self.second_label()!r} has fewer than two values among training memes."
            )
        task = Task(self._sample(x, y), held_out, groups, classes, [*fuse.widths.values()], second)
        for prefix, span in self._parts().items():
            fitted = self._fit(task.columns(span) if prefix else task)
            self._arrays |= {prefix + name: array for name, array in fitted.items()}
        self._keep_scaling(fuse)
        return self

    def predict_seeds(self, inputs: Inputs) -> Floats:
        x, parts = self._scaling()(inputs), self._parts().items()
        votes = [
            self._predict(select_prefix(self._arrays, prefix), x[:, span]) for prefix, span in parts
        ]
        mean: Floats = np.mean(votes, 0)
        return mean

    def check(self, features: Sequence[str]) -> None:
        if self.fusion != "concat" and len(features) == 1:
            raise HeadError(f"{self.fusion} fusion joins several features, and there is only one.")

    def _weigh_features(
        self, x: Floats, widths: Mapping[str, int], y: Integers, groups: Integers
    ) -> Floats | None:
        """Each feature's share of the variance, or None if all columns count the same."""
        return None

    def _parts(self) -> dict[str, slice]:
        """Each model's columns, by its arrays' prefix. Late fusion has one model per feature."""
        if self.fusion != "late":
            return {"": slice(None)}
        ends = pairwise(accumulate(self._facts["widths"].values(), initial=0))
        return {f"part{index}/": slice(*span) for index, span in enumerate(ends)}
