"""Precision at a deployment prevalence that differs from the labelled data's.

All of it assumes label shift: each class looks the same in deployment as in the labelled data, and
only the class proportions differ.
"""

from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.metrics import GroundTruth
from memefuse.classifiers.statistics import LEVEL

WIDEST_INTERVAL = 0.5  # With a wider interval, precision gets no point estimate.


def harmless_weight(y: Integers, prevalence: float) -> float:
    """The weight on each harmless meme that makes the hateful share equal `prevalence`."""
    return float(y.mean() / (1 - y.mean()) * (1 - prevalence) / prevalence)


def precision_at(
    prevalence: float, truth: GroundTruth, caught: Any, false_alarms: Any, times: float = 1
) -> tuple[Floats, Floats, Floats]:
    """The precision at a prevalence, and both ends of its 95% interval.

    `caught` and `false_alarms` count the true and false positives in `truth`, at one threshold or
    at many. `times` scales the sample size, keeping the same rates.

    The Clopper-Pearson interval for precision holds even with no false positives, and a change of
    prevalence only multiplies its odds. Each class's sample size is its number of groups.
    """
    from scipy.special import betaincinv

    harmless, hateful = times * truth.groups_per_class(2)
    hits = np.asarray(caught) * hateful / (truth.y == 1).sum()
    misses = np.asarray(false_alarms) * harmless / (truth.y == 0).sum()
    tail, weight = (1 - LEVEL) / 2, hateful / harmless * (1 - prevalence) / prevalence
    with np.errstate(invalid="ignore"):
        low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0)
        high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1)
        value, low, high = (s / (s + (1 - s) * weight) for s in (hits / (hits + misses), low, high))
    return value, low, high


def threshold_figures(prevalence: float, truth: GroundTruth, predicted: Integers) -> dict[str, Any]:
    """Precision, recall and FPR of `predicted` at a prevalence. `truth` has both classes.

    `precision` is None if `precision_interval` is too wide for a point estimate.
    """
    false_alarms, caught = np.bincount(truth.y[predicted == 1], minlength=2).tolist()
    harmless, hateful = np.bincount(truth.y).tolist()
    value, low, high = map(float, precision_at(prevalence, truth, caught, false_alarms))
    return {
        "precision": value if high - low <= WIDEST_INTERVAL else None,
        "precision_interval": [low, high],
        "recall": caught / hateful,
        "false_positive_rate": false_alarms / harmless,
    }
