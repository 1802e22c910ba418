"""The RBF kernel, and ridge regression on its random Fourier features, which keeps no training row.

The RBF kernel is e(a) e(b) exp(2g a.b), where e(a) = exp(-g |a|^2). The constant and linear terms
of that exponential are most of it, and get exact features. Random frequencies (Rahimi and Recht
2007) estimate only the rest, so fewer of them are needed.
"""

from functools import lru_cache

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.calibration import softmax
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.neighbours import row_chunks
from memefuse.classifiers.state import Arrays

FREQUENCIES = 4096
ROWS_AT_ONCE = 4096


def gaussian(a: Floats, b: Floats, gamma: float) -> Floats:
    """The kernel (rows of `a`, rows of `b`). `gamma` scales the mean squared difference."""
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * (a @ b.T)
    kernel: Floats = np.exp(-gamma / a.shape[1] * squares.clip(min=0))
    return kernel


def kernel_proba(arrays: Arrays, x: Floats, gamma: float) -> Floats:
    """Probabilities (1, memes, classes), from a `bias` and the weights of either kind of model.

    Those are `dual` for `support` rows, which `ridge` and `few` also kept in release 0.1.0, or a
    `weight` for Fourier features.
    """
    if (support := arrays.get("support")) is None:
        weight = arrays["weight"]
        count = (len(weight) - 1 - x.shape[1]) // 2
        sums = [fourier_features(x[rows], gamma, count) @ weight for rows in _chunks(len(x))]
    else:
        chunks = row_chunks(len(x), len(support))
        sums = [gaussian(x[rows], support, gamma) @ arrays["dual"] for rows in chunks]
    return softmax(np.concatenate(sums) + arrays["bias"])[None]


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
