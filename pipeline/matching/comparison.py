"""Judging two aligned pictures: whether they are copies, and whether they share a template.

They are copies if a frame and a watermark explain all that differs. A changed caption removes
strokes and adds others, at full opacity. A watermark is translucent, near an edge, or slanted.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.pipeline.matching.alignment import (
    Grey,
    Overlay,
    Placement,
    blur,
    box,
    contrast,
    outline,
    overlay,
)
from memefuse.pipeline.matching.orientation import Orientation

Mask = NDArray[np.bool_]

MOST_CROPPED = 0.08  # A share of the overlap, at each edge.
BUSY = 24  # The contrast of a pixel that is not plain background.
MOST_BUSY = 0.6  # The share of such pixels around a meme on a screen full of print.
# For a screenshot, as shares of its width: the least room above and below the meme, and the meme's
# least width.
LEAST_ROOM, NARROWEST = 0.04, 0.45

LEAST_CORRELATION = 0.4
# A watermark changes few pixels. A change of tone changes all, but keeps the correlation high.
MOST_MARKED, SAME_BUT_TONE = 0.18, 0.95
# Tolerance for resampling and compression: in grey levels, and as a share of the local contrast.
NOISE, EDGE_NOISE = 12, 0.2
LEAST_TILT, JAGGED_NOISE = 0.02, 0.35  # A tilt of this many radians may leave edges jagged.
STROKE = 36  # The least difference, in grey levels, between print and its background.
LEAST_CHANGE = 12  # Pixels. Fewer are a speck, and not a letter.
# Translucent watermark inks: the shade that one darkens towards and its greatest opacity, then the
# same for lightening. They are white, black, grey, and the grey of a saturated colour.
INKS = ((0, 0.1, 255, 0.7), (0, 0.6, 255, 0), (128, 0.65, 128, 0.65), (76, 0.65, 76, 0.65))
MOST_SOLID = 0.25  # The most of a watermark's pixels that may lie deep inside its strokes.
FAINT = 130  # Grey levels. An outlined caption differs by more from what lies under it.
# Where an opaque mark may lie, in shares of the picture's sides.
SIDE_GAP, OFF_CENTRE, WIDEST = 0.06, 0.12, 0.85
LOGO_REACH, NAME_DEPTH, STRIP_DEPTH = 0.3, 0.16, 0.11

# The least share that a template takes of one picture, such as a screenshot, and of the other.
LEAST_COVERAGE = 0.2, 0.5
CELL = 14  # Pixels along a side of the squares that are compared.
TEXTURE = 4  # The standard deviation, in grey levels, of a cell that is not plain.
CELL_CORRELATION, CELL_VARIANCE_RATIO = 0.8, 0.2
# Another caption changes a cell's strokes. Another photo also changes its mean shade, and another
# backdrop that of a plain cell. So these count for more: each has its grey levels, and its weight.
OTHER_PHOTO, PHOTO_WEIGHT = 30, 4
OTHER_BACKDROP, BACKDROP_WEIGHT = 6, 16
LEAST_AGREEMENT = 0.45  # Of the cells that say anything.
LEAST_AREA = 0.1  # Of all the cells. A shared logo or word takes less.
FEWEST_CELLS = 12  # Fewer may agree by chance, in tiny pictures.


@dataclass(frozen=True)
class Pair:
    """Two thumbnails, and where the first lies in the second."""

    first: Grey
    second: Grey
    placement: Placement
    orientation: Orientation  # What was done to the first.
    is_panel: bool  # Whether the first is. Then the second must not be a screen around it.

    def similarity(self) -> float | None:
        """Their correlation if one is a copy of the other, and otherwise None."""
        first, second, placement = self.first, self.second, self.placement
        # Neither may have a caption or a panel outside the overlap.
        if not _is_frame(first, outline(second, np.linalg.inv(placement)), may_be_screen=True):
            return None
        if not _is_frame(second, outline(first, placement), may_be_screen=not self.is_panel):
            return None
        if not (both := self._overlay):
            return None
        is_tilted = abs(placement[1, 0]) > LEAST_TILT * placement[0, 0]
        edge_noise, undo = JAGGED_NOISE if is_tilted else EDGE_NOISE, self.orientation.undo
        # Where a watermark may lie depends on which way is up, and either picture may be right.
        if not (
            self.orientation.is_upright or _compare((undo(both[0]), undo(both[1])), edge_noise)
        ):
            return None
        return _compare(both, edge_noise)

    def shares_template(self) -> bool:
        """Whether they show one photo or drawing, whatever their captions."""
        first, second, placement = self.first, self.second, self.placement
        low, high = box(outline(first, placement))
        overlap = float((high.clip(max=second.shape[::-1]) - low.clip(0)).prod())
        areas = first.size * placement.diagonal().prod(), second.size
        less, more = sorted(overlap / area for area in areas)
        both = less >= LEAST_COVERAGE[0] and more >= LEAST_COVERAGE[1] and self._overlay
        return bool(both and _cells_agree(both))

    @cached_property
    def _overlay(self) -> Overlay | None:
        return overlay(self.first, self.second, self.placement)


def _is_frame(grey: Grey, corners: NDArray[Any], may_be_screen: bool) -> bool:
    """Whether all that lies outside an outline is a crop, border or screen."""
    import cv2

    (height, width), (low, high) = grey.shape, box(corners)
    left, top = low.clip(0).round().astype(int)
    right, bottom = np.minimum(high, [width, height]).round().astype(int)
    if (inner := np.array([right - left, bottom - top])).min() < 1:
        return False
    margins = np.array([left, top, width - right, height - bottom]) / np.tile(inner, 2)
    # A crop that is even on all sides removes no caption bar, and so may be deeper.
    is_cropped = margins <= MOST_CROPPED + min(margins.min(), MOST_CROPPED)
    if is_cropped.all():
        return True
    busy = (contrast(grey) > BUSY).view(np.uint8)
    padded = corners + 2 * np.sign(corners - corners.mean(0))
    cv2.fillConvexPoly(busy, padded.round().astype(np.int32), 0)
    strips = busy[:, :left], busy[:top], busy[:, right:], busy[bottom:]
    if all(thin or strip.mean() < 0.01 for thin, strip in zip(is_cropped, strips, strict=True)):
        return True
    # A caption's bar lies on one side, while a screen goes on above and below, and is mostly plain.
    return bool(
        may_be_screen
        and min(top, height - bottom) > LEAST_ROOM * width
        and inner[0] > NARROWEST * width
        and busy.sum() < MOST_BUSY * (grey.size - inner.prod())
    )


def _compare(both: Overlay, edge_noise: float) -> float | None:
    """The pictures' correlation if one is a copy of the other, and otherwise None."""
    a, b = (blur(grey, 0.7) for grey in both)
    x, y = (grey.ravel() - grey.mean() for grey in (a, b))
    if (correlation := float(x @ y / (1 + np.sqrt((x @ x) * (y @ y))))) < LEAST_CORRELATION:
        return None
    slack = NOISE + edge_noise * np.minimum(contrast(a), contrast(b))
    if correlation < SAME_BUT_TONE and (np.abs(a - b) > slack).mean() > MOST_MARKED:
        return None
    changed = _unexplained(a, b, slack)
    if changed.sum() >= LEAST_CHANGE:
        changed &= ~_marks_at_edges(changed, a, b)
    is_copy = changed.sum() < LEAST_CHANGE or _is_central_watermark(changed, a, b)
    return correlation if is_copy else None


def _unexplained(a: Grey, b: Grey, slack: Grey) -> Mask:
    """The changed pixels that no single translucent ink, on either picture, explains."""
    changed: Mask = np.abs(a - b) > slack
    if changed.sum() < LEAST_CHANGE:
        return changed
    y, x = (_coordinates(changed) / changed.shape).T
    opacity = 1.15 if (np.abs(y) < 0.2).mean() > 0.75 else 1
    if abs(x.mean()) < 0.08 and x.std() > 0.16 and (np.abs(y) > 0.28).mean() > 0.75:
        opacity = 0.65  # It is wide and centred at the top or the bottom, as a caption is.
    a, b, slack = a[changed], b[changed], slack[changed]
    outside = [
        (marked < plain + np.minimum(0, opacity * darkening * (dark - plain)) - slack)
        | (marked > plain + np.maximum(0, opacity * lightening * (light - plain)) + slack)
        for plain, marked in ((a, b), (b, a))
        for dark, darkening, light, lightening in INKS
    ]
    changed[changed.copy()] = min(outside, key=np.count_nonzero)
    return changed


def _marks_at_edges(changed: Mask, a: Grey, b: Grey) -> Mask:
    """A mask of names and logos in the corners, and small print along the top or bottom."""
    import cv2

    height, width = changed.shape
    # Join lines over all differing pixels, since only part of a line may be in `changed`.
    difference = a - b
    differs = (changed | (np.abs(difference) > STROKE)).view(np.uint8)
    lines = cv2.dilate(differs, np.ones((1, 2 * (width // 32) + 1), np.uint8))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(lines)
    is_mark, total_width = np.zeros(len(boxes), bool), 0.0
    sizes = np.bincount(labels[changed])
    for label in np.flatnonzero(sizes):
        x, y, w, h = boxes[label, :4]
        gap, span = min(x, width - x - w) / width, w / width
        depth = min(y + h, height - y) / height
        box = np.s_[max(0, y - 3) : y + h + 3, x : x + w]
        if depth > LOGO_REACH or _is_rewritten(a[box], b[box]):
            continue
        edge = difference[1 if y < height / 2 else -2]
        if depth < STRIP_DEPTH and max((edge > NOISE).mean(), (edge < -NOISE).mean()) > 0.6:
            is_mark[label] = True  # On a strip that shades the whole edge.
            continue
        in_corner = gap < SIDE_GAP and (
            gap + span < LOGO_REACH or depth * height < NAME_DEPTH * max(height, width)
        )
        if in_corner and 1 - span - gap > gap + OFF_CENTRE:
            # Most marks lie at the bottom right, where they may cover a caption.
            longest = WIDEST if x > width - x - w and y > height / 2 else 0.5
            own = labels == label
            is_mark[label] = (
                span < longest
                or _is_one_ink(difference[own & (differs > 0)])
                or _adds_strokes(own, a, b, 0.85)
            )
        elif depth < STRIP_DEPTH:
            is_mark[label] = _adds_strokes(labels == label, a, b, 0.6)
        total_width += span * (is_mark[label] and sizes[label] >= LEAST_CHANGE)
    marks: Mask = is_mark[np.asarray(labels, np.int32)] & (total_width <= WIDEST)
    return marks


def _is_central_watermark(changed: Mask, a: Grey, b: Grey) -> bool:
    """Whether the change is faint print near the centre, or one slanted line through it."""
    if (blur(changed.astype(np.float32), 2) > 0.95).sum() > MOST_SOLID * changed.sum():
        return False
    places, difference = _coordinates(changed), (a - b)[changed]
    is_faint = np.quantile(np.abs(difference), 0.9) < FAINT
    is_central = np.abs(places.mean(0) / changed.shape).max() < 0.2
    if is_faint and is_central:
        around = blur(changed.astype(np.float32), 1.5) > 0.05
        if _adds_strokes(around, a, b, 0.65):
            return True
    (thin, long), axes = np.linalg.eigh(places.T @ places / len(places))
    is_line = long > max(6 * thin, 0.005 * changed.size)
    is_slanted = np.abs(axes[:, 1]).min() > 0.2
    # Print in one corner, or in opposite ones, lies on such a line too, with nothing at its centre.
    is_inner = (_coordinates(np.abs(a - b) > STROKE) ** 2).sum(1) < long / 3
    is_unbroken = is_inner.sum() > 0.05 * len(is_inner)
    return bool((is_faint or _is_one_ink(difference)) and is_line and is_slanted and is_unbroken)


def _coordinates(mask: Mask) -> NDArray[Any]:
    """The (row, column) of each set pixel relative to the centre, as (pixels, 2)."""
    places = np.column_stack(np.divmod(np.flatnonzero(mask), mask.shape[1]))
    return np.asarray(places - np.array(mask.shape) / 2)


def _is_rewritten(a: Grey, b: Grey) -> bool:
    """Whether both are print on the same plain background, each with ink that the other lacks."""
    paper = np.median(a)
    inks = np.abs(a - paper), np.abs(b - paper)
    if min((ink < NOISE).mean() for ink in inks) < 0.5:
        return False
    return bool(min((inks[i] > inks[1 - i] + STROKE).sum() for i in (0, 1)) >= LEAST_CHANGE)


def _is_one_ink(differences: Grey) -> bool:
    """Whether nearly all of them lighten, or nearly all darken."""
    return bool(abs(np.sign(differences).mean()) > 0.8)


def _adds_strokes(where: Mask, a: Grey, b: Grey, share: float) -> bool:
    """Whether one picture has less than `share` of the other's contrast within the mask."""
    weaker, stronger = sorted(contrast(grey)[where].mean() for grey in (a, b))
    return bool(weaker < share * stronger)


def _cells_agree(both: Overlay) -> bool:
    """Whether enough of the overlap agrees for the pictures to share a template."""
    import cv2

    a, b = (blur(grey, 1) for grey in both)
    cells = [max(2, round(side / CELL)) for side in a.shape[::-1]]
    mean_a, mean_b, aa, bb, ab = (
        cv2.resize(each, cells, interpolation=cv2.INTER_AREA)
        for each in (a, b, a * a, b * b, a * b)
    )
    less, more = np.sort([aa - mean_a**2, bb - mean_b**2], 0).clip(0)
    is_textured = more > TEXTURE**2
    agrees = is_textured & (less > CELL_VARIANCE_RATIO * more)
    agrees &= ab - mean_a * mean_b > CELL_CORRELATION * np.sqrt(less * more)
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
