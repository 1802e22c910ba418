"""Image registration: a coarse fit from keypoint matches, refined on the pixels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memefuse.features.sketch import MIRROR

Codes = NDArray[np.uint64]
Grey = NDArray[Any]  # (height, width), from 0 to 255.
Overlay = tuple[Grey, Grey]  # The overlapping region of two aligned pictures, at the same size.

# Hamming distance. Looser than the index's, as only two pictures' patches compete.
MOST_FLIPPED = 14
LEAST_INLIERS = 4
COMPARED_SIDE = 224  # Pictures are compared at no more than the area of a square of this side.
STEPS, SETTLED = 4, 0.15  # The most Gauss-Newton steps, and the change in pixels that ends them.


class Placement(NamedTuple):
    """A point p of the first picture lies at `scale * p + shift` in the second."""

    scale: float
    shift: NDArray[Any]


def place(
    points: NDArray[Any], codes: Codes, others: NDArray[Any], other_codes: Codes, mirrored: bool
) -> Placement | None:
    """Fit a scale and shift to matching keypoints by RANSAC. None if too few agree.

    If `mirrored`, the first picture's x is negated beforehand.
    """
    import cv2

    flipped = np.bitwise_count((codes ^ MIRROR if mirrored else codes)[:, None] ^ other_codes)
    alike = np.flatnonzero(flipped.min(1) <= MOST_FLIPPED)
    if len(alike) < LEAST_INLIERS:
        return None
    own, theirs = points[alike].astype(np.float32), others[flipped[alike].argmin(1)]
    own[:, 0] *= -1 if mirrored else 1
    theirs = theirs.astype(np.float32)
    reach = 0.012 * float(others[:, :2].max(0).min()) + 1
    matrix, inliers = cv2.estimateAffinePartial2D(
        own[:, :2].copy(), theirs[:, :2].copy(), ransacReprojThreshold=reach, maxIters=200
    )
    if matrix is None or not abs(matrix[1, 0]) < 0.03 * matrix[0, 0]:
        return None
    scale = float(matrix[0, 0])
    agree = (inliers[:, 0] > 0) & (np.abs(np.log(theirs[:, 2] / own[:, 2] / scale)) < 0.25)
    if agree.sum() < LEAST_INLIERS:
        return None
    return Placement(scale, (theirs[agree, :2] - scale * own[agree, :2]).mean(0))


def overlay(first: Grey, second: Grey, placement: Placement) -> Overlay | None:
    """Align the overlap at the coarser picture's resolution. None if it is tiny."""
    import cv2

    scale, shift = placement
    low = np.ceil(np.maximum(0, -shift / scale)).astype(int) + 1
    high = np.minimum(first.shape[::-1], (second.shape[::-1] - shift) / scale).astype(int) - 1
    if ((extent := high - low) * min(1, scale)).min() < 16:
        return None
    zoom = min(1, scale, COMPARED_SIDE / np.sqrt(extent.prod()))
    width, height = size = np.maximum(8, (extent * zoom).round().astype(int)).tolist()
    common = first[low[1] : high[1], low[0] : high[0]].astype(np.float32)
    fixed = cv2.resize(common, size, interpolation=cv2.INTER_AREA)
    own_size = np.maximum(1, np.round(np.array(second.shape[::-1]) * zoom / scale).astype(int))
    moving = cv2.resize(second.astype(np.float32), own_size.tolist(), interpolation=cv2.INTER_AREA)
    ratio = own_size / second.shape[::-1]
    step = extent / size * scale * ratio
    matrix = np.column_stack([np.diag(step), (low * scale + shift) * ratio + step / 2 - 0.5])

    def warp(interpolation: int) -> Grey:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(moving, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    # Gauss-Newton on every other pixel. Large residuals, such as changed words, get low weight.
    target = blur(fixed, 1.2)
    dy, dx = (each[::2, ::2] for each in np.gradient(target))
    y, x = np.ogrid[0:height:2, 0:width:2]
    target = target[::2, ::2]
    slopes = np.array([dx * x, dx, dy * y, dy, target, np.ones_like(dx)], np.float32).reshape(6, -1)
    for _ in range(STEPS):
        error = (target - blur(warp(cv2.INTER_LINEAR), 1.2)[::2, ::2]).ravel()
        weighted = slopes / (1 + (error / (4 + 2 * np.abs(error).mean())) ** 2) ** 2
        change = np.linalg.solve(weighted @ slopes.T + np.eye(6), weighted @ error)
        matrix[:, 2] += matrix.diagonal() * change[[1, 3]]
        matrix[:, :2] *= 1 + change[[0, 2]]
        if np.abs(change[:4] * [width, 1, height, 1]).max() < SETTLED:
            break
    return fixed, warp(cv2.INTER_CUBIC)


def blur(grey: Grey, sigma: float) -> Grey:
    import cv2

    side = 2 * int(np.ceil(2.5 * sigma)) + 1
    return cv2.GaussianBlur(grey, (side, side), sigma)


def contrast(grey: Grey) -> Grey:
    """The range of grey levels in each pixel's 3x3 neighbourhood."""
    import cv2

    return cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
