"""Metrics for the top of a review queue: recall at a false-positive rate, and precision at K."""

from collections.abc import Callable
from math import ceil
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.metrics import GroundTruth, Predictions
from memefuse.classifiers.statistics import FEWEST_GROUPS, MANY_MEMES, group_counts, wilson
from memefuse.classifiers.thresholds import threshold_figures

FALSE_POSITIVE_RATES = (0.01, 0.05)
FIRST = (10, 50, 100)
QUEUE_SIZE = 1000  # The queue that precision at K assumes, when a prevalence is given.
# The rule of three: even with no false alarm, n memes only show that the rate is under 3 / n.
FEWEST_FALSE_ALARMS = 3
RESAMPLES, FEWER_RESAMPLES = 1000, 200

Figure = dict[str, Any]


def queue_figures(
    truth: GroundTruth, model: Predictions, prevalence: float | None
) -> dict[str, Any] | None:
    """The queue metrics as `metrics.json` holds them, or None unless there are exactly two classes.

    `model` holds one model's predictions. With a `prevalence`, the memes are reweighted to a queue
    of QUEUE_SIZE in which that share is hateful. Without one, the memes themselves are the queue.
    """
    if model.proba.shape[2] != 2 or len(np.unique(truth.y)) < 2:
        return None
    memes, (harmless, hateful) = len(truth.y), truth.groups_per_class(2).tolist()
    curves = _Curves(truth, _ranks(truth.folds, model.proba[0, :, 1]))

    def lacking(needed: int, found: int, what: str) -> str | None:
        return f"it takes {needed} {what}, and there are {found}" if found < needed else None

    def lacking_groups(needed: int) -> str | None:
        unlike = "that are unlike each other"
        return lacking(needed, harmless, f"harmless memes {unlike}") or lacking(
            FEWEST_GROUPS, hateful, f"hateful memes {unlike}"
        )

    def lacking_for(rate: float) -> str | None:
        return lacking_groups(ceil(round(FEWEST_FALSE_ALARMS / rate, 6)))

    def recall(rate: float) -> Figure:
        return _figure(lambda: curves.recall_at(rate), lacking_for(rate), hateful)

    def precision(first: int) -> Figure:
        if prevalence is None:
            few = lacking(first, memes, "memes") or lacking_groups(FEWEST_GROUPS)
            size = first * (harmless + hateful) / memes
        else:
            few, size = lacking_for(first / QUEUE_SIZE), None
        return _figure(lambda: curves.precision_at(first, prevalence), few, size)

    at_threshold = prevalence and threshold_figures(prevalence, truth, model.predicted[0])
    return {
        "memes": QUEUE_SIZE if prevalence else memes,
        "prevalence": prevalence or float(truth.y.mean()),
        "recall_at_fpr": {str(rate): recall(rate) for rate in FALSE_POSITIVE_RATES},
        "precision_at_k": {str(first): precision(first) for first in FIRST},
        **({"at_threshold": at_threshold} if at_threshold else {}),
    }


def _figure(measure: Callable[[], Floats], too_few: str | None, size: float | None) -> Figure:
    """A proportion of `size` memes, with its interval. `measure` gives it, then each resample's."""
    if too_few:
        return {"value": None, "interval": None, "too_few": too_few}
    value, *resampled = measure().tolist()
    # Wilson's interval reaches further from 0 and 1, where resamples hardly vary.
    ends = [*np.nanquantile(resampled, [0.025, 0.975]), *(wilson(value, size) if size else [value])]
    return {"value": value, "interval": [float(max(0, min(ends))), float(min(1, max(ends)))]}


def _ranks(folds: Integers, scores: Floats) -> Floats:
    """The share of its fold that scores above each meme. Folds' raw scores are not comparable."""
    ranks = np.empty(len(scores))
    for fold in np.unique(folds):
        own = -scores[folds == fold]
        ranks[folds == fold] = np.searchsorted(np.sort(own), own) / len(own)
    return ranks


class _Curves:
    """Cumulative true and false positives by rank: observed, then in each bootstrap resample."""

    def __init__(self, truth: GroundTruth, ranks: Floats) -> None:
        order = np.argsort(ranks)
        ends = np.flatnonzero(np.diff(ranks[order], append=np.inf))  # No threshold splits a tie.
        resamples = RESAMPLES if len(order) <= MANY_MEMES else FEWER_RESAMPLES
        drawn = group_counts(truth.groups[order], resamples)
        counts = np.hstack([np.ones((len(order), 1), np.float32), *drawn])
        # Each is (resamples, ranks), with a leading column of zeros.
        self.false_alarms, self.caught = (
            np.pad((counts * (truth.y[order, None] == label)).cumsum(0)[ends].T, [(0, 0), (1, 0)])
            for label in (0, 1)
        )

    def recall_at(self, rate: float) -> Floats:
        allowed = np.floor(rate * self.false_alarms[:, -1:].astype(float) + 1e-9)
        most = np.where(self.false_alarms <= allowed, self.caught, 0).max(1)
        with np.errstate(invalid="ignore"):
            return np.asarray(most.astype(float) / self.caught[:, -1])

    def precision_at(self, first: int, prevalence: float | None) -> Floats:
        """Precision at K = `first`. Memes that tie across rank K count fractionally."""
        found = []
        for caught, false_alarms in zip(self.caught, self.false_alarms, strict=True):
            hits, misses = caught.astype(float), false_alarms.astype(float)
            if prevalence is not None:
                with np.errstate(invalid="ignore"):
                    hits = hits / hits[-1] * QUEUE_SIZE * prevalence
                    misses = misses / misses[-1] * QUEUE_SIZE * (1 - prevalence)
            found.append(np.interp(first, hits + misses, hits) / first)
        return np.array(found)
