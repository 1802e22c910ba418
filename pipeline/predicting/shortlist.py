"""Selecting the memes for the review page from a stream of predictions."""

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
    """Keeps the highest scores, or with `shuffle` a reproducible random sample.

    With more than two classes, a score does not measure harm, so each class gets an equal quota.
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

    def add(self, row: int, prediction: Prediction) -> None:
        heap = self._heaps[prediction.label_name if len(self._heaps) > 1 else ""]
        priority = self._random.random() if self._random else prediction.proba or 0
        push = heapq.heappush if len(heap) < self._share else heapq.heappushpop
        push(
            heap, (priority, -row, replace(prediction, image=None))
        )  # A picture may hold its bytes.

    def ranked(self) -> dict[int, Prediction]:
        """The kept predictions by input row, in the page's order."""
        heaps = (sorted(heap, reverse=True) for heap in self._heaps.values())
        return {-row: prediction for heap in heaps for _, row, prediction in heap}
