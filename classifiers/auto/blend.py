"""Weights for several models' logits, learned from their out-of-fold predictions."""

from typing import NamedTuple

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers

SMALLEST = 1e-4  # So that one confident mistake does not decide a model's weight.
# Draws the shares towards the safe ones, against a loss that is summed over memes. So few memes,
# or weak models, hardly move them.
PULL = 50.0
LOG_SCALES = (-2.5, 2.5)  # Above zero, so that models which seem useless still rank memes.


class Blend(NamedTuple):
    weights: Floats  # (models,), none below zero.
    bias: Floats  # (classes,)
    shares: Floats  # Each model's part in the spread of the blended logits.


def to_logits(proba: Floats) -> Floats:
    logits: Floats = np.log(proba.clip(min=SMALLEST), dtype=np.float64)
    return logits - logits.mean(-1, keepdims=True)  # type: ignore[no-any-return]


def fit_blend(logits: Floats, y: Integers, weight: Floats, safe: Floats) -> Blend:
    """Logistic regression over `logits` (models, memes, classes), from the `safe` shares."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    models, _, classes = logits.shape
    spread, safe = np.sqrt(logits.var(1).sum(1)).clip(min=1e-6), safe / safe.sum()
    scaled, targets = logits / spread[:, None, None], np.eye(classes)[y]

    def loss(point: Floats) -> tuple[float, Floats]:
        say, scale, bias = point[:models], np.exp(point[models]), point[models + 1 :]
        log_proba = log_softmax(scale * np.einsum("m,mrc->rc", say, scaled) + bias, 1)
        errors = weight[:, None] * (np.exp(log_proba) - targets)
        slopes, away = scale * np.einsum("mrc,rc->m", scaled, errors), say - safe
        value = PULL * away @ away - (weight[:, None] * targets * log_proba).sum()
        return float(value), np.hstack([slopes + 2 * PULL * away, slopes @ say, errors.sum(0)])

    bounds = [*[(0, None)] * models, LOG_SCALES, *[(None, None)] * classes]
    best = minimize(loss, np.hstack([safe, np.zeros(1 + classes)]), jac=True, bounds=bounds).x
    say = best[:models] if best[:models].any() else safe
    return Blend(np.exp(best[models]) * say / spread, best[models + 1 :], say / say.sum())
