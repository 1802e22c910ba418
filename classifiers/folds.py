"""Stratified group k-fold splits: classes stay balanced, and no group is on both sides."""

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.errors import HeadError

Fold = tuple[Integers, Integers]  # The rows to train on, and the rows held out.


def grouped_folds(y: Integers, groups: Integers, count: int, seed: int) -> list[Fold]:
    """`count` folds that each train on every class, and hold out at least two."""
    if len(np.unique(groups)) >= count and np.bincount(y).max() >= count:
        fold_of = _assign_folds(y, groups, count, seed)
        folds: list[Fold] = [
            (np.flatnonzero(fold_of != n), np.flatnonzero(fold_of == n)) for n in range(count)
        ]
        if all(set(y[kept]) == set(y) and len(set(y[held])) > 1 for kept, held in folds):
            return folds
    raise HeadError(
        f"cannot make {count} folds with every class out of {len(y)} memes in "
        f"{len(np.unique(groups))} groups of duplicates."
    )


def most_folds(y: Integers, groups: Integers, at_most: int, seed: int) -> list[Fold]:
    """As many folds as the rows allow, up to `at_most`. Empty if they do not allow two."""
    for count in range(at_most, 1, -1):
        try:
            return grouped_folds(y, groups, count, seed)
        except HeadError:
            continue
    return []


def hold_out(y: Integers, groups: Integers, seed: int) -> Fold:
    """Hold out about one row in eight, or more where rows are few, keeping groups whole.

    Args:
        y: The class indices, of shape (memes,).
        groups: Each meme's group, of shape (memes,).
        seed: The random seed.

    Returns:
        The indices of the training rows, and those of the held-out rows.

    Raises:
        HeadError: If there are too few groups to make such a split.
    """
    if folds := most_folds(y, groups, 8, seed):
        return folds[0]
    raise HeadError(
        f"cannot hold out a part of {len(y)} memes: each class needs at least two that share no "
        "picture or text. Add memes, or give a validation split."
    )


def _assign_folds(y: Integers, groups: Integers, count: int, seed: int) -> Integers:
    """Assign each row a fold. The most skewed groups go first, wherever they balance the classes.

    StratifiedGroupKFold of scikit-learn 1.8 gives the same folds, but takes longer than fitting an
    MLP.
    """
    classes, owners = (np.unique(values, return_inverse=True)[1] for values in (y, groups))
    members = np.zeros((owners.max() + 1, classes.max() + 1))
    np.add.at(members, (owners, classes), 1)
    order = np.random.RandomState(seed).permutation(len(members))
    order = order[np.argsort(-members[order].std(1), kind="stable")]
    totals, into = members.sum(0), np.eye(count)[:, :, None]
    assigned, fold_of = np.zeros((count, len(totals))), np.empty(len(members), int)
    for group in order:
        shares = (assigned + into * members[group]) / totals  # (choices, folds, classes)
        unevenness, sizes = shares.std(1).mean(1).tolist(), assigned.sum(1).tolist()
        best = 0
        for fold in range(1, count):
            gap = unevenness[fold] - unevenness[best]
            if gap < 0 or (gap <= 1e-8 + 1e-5 * unevenness[best] and sizes[fold] < sizes[best]):
                best = fold
        assigned[best] += members[group]
        fold_of[group] = best
    return fold_of[owners]
