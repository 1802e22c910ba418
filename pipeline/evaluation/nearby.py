"""Approximate nearest-neighbour candidates, from a random-projection forest."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Integers

ALL_PAIRS_UP_TO = 20_000  # Memes. Comparing them all takes a few seconds, and misses nothing.
LEAF = 256
TREES = 16


def grow_trees(vectors: Any) -> Iterator[list[Integers]]:
    """Yield each tree's leaves, for unit vectors of shape (rows, width), dense or sparse.

    A tree halves the rows along one random direction after another. A cut seldom separates two
    similar rows, so they are very likely to share a leaf in at least one tree.
    """
    random = np.random.default_rng(0)
    count, width = vectors.shape
    depth = max(0, int(np.ceil(np.log2(count / LEAF))))
    for _ in range(TREES):
        leaves: list[Integers] = [np.arange(count)]
        for along in (vectors @ random.standard_normal((width, depth), np.float32)).T:
            ordered = (rows[np.argsort(along[rows], kind="stable")] for rows in leaves)
            leaves = [half for rows in ordered for half in np.array_split(rows, 2)]
        yield leaves
