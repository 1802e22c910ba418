"""Sampled Shapley values: how much each group of features adds to any head's score."""

from collections.abc import Mapping

import numpy as np

from memefuse.classifiers.base import Head, HeadError
from memefuse.classifiers.blocks import Block, Floats, Inputs, Sequences, Texts, Vectors
from memefuse.classifiers.neighbours import row_chunks

# Assumed size of one meme's features, which are some thousands wide. It sets the chunk size.
CELLS = 2**13


def shapley_values(
    head: Head, inputs: Inputs, sample: Inputs, group_of: Mapping[str, int]
) -> tuple[Floats, Floats]:
    """The baseline score (classes,), and the Shapley values (memes, groups, classes).

    The baseline is the mean score of the background `sample`. Each background meme is turned into
    the scored meme one group at a time, in a seeded order and in its reverse. A group's value is
    the mean change in score at its step. So the values sum to the score minus the baseline, and
    with two groups they are exact.
    """
    start, end = head.predict_proba(sample), head.predict_proba(inputs)
    size, count, groups = len(start), len(end), max(group_of.values()) + 1
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(groups), (size, 1)), axis=1)
    turns = np.concatenate([turns, groups - 1 - turns])  # (paths, groups)
    origins = np.tile(np.arange(size), 2)
    # Whether each group has been swapped in yet: (paths, intermediate steps, groups).
    swapped = turns[:, None] < np.arange(1, groups)[:, None]
    both = {name: _join(sample[name], block) for name, block in inputs.items()}
    shares = []
    for rows in filter(len, row_chunks(count, CELLS * swapped[..., 0].size)):
        walk = np.empty((len(rows), len(turns), groups + 1, end.shape[1]))
        walk[:, :, 0], walk[:, :, -1] = start[origins], end[rows, None]
        if groups > 1:
            whose = np.where(swapped, size + rows[:, None, None, None], origins[:, None, None])
            mixed = {n: block.take(whose[..., group_of[n]].ravel()) for n, block in both.items()}
            walk[:, :, 1:-1] = head.predict_proba(mixed).reshape(*whose.shape[:3], -1)
        shares.append(np.take_along_axis(np.diff(walk, axis=2), turns[None, ..., None], 2).mean(1))
    return start.mean(0), np.concatenate(shares)


def _join(first: Block, second: Block) -> Block:
    """Concatenate the rows of two blocks of the same type."""
    if isinstance(first, Sequences) and isinstance(second, Sequences):
        return Sequences.of([*first.items(), *second.items()])
    if isinstance(first, Texts) and isinstance(second, Texts):
        return Texts([*first.values, *second.values])
    if isinstance(first, Vectors) and isinstance(second, Vectors):
        return Vectors(np.concatenate([first.values, second.values]))
    raise HeadError(f"cannot join {type(first).__name__} and {type(second).__name__}.")
