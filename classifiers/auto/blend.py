"""Weights for several models' logits, learned from their out-of-fold predictions."""

from typing import NamedTuple

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers

SMALLEST = 1e-4  # So that one confident mistake does not decide a model's weight.
# The penalty on the weights, against a loss that is summed over memes. With few memes it shares
# the weight evenly among the models that have any skill, and with many it hardly counts.
PULL = 20.0


class Blend(NamedTuple):
    weights: Floats  # (models,), none below zero.
    bias: Floats  # (classes,)
    shares: Floats  # Each model's part in the spread of the blended logits.
    loss: float


def to_logits(proba: Floats) -> Floats:
    logits: Floats = np.log(proba.clip(min=SMALLEST), dtype=np.float64)
    return logits - logits.mean(-1, keepdims=True)  # type: ignore[no-any-return]


def fit_blend(logits: Floats, y: Integers, weight: Floats) -> Blend:
    """Logistic regression over `logits` of shape (models, memes, classes)."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    models, _, classes = logits.shape
    spread = np.sqrt(logits.var(1).sum(1)).clip(min=1e-6)
    scaled, targets = logits / spread[:, None, None], np.eye(classes)[y]

    def loss(point: Floats) -> tuple[float, Floats]:
        say, bias = point[:models], point[models:]
        log_proba = log_softmax(np.einsum("m,mrc->rc", say, scaled) + bias, 1)
        errors = weight[:, None] * (np.exp(log_proba) - targets)
        slopes = np.einsum("mrc,rc->m", scaled, errors) + 2 * PULL * say
        value = PULL * say @ say - (weight[:, None] * targets * log_proba).sum()
        return float(value), np.concatenate([slopes, errors.sum(0)])

    bounds = [(0, None)] * models + [(None, None)] * classes
    best = minimize(loss, np.zeros(models + classes), jac=True, bounds=bounds)
    say = best.x[:models]
    return Blend(say / spread, best.x[models:], say / max(say.sum(), 1e-12), float(best.fun))
