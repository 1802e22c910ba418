"""Detected text lines, and the share of them that an engine could not read."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Lengths are in line heights. A shorter line is often a logo, and so is a lone word.
SHORTEST_LINE, LEAST_TEXT = 1.5, 6.0
# Per line height. An engine may read a line's commas confidently, and leave out its letters.
FEWEST_LETTERS = 0.75


class Line(NamedTuple):
    text: str  # Empty if the engine could not read it.
    corners: NDArray[Any]  # (4, 2), clockwise from the top left.
    confidence: float  # From 0 to 1.
    gap: float = 0.0  # The longest stretch with no letter read, in line heights.

    @property
    def length(self) -> float:
        """The line's length divided by its height."""
        length, height = measure(self.corners)
        return length / height


Read = Callable[[Image.Image], list[Line]]


def measure(corners: NDArray[Any]) -> tuple[float, float]:
    """A line's length and height."""
    length, height = (max(1.0, float(np.linalg.norm(corners[i] - corners[0]))) for i in (1, 3))
    return length, height


def illegible_share(lines: Iterable[Line], least_confidence: float) -> float:
    """The share of total line length that was read with low confidence or too few letters.

    The detector finds lines in any script, so a high share suggests one that the engine does not
    know.
    """
    doubted = total = 0.0
    for line in lines:
        if (length := line.length) >= SHORTEST_LINE:
            total += length
            if line.confidence < least_confidence or len(line.text) < FEWEST_LETTERS * length:
                doubted += length
    return doubted / max(total, LEAST_TEXT)
