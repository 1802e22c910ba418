"""Kernel ridge regression on random Fourier features, so that a model keeps no training row.

The RBF kernel is e(a) e(b) exp(2g a.b), where e(a) = exp(-g |a|^2). The constant and linear terms
of that exponential are most of it, and get exact features. Random frequencies (Rahimi and Recht
2007) estimate only the rest, so fewer of them are needed.
"""

from functools import lru_cache

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.errors import HeadError

FREQUENCIES = 4096
ROWS_AT_ONCE = 4096


def fourier_features(x: Floats, gamma: float, count: int) -> Floats:
    """Rows whose dot products estimate the kernel, of shape (memes, 1 + width + 2 * count)."""
    x = x * (2 * gamma / x.shape[1]) ** 0.5
    envelope = np.exp(-(x * x).sum(1, keepdims=True) / 2)
    angles, scale = x @ _frequencies(x.shape[1], count), count**-0.5
    rest = scale * (np.cos(angles) - envelope), scale * (np.sin(angles) - envelope * angles)
    return np.hstack([envelope, envelope * x, *rest])


def fit_fourier(
    x: Floats, targets: Floats, noise: Floats, gamma: float, count: int, extra: Floats | None = None
) -> Floats:
    """Ridge weights (features, classes), for any `extra` columns and then the features of `x`.

    `noise` is each meme's noise variance. The system is as large as the memes or the features,
    whichever are fewer, so beyond that the time is linear and the memory is constant.
    """
    scale, extra = noise[:, None] ** -0.5, x[:, :0] if extra is None else extra

    def scaled_features(rows: Integers | slice) -> Floats:
        parts = extra[rows], fourier_features(x[rows], gamma, count)
        features: Floats = np.hstack(parts, dtype=np.float32)
        features *= scale[rows]
        return features

    targets = (scale * targets).astype(np.float32)
    if len(x) <= (width := scaled_features(slice(1)).shape[1]):
        features = scaled_features(slice(None))
        return features.T @ _solve_ridge((features @ features.T).astype(float), targets)
    gram, right = np.zeros((width, width)), np.zeros((width, targets.shape[1]))
    for rows in _chunks(len(x)):
        features = scaled_features(rows)
        gram += features.T @ features
        right += features.T @ targets[rows]
    return _solve_ridge(gram, right)


def predict_fourier(x: Floats, gamma: float, weight: Floats) -> Floats:
    """The regression's outputs, of shape (memes, classes)."""
    count = (len(weight) - 1 - x.shape[1]) // 2
    return np.concatenate([fourier_features(x[r], gamma, count) @ weight for r in _chunks(len(x))])


def _solve_ridge(gram: Floats, right: Floats) -> Floats:
    from scipy.linalg import cho_factor, cho_solve

    gram[np.diag_indices_from(gram)] += 1
    try:
        return np.asarray(cho_solve(cho_factor(gram.T, overwrite_a=True), right), np.float32)
    except np.linalg.LinAlgError as error:  # The rounding of float32 outweighed the ridge.
        raise HeadError("penalty is too small for so many similar memes. Raise it.") from error


def _chunks(rows: int) -> list[Integers]:
    return np.array_split(np.arange(rows), 1 + rows // ROWS_AT_ONCE)


@lru_cache(maxsize=8)
def _frequencies(width: int, count: int) -> Floats:
    """They are not saved. Unlike `default_rng`, `RandomState` is the same in every numpy."""
    return np.random.RandomState(0).standard_normal((width, count)).astype(np.float32)
