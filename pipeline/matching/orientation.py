"""Turning and mirroring a sketch, which takes no second look at its picture."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memefuse.features.sketch import MIRROR, TRANSPOSED, UPSIDE_DOWN

Codes = NDArray[np.uint64]


class Orientation(NamedTuple):
    """The axes are swapped if `transposed`, and then multiplied by `x` and `y`, each 1 or -1."""

    transposed: bool
    y: int
    x: int

    @property
    def is_upright(self) -> bool:
        return not self.transposed and self.y == 1

    def picture(self, grey: NDArray[Any]) -> NDArray[Any]:
        return (grey.T if self.transposed else grey)[:: self.y, :: self.x]

    def undo(self, grey: NDArray[Any]) -> NDArray[Any]:
        return grey[:: self.y, :: self.x].T if self.transposed else grey[:: self.y, :: self.x]

    def points(self, points: NDArray[Any]) -> NDArray[np.float32]:
        """Keypoints, turned about the origin."""
        swapped = points[:, [1, 0, 2]] if self.transposed else points
        return np.asarray(swapped * np.array([self.x, self.y, 1], np.float32))

    def codes(self, codes: Codes) -> Codes:
        if self.transposed:
            bits = np.unpackbits(codes.view(np.uint8), bitorder="little").reshape(-1, 64)
            codes = np.packbits(bits[:, TRANSPOSED].ravel(), bitorder="little").view(np.uint64)
        return np.asarray(codes ^ MIRROR * (self.x < 0) ^ UPSIDE_DOWN * (self.y < 0))

    def bits(self, positions: NDArray[np.uint8]) -> NDArray[np.int64]:
        """Where the bits at these positions of a code come to lie."""
        return TRANSPOSED[positions] if self.transposed else positions.astype(np.int64)


ORIENTATIONS = [Orientation(*each) for each in product((False, True), (1, -1), (1, -1))]
