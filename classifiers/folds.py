"""Dividing rows so that classes stay balanced and no group is ever on both sides."""

import warnings

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.errors import HeadError

Fold = tuple[Integers, Integers]  # The rows to train on, and the rows held out.


def grouped_folds(y: Integers, groups: Integers, count: int, seed: int) -> list[Fold]:
    """`count` folds that each train on every class, and hold out at least two."""
    from sklearn.model_selection import StratifiedGroupKFold

    if len(np.unique(groups)) >= count and np.bincount(y).max() >= count:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Rare classes.
            splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
            folds: list[Fold] = list(splitter.split(y, y, groups))
        if all(set(y[kept]) == set(y) and len(set(y[held])) > 1 for kept, held in folds):
            return folds
    raise HeadError(
        f"cannot make {count} folds with every class out of {len(y)} memes in "
        f"{len(np.unique(groups))} groups of duplicates. Use fewer folds, or more memes."
    )


def most_folds(y: Integers, groups: Integers, at_most: int, seed: int) -> list[Fold]:
    """As many folds as the rows allow, up to `at_most`. None, if they do not allow two."""
    for count in range(at_most, 1, -1):
        try:
            return grouped_folds(y, groups, count, seed)
        except HeadError:
            continue
    return []


def hold_out(y: Integers, groups: Integers, seed: int) -> Fold:
    """Hold out about one row in eight, or more where rows are few."""
    if folds := most_folds(y, groups, 8, seed):
        return folds[0]
    raise HeadError(
        f"cannot hold out a part of {len(y)} memes: each class needs at least two that share no "
        "picture or text. Add memes, or give a validation split."
    )
