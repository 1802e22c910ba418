"""Whether the scored memes, taken together, are unlike a run's training memes.

The drift is the squared distance between the mean places of the two (see `Reference`), less what
sampling alone would give: the unbiased maximum mean discrepancy, with a linear kernel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from memefuse.classifiers import Inputs
from memefuse.classifiers.blocks import Floats
from memefuse.pipeline.runs.reference import Reference, place

FEWEST_MEMES = 20
FEWEST_TAUGHT = 10
# Between what another mix of a dataset's classes gives, and what another dataset does.
LARGEST_DRIFT = 0.08
STANDARD_ERRORS = 4  # Under sampling alone, the drift has a long upper tail.
MOST_REMEMBERED = 10_000  # Among more memes, one that is scored twice changes nothing.
NOISE_SAMPLE = 256


@dataclass(frozen=True)
class _Sums:
    """All that the drift needs of a set of places."""

    count: int = 0
    total: Floats | float = 0.0
    squares: float = 0.0

    def plus(self, places: Floats) -> Self:
        total, squares = places.sum(0, dtype=np.float64), float(np.square(places).sum())
        return type(self)(self.count + len(places), self.total + total, self.squares + squares)

    def drift_from(self, other: Self) -> float:
        across = float(np.dot(self.total, other.total)) / (self.count * other.count)
        return self._mean_cosine() + other._mean_cosine() - 2 * across

    def _mean_cosine(self) -> float:
        pairs = self.count * (self.count - 1)
        return (float(np.dot(self.total, self.total)) - self.squares) / pairs


class DriftMonitor:
    """Its memory does not grow with the number of memes."""

    def __init__(self, reference: Reference, datasets: Sequence[str] = ()) -> None:
        """`datasets` names those that a run pooled. Memes like any one of them have not drifted."""
        places, ids = reference.places, [meme["id"] for meme in reference.memes]
        parts = [places[[each.startswith(f"{name}/") for each in ids]] for name in datasets]
        self._taught = [_Sums().plus(p) for p in (places, *parts) if len(p) >= FEWEST_TAUGHT]
        self._centres, self._scored, self._seen = reference.centres, _Sums(), set[int]()
        # The fewer directions the places vary in, the further two means stray apart by chance.
        sample = places[:: 1 + len(places) // NOISE_SAMPLE]
        cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
        self._noise = float(np.sqrt(2 * np.mean(cosines**2)))

    @property
    def count(self) -> int:
        return self._scored.count

    def add(self, inputs: Inputs) -> None:
        places, fresh = place(inputs, self._centres), []
        for row, own in enumerate(places):
            if (key := hash(own.tobytes())) not in self._seen:
                fresh.append(row)
                if len(self._seen) < MOST_REMEMBERED:
                    self._seen.add(key)
        self._scored = self._scored.plus(places[fresh])

    def measure(self) -> tuple[float, float] | None:
        """The drift, and the most that gets no warning. None while the memes are too few."""
        if self.count < FEWEST_MEMES or not self._taught:
            return None
        pairs = ((self._scored.drift_from(own), self._limit(own.count)) for own in self._taught)
        return min(pairs, key=lambda pair: pair[0] - pair[1])

    def _limit(self, taught: int) -> float:
        return max(LARGEST_DRIFT, STANDARD_ERRORS * self._noise * (1 / taught + 1 / self.count))
