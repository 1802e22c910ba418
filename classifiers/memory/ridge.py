"""Ridge regression on the classes, with a Gaussian kernel. One linear solve trains it."""

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Arrays, Task
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.memory.kernel import kernel_matrix, kernel_proba
from memefuse.classifiers.weighing import WeighingHead

SHARPNESS = 2  # With it, the softmax of two estimated shares is near those shares.


class RidgeHead(WeighingHead):
    """Its optimum is unique, so one model stands for every seed."""

    name = "ridge"
    stops_early = False

    penalty: float = Field(default=1.0, ge=1e-3)
    gamma: float = Field(default=0.5, gt=0)  # Times the mean squared difference over columns.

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
