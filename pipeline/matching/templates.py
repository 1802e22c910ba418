"""Whether two aligned pictures share a template: one photo or drawing, under any captions."""

import numpy as np

from memefuse.pipeline.matching.alignment import Overlay, blur

CELL = 14  # Pixels along a side of the squares that are compared.
TEXTURE = 4  # The standard deviation, in grey levels, of a cell that is not plain.
LEAST_CORRELATION, LEAST_VARIANCE_RATIO = 0.8, 0.2
# Another caption changes a cell's strokes. Another photo also changes its mean shade, and another
# backdrop that of a plain cell. So these count for more: each has its grey levels, and its weight.
OTHER_PHOTO, PHOTO_WEIGHT = 30, 4
OTHER_BACKDROP, BACKDROP_WEIGHT = 6, 16
LEAST_AGREEMENT = 0.45  # Of the cells that say anything.
LEAST_AREA = 0.1  # Of all the cells. A shared logo or word takes less.
FEWEST_CELLS = 12  # Fewer may agree by chance, in tiny pictures.


def shares_template(both: Overlay) -> bool:
    """Whether enough of the overlap agrees."""
    import cv2

    a, b = (blur(grey, 1) for grey in both)
    cells = [max(2, round(side / CELL)) for side in a.shape[::-1]]
    mean_a, mean_b, aa, bb, ab = (
        cv2.resize(each, cells, interpolation=cv2.INTER_AREA)
        for each in (a, b, a * a, b * b, a * b)
    )
    less, more = np.sort([aa - mean_a**2, bb - mean_b**2], 0).clip(0)
    is_textured = more > TEXTURE**2
    agrees = is_textured & (less > LEAST_VARIANCE_RATIO * more)
    agrees &= ab - mean_a * mean_b > LEAST_CORRELATION * np.sqrt(less * more)
    if agrees.sum() < FEWEST_CELLS:
        return False
    shades = np.abs(mean_a - mean_b - np.median((mean_a - mean_b)[agrees]))
    against = np.select(
        [agrees, is_textured & (shades > OTHER_PHOTO), is_textured, shades > OTHER_BACKDROP],
        [0, PHOTO_WEIGHT, 1, BACKDROP_WEIGHT],
    )
    # Captions lie at the edges, so the centre counts most.
    weights = np.outer(*(np.hanning(side + 2)[1:-1] for side in agrees.shape))
    same, other = (np.average(each, weights=weights) for each in (agrees, against))
    return bool(same > max(LEAST_AREA, LEAST_AGREEMENT * (same + other)))
