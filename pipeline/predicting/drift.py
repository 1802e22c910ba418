"""Detecting distribution shift between the scored memes and a run's training memes.

The drift is the unbiased estimate of the squared maximum mean discrepancy, with a linear kernel:
the squared distance between the two sets' mean embeddings (see `Reference`), minus what
sampling alone would give.
"""

from collections.abc import Sequence

import numpy as np

from memefuse.classifiers import Inputs
from memefuse.classifiers.blocks import Floats
from memefuse.pipeline.runs.reference import Reference, embed

FEWEST_MEMES = 20
FEWEST_TRAINING = 10
# Above the drift from a change in class balance, and below that from a change of dataset.
LARGEST_DRIFT = 0.08
STANDARD_ERRORS = 4  # Under sampling alone, the drift has a long upper tail.
MOST_REMEMBERED = 10_000  # For skipping repeats. Among more memes, a repeat hardly matters.
NOISE_SAMPLE = 256


def _sums_of(embeddings: Floats) -> Floats:
    """All that the drift needs of a set: its count, its sum of squares, and then its sum."""
    total = embeddings.sum(0, dtype=np.float64)
    return np.concatenate([[len(embeddings), np.square(embeddings).sum()], total])


def _drift_between(a: Floats, b: Floats) -> float:
    within = ((own[2:] @ own[2:] - own[1]) / (own[0] * (own[0] - 1)) for own in (a, b))
    return float(sum(within) - 2 * (a[2:] @ b[2:]) / (a[0] * b[0]))


class DriftMonitor:
    """Tracks the drift of the memes scored so far, in bounded memory."""

    def __init__(
        self, reference: Reference, datasets: Sequence[str] = (), name: str | None = None
    ) -> None:
        """`datasets` names a run's pooled datasets. The drift is from the nearest of them."""
        embeddings, ids = reference.embeddings, [meme["id"] for meme in reference.memes]
        parts = [embeddings[[each.startswith(f"{name}/") for each in ids]] for name in datasets]
        self._training = [_sums_of(p) for p in (embeddings, *parts) if len(p) >= FEWEST_TRAINING]
        self._name = name or "the dataset"
        self._centres, self._seen = reference.centres, set[int]()
        self.sums = self._older = _sums_of(embeddings[:0])  # Of the memes scored so far.
        # The fewer directions the embeddings vary in, the more two means differ by chance.
        sample = embeddings[:: 1 + len(embeddings) // NOISE_SAMPLE]
        cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
        self._noise = float(np.sqrt(2 * np.mean(cosines**2)))

    @property
    def count(self) -> int:
        return int(self.sums[0])

    def add(self, inputs: Inputs) -> None:
        embeddings, fresh = embed(inputs, self._centres), []
        for row, own in enumerate(embeddings):
            if (key := hash(own.tobytes())) not in self._seen:
                fresh.append(row)
                if len(self._seen) < MOST_REMEMBERED:
                    self._seen.add(key)
        self.sums = self.sums + _sums_of(embeddings[fresh])

    def keep_recent(self, count: int) -> None:
        """Forget older memes. If it is called after each batch, `count` to twice as many stay."""
        if (newer := self.sums - self._older)[0] >= count:
            self.sums = self._older = newer
            self._seen.clear()

    def measure(self) -> tuple[float, float] | None:
        """The drift, and the limit above which to warn. None while the memes are too few."""
        if self.count < FEWEST_MEMES or not self._training:
            return None
        pairs = ((_drift_between(self.sums, own), self._limit(own[0])) for own in self._training)
        return min(pairs, key=lambda pair: pair[0] - pair[1])

    def warning(self) -> str | None:
        if not (found := self.measure()) or found[0] <= found[1]:
            return None
        return (
            f"These memes are unlike those of {self._name} that the run learned from: over "
            f"{self.count:,} of them the drift is {found[0]:.2f}, and like memes stay under "
            f"{found[1]:.2f}. Its probabilities, threshold and precision may not hold here. "
            "Label some of these memes, and train on them too."
        )

    def _limit(self, training_count: float) -> float:
        return max(
            LARGEST_DRIFT, STANDARD_ERRORS * self._noise * (1 / training_count + 1 / self.count)
        )
