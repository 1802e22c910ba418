"""Grouped cross-validation of a head."""

from collections.abc import Iterator

from memefuse.classifiers.base import Head
from memefuse.classifiers.blocks import Inputs, Integers, take
from memefuse.classifiers.folds import grouped_folds
from memefuse.classifiers.metrics import auroc


def cross_validate(
    head: Head, inputs: Inputs, y: Integers, groups: Integers, folds: int
) -> Iterator[float]:
    """Each fold's AUROC. A fold's head stops early on its own training rows, never on the fold."""
    for kept, held in grouped_folds(y, groups, folds, head.seed):
        fitted = head.model_copy().fit(take(inputs, kept), y[kept], groups=groups[kept])
        value = auroc(y[held], fitted.predict_proba(take(inputs, held)))
        assert value is not None  # Each fold holds out at least two classes.
        yield value
