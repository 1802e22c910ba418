"""The RBF (Gaussian) kernel on standardised features, shared by the kernel heads."""

import numpy as np

from memefuse.classifiers.base import Arrays
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.fourier import predict_fourier
from memefuse.classifiers.memory.neighbours import row_chunks

MOST_MEMES = 15_000  # The kernel matrix then takes up to 1.8 GB.


def gaussian(a: Floats, b: Floats, gamma: float) -> Floats:
    """The kernel (rows of `a`, rows of `b`). `gamma` scales the mean squared difference."""
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * (a @ b.T)
    kernel: Floats = np.exp(-gamma / a.shape[1] * squares.clip(min=0))
    return kernel


def kernel_matrix(x: Floats, gamma: float) -> Floats:
    """The training set's Gram matrix, in float64."""
    if len(x) > MOST_MEMES:
        raise HeadError(
            f"the svm head takes at most {MOST_MEMES} training memes, and there are {len(x)}. "
            "Use ridge, mlp or linear."
        )
    kernel: Floats = np.empty((len(x), len(x)))
    for rows in row_chunks(*kernel.shape):
        kernel[rows] = gaussian(x[rows], x, gamma)
    return kernel


def kernel_proba(arrays: Arrays, x: Floats, gamma: float) -> Floats:
    """Probabilities (1, memes, classes), from a `bias` and the weights of either kind of model.

    Those are `dual` for `support` rows, which `ridge` and `few` also kept in release 0.1.0, or a
    `weight` for Fourier features.
    """
    from scipy.special import softmax

    if (support := arrays.get("support")) is None:
        sums = predict_fourier(x, gamma, arrays["weight"])
    else:
        chunks = row_chunks(len(x), len(support))
        sums = np.concatenate([gaussian(x[r], support, gamma) @ arrays["dual"] for r in chunks])
    probabilities: Floats = softmax(sums + arrays["bias"], axis=1)
    return probabilities[None]
