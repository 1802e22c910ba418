"""Finding the pictures that align with one, and judging each such pair."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from memefuse.pipeline.matching.alignment import Grey, Overlay, Placement, overlay, place
from memefuse.pipeline.matching.comparison import compare
from memefuse.pipeline.matching.framing import differs_only_by_frame
from memefuse.pipeline.matching.index import PatchIndex
from memefuse.pipeline.matching.sketches import Sketches
from memefuse.pipeline.matching.templates import shares_template

# A search ends after this many consecutive candidates that fail to align, or fail the comparison.
MOST_UNALIGNED, MOST_REFUSED = 12, 6
MOST_CANDIDATES = 2000
# The least share that a template takes of one picture, such as a screenshot, and of the other.
LEAST_COVERAGE = 0.2, 0.5


@dataclass(frozen=True)
class Pair:
    """Two thumbnails, and where the first lies in the second."""

    first: Grey
    second: Grey
    placement: Placement

    def similarity(self) -> float | None:
        """Their correlation if one is a copy of the other, and otherwise None."""
        both = differs_only_by_frame(self.first, self.second, self.placement) and self._overlay
        return compare(both) if both else None

    def shares_template(self) -> bool:
        """Whether they show one photo or drawing, whatever their captions."""
        less, more = sorted(self._coverage)
        both = less >= LEAST_COVERAGE[0] and more >= LEAST_COVERAGE[1] and self._overlay
        return bool(both and shares_template(both))

    @cached_property
    def _overlay(self) -> Overlay | None:
        return overlay(self.first, self.second, self.placement)

    @property
    def _coverage(self) -> tuple[float, float]:
        """The share of each picture that the overlap takes."""
        scale, shift = self.placement
        ends = (shift + scale * np.array(self.first.shape[::-1])).clip(max=self.second.shape[::-1])
        area = float((ends - shift.clip(0)).prod())
        return area / scale**2 / self.first.size, area / self.second.size


def find_pairs(
    sketches: Sketches, index: PatchIndex, number: int, wanted: Callable[[int], object]
) -> Iterator[tuple[int, Pair]]:
    """Yield the other `wanted` pictures that align with the picture `number`, likeliest first."""
    used, unaligned = sketches.used[number], 0
    points, codes = sketches.points[number, used], sketches.codes[number, used]
    candidates = index.search(codes, sketches.weak_bits[number, used])
    for other, mirrored in islice(candidates, MOST_CANDIDATES):
        if other == number or not wanted(other):
            continue
        theirs = other, sketches.used[other]
        found = place(points, codes, sketches.points[theirs], sketches.codes[theirs], mirrored)
        if (unaligned := unaligned + 1 if found is None else 0) == MOST_UNALIGNED:
            return
        if found:
            first, second = map(sketches.thumbnail, (number, other))
            if mirrored:
                first = first[:, ::-1]
                found = found._replace(shift=found.shift - [found.scale * first.shape[1], 0])
            yield other, Pair(first, second, found)
