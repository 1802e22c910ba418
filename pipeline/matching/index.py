"""An inverted index of binary patch codes, which finds the pictures that align with one."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Integers
from memefuse.features.sketch import BUCKET_BITS, KEYPOINTS, WEAK_BITS
from memefuse.pipeline.matching.alignment import place
from memefuse.pipeline.matching.comparison import Pair
from memefuse.pipeline.matching.orientation import ORIENTATIONS, Codes, Orientation
from memefuse.pipeline.matching.sketches import Sketches

# A search ends after this many consecutive candidates that fail to align, or fail the comparison.
MOST_UNALIGNED, MOST_REFUSED = 12, 6
MOST_CANDIDATES = 2000
BUCKETS = 1 << BUCKET_BITS
MOST_FLIPPED = 10  # The largest Hamming distance between two 64-bit codes of one patch.
LEAST_VOTES = 3
# Turned copies are rare, and have six orientations. So only the strongest patches seek them.
TURNED_PATCHES = 24
MOST_READ = 512  # Entries read per bucket. A patch that is commoner than this says little.
_SUBSETS = (np.arange(1 << WEAK_BITS) >> np.arange(WEAK_BITS)[:, None]) & 1


class PatchIndex:
    """The index of the sketches' patches. A code's low bits give its bucket.

    It has the pictures with the numbers in `order`, and a full bucket gives the earliest of them.
    """

    def __init__(self, sketches: Sketches, order: Integers) -> None:
        self.sketches, codes, used = sketches, sketches.codes[order], sketches.used[order]
        # Sorting integers that pack bucket and position is several times faster than an argsort.
        entries = codes[used] & np.uint64(BUCKETS - 1)
        entries <<= np.uint64(40)
        entries |= np.flatnonzero(used).view(np.uint64)
        entries.sort()
        self._starts = entries.searchsorted(np.arange(BUCKETS + 1, dtype=np.uint64) << 40)
        entries &= np.uint64((1 << 40) - 1)
        self._codes = codes.ravel()[entries.view(np.int64)]
        entries //= np.uint64(KEYPOINTS)
        self._owners = order[entries].astype(np.int32)

    def pairs(
        self, new: Sketches, number: int, wanted: Callable[[int], bool]
    ) -> Iterator[tuple[int, Pair]]:
        """Yield the other `wanted` pictures that align with the view `number` of `new`, best first.

        `new` may be the index's own sketches.
        """
        used, unaligned = new.used[number], 0
        candidates = self._search(new.codes[number, used], new.weak_bits[number, used])
        for other, orientation in islice(candidates, MOST_CANDIDATES):
            if self.sketches.keys[other] == new.keys[number] or not wanted(other):
                continue
            if pair := align(new, number, self.sketches, other, orientation):
                unaligned = 0
                yield other, pair
            elif (unaligned := unaligned + 1) == MOST_UNALIGNED:
                return

    def _search(
        self, codes: Codes, weak_bits: NDArray[np.uint8]
    ) -> Iterator[tuple[int, Orientation]]:
        """Yield the pictures that share patches with this one so oriented, the likeliest first."""
        counts = [KEYPOINTS if each.is_upright else TURNED_PATCHES for each in ORIENTATIONS]
        asked = [
            (each.codes(codes[:count]), each.bits(weak_bits[:count]))
            for each, count in zip(ORIENTATIONS, counts, strict=True)
        ]
        sides = np.repeat(range(len(asked)), np.minimum(counts, len(codes)))
        owners, patches = self._look_up(*map(np.concatenate, zip(*asked, strict=True)))
        # Weight by rarity: variants share their template's patches, so the caption's decide the
        # order.
        rarity = 1 / np.bincount(patches)[patches]
        ballots = sides[patches] << 32 | owners
        candidates, slots, votes = np.unique(ballots, return_inverse=True, return_counts=True)
        weights = np.bincount(slots, rarity)[votes >= LEAST_VOTES]
        for candidate in candidates[votes >= LEAST_VOTES][np.argsort(-weights, kind="stable")]:
            side, owner = divmod(int(candidate), 1 << 32)
            yield owner, ORIENTATIONS[side]

    def _look_up(self, codes: Codes, weak_bits: Integers) -> tuple[Integers, Integers]:
        """Each picture that has a patch like one of `codes`, and that code's position."""
        buckets = (codes.view(np.int64)[:, None] ^ (1 << weak_bits) @ _SUBSETS) & (BUCKETS - 1)
        starts = self._starts[buckets]
        sizes = (self._starts[buckets + 1] - starts).clip(max=MOST_READ)
        ends, each = sizes.cumsum(), sizes.sum(1)
        places = np.repeat(starts.ravel() - ends + sizes.ravel(), sizes.ravel())
        places += np.arange(len(places))
        flipped = np.bitwise_count(self._codes[places] ^ np.repeat(codes, each))
        hits = np.flatnonzero(flipped <= MOST_FLIPPED)
        patches = each.cumsum().searchsorted(hits, "right")
        pairs = np.sort(self._owners[places[hits]].astype(np.int64) * len(codes) + patches)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # np.unique hashes, which is far slower.
        return np.divmod(pairs, max(1, len(codes)))


def align(
    new: Sketches, number: int, known: Sketches, other: int, orientation: Orientation
) -> Pair | None:
    """Two pictures laid over each other, the first so oriented. None if they do not align."""
    own, theirs = (number, new.used[number]), (other, known.used[other])
    points, codes = orientation.points(new.points[own]), orientation.codes(new.codes[own])
    if (found := place(points, codes, known.points[theirs], known.codes[theirs])) is None:
        return None
    first = orientation.picture(new.thumbnail(number))
    corner = np.minimum(0, [orientation.x, orientation.y]) * first.shape[::-1]
    found[:2, 2] += found[:2, :2] @ corner
    return Pair(first, known.thumbnail(other), found, orientation, number in new.panels)
