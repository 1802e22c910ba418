"""The frame that stands for an animation."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

JUDGED_SIDE = 256  # Shrinking also evens out a GIF's dither.
# A first frame has content if this share of its pixels differ from a neighbour by so many levels.
CONTENT_SHARE, SHARP = 0.001, 48
# Another takes its place only with this many times its detail. One after that needs less.
OVER_FIRST, OVER_LATER = 3.0, 1.1
MARGIN = 0.1  # Of each side. A border or a watermark there is no content.
NOISE = 8  # Levels between neighbours that are no detail.
MOST_FRAMES, MOST_PIXELS = 500, 150_000_000  # Each frame is decoded on top of the one before.


def may_be_animated(image: Image.Image) -> bool:
    """A GIF tells only by being read. A TIFF's or a HEIC's further pictures are not frames."""
    is_animated = image.format in ("PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False)
    return image.format == "GIF" or bool(is_animated)


def later_frame(animation: Image.Image) -> Image.Image | None:
    """A frame with the content that the first lacks, if there is one. This moves `animation` on."""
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
        except Exception:  # Its end, or damage, up to which a viewer plays it too.
            break
        if detail > max(least, OVER_LATER * needed):
            chosen, needed = animation.copy(), detail
    return chosen


def _edges(frame: Image.Image) -> NDArray[Any]:
    """How far each pixel is from the next across or down, in colour or in alpha."""
    small = frame.convert("RGBA").convert("RGBa").reduce(math.ceil(max(frame.size) / JUDGED_SIDE))
    bands = np.array([np.asarray(band) for band in small.split()], np.int16)
    across = np.abs(np.diff(bands, axis=2, append=bands[:, :, -1:]))
    down = np.abs(np.diff(bands, axis=1, append=bands[:, -1:]))
    return np.asarray(np.maximum(across, down).max(0))


def _detail(edges: NDArray[Any]) -> int:
    return int(np.square(edges[edges > NOISE], dtype=np.int64).sum())
