"""The memes that go on the review page, picked as their scores come."""

import heapq
from collections.abc import Sequence

from memefuse.pipeline.data.labels import meaning

MOST_REVIEWED = 2000  # A page with more pictures opens slowly.


class Shortlist:
    """With more than two classes a score is no rank of harm, so each class gets its own share."""

    def __init__(self, classes: Sequence[str], most: int | None = None) -> None:
        harmless_last = sorted(classes, key=lambda name: meaning(name) != 0)[::-1]
        self._heaps: dict[str, list[tuple[float, int]]] = {
            name: [] for name in (harmless_last if len(classes) > 2 else [""])
        }
        self._share = max(1, (most or MOST_REVIEWED) // len(self._heaps))

    def add(self, index: int, label: str, proba: float) -> int | None:
        """Gives the index of the meme that has now lost its place, which may be this one."""
        heap = self._heaps[label if len(self._heaps) > 1 else ""]
        heapq.heappush(heap, (proba, -index))
        return -heapq.heappop(heap)[1] if len(heap) > self._share else None

    def ranked(self) -> list[int]:
        return [-index for heap in self._heaps.values() for _, index in sorted(heap, reverse=True)]
