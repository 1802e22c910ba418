"""How much each group of features adds to a score, for any head: Shapley values, by sampling."""

from collections.abc import Mapping

import numpy as np

from memefuse.classifiers.base import Head
from memefuse.classifiers.blocks import Floats, Inputs, join
from memefuse.classifiers.memory.neighbours import pieces

# Of a mixed meme, for cutting the work into pieces. Features are some thousands wide.
CELLS = 2**13


def contribute(
    head: Head, inputs: Inputs, sample: Inputs, group_of: Mapping[str, int]
) -> tuple[Floats, Floats]:
    """The sample's mean score (classes,), and each group's share (memes, groups, classes).

    Each meme of the sample is turned into the scored one, a group at a time, in a seeded order
    and in its reverse. A group gets the mean change at its step. So the shares add up to the
    score less the sample's, and with two groups they are exact.
    """
    start, end = head.predict_proba(sample), head.predict_proba(inputs)
    size, count, groups = len(start), len(end), max(group_of.values()) + 1
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(groups), (size, 1)), axis=1)
    turns = np.concatenate([turns, groups - 1 - turns])  # (paths, groups)
    origins = np.tile(np.arange(size), 2)
    # Whether a group is the scored meme's yet: (paths, steps between the two ends, groups).
    swapped = turns[:, None] < np.arange(1, groups)[:, None]
    both = {name: join(sample[name], block) for name, block in inputs.items()}
    shares = []
    for rows in filter(len, pieces(count, CELLS * swapped[..., 0].size)):
        walk = np.empty((len(rows), len(turns), groups + 1, end.shape[1]))
        walk[:, :, 0], walk[:, :, -1] = start[origins], end[rows, None]
        if groups > 1:
            whose = np.where(swapped, size + rows[:, None, None, None], origins[:, None, None])
            mixed = {n: block.take(whose[..., group_of[n]].ravel()) for n, block in both.items()}
            walk[:, :, 1:-1] = head.predict_proba(mixed).reshape(*whose.shape[:3], -1)
        shares.append(np.take_along_axis(np.diff(walk, axis=2), turns[None, ..., None], 2).mean(1))
    return start.mean(0), np.concatenate(shares)
