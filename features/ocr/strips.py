"""OCR of a tall picture, such as a scrolling screenshot, in overlapping strips."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from memefuse.features.ocr.lines import Line, Read

# Taller than a phone's screen. Changing either would give other texts under the same cache keys.
TALL_RATIO, TALL_PIXELS = 2.5, 1024
STRIP_HEIGHT = 1280  # In pixels, after scaling.
OVERLAP = 320  # A line up to half this height lies wholly in the strip that it is assigned to.


def is_tall(width: int, height: int) -> bool:
    return height > max(TALL_RATIO * width, TALL_PIXELS)


def read_strips(image: Image.Image, scale: float, read: Read) -> Iterator[list[Line]]:
    """Each strip's own lines, from the top. A line is in one strip only."""
    width, height = (max(1, round(scale * side)) for side in image.size)
    step, start = STRIP_HEIGHT - OVERLAP, 0.0
    for top in range(0, max(1, height - OVERLAP), step):
        bottom = min(top + STRIP_HEIGHT, height)
        box = (0, image.height * top / height, image.width, image.height * bottom / height)
        lines = read(image.resize((width, bottom - top), Image.Resampling.BICUBIC, box))
        middles = np.array([line.corners[:, 1].mean() for line in lines])
        end = np.inf if bottom == height else _border(middles, step)
        yield [line for line, middle in zip(lines, middles, strict=True) if start <= middle < end]
        start = end - step


def _border(middles: NDArray[Any], top: int) -> float:
    """Where to divide two strips: far from any line's centre, which each places differently."""
    rows = top + np.arange(OVERLAP // 4, OVERLAP - OVERLAP // 4)
    ends = [top, top + OVERLAP]  # With no line near, the centre is best.
    return float(rows[np.abs(rows[:, None] - [*middles, *ends]).min(1).argmax()])
