"""Image registration: a coarse fit from keypoint matches, refined on the pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.pipeline.matching.orientation import Codes

Grey = NDArray[Any]  # (height, width), from 0 to 255.
Overlay = tuple[Grey, Grey]  # The overlapping region of two aligned pictures, at the same size.
Placement = NDArray[Any]  # A 3x3 affine matrix, from the first picture's (x, y, 1) to the second's.

# Hamming distance. Looser than the index's, as only two pictures' patches compete.
MOST_FLIPPED = 14
LEAST_INLIERS = 4
MOST_TILT, MOST_STRETCH = 0.1, 1.2  # In radians, and as a ratio of the two axes' scales.
# Keypoints must spread over more than about this many pixels to be evidence of a tilt or a stretch.
STIFFNESS = 50
_RIDGE = np.diag([STIFFNESS**2, STIFFNESS**2, 1e-6])
COMPARED_SIDE = 224  # Pictures are compared at no more than the area of a square of this side.
STEPS, SETTLED = 4, 0.15  # The most Gauss-Newton steps, and the change in pixels that ends them.


def place(
    points: NDArray[Any], codes: Codes, others: NDArray[Any], other_codes: Codes
) -> Placement | None:
    """Fit a placement to matching keypoints. None if too few agree."""
    import cv2

    flipped = np.bitwise_count(codes[:, None] ^ other_codes)
    alike = np.flatnonzero(flipped.min(1, initial=64) <= MOST_FLIPPED)
    if len(alike) < LEAST_INLIERS:
        return None
    own, theirs = points[alike], others[flipped[alike].argmin(1)].astype(np.float32)
    reach = 0.012 * float(others[:, :2].max(0).min()) + 1
    # RANSAC fits no stretch, since any three chance matches would then agree.
    matrix, inliers = cv2.estimateAffinePartial2D(
        own[:, :2].copy(), theirs[:, :2].copy(), ransacReprojThreshold=reach, maxIters=200
    )
    if matrix is None or not abs(matrix[1, 0]) < MOST_TILT * matrix[0, 0]:
        return None
    is_sized = np.abs(np.log(theirs[:, 2] / own[:, 2] / matrix[0, 0])) < 0.25
    if (is_sized & (inliers[:, 0] > 0)).sum() < LEAST_INLIERS:
        return None
    placement = _refit(matrix, own[is_sized], theirs[is_sized, :2], 2 * reach)
    x, y, _ = placement.diagonal()
    return placement if x < MOST_STRETCH * y and y < MOST_STRETCH * x else None


def _refit(
    matrix: NDArray[Any], own: NDArray[Any], theirs: NDArray[Any], reach: float
) -> Placement:
    """Fit a stretch too, by ridge regression. The second round takes in matches further out."""
    own, upright = own.astype(float), matrix[0, 0] * np.eye(3, 2)
    own[:, 2] = 1
    for _ in range(2):
        near = np.hypot(*(own @ matrix.T - theirs).T) < reach
        a, b = own[near], theirs[near]
        matrix = np.linalg.solve(a.T @ a + _RIDGE, a.T @ b + _RIDGE @ upright).T
    return np.concatenate([matrix, [[0, 0, 1]]])


def outline(grey: Grey, placement: Placement) -> NDArray[Any]:
    """Where a picture's corners come to lie, as (4, 2), clockwise from its top left."""
    height, width = grey.shape
    corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]])
    return np.asarray(corners @ placement[:2].T)


def box(corners: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The least and greatest (x, y) of the box through the middles of an outline's sides."""
    middles = (corners + corners[[1, 2, 3, 0]]) / 2
    return middles.min(0), middles.max(0)


def overlay(first: Grey, second: Grey, placement: Placement) -> Overlay | None:
    """Align the overlap at the coarser picture's resolution. None if it is tiny."""
    import cv2

    scales = placement.diagonal()[:2]
    low, high = box(outline(second, np.linalg.inv(placement)))
    low = np.ceil(low.clip(0)).astype(int) + 1
    high = np.minimum(first.shape[::-1], high).astype(int) - 1
    if ((extent := high - low) * min(1, *scales)).min() < 16:
        return None
    zoom = min(1, *scales, COMPARED_SIDE / np.sqrt(extent.prod()))
    width, height = size = np.maximum(8, (extent * zoom).round().astype(int)).tolist()
    common = first[low[1] : high[1], low[0] : high[0]].astype(np.float32)
    fixed = cv2.resize(common, size, interpolation=cv2.INTER_AREA)
    own_size = np.maximum(1, np.round(second.shape[::-1] / scales * zoom).astype(int))
    moving = cv2.resize(second.astype(np.float32), own_size.tolist(), interpolation=cv2.INTER_AREA)
    # From the pixels of `fixed` to those of `moving`. OpenCV counts from a pixel's centre.
    step = extent / size
    matrix = _scaling(own_size / second.shape[::-1], -0.5) @ placement
    matrix = matrix[:2] @ _scaling(step, low + step / 2)

    def warp(grey: Grey, interpolation: int) -> Grey:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(grey, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    # Gauss-Newton on every other pixel. Large residuals, such as changed words, get low weight.
    target = blur(fixed, 1.2)
    dy, dx = (each[::2, ::2] for each in np.gradient(target))
    y, x = np.ogrid[0:height:2, 0:width:2]
    target = target[::2, ::2]
    terms = [dx * x, dx * y, dx, dy * x, dy * y, dy, target, np.ones_like(dx)]
    slopes = np.array(terms, np.float32).reshape(8, -1)
    for _ in range(STEPS):
        error = (target - blur(warp(moving, cv2.INTER_LINEAR), 1.2)[::2, ::2]).ravel()
        weighted = slopes / (1 + (error / (4 + 2 * np.abs(error).mean())) ** 2) ** 2
        change = np.linalg.solve(weighted @ slopes.T + np.eye(8), weighted @ error)[:6].reshape(
            2, 3
        )
        matrix += matrix[:, :2] @ change
        if np.abs(change * [width, height, 1]).max() < SETTLED:
            break
    # The corners that a tilt has cut off get the pixels of `fixed`, and so do not differ.
    rim = np.ones(moving.shape, np.uint8)
    rim[1:-1, 1:-1] = 0
    return fixed, cv2.copyTo(fixed, warp(rim, cv2.INTER_NEAREST), warp(moving, cv2.INTER_CUBIC))


def _scaling(scales: NDArray[Any], shift: NDArray[Any] | float) -> Placement:
    matrix = np.diag([*scales, 1.0])
    matrix[:2, 2] = shift
    return matrix


def blur(grey: Grey, sigma: float) -> Grey:
    import cv2

    side = 2 * int(np.ceil(2.5 * sigma)) + 1
    return cv2.GaussianBlur(grey, (side, side), sigma)


def contrast(grey: Grey) -> Grey:
    """The range of grey levels in each pixel's 3x3 neighbourhood."""
    import cv2

    return cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
