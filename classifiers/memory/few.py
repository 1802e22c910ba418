"""The `few` head: a Gaussian process for few labels, with a zero-shot score as its prior mean."""

from typing import Self

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Head, Validation
from memefuse.classifiers.blocks import Floats, Inputs, Integers
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.fourier import FREQUENCIES, fit_fourier
from memefuse.classifiers.fusion import Concatenation, as_vectors
from memefuse.classifiers.memory.kernel import kernel_proba
from memefuse.classifiers.relevance import learn_weights

RANKING = "rank.score"
# From about this many labels, an ensemble does as well without the zero-shot score.
FEW_LABELS = 300
# The prior slope of the target (-1 or 1) on the zero-shot score.
SLOPE = 0.4
# Prior variances, relative to the kernel's 1. Enough labels can override a poor zero-shot score.
SLOPE_VARIANCE, BIAS_VARIANCE = 0.03, 1.0
CHEAP_MEMES = 10_000  # Up to here, twice the frequencies take little memory.


class FewLabelsHead(Head):
    """Gaussian process regression that corrects the zero-shot score `rank.score` with few labels.

    It works on random Fourier features. It is deterministic, so one model serves every seed.

    Attributes:
        penalty: The noise variance, which acts as a ridge penalty.
        gamma: The RBF kernel's factor on the mean squared difference over columns.
    """

    name = "few"
    version = 3

    penalty: float = Field(default=1.0, ge=1e-3)
    gamma: float = Field(default=0.5, gt=0)

    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        classes = self._count_classes(y)
        if not (features := without_ranking(inputs)):
            raise HeadError(f"the few head corrects {RANKING} by other features. Add image,text.")
        fuse, x = Concatenation.fit(features)
        self._facts = {"has_prior": RANKING in inputs and classes == 2}
        if len(fuse.widths) > 1:
            groups = np.arange(len(y)) if groups is None else groups
            shares = learn_weights(x, [*fuse.widths.values()], y, groups)
            fuse, factors = fuse.weighted(shares)
            x *= factors
            self._facts["feature_weights"] = dict(zip(fuse.widths, shares.tolist(), strict=True))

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
        return self

    @property
    def cautions(self) -> list[str]:
        if self._facts.get("has_prior", True):
            return []
        return [f"The model did not start from a ranking. That takes {RANKING}, and two classes."]

    def predict_seeds(self, inputs: Inputs) -> Floats:
        arrays, x = self._fitted_arrays(), self._scaling()(without_ranking(inputs))
        line = arrays["bias"] + np.outer(self._ranking(inputs, len(x)), arrays["slope"])
        return kernel_proba({**arrays, "bias": line}, x, self.gamma)

    def _ranking(self, inputs: Inputs, memes: int) -> Floats:
        if not self._facts["has_prior"]:
            return np.zeros(memes, np.float32)
        if RANKING not in inputs:
            raise HeadError(f"the head was trained with {RANKING}, and did not get it.")
        return as_vectors({RANKING: inputs[RANKING]})[RANKING][:, 0]


def without_ranking(inputs: Inputs) -> Inputs:
    return {name: block for name, block in inputs.items() if name != RANKING}
