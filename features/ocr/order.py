"""Sorting detected text into reading order: block by block, and line by line within a block."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Boxes closer than this, in heights of the smaller one, belong to one block.
NEAR = np.array([0.8, 0.6])  # Across, and down.


def in_reading_order(texts: Sequence[str], corners: NDArray[Any]) -> str:
    """Join pieces of text, given their corners (pieces, 4, 2). Panels side by side stay apart."""
    from scipy.sparse.csgraph import connected_components

    if not texts:
        return ""
    starts, ends = corners.min(1), corners.max(1)
    heights = ends[:, 1] - starts[:, 1]
    gaps = np.maximum(starts[:, None] - ends, starts - ends[:, None])
    near = (gaps <= NEAR * np.minimum.outer(heights, heights)[..., None]).all(2)
    count, block_of = connected_components(near, directed=False)
    blocks = [np.flatnonzero(block_of == block) for block in range(count)]
    outlines = np.array([[starts[block].min(0), ends[block].max(0)] for block in blocks])
    ordered = [blocks[index] for row in _rows(outlines[:, 0], outlines[:, 1]) for index in row]
    return "\n".join(
        " ".join(texts[block[index]] for index in row)
        for block in ordered
        for row in _rows(starts[block], ends[block])
    )


def _rows(starts: NDArray[Any], ends: NDArray[Any]) -> list[list[int]]:
    """Group box indices into rows, from top to bottom, each sorted from left to right."""

    def beside(a: int, b: int) -> bool:
        shared = np.minimum(ends[a], ends[b]) - np.maximum(starts[a], starts[b])
        smaller = np.minimum(ends[a] - starts[a], ends[b] - starts[b])
        return bool(shared[1] > smaller[1] / 2 and shared[0] < smaller[0] / 2)

    rows: list[list[int]] = []
    for box in np.argsort(starts[:, 1], kind="stable").tolist():
        if rows and beside(rows[-1][0], box):
            rows[-1].append(box)
        else:
            rows.append([box])
    return [sorted(row, key=lambda box: starts[box, 0]) for row in rows]
