"""The `linear` and `ngram` heads: logistic regression, with its penalty cross-validated."""

import warnings
from typing import Any

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from memefuse.classifiers.base import Needs, Sample, StandardHead, Task, Validation
from memefuse.classifiers.blocks import Floats, Inputs, Integers, only_text
from memefuse.classifiers.calibration import softmax
from memefuse.classifiers.folds import most_folds
from memefuse.classifiers.state import Arrays, pack_json
from memefuse.classifiers.weighing import WeighingHead
from memefuse.classifiers.words import VOCABULARY, common_terms, read_vocabulary

# Values of C to try, from the strongest penalty, half a decade apart.
C_GRID = np.logspace(-4, 2, 13)
FOLDS = 3
# For too few memes to cross-validate.
FALLBACK_C = 0.01


class LinearHead(WeighingHead):
    """L2-regularised logistic regression. It is deterministic, so one model serves every seed.

    Attributes:
        c: The inverse regularisation strength. By default, cross-validation chooses it.
        weigh_features: Whether to learn a weight per feature. Off, as this is the plain baseline.
    """

    name = "linear"
    stops_early = False  # C is chosen by cross-validation within the training set.

    weigh_features: bool = False
    c: float | None = Field(default=None, gt=0)

    def _fit(self, task: Task) -> Arrays:
        return fit_logistic(task, self.c, self.seed)

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        return softmax(logistic_logits(arrays, x))[None]


class NgramHead(StandardHead):
    """Logistic regression on the TF-IDF of character n-grams within words: the text baseline.

    It keeps only n-grams that are in at least five groups of memes. It is deterministic, so one
    model serves every seed.

    Attributes:
        longest: The maximum number of characters in an n-gram.
        most_ngrams: The vocabulary's maximum size. The n-grams in the most groups are kept.
        c: The inverse regularisation strength. By default, cross-validation chooses it.
    """

    name = "ngram"
    version = 2
    needs = Needs(text=True, features=False)

    longest: int = Field(default=5, ge=1, le=10)
    most_ngrams: int = Field(default=200_000, ge=1)
    c: float | None = Field(default=None, gt=0)

    def _learn(self, inputs: Inputs, y: Integers, groups: Integers, val: Validation | None) -> None:
        classes, texts = int(y.max()) + 1, only_text(inputs, self.name)
        ngrams = common_terms(texts, groups, self._counter().build_analyzer())[: self.most_ngrams]
        counter = self._counter(vocabulary=ngrams)
        train = Sample(counter.fit_transform(texts), y, self._weigh(y))
        fitted = fit_logistic(Task(train, None, groups, classes), self.c, self.seed)
        self._arrays = {**fitted, VOCABULARY: pack_json(ngrams), "idf": counter.idf_}

    def predict_seeds(self, inputs: Inputs) -> Floats:
        arrays = self._fitted_arrays()
        counter = self._counter(vocabulary=read_vocabulary(arrays))
        counter.idf_ = arrays["idf"]
        x = counter.transform(only_text(inputs, self.name))
        return softmax(logistic_logits(arrays, x))[None]

    def _counter(self, **options: Any) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        return TfidfVectorizer(
            analyzer="char_wb", ngram_range=(1, self.longest), sublinear_tf=True, **options
        )


def fit_logistic(task: Task, c: float | None, seed: int) -> Arrays:
    """Return `weight` (classes, width), `bias` (classes,) and `c`. The features may be sparse."""
    model = _new_model()  # First, since threadpoolctl limits only loaded libraries.
    # numpy and scipy each bring a pool of threads, and the two get in each other's way.
    with threadpool_limits(1, "blas"), warnings.catch_warnings():
        # A warm start can be so near the optimum that no step gains in float32.
        warnings.filterwarnings("ignore", r"lbfgs failed to converge.*status=2")
        c = c or _choose_c(task, seed)
        _fit_with_c(model, c, task.train, slice(None))
    weight, bias = model.coef_, model.intercept_
    if task.classes == 2:  # scikit-learn gives only the second class's logit.
        weight, bias = np.vstack([0 * weight, weight]), np.hstack([0 * bias, bias])
    return {"weight": weight, "bias": bias, "c": np.array([c])}


def logistic_logits(arrays: Arrays, x: Floats) -> Floats:
    """The logits (memes, classes) of what `fit_logistic` returned."""
    return np.asarray(x @ arrays["weight"].T + arrays["bias"])


def _choose_c(task: Task, seed: int) -> float:
    """Weaken the penalty until the held-out loss stops falling."""
    train = task.train
    folds = most_folds(train.y, task.groups, FOLDS, seed)
    if not folds:
        return FALLBACK_C
    models = [_new_model() for _ in folds]
    best_c, best_loss = C_GRID[0], np.inf
    for c in C_GRID:
        loss = 0.0
        for model, (kept, held) in zip(models, folds, strict=True):
            proba = _fit_with_c(model, c, train, kept).predict_proba(train.x[held])
            right = proba[np.arange(len(held)), train.y[held]]
            loss -= train.weight[held] @ np.log(right.clip(min=1e-12))
        if loss >= best_loss:
            break
        best_c, best_loss = c, loss
    return float(best_c)


def _new_model() -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=1000, warm_start=True)


def _fit_with_c(model: Any, c: float, sample: Sample, rows: Integers | slice) -> Any:
    # scikit-learn 1.10 takes the penalty itself, and warns of its inverse.
    penalty = {"alpha": 1 / c} if hasattr(model, "alpha") else {"C": c}
    return model.set_params(**penalty).fit(sample.x[rows], sample.y[rows], sample.weight[rows])
