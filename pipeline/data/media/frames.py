"""Choosing the representative frame of an animation."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

JUDGED_SIDE = 256  # Shrinking also evens out a GIF's dither.
# A first frame has content if this share of its pixels differ from a neighbour by SHARP levels.
CONTENT_SHARE, SHARP = 0.001, 48
# A frame needs this many times the detail of the first frame, or of a later choice, to replace it.
OVER_FIRST, OVER_LATER = 3.0, 1.1
MARGIN = 0.1  # A share of each side. A border or a watermark there is not content.
NOISE = 8  # Differences between neighbours up to this are not detail.
MOST_FRAMES, MOST_PIXELS = 500, 150_000_000  # Each frame is decoded on top of the one before.


def may_be_animated(image: Image.Image) -> bool:
    """True for any GIF, since only decoding tells. Extra TIFF or HEIC pages are not frames."""
    is_animated = image.format in ("PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False)
    return image.format == "GIF" or bool(is_animated)


def later_frame(animation: Image.Image) -> Image.Image | None:
    """A later frame with content, if the first is nearly blank. This seeks in `animation`."""
    edges, size = _edges(animation), animation.size
    down, across = (int(side * MARGIN) for side in edges.shape)
    inner = edges[down : len(edges) - down, across : edges.shape[1] - across]
    if (inner >= SHARP).sum() >= CONTENT_SHARE * edges.size:
        return None
    chosen, needed = None, _detail(edges)
    least = needed + (OVER_FIRST - 1) * _detail(inner)
    for number in range(1, min(MOST_FRAMES, MOST_PIXELS // math.prod(size))):
        try:
            animation.seek(number)
            if animation.size != size:  # A GIF's frame can enlarge it past any limit.
                break
            detail = _detail(_edges(animation))
        except MemoryError:
            raise
        except Exception:  # The end, or damage, at which a viewer would stop too.
            break
        if detail > max(least, OVER_LATER * needed):
            chosen, needed = animation.copy(), detail
    return chosen


def _edges(frame: Image.Image) -> NDArray[Any]:
    """Each pixel's largest difference from its right or lower neighbour, in colour or alpha."""
    small = frame.convert("RGBA").convert("RGBa").reduce(math.ceil(max(frame.size) / JUDGED_SIDE))
    bands = np.array([np.asarray(band) for band in small.split()], np.int16)
    across = np.abs(np.diff(bands, axis=2, append=bands[:, :, -1:]))
    down = np.abs(np.diff(bands, axis=1, append=bands[:, -1:]))
    return np.asarray(np.maximum(across, down).max(0))


def _detail(edges: NDArray[Any]) -> int:
    return int(np.square(edges[edges > NOISE], dtype=np.int64).sum())
