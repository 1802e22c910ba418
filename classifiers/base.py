"""`FusedHead`, and what else a head of your own is written with."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import ClassVar, Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Inputs, Integers, Labels, take
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.folds import hold_out
from memefuse.classifiers.fusion import Concatenation
from memefuse.classifiers.head import FineTuningContext, FitReport, Head, Needs, Validation
from memefuse.classifiers.state import Arrays, pack_json, select_prefix, unpack_json

__all__ = [
    "Concatenation",
    "FineTuningContext",
    "FitReport",
    "FusedHead",
    "Head",
    "HeadError",
    "Labels",
    "Needs",
    "Sample",
    "Task",
    "Validation",
    "hold_out",
    "pack_json",
    "take",
    "unpack_json",
]


@dataclass(frozen=True)
class Sample:
    """A fused feature matrix with its labels and sample weights.

    Attributes:
        x: The standardised features, of shape (memes, width).
        y: The class indices, of shape (memes,).
        weight: Each meme's weight in the loss, of shape (memes,). Their mean is 1.
    """

    x: Floats
    y: Integers
    weight: Floats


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


class StandardHead(Head):
    """Base class of the built-in heads, with the steps of training that they share."""

    stops_early: ClassVar[bool] = False

    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        if not (counts := np.bincount(y, minlength=2)).all():
            raise HeadError(f"no training meme has class {counts.argmin()}. Each class needs some.")
        groups = np.arange(len(y)) if groups is None else groups
        if validation is None and self.stops_early:
            kept, held = hold_out(y, groups, self.seed)
            validation = Validation(take(inputs, held), y[held])
            inputs, y, groups = take(inputs, kept), y[kept], groups[kept]
        self._facts, self._arrays = {}, {}
        self._learn(inputs, y, groups, validation)
        return self

    @abstractmethod
    def _learn(self, inputs: Inputs, y: Integers, groups: Integers, val: Validation | None) -> None:
        """Fill the empty `_facts` and `_arrays`. `y` has every class."""

    def _weigh(self, y: Integers) -> Floats:
        """Each meme's weight in the loss, with a mean of 1."""
        weight = 1 / np.bincount(y)[y] if self.class_weights else np.ones(len(y))
        return np.asarray(weight / weight.mean(), np.float32)

    def _keep_scaling(self, fuse: Concatenation) -> None:
        """Store the fitted standardisation in the trained state. `_scaling` reads it back."""
        self._facts["widths"] = fuse.widths
        self._arrays |= {"fusion.mean": fuse.mean, "fusion.scale": fuse.scale}

    def _scaling(self) -> Concatenation:
        arrays = self._fitted_arrays()
        return Concatenation(self._facts["widths"], arrays["fusion.mean"], arrays["fusion.scale"])


class FusedHead(StandardHead):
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

    def _learn(self, inputs: Inputs, y: Integers, groups: Integers, val: Validation | None) -> None:
        fuse, x = Concatenation.fit(inputs)
        self.check(list(fuse.widths))
        self._facts["widths"], classes = fuse.widths, int(y.max()) + 1
        fuse = self._weigh_features(fuse, x, y, groups)
        second = next((b.values for b in inputs.values() if isinstance(b, Labels)), None)
        if second is not None and second.max() < 1:
            column = self.needs.second_label
            raise HeadError(f"{column!r} has fewer than two values among training memes.")
        splits = [(x, y), *([(fuse(val.inputs), val.y)] if val else [])]
        for prefix, span in self._parts().items():
            train, *held = (
                Sample(np.ascontiguousarray(own[:, span]), labels, self._weigh(labels))
                for own, labels in splits
            )
            widths = [train.x.shape[1]] if prefix else [*fuse.widths.values()]
            fitted = self._fit(
                Task(train, held[0] if held else None, groups, classes, widths, second)
            )
            self._arrays |= {prefix + name: array for name, array in fitted.items()}
        self._keep_scaling(fuse)

    def predict_seeds(self, inputs: Inputs) -> Floats:
        x, parts = self._scaling()(inputs), self._parts().items()
        votes = [self._predict(select_prefix(self._arrays, p), x[:, span]) for p, span in parts]
        return np.asarray(np.mean(votes, 0))

    def check(self, features: Sequence[str]) -> None:
        if self.fusion != "concat" and len(features) == 1:
            raise HeadError(f"{self.fusion} fusion joins several features, and there is only one.")

    def _weigh_features(
        self, fuse: Concatenation, x: Floats, y: Integers, groups: Integers
    ) -> Concatenation:
        """Rescale `x` in place, and return its scaling. By default all columns count the same."""
        return fuse

    def _parts(self) -> dict[str, slice]:
        """Each model's columns, by its arrays' prefix. Late fusion has one model per feature."""
        if self.fusion != "late":
            return {"": slice(None)}
        ends = pairwise(accumulate(self._facts["widths"].values(), initial=0))
        return {f"part{index}/": slice(*span) for index, span in enumerate(ends)}
