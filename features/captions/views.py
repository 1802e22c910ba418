"""A caption decoder's inputs, pooled from cached features, for both training and inference."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memefuse.features.base import ModelError

# Finer grids are averaged down to this side, since attention's cost grows with their cells.
LARGEST_SIDE = 8


class View(NamedTuple):
    """One picture's features, as a decoder reads them."""

    summary: NDArray[Any]  # (width,): the whole picture.
    parts: NDArray[Any]  # (count, width): the cells or regions to attend to. Never empty.


def coarsen(grid: NDArray[Any]) -> NDArray[Any]:
    """Average-pool a square grid (cells, width) to at most LARGEST_SIDE a side. Others pass."""
    side = math.isqrt(len(grid))
    if side <= LARGEST_SIDE or side**2 != len(grid):
        return grid
    coarse = math.ceil(side / math.ceil(side / LARGEST_SIDE))
    edges = np.linspace(0, 1, coarse + 1)
    shares = _shares(edges[:-1], edges[1:], side)
    rows = shares @ grid.reshape(side, -1).astype(np.float32)
    return np.reshape(shares @ rows.reshape(coarse, side, -1), (coarse**2, -1))


def pool_boxes(grid: NDArray[Any], boxes: NDArray[Any]) -> NDArray[Any]:
    """The mean of a square grid over each box, given as (count, 4) fractions of the picture."""
    side = math.isqrt(len(grid))
    if side**2 != len(grid):
        raise ModelError(f"a grid of {len(grid)} cells is not square, so boxes cannot lie on it.")
    left, top, right, bottom = boxes.T
    weights = _shares(top, bottom, side)[:, :, None] * _shares(left, right, side)[:, None, :]
    return np.asarray(weights.reshape(len(boxes), len(grid)) @ grid.astype(np.float32))


def _shares(starts: NDArray[Any], ends: NDArray[Any], side: int) -> NDArray[np.float32]:
    """The share of each span that lies in each of `side` equal cells: (spans, side)."""
    thinnest = 1e-4  # Imported boxes may have no area, or lie outside the picture.
    starts = starts.clip(0, 1 - thinnest)[:, None]
    ends = np.maximum(ends[:, None], starts + thinnest)
    edges = np.linspace(0, 1, side + 1)
    overlap = (np.minimum(ends, edges[1:]) - np.maximum(starts, edges[:-1])).clip(min=0)
    return np.asarray(overlap / overlap.sum(1, keepdims=True), np.float32)
