"""Memes that have several views: pooling the views' scores, and choosing one to train on.

This is multiple-instance learning: a meme is hateful if any of its views is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Inputs, Integers, Vectors, take
from memefuse.classifiers.calibration import MIN_PROBABILITY

# A view counts e to this power times as much as one whose calibrated log-odds are 1 lower.
SHARPNESS = 4.0


@dataclass(frozen=True)
class Views:
    """A head's inputs for some memes: each meme's first view, and then all the others."""

    inputs: Inputs
    owners: Integers  # Each view's meme.
    weights: Floats  # Below 1 for a brief frame.

    @classmethod
    def one_each(cls, inputs: Inputs) -> Self:
        count = len(next(iter(inputs.values())))
        return cls(inputs, np.arange(count), np.ones(count))

    def __len__(self) -> int:
        """The number of memes."""
        return int(self.owners.max(initial=-1)) + 1

    @property
    def has_further(self) -> bool:
        return len(self.owners) > len(self)

    def take(self, memes: Integers) -> Self:
        """The views of these distinct memes."""
        places = np.full(count := len(self), -1)
        places[memes] = np.arange(len(memes))
        rows = np.concatenate([memes, count + np.flatnonzero(places[self.owners[count:]] >= 0)])
        own = {"owners": places[self.owners[rows]], "weights": self.weights[rows]}
        return replace(self, inputs=take(self.inputs, rows), **own)

    def shares(self, scores: Floats) -> Floats:
        """Each view's share in its meme's score: a softmax of the views' log-odds of harm.

        A view that stands out gets nearly all. Like ones are averaged, and so do not add up: the
        maximum of many would grow with their number.
        """
        logits = SHARPNESS * scores + np.log(self.weights)
        shares = np.exp(logits - logits[self.highest(logits)][self.owners])
        return np.asarray(shares / np.bincount(self.owners, shares)[self.owners])

    def highest(self, scores: Floats) -> Integers:
        """The row of each meme's view with the highest score."""
        order = np.lexsort((-scores, self.owners))
        return order[np.searchsorted(self.owners[order], np.arange(len(self)))]

    def pool(self, values: Floats, shares: Floats) -> Floats:
        """Each meme's mean (memes, ...) of its views' values (views, ...), by their shares."""
        if not self.has_further:
            return values
        pooled = np.zeros((len(self), *values.shape[1:]))
        np.add.at(pooled, self.owners, (values.T * shares).T)
        return pooled.astype(values.dtype)

    def for_training(self, y: Integers, known: Integers, harmless: Sequence[bool]) -> Inputs:
        """Each meme's most suspect view, by a diagonal discriminant fitted on the `known` memes.

        That is the view that explains a hateful label, or that a harmless one must refute.
        """
        if not self.has_further:
            return self.inputs
        scores, is_harmless = np.zeros(len(self.owners)), np.array(harmless)[y[known]]
        even = self.shares(scores)
        blocks = [block.values for block in self.inputs.values() if isinstance(block, Vectors)]
        for values in blocks if 0 < is_harmless.sum() < len(known) else ():
            means = self.pool(values, even)[known]
            gap = means[~is_harmless].mean(0) - means[is_harmless].mean(0)
            scores += values @ (gap / means.var(0).clip(min=1e-12))
        is_seen = self.weights >= self.weights[self.owners]  # As long as the first view.
        return take(self.inputs, self.highest(np.where(is_seen, scores, -np.inf)))


def log_odds_of_harm(proba: Floats, harmless: Sequence[bool]) -> Floats:
    """From probabilities (views, classes). If no class is harmless, those of the likeliest."""
    harm = proba[:, ~np.array(harmless)].sum(1) if any(harmless) else proba.max(1)
    harm = harm.astype(np.float64).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.asarray(np.log(harm / (1 - harm)))
