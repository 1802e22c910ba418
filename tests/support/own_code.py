"""A user's own head, extractor and estimator, as source."""

HEAD = """\
import numpy as np
from scipy.special import softmax
from memefuse.classifiers.base import FusedHead

class Near(FusedHead):
    stops_early = False
    width: float = 1.0

    def _fit(self, task):
        x, y = task.train.x, task.train.y
        return {"means": np.stack([x[y == k].mean(0) for k in range(task.classes)])}

    def _predict(self, arrays, x):
        return softmax(-((x[:, None] - arrays["means"]) ** 2).mean(2) / self.width, 1)[None]
"""
EXTRACTOR = """\
import numpy as np
from memefuse.features.base import Encoder, Extractor, PreparePicture

def colour(image):
    return np.asarray(image, np.float32).mean((0, 1))

class Colour(Extractor):
    reads = ("image",)
    model: str = "none"

    def identify(self, digest):
        return self.model

    def load(self, device, sequences=()):
        return Encoder(PreparePicture(colour), lambda batch: {"embedding": np.stack(batch)})
"""
ESTIMATOR = """\
from sklearn.base import BaseEstimator, ClassifierMixin

class Memory:
    pass

class Margin(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.memory_ = Memory()
        self.memory_.way = x[y == 1].mean(0) - x[y == 0].mean(0)
        return self

    def decision_function(self, x):
        return 1e6 * x @ self.memory_.way
"""
