"""The memes that go on the review page, picked as their scores come."""

import heapq
from collections.abc import Sequence

from memefuse.pipeline.data.labels import meaning

MOST_REVIEWED = 300  # A page with more pictures opens slowly.


class Shortlist:
    """With more than two classes a score is no rank of harm, so each class gets its own share."""

    def __init__(self, classes: Sequence[str]) -> None:
        harmless_last = sorted(classes, key=lambda name: meaning(name) != 0)[::-1]
        self._heaps: dict[str, list[tuple[float, int]]] = {
            name: [] for name in (harmless_last if len(classes) > 2 else [""])
        }

    def add(self, index: int, label: str, proba: float) -> None:
        heap = self._heaps[label if len(self._heaps) > 1 else ""]
        has_room = len(heap) < max(1, MOST_REVIEWED // len(self._heaps))
        (heapq.heappush if has_room else heapq.heappushpop)(heap, (proba, -index))

    def ranked(self) -> list[int]:
        return [-index for heap in self._heaps.values() for _, index in sorted(heap, reverse=True)]
