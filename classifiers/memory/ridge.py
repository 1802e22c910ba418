"""The `ridge` head: kernel ridge regression on one-hot labels, trained by one linear solve."""

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Arrays, Task
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.fourier import FREQUENCIES, fit_fourier
from memefuse.classifiers.memory.kernel import kernel_proba
from memefuse.classifiers.memory.neighbours import l2_normalise
from memefuse.classifiers.weighing import WeighingHead

# Scales the targets, so that with two classes the softmax of the outputs is near the estimated
# probabilities.
SHARPNESS = 2
GROUPS_PER_COMPONENT = 10  # As many components as memes would span each meme exactly.


class RidgeHead(WeighingHead):
    """Kernel ridge regression with an RBF kernel, on random Fourier features.

    It is deterministic, so one model serves every seed. It also has `WeighingHead`'s setting.

    Attributes:
        penalty: The ridge penalty.
        gamma: The RBF kernel's factor on the mean squared difference over columns.
        frequencies: The number of random frequencies. More come nearer to the exact kernel.
        components: If set, memes are compared by their directions in this many principal
            components, or one for every ten groups if that is fewer.
    """

    name = "ridge"
    version = 2
    stops_early = False

    penalty: float = Field(default=1.0, ge=1e-3)
    gamma: float = Field(default=0.5, gt=0)
    frequencies: int = Field(default=FREQUENCIES, ge=1, le=16_384)
    components: int | None = Field(default=None, ge=1)

    def _fit(self, task: Task) -> Arrays:
        train, arrays = task.train, {}
        if self.components:
            arrays["axes"] = _principal_axes(train.x, task.groups, self.components)
        targets = SHARPNESS * np.eye(task.classes, dtype=np.float32)[train.y]
        bias, noise = np.average(targets, 0, train.weight), self.penalty / train.weight
        x = _project(train.x, arrays)
        weight = fit_fourier(x, targets - bias, noise, self.gamma, self.frequencies)
        return {**arrays, "weight": weight, "bias": bias}

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        return kernel_proba(arrays, _project(x, arrays), self.gamma)


def _principal_axes(x: Floats, groups: Integers, most: int) -> Floats:
    """Shape (axes, width). Each group counts once and equally, so no meme becomes an axis."""
    from sklearn.utils.extmath import randomized_svd

    rows = np.unique(groups, return_index=True)[1]
    count = min(most, max(1, len(rows) // GROUPS_PER_COMPONENT))
    return np.ascontiguousarray(randomized_svd(l2_normalise(x[rows]), count, random_state=0)[2])


def _project(x: Floats, arrays: Arrays) -> Floats:
    axes = arrays.get("axes")
    return x if axes is None else l2_normalise(x @ axes.T) * len(axes) ** 0.5
