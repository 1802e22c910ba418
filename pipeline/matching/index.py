"""An inverted index of binary patch codes, which finds the pictures that align with one."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Integers
from memefuse.features.sketch import BUCKET_BITS, KEYPOINTS, MIRROR, WEAK_BITS
from memefuse.pipeline.matching.alignment import Codes, place
from memefuse.pipeline.matching.comparison import Pair
from memefuse.pipeline.matching.sketches import Sketches

# A search ends after this many consecutive candidates that fail to align, or fail the comparison.
MOST_UNALIGNED, MOST_REFUSED = 12, 6
MOST_CANDIDATES = 2000
BUCKETS = 1 << BUCKET_BITS
MOST_FLIPPED = 10  # The largest Hamming distance between two 64-bit codes of one patch.
LEAST_VOTES = 3
MOST_READ = 512  # Entries read per bucket. A patch that is commoner than this says little.
_SUBSETS = (np.arange(1 << WEAK_BITS) >> np.arange(WEAK_BITS)[:, None]) & 1


class PatchIndex:
    """The index of the sketches' patches. A code's low bits give its bucket.

    With an `order`, it has only those pictures, and a full bucket gives the earliest of them.
    """

    def __init__(self, sketches: Sketches, order: Integers | None = None) -> None:
        self._sketches, codes, used = sketches, sketches.codes, sketches.used
        if order is not None:
            codes, used = codes[order], used[order]
        # Sorting integers that pack bucket and position is several times faster than an argsort.
        entries = codes[used] & np.uint64(BUCKETS - 1)
        entries <<= np.uint64(40)
        entries |= np.flatnonzero(used).view(np.uint64)
        entries.sort()
        self._starts = entries.searchsorted(np.arange(BUCKETS + 1, dtype=np.uint64) << 40)
        entries &= np.uint64((1 << 40) - 1)
        self._codes = codes.ravel()[entries.view(np.int64)]
        entries //= np.uint64(KEYPOINTS)
        self._owners = (entries if order is None else order[entries]).astype(np.int32)

    def pairs(self, number: int, wanted: Callable[[int], bool]) -> Iterator[tuple[int, Pair]]:
        """Yield the other `wanted` pictures that align with the picture `number`, best first."""
        sketches, used, unaligned = self._sketches, self._sketches.used[number], 0
        points, codes = sketches.points[number, used], sketches.codes[number, used]
        candidates = self._search(codes, sketches.weak_bits[number, used])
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

    def _search(self, codes: Codes, weak_bits: NDArray[np.uint8]) -> Iterator[tuple[int, bool]]:
        """Yield (picture, is mirrored) for the pictures that share patches, the likeliest first."""
        flips = (1 << weak_bits.astype(np.int64)) @ _SUBSETS
        sides = [self._vote(own, flips) for own in (codes, codes ^ MIRROR)]
        owners, weights = map(np.concatenate, zip(*sides, strict=True))
        for slot in np.argsort(-weights, kind="stable"):
            yield int(owners[slot]), bool(slot >= len(sides[0][0]))

    def _vote(self, codes: Codes, flips: Integers) -> tuple[Integers, NDArray[Any]]:
        buckets = (codes.view(np.int64)[:, None] & (BUCKETS - 1)) ^ flips
        starts = self._starts[buckets]
        sizes = (self._starts[buckets + 1] - starts).clip(max=MOST_READ)
        ends, each = sizes.cumsum(), sizes.sum(1)
        places = np.repeat(starts.ravel() - ends + sizes.ravel(), sizes.ravel())
        places += np.arange(len(places))
        flipped = np.bitwise_count(self._codes[places] ^ np.repeat(codes, each))
        hits = np.flatnonzero(flipped <= MOST_FLIPPED)
        patches = each.cumsum().searchsorted(hits, "right")
        pairs = np.sort(self._owners[places[hits]].astype(np.int64) * KEYPOINTS + patches)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # np.unique hashes, which is far slower.
        owners, patches = np.divmod(pairs, KEYPOINTS)
        # Weight by rarity: variants share their template's patches, so the caption's decide the
        # order.
        rarity = 1 / np.bincount(patches)[patches]
        owners, slots, votes = np.unique(owners, return_inverse=True, return_counts=True)
        return owners[votes >= LEAST_VOTES], np.bincount(slots, rarity)[votes >= LEAST_VOTES]
