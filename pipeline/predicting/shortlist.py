"""Selecting the memes for the review page: its flags, and a shortlist of the predictions."""

import heapq
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.decisions import is_decision_file
from memefuse.pipeline.data.forms.decision_files import list_files
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.sources import Input
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand
from memefuse.pipeline.predicting.prediction import Prediction

MOST_REVIEWED = 2000  # A page with more pictures opens slowly.


def split_inputs(
    inputs: Input | Sequence[Input],
    report: object,
    shuffle: bool,
    decisions: str | Path | Sequence[str | Path],
) -> tuple[list[Input], list[Path]]:
    """Check the page's flags. Returns the inputs to score, and the files of earlier decisions."""
    sources = [inputs] if isinstance(inputs, Input) else list(inputs)
    named = [decisions] if isinstance(decisions, str | Path) else list(decisions)
    if report is None and (shuffle or named):
        flag = "--shuffle orders" if shuffle else "--decisions fills in"
        raise InputError(f"{flag} the review page. Give --report too.")
    files = []
    for path in map(expand, named):
        if not (path.is_dir() or is_decision_file(path)):
            cause = "the review page did not save it" if path.exists() else "no such file"
            raise InputError(f"--decisions {path}: {cause}. Give decision files, or their folder.")
        files += list_files(path) if path.is_dir() else [path]
    # A shell turns `--decisions *.csv` into one value of the flag, and further inputs.
    more = [s for s in sources if isinstance(s, str | Path) and is_decision_file(expand(s))]
    if not named or len(more) == len(sources):
        return sources, files
    return [source for source in sources if source not in more], [*files, *map(expand, more)]


class Scored(NamedTuple):
    meme: Meme
    prediction: Prediction


class Shortlist:
    """Keeps the highest scores, or with `shuffle` a new random sample each time.

    With more than two classes, a score does not measure harm, so each class gets an equal quota.
    A sample has `spare` more memes, to stand in for those that turn out to have a label.
    """

    def __init__(
        self, classes: Sequence[str], shuffle: bool = False, most: int | None = None, spare: int = 0
    ) -> None:
        harmless_last = sorted(classes, key=lambda name: meaning(name) != 0)[::-1]
        self._heaps: dict[str | None, list[tuple[float, int, Scored]]] = {
            name: [] for name in (harmless_last if len(classes) > 2 and not shuffle else [""])
        }
        self.most = most or MOST_REVIEWED
        self._share = self.most + spare if shuffle else max(1, self.most // len(self._heaps))
        self._random = random.Random() if shuffle else None
        self.is_shuffled = shuffle

    def add(self, row: int, meme: Meme, prediction: Prediction) -> None:
        heap = self._heaps[prediction.label_name if len(self._heaps) > 1 else ""]
        priority = self._random.random() if self._random else prediction.proba or 0
        push = heapq.heappush if len(heap) < self._share else heapq.heappushpop
        push(heap, (priority, -row, Scored(meme, prediction)))

    def ranked(self) -> dict[int, Scored]:
        """The kept memes by input row, in the page's order."""
        heaps = (sorted(heap, reverse=True) for heap in self._heaps.values())
        return {-row: scored for heap in heaps for _, row, scored in heap}
