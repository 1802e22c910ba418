"""The `svm` head: a support vector machine with an RBF kernel."""

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Arrays, Task
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.memory.kernel import gaussian, kernel_matrix, kernel_proba
from memefuse.classifiers.weighing import WeighingHead

SHARPNESS = (0.1, 10)  # The range of the factor that turns margins into logits.


class SvmHead(WeighingHead):
    """A one-vs-rest SVM, whose margins are scaled into logits on the validation set.

    It keeps the features of many training memes. It is deterministic, so one model serves every
    seed. It also has `WeighingHead`'s setting.

    Attributes:
        c: The inverse regularisation strength.
        gamma: The RBF kernel's factor on the mean squared difference over columns.
    """

    name = "svm"

    c: float = Field(default=1.0, gt=0)
    gamma: float = Field(default=1.0, gt=0)

    def _fit(self, task: Task) -> Arrays:
        from scipy.optimize import minimize_scalar
        from scipy.special import log_softmax
        from sklearn.svm import SVC

        train, held = task.train, task.validation
        assert held is not None
        # One matrix product is many times faster than libsvm's own kernel.
        kernel = kernel_matrix(train.x, self.gamma)
        dual, bias = np.zeros((len(train.y), task.classes)), np.zeros(task.classes)
        for label in [1] if task.classes == 2 else range(task.classes):
            model = SVC(C=self.c, kernel="precomputed").fit(kernel, train.y == label, train.weight)
            dual[model.support_, label], bias[label] = model.dual_coef_[0], model.intercept_[0]
        used = dual.any(1)
        margins = gaussian(held.x, train.x[used], self.gamma) @ dual[used] + bias

        def loss(factor: float) -> float:
            return float(
                -held.weight @ log_softmax(factor * margins, 1)[range(len(held.y)), held.y]
            )

        factor = minimize_scalar(loss, bounds=SHARPNESS).x
        return {"support": train.x[used], "dual": factor * dual[used], "bias": factor * bias}

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        return kernel_proba(arrays, x, self.gamma)
