"""Checking the area outside two pictures' overlap: it must be a crop, a border or a screenshot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.pipeline.matching.alignment import Grey, Placement, contrast

MOST_CROPPED = 0.08  # A share of the overlap, at each edge.
BUSY = 24  # The contrast of a pixel that is not plain background.
MOST_BUSY = 0.6  # The share of such pixels around a meme on a screen full of print.
# For a screenshot, as shares of its width: the least room above and below the meme, and the meme's
# least width.
LEAST_ROOM, NARROWEST = 0.04, 0.45


def differs_only_by_frame(first: Grey, second: Grey, placement: Placement) -> bool:
    """Whether neither picture has a caption or a panel outside the overlap."""
    scale, shift = placement
    return _is_frame(first, -shift / scale, (second.shape[::-1] - shift) / scale) and _is_frame(
        second, shift, shift + scale * np.array(first.shape[::-1])
    )


def _is_frame(grey: Grey, low: NDArray[Any], high: NDArray[Any]) -> bool:
    """Whether all that lies outside the box from `low` to `high` is a crop, border or screen."""
    height, width = grey.shape
    left, top = low.clip(0).round().astype(int)
    right, bottom = np.minimum(high, [width, height]).round().astype(int)
    if (inner := np.array([right - left, bottom - top])).min() < 1:
        return False
    margins = np.array([left, top, width - right, height - bottom]) / np.tile(inner, 2)
    # A crop that is even on all sides removes no caption bar, and so may be deeper.
    is_cropped = margins <= MOST_CROPPED + min(margins.min(), MOST_CROPPED)
    if is_cropped.all():
        return True
    busy = contrast(grey) > BUSY
    busy[max(0, top - 2) : bottom + 2, max(0, left - 2) : right + 2] = False
    strips = busy[:, :left], busy[:top], busy[:, right:], busy[bottom:]
    if all(thin or strip.mean() < 0.01 for thin, strip in zip(is_cropped, strips, strict=True)):
        return True
    # A caption's bar lies on one side, while a screen goes on above and below, and is mostly plain.
    return bool(
        min(top, height - bottom) > LEAST_ROOM * width
        and inner[0] > NARROWEST * width
        and busy.sum() < MOST_BUSY * (grey.size - inner.prod())
    )
