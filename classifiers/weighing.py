"""Feature weights, learned by automatic relevance determination (ARD), to limit poor features.

A Gaussian process has one length scale for each feature, chosen to maximise the marginal
likelihood. Unlike a training loss, that penalises a noisy feature, and it also captures
interactions between features.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from memefuse.classifiers.base import Concatenation, FusedHead
from memefuse.classifiers.blocks import Floats, Integers

MOST_MEMES = 1000  # The time is cubic, and more change the weights little.
# RBF gamma, noise variance and bias variance. The kernel's own variance is 1.
GAMMA, NOISE, OFFSET = 0.5, 1.5, 0.2
# Precision of the prior on each log-weight. With few memes, the prior decides.
PRIOR_STRENGTH = 1.0
OPTIMISER_OPTIONS = {"maxiter": 10, "ftol": 1e-4}
DECIMALS = 3  # So that the last bits of a matrix product seldom change a model.


class WeighingHead(FusedHead):
    """Base class of heads that scale each feature by a learned relevance before training.

    Attributes:
        weigh_features: Whether to learn the weights. It applies to concat fusion of several
            features.
    """

    # A weight of this size is halved, and smaller ones shrink more.
    small_share: ClassVar[float] = 0.0

    weigh_features: bool = True

    def settings_in_effect(self, features: int) -> dict[str, Any]:
        unused = set() if self._weighs(features) else {"weigh_features"}
        return self.model_dump(exclude_none=True, exclude=unused)

    def _weighs(self, features: int) -> bool:
        # The other fusions have weights of their own, or a model for each feature.
        return self.weigh_features and self.fusion == "concat" and features > 1

    def _weigh_features(
        self, fuse: Concatenation, x: Floats, y: Integers, groups: Integers
    ) -> Concatenation:
        if self._weighs(len(fuse.widths)):
            fuse, self._facts["feature_weights"] = weigh(fuse, x, y, groups, self.small_share)
        return fuse


def weigh(
    fuse: Concatenation, x: Floats, y: Integers, groups: Integers, small_share: float = 0
) -> tuple[Concatenation, dict[str, float]]:
    """Learn the features' weights, and rescale `x` in place. Returns its scaling, and them."""
    widths = np.array([*fuse.widths.values()])
    shares = _learn_weights(x, widths, y, groups)
    shares *= shares / (shares + small_share)
    shares /= shares.sum()
    # So that each feature has its share of the total variance.
    factors = np.sqrt(shares * widths.sum() / widths).repeat(widths).astype(np.float32)
    x *= factors
    weights = dict(zip(fuse.widths, shares.tolist(), strict=True))
    return replace(fuse, scale=fuse.scale / factors), weights


def _learn_weights(x: Floats, widths: Integers, y: Integers, groups: Integers) -> Floats:
    """A weight for each feature, summing to 1. `widths` divides the standardised `x` into features.

    The prior falls as 1, 1/4, 1/9 and so on, since people list first the features that they trust
    most. A uniform prior lets a long tail of poor features drown the good ones.
    """
    from scipy.linalg import cho_factor, cho_solve
    from scipy.optimize import minimize
    from scipy.special import softmax

    rows = _sample(y, groups)
    parts = np.split(x[rows], np.cumsum(widths)[:-1], axis=1)
    distances = np.array([_mean_squared_differences(part).ravel() for part in parts])
    targets = np.eye(y.max() + 1, dtype=np.float32)[y[rows]]
    targets -= targets.mean(0)
    identity = np.eye(len(rows), dtype=np.float32)
    prior = -2 * np.log(np.arange(1, len(widths) + 1))

    def loss(point: Floats) -> tuple[float, Floats]:
        shares = softmax(point).astype(np.float32)
        kernel = np.exp(-GAMMA * (shares @ distances)).reshape(identity.shape)
        factor = cho_factor(kernel + OFFSET + NOISE * identity)
        inverse = cho_solve(factor, identity)
        dual = inverse @ targets
        misfit = (targets * dual).sum() / len(rows)  # The maximum-likelihood signal variance.
        by_kernel = (inverse - dual @ dual.T / misfit) / 2
        by_share = -GAMMA * (distances @ (by_kernel * kernel).ravel())
        deviation = point - prior
        value = len(rows) / 2 * np.log(misfit) + np.log(factor[0].diagonal()).sum()
        gradient = shares * (by_share - shares @ by_share) + PRIOR_STRENGTH * deviation
        return float(value + PRIOR_STRENGTH / 2 * deviation @ deviation), gradient

    best = prior
    if targets.any():
        best = minimize(loss, prior, jac=True, method="L-BFGS-B", options=OPTIMISER_OPTIONS).x
    shares: Floats = softmax(best).round(DECIMALS).clip(min=10.0**-DECIMALS)
    return shares / shares.sum()  # type: ignore[no-any-return]


def _sample(y: Integers, groups: Integers) -> Integers:
    """A class-balanced subsample, with one meme per group, since duplicates reward memorising."""
    rows = np.random.default_rng(0).permutation(np.unique(groups, return_index=True)[1])
    turns = np.empty(len(rows), int)
    for label in np.unique(y[rows]):
        own = y[rows] == label
        turns[own] = np.arange(own.sum())
    return rows[np.argsort(turns, kind="stable")[:MOST_MEMES]]


def _mean_squared_differences(x: Floats) -> Floats:
    products = x @ x.T / x.shape[1]
    squares: Floats = products.diagonal()[:, None] + products.diagonal() - 2 * products
    return squares.clip(min=0)
