"""The `ridge` head: kernel ridge regression on one-hot labels, trained by one linear solve."""

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Arrays, Task
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.memory.kernel import kernel_matrix, kernel_proba
from memefuse.classifiers.weighing import WeighingHead

# Scales the targets, so that with two classes the softmax of the outputs is near the estimated
# probabilities.
SHARPNESS = 2


class RidgeHead(WeighingHead):
    """Kernel ridge regression with an RBF kernel.

    It is deterministic, so one model serves every seed. It also has `WeighingHead`'s setting.

    Attributes:
        penalty: The ridge penalty.
        gamma: The RBF kernel's factor on the mean squared difference over columns.
    """

    name = "ridge"
    stops_early = False

    penalty: float = Field(default=1.0, ge=1e-3)
    gamma: float = Field(default=0.5, gt=0)

    def _fit(self, task: Task) -> Arrays:
        from scipy.linalg import cho_factor, cho_solve

        train = task.train
        kernel = kernel_matrix(train.x, self.gamma, np.float32, self.name)
        kernel[np.diag_indices_from(kernel)] += self.penalty / train.weight
        targets = SHARPNESS * np.eye(task.classes, dtype=np.float32)[train.y]
        bias = np.average(targets, 0, train.weight)
        dual = cho_solve(cho_factor(kernel.T, overwrite_a=True), targets - bias)
        return {"support": train.x, "dual": dual, "bias": bias}

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        return kernel_proba(arrays, x, self.gamma)
