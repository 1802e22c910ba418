"""Comparing two aligned pictures. They are copies if a watermark explains all that differs.

A changed caption removes strokes and adds others, at full opacity. A watermark is translucent, or
stays near an edge, or is slanted.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.pipeline.matching.alignment import Grey, Overlay, blur, contrast

Mask = NDArray[np.bool_]

LEAST_CORRELATION = 0.4
# A watermark changes few pixels. A change of tone changes all, but keeps the correlation high.
MOST_MARKED, SAME_BUT_TONE = 0.18, 0.95
# Tolerance for resampling and compression: in grey levels, and as a share of the local contrast.
NOISE, EDGE_NOISE = 12, 0.2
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


def compare(both: Overlay) -> float | None:
    """The pictures' correlation if one is a copy of the other, and otherwise None."""
    a, b = (blur(grey, 0.7) for grey in both)
    x, y = (grey.ravel() - grey.mean() for grey in (a, b))
    if (correlation := float(x @ y / (1 + np.sqrt((x @ x) * (y @ y))))) < LEAST_CORRELATION:
        return None
    slack = NOISE + EDGE_NOISE * np.minimum(contrast(a), contrast(b))
    if correlation < SAME_BUT_TONE and (np.abs(a - b) > slack).mean() > MOST_MARKED:
        return None
    changed = _unexplained(a, b, slack)
    if changed.sum() >= LEAST_CHANGE:
        changed &= ~_marks_at_edges(changed, a, b)
    return (
        correlation
        if changed.sum() < LEAST_CHANGE or _is_central_watermark(changed, a, b)
        else None
    )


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
    # Two captions in opposite corners lie on a slanted line too, with nothing between them.
    is_unbroken = ((_coordinates(np.abs(a - b) > STROKE) @ axes[:, 1]) ** 2 < long / 4).mean() > 0.1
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
