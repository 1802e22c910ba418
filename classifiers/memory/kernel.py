"""The RBF (Gaussian) kernel on standardised features, shared by the kernel heads."""

import numpy as np

from memefuse.classifiers.base import Arrays
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.memory.neighbours import row_chunks

MOST_MEMES = 15_000  # The kernel matrix then takes up to 1.8 GB.


def gaussian(a: Floats, b: Floats, gamma: float) -> Floats:
    """The kernel (rows of `a`, rows of `b`). `gamma` scales the mean squared difference."""
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * (a @ b.T)
    kernel: Floats = np.exp(-gamma / a.shape[1] * squares.clip(min=0))
    return kernel


def kernel_matrix(x: Floats, gamma: float, kind: type, head: str) -> Floats:
    """The training set's Gram matrix, of dtype `kind`. `head` is a name for the error message."""
    if len(x) > MOST_MEMES:
        raise HeadError(
            f"the {head} head takes at most {MOST_MEMES} training memes, and there are "
            f"{len(x)}. Use mlp or linear."
        )
    kernel: Floats = np.empty((len(x), len(x)), kind)
    for rows in row_chunks(*kernel.shape):
        kernel[rows] = gaussian(x[rows], x, gamma)
    return kernel


def kernel_proba(arrays: Arrays, x: Floats, gamma: float) -> Floats:
    """Probabilities (1, memes, classes), from `support` rows, `dual` weights and a `bias`."""
    from scipy.special import softmax

    support = arrays["support"]
    sums = [
        gaussian(x[r], support, gamma) @ arrays["dual"] for r in row_chunks(len(x), len(support))
    ]
    probabilities: Floats = softmax(np.concatenate(sums) + arrays["bias"], axis=1)
    return probabilities[None]
