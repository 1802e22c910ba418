"""The memes that go on the review page, picked as their scores come."""

import heapq
import random
from collections.abc import Sequence
from dataclasses import replace

from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.predicting.prediction import Prediction

MOST_REVIEWED = 2000  # A page with more pictures opens slowly.


def check_shuffle(shuffle: bool, report: object) -> None:
    if shuffle and report is None:
        raise InputError("--shuffle orders the review page. Give --report too.")


class Shortlist:
    """The highest scores, or with `shuffle` a random sample, which is the same each time.

    With more than two classes a score is no rank of harm, so each class gets its own share.
    """

    def __init__(
        self, classes: Sequence[str], shuffle: bool = False, most: int | None = None
    ) -> None:
        harmless_last = sorted(classes, key=lambda name: meaning(name) != 0)[::-1]
        self._heaps: dict[str | None, list[tuple[float, int, Prediction]]] = {
            name: [] for name in (harmless_last if len(classes) > 2 and not shuffle else [""])
        }
        self._share = max(1, (most or MOST_REVIEWED) // len(self._heaps))
        self._random = random.Random(0) if shuffle else None
        self.is_shuffled = shuffle

    def add(self, row: int, said: Prediction) -> None:
        heap = self._heaps[said.label_name if len(self._heaps) > 1 else ""]
        priority = self._random.random() if self._random else said.proba or 0
        push = heapq.heappush if len(heap) < self._share else heapq.heappushpop
        push(heap, (priority, -row, replace(said, image=None)))  # A picture may hold its bytes.

    def ranked(self) -> dict[int, Prediction]:
        """By row, in the page's order."""
        heaps = (sorted(heap, reverse=True) for heap in self._heaps.values())
        return {-row: said for heap in heaps for _, row, said in heap}
