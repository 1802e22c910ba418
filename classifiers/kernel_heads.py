"""The heads with an RBF kernel: `ridge`, `svm` and `few`.

Ridge regression on random Fourier features keeps no training row. The RBF kernel is
e(a) e(b) exp(2g a.b), where e(a) = exp(-g |a|^2). The constant and linear terms of that exponential
are most of it, and get exact features. Random frequencies (Rahimi and Recht 2007) estimate only the
rest, so fewer of them are needed.
"""

from functools import lru_cache

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import FitReport, StandardHead, Task, Validation
from memefuse.classifiers.blocks import Floats, Inputs, Integers, without
from memefuse.classifiers.calibration import softmax
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.fusion import Concatenation, read_score
from memefuse.classifiers.neighbours import l2_normalise, row_chunks
from memefuse.classifiers.state import Arrays
from memefuse.classifiers.weighing import WeighingHead, weigh

FREQUENCIES = 4096
ROWS_AT_ONCE = 4096

# Scales the targets, so that with two classes the softmax of the outputs is near the estimated
# probabilities.
SHARPNESS = 2
GROUPS_PER_COMPONENT = 10  # As many components as memes would span each meme exactly.

MOST_SVM_MEMES = 15_000  # The kernel matrix then takes up to 1.8 GB.
MARGIN_FACTORS = (0.1, 10)  # The range of the factor that turns the SVM's margins into logits.

RANKING = "rank.score"
TERMS = RANKING, "bengali-hate.score"  # Their sum is what `memefuse rank` gives.
# From about this many labels, an ensemble does as well without the zero-shot score.
FEW_LABELS = 300
# The prior slope of the target (-1 or 1) on the zero-shot score.
SLOPE = 0.4
# Prior variances, relative to the kernel's 1. Enough labels can override a poor zero-shot score.
SLOPE_VARIANCE, BIAS_VARIANCE = 0.03, 1.0
CHEAP_MEMES = 10_000  # Up to here, twice the frequencies take little memory.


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
        if len(train.y) > MOST_SVM_MEMES:
            raise HeadError(
                f"the svm head takes at most {MOST_SVM_MEMES} training memes, and there are "
                f"{len(train.y)}. Use ridge, mlp or linear."
            )
        # One matrix product is many times faster than libsvm's own kernel.
        kernel = np.empty((len(train.y), len(train.y)))
        for rows in row_chunks(*kernel.shape):
            kernel[rows] = gaussian(train.x[rows], train.x, self.gamma)
        dual, bias = np.zeros((len(train.y), task.classes)), np.zeros(task.classes)
        for label in [1] if task.classes == 2 else range(task.classes):
            model = SVC(C=self.c, kernel="precomputed").fit(kernel, train.y == label, train.weight)
            dual[model.support_, label], bias[label] = model.dual_coef_[0], model.intercept_[0]
        used = dual.any(1)
        margins = gaussian(held.x, train.x[used], self.gamma) @ dual[used] + bias

        def loss(factor: float) -> float:
            log_proba = log_softmax(factor * margins, 1)
            return float(-held.weight @ log_proba[range(len(held.y)), held.y])

        factor = minimize_scalar(loss, bounds=MARGIN_FACTORS).x
        return {"support": train.x[used], "dual": factor * dual[used], "bias": factor * bias}

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        return kernel_proba(arrays, x, self.gamma)


class FewLabelsHead(StandardHead):
    """Gaussian process regression that corrects the zero-shot score `rank.score` with few labels.

    `bengali-hate.score`, if it is among the features, is added to that score first.

    It works on random Fourier features. It is deterministic, so one model serves every seed.

    Attributes:
        penalty: The noise variance, which acts as a ridge penalty.
        gamma: The RBF kernel's factor on the mean squared difference over columns.
    """

    name = "few"
    version = 3

    penalty: float = Field(default=1.0, ge=1e-3)
    gamma: float = Field(default=0.5, gt=0)

    def _learn(self, inputs: Inputs, y: Integers, groups: Integers, val: Validation | None) -> None:
        classes = int(y.max()) + 1
        if not (features := without(inputs, *TERMS)):
            raise HeadError(f"the few head corrects {RANKING} by other features. Add image,text.")
        fuse, x = Concatenation.fit(features)
        self._facts = {"has_prior": RANKING in inputs and classes == 2}
        if len(fuse.widths) > 1:
            fuse, self._facts["feature_weights"] = weigh(fuse, x, y, groups)

        ranking = self._ranking(inputs, len(y))
        centred, slope = ranking - ranking.mean(), np.zeros(classes)
        slope[:2] = -SLOPE, SLOPE
        residuals = 2 * np.eye(classes)[y] - 1 - np.outer(centred, slope)
        spreads = np.sqrt([BIAS_VARIANCE, SLOPE_VARIANCE])
        line, noise = spreads * np.c_[np.ones(len(y)), centred], self.penalty / self._weigh(y)
        count = 2 * FREQUENCIES if len(y) <= CHEAP_MEMES else FREQUENCIES
        weight = fit_fourier(x, residuals, noise, self.gamma, count, line)
        bias, correction = spreads[:, None] * weight[:2]
        slope += correction
        self._arrays = {"weight": weight[2:], "slope": slope, "bias": bias - ranking.mean() * slope}
        self._keep_scaling(fuse)

    @property
    def report(self) -> FitReport:
        warning = f"The model did not start from a ranking. That takes {RANKING}, and two classes."
        return super().report._replace(
            warnings=[] if self._facts.get("has_prior", True) else [warning]
        )

    def predict_seeds(self, inputs: Inputs) -> Floats:
        arrays, x = self._fitted_arrays(), self._scaling()(without(inputs, *TERMS))
        line = arrays["bias"] + np.outer(self._ranking(inputs, len(x)), arrays["slope"])
        return kernel_proba({**arrays, "bias": line}, x, self.gamma)

    def _ranking(self, inputs: Inputs, memes: int) -> Floats:
        if not self._facts["has_prior"]:
            return np.zeros(memes, np.float32)
        if RANKING not in inputs:
            raise HeadError(f"the head was trained with {RANKING}, and did not get it.")
        return np.asarray(sum(read_score(inputs, term) for term in TERMS if term in inputs))
