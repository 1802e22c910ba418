"""Ensemble weights for several models' logits, fitted on their out-of-fold predictions."""

from typing import NamedTuple

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers

# Floor on probabilities, so that one confident mistake does not decide a weight.
MIN_PROBABILITY = 1e-4
# L2 penalty towards the prior shares. The loss is summed over memes, so with few memes or weak
# models the shares hardly move.
PRIOR_STRENGTH = 50.0
LOG_SCALES = (-2.5, 2.5)  # The scale stays positive, so that even weak models still rank memes.


class Blend(NamedTuple):
    weights: Floats  # (models,), non-negative.
    bias: Floats  # (classes,)
    shares: Floats  # (models,): each model's share of the blend, with its logits at unit variance.


def to_logits(proba: Floats) -> Floats:
    """Log-probabilities, centred over the classes."""
    logits: Floats = np.log(proba.clip(min=MIN_PROBABILITY), dtype=np.float64)
    return logits - logits.mean(-1, keepdims=True)  # type: ignore[no-any-return]


def fit_blend(logits: Floats, y: Integers, weight: Floats, prior: Floats) -> Blend:
    """Logistic regression on `logits` (models, memes, classes), shrunk to the shares `prior`."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    models, _, classes = logits.shape
    spread, prior = np.sqrt(logits.var(1).sum(1)).clip(min=1e-6), prior / prior.sum()
    scaled, targets = logits / spread[:, None, None], np.eye(classes)[y]

    def loss(point: Floats) -> tuple[float, Floats]:
        mix, scale, bias = point[:models], np.exp(point[models]), point[models + 1 :]
        log_proba = log_softmax(scale * np.einsum("m,mrc->rc", mix, scaled) + bias, 1)
        errors = weight[:, None] * (np.exp(log_proba) - targets)
        gradient, deviation = scale * np.einsum("mrc,rc->m", scaled, errors), mix - prior
        log_likelihood = (weight[:, None] * targets * log_proba).sum()
        value = PRIOR_STRENGTH * deviation @ deviation - log_likelihood
        by_mix = gradient + 2 * PRIOR_STRENGTH * deviation
        return float(value), np.hstack([by_mix, gradient @ mix, errors.sum(0)])

    bounds = [*[(0, None)] * models, LOG_SCALES, *[(None, None)] * classes]
    best = minimize(loss, np.hstack([prior, np.zeros(1 + classes)]), jac=True, bounds=bounds).x
    mix = best[:models] if best[:models].any() else prior
    return Blend(np.exp(best[models]) * mix / spread, best[models + 1 :], mix / mix.sum())
