"""Intervals for several variants that were scored on the same memes.

One bootstrap serves them all. It draws groups of memes, the same for every variant, so that
differences are paired; and it draws the error of each variant's mean over its seeds.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers

METRICS = ("auroc", "accuracy", "f1_weighted", "f1_macro")
LEVEL = 0.95
RESAMPLES = 4000
CELLS_AT_ONCE = 2**20
ROUNDING = 1e-9  # A smaller difference is none.


@dataclass(frozen=True)
class Truth:
    y: Integers
    groups: Integers  # Memes that are alike, and so are no independent evidence.
    folds: Integers  # Scores from two folds come from two models, and are never ranked together.

    def take(self, rows: Integers) -> "Truth":
        return Truth(self.y[rows], self.groups[rows], self.folds[rows])


@dataclass(frozen=True)
class Answers:
    proba: Floats  # (seeds, memes, classes)
    predicted: Integers  # (seeds, memes)

    def take(self, rows: Integers) -> "Answers":
        return Answers(self.proba[:, rows], self.predicted[:, rows])


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval lies on that side of zero, and else 0."""
        return int(self.low > ROUNDING) - int(self.high < -ROUNDING)


def measure(metric: str, truth: Truth, answers: Answers, counts: Floats | None = None) -> Floats:
    """Shape (seeds, resamples). `counts` (memes, resamples) says how often each meme counts.

    A resample for which the metric is not defined, having one class, gives NaN.
    """
    counts = np.ones((len(truth.y), 1)) if counts is None else counts
    with np.errstate(invalid="ignore"):
        if metric == "auroc":
            return np.array([_auroc(truth, proba, counts) for proba in answers.proba])
        classes = answers.proba.shape[2]
        return np.array([_rate(metric, truth.y, p, classes, counts) for p in answers.predicted])


def compare(
    metric: str,
    truth: Truth,
    variants: Mapping[str, Answers],
    baseline: str,
    resamples: int = RESAMPLES,
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """Each variant's mean over seeds, and each other variant's difference from the baseline.

    A mean has its percentile interval. The differences have simultaneous ones: all of them hold
    at once, 95 times in 100. They share the level at which they jointly cover that many
    resamples, which allows for variants that err alike.
    """
    seeds = {name: measure(metric, truth, each).ravel() for name, each in variants.items()}
    means = {name: float(scores.mean()) for name, scores in seeds.items()}
    draws = {
        name: values + _seed_errors(name, seeds[name], len(values))
        for name, values in _resample(metric, truth, variants, resamples).items()
    }
    tails = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]
    scores = {
        n: Estimate(means[n], *np.quantile(draws[n], tails).clip(0, 1).tolist()) for n in variants
    }
    others = [name for name in variants if name != baseline]
    if not others:
        return scores, {}
    gaps = np.array([means[name] - means[baseline] for name in others])
    drawn = np.array([draws[name] - draws[baseline] for name in others])
    deviations = abs(drawn - gaps[:, None])
    ordered = np.sort(deviations, 1)
    ranks = [np.searchsorted(*pair) for pair in zip(ordered, deviations, strict=True)]
    reach = ordered[:, np.quantile(np.max(ranks, 0), LEVEL, method="higher")]
    ends = zip(gaps.tolist(), (gaps - reach).tolist(), (gaps + reach).tolist(), strict=True)
    return scores, {name: Estimate(*each) for name, each in zip(others, ends, strict=True)}


def _resample(
    metric: str, truth: Truth, variants: Mapping[str, Answers], resamples: int
) -> dict[str, Floats]:
    """Each variant's mean in each resample for which it is defined."""
    random = np.random.default_rng(0)
    groups = np.unique(truth.groups, return_inverse=True)[1]
    count, step = groups.max() + 1, max(1, CELLS_AT_ONCE // len(groups))
    pieces: dict[str, list[Floats]] = {name: [] for name in variants}
    for start in range(0, resamples, step):
        drawn = random.multinomial(count, np.full(count, 1 / count), min(step, resamples - start))
        counts = drawn.T[groups].astype(np.float32)
        for name, answers in variants.items():
            pieces[name].append(measure(metric, truth, answers, counts).mean(0))
    draws = {name: np.concatenate(parts) for name, parts in pieces.items()}
    return {name: values[~np.isnan(values)] for name, values in draws.items()}


def _seed_errors(name: str, scores: Floats, count: int) -> Floats:
    """From Student's t. Resampling so few seeds would make their mean look far too sure."""
    if len(scores) < 2:
        return np.zeros(count)
    # By name, so that a variant's interval does not depend on which others there are.
    draws = np.random.default_rng(zlib.crc32(name.encode())).standard_t(len(scores) - 1, count)
    errors: Floats = draws * scores.std(ddof=1) / np.sqrt(len(scores))
    return errors


def _auroc(truth: Truth, proba: Floats, counts: Floats) -> Floats:
    """The share of pairs within a fold that are in order. With more classes, their mean."""
    shares = []
    for label in [1] if proba.shape[1] == 2 else range(proba.shape[1]):
        right, pairs = np.zeros((2, counts.shape[1]))
        for fold in np.unique(truth.folds):
            inside = truth.folds == fold
            own, rest = (np.flatnonzero(inside & ((truth.y == label) == s)) for s in (True, False))
            rest = rest[np.argsort(proba[rest, label])]
            below = np.zeros((len(rest) + 1, counts.shape[1]), counts.dtype)
            np.cumsum(counts[rest], 0, out=below[1:])
            # A tie counts as half a pair.
            first = np.searchsorted(proba[rest, label], proba[own, label], "left")
            last = np.searchsorted(proba[rest, label], proba[own, label], "right")
            right += (counts[own] * (below[first] + below[last])).sum(0, dtype=np.float64) / 2
            pairs += counts[own].sum(0, dtype=np.float64) * below[-1]
        shares.append(right / pairs)
    mean: Floats = np.nansum(shares, 0) / np.isfinite(shares).sum(0)
    return mean


def _rate(metric: str, y: Integers, predicted: Integers, classes: int, counts: Floats) -> Floats:
    one_hot = np.eye(classes)
    real, said = one_hot[y].T, one_hot[predicted].T
    hits, support, claimed = (real * said) @ counts, real @ counts, said @ counts
    f1 = 2 * hits / (support + claimed).clip(min=1)
    if metric == "accuracy":
        rate = hits.sum(0) / support.sum(0)
    elif metric == "f1_weighted":
        rate = (f1 * support).sum(0) / support.sum(0)
    else:
        rate = f1.sum(0) / (support + claimed > 0).sum(0)
    return np.asarray(rate, np.float64)
