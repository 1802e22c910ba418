"""Probabilities and precision for a queue in which another share of the memes is hateful.

All of it assumes label shift: the queue's hateful memes are like the labelled hateful ones, its
harmless memes are like the labelled harmless ones, and only their numbers differ.
"""

from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.metrics import Truth
from memefuse.classifiers.statistics import LEVEL

WIDEST_INTERVAL = 0.5  # A precision that is less sure than this is not given as one number.


def harmless_weight(y: Integers, prevalence: float) -> float:
    """How often each harmless meme must count for the hateful ones to be that share."""
    return float(y.mean() / (1 - y.mean()) * (1 - prevalence) / prevalence)


def precision_at(
    prevalence: float, truth: Truth, caught: Any, false_alarms: Any, times: float = 1
) -> tuple[Floats, Floats, Floats]:
    """The precision at a prevalence, and both ends of its 95% interval.

    `caught` and `false_alarms` count the flagged memes of `truth`, at one threshold or at many.
    `times` asks what so many times as many memes would show, if they fared the same.

    Clopper and Pearson's interval for the hateful share of the flagged memes holds even with no
    false alarm, and a change of prevalence only multiplies its odds. Each class counts as its
    number of groups.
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


def threshold_figures(prevalence: float, truth: Truth, predicted: Integers) -> dict[str, Any]:
    """What the decisions `predicted` would give at a prevalence. `truth` has both classes.

    `precision` is None where the memes are too few to say more than `precision_interval`.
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
