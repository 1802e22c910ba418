"""Adding what a text model knows of hate to a head's score, with a weight that is not learned.

Datasets of memes have few harmless mentions of groups. So a head learns that to name a group is
hateful, and sees no reason to heed a feature that knows better.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from memefuse.classifiers.blocks import Floats, Inputs, Integers
from memefuse.classifiers.calibration import softmax
from memefuse.classifiers.fusion import read_score

HATE_TEXT = "hate-text.score"
LEAST_SPREAD = 0.1
MIN_PROBABILITY = 1e-9  # A head's 0 or 1 could not be moved.
# How much a point of the score raises the log-odds of a label that is about hate.
EXPECTED_SLOPE = 0.5
# The log-likelihood ratio by which the labels must speak against what was presumed, to undo it all.
CONVINCING = 4.0


class HateClasses(NamedTuple):
    """What a dataset's class names say of its label."""

    hateful: Sequence[bool]  # For each class.
    presumed: bool  # Whether the label is taken to be about hate, unless its memes show otherwise.


class HatePrior(TypedDict):
    """How the feature `hate-text.score` moves a head's logits.

    Attributes:
        weight: The factor on that score, which includes `trust`.
        trust: How far the label is taken to be about hate, from 0 to 1.
        hateful: For each class, whether its logit is moved.
    """

    weight: float
    trust: float
    hateful: list[bool]


def fit_prior(inputs: Inputs, y: Integers, classes: HateClasses, proba: Floats) -> HatePrior:
    """The prior for a head that learned from `inputs`, and gave held-out memes `proba`."""
    hateful = np.array(classes.hateful)
    towards, against = (proba[:, side].sum(1).clip(MIN_PROBABILITY) for side in (hateful, ~hateful))
    # Heads' logits differ in scale, so a point of the score counts as one standard deviation.
    spread = max(LEAST_SPREAD, float(np.log(towards / against).std()))
    evidence = _evidence(read_score(inputs, HATE_TEXT), hateful[y])
    trust = float(np.clip(classes.presumed + evidence / CONVINCING, 0, 1))
    return {"weight": trust * spread, "trust": trust, "hateful": hateful.tolist()}


def apply_prior(prior: HatePrior, inputs: Inputs, proba: Floats) -> Floats:
    """Move probabilities of shape (seeds, memes, classes) by the memes' scores."""
    if not prior["weight"]:
        return proba
    shifts = prior["weight"] * np.outer(read_score(inputs, HATE_TEXT), prior["hateful"])
    return softmax(np.log(proba.clip(MIN_PROBABILITY), dtype=np.float64) + shifts)


def _evidence(scores: Floats, is_hateful: Integers) -> float:
    """The log-likelihood ratio, to second order, that hateful words go with the label."""
    hate, share = scores.clip(min=0), is_hateful.mean()
    gradient = hate @ (is_hateful - share)
    information = share * (1 - share) * len(hate) * hate.var()
    return float(EXPECTED_SLOPE * gradient - EXPECTED_SLOPE**2 * information / 2)
