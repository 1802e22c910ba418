"""Detecting distribution shift between the scored memes and a run's training memes.

The drift is the unbiased estimate of the squared maximum mean discrepancy, with a linear kernel:
the squared distance between the two sets' mean embeddings (see `Reference`), minus what
sampling alone would give.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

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


@dataclass(frozen=True)
class _Sums:
    """The sufficient statistics of a set of embeddings, for computing the drift."""

    count: int = 0
    total: Floats | float = 0.0
    squares: float = 0.0

    def plus(self, embeddings: Floats) -> Self:
        total, squares = embeddings.sum(0, dtype=np.float64), float(np.square(embeddings).sum())
        return type(self)(self.count + len(embeddings), self.total + total, self.squares + squares)

    def drift_from(self, other: Self) -> float:
        across = float(np.dot(self.total, other.total)) / (self.count * other.count)
        return self._mean_cosine() + other._mean_cosine() - 2 * across

    def _mean_cosine(self) -> float:
        pairs = self.count * (self.count - 1)
        return (float(np.dot(self.total, self.total)) - self.squares) / pairs


class DriftMonitor:
    """Tracks the drift of the memes scored so far, in bounded memory."""

    def __init__(self, reference: Reference, datasets: Sequence[str] = ()) -> None:
        """`datasets` names a run's pooled datasets. The drift is from the nearest of them."""
        embeddings, ids = reference.embeddings, [meme["id"] for meme in reference.memes]
        parts = [embeddings[[each.startswith(f"{name}/") for each in ids]] for name in datasets]
        self._training = [
            _Sums().plus(p) for p in (embeddings, *parts) if len(p) >= FEWEST_TRAINING
        ]
        self._centres, self._scored, self._seen = reference.centres, _Sums(), set[int]()
        # The fewer directions the embeddings vary in, the more two means differ by chance.
        sample = embeddings[:: 1 + len(embeddings) // NOISE_SAMPLE]
        cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
        self._noise = float(np.sqrt(2 * np.mean(cosines**2)))

    @property
    def count(self) -> int:
        return self._scored.count

    def add(self, inputs: Inputs) -> None:
        embeddings, fresh = embed(inputs, self._centres), []
        for row, own in enumerate(embeddings):
            if (key := hash(own.tobytes())) not in self._seen:
                fresh.append(row)
                if len(self._seen) < MOST_REMEMBERED:
                    self._seen.add(key)
        self._scored = self._scored.plus(embeddings[fresh])

    def measure(self) -> tuple[float, float] | None:
        """The drift, and the limit above which to warn. None while the memes are too few."""
        if self.count < FEWEST_MEMES or not self._training:
            return None
        pairs = ((self._scored.drift_from(own), self._limit(own.count)) for own in self._training)
        return min(pairs, key=lambda pair: pair[0] - pair[1])

    def _limit(self, training_count: int) -> float:
        return max(
            LARGEST_DRIFT, STANDARD_ERRORS * self._noise * (1 / training_count + 1 / self.count)
        )
