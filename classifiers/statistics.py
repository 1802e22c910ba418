"""Intervals for several variants that were scored on the same memes.

One bootstrap serves them all. It draws groups of memes, the same for every variant, so that
differences are paired; and it draws the error that each variant has from its choice of seeds.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.metrics import Answers, Truth, measure

METRICS = ("auroc", "accuracy", "f1_weighted", "f1_macro")
LEVEL, NORMAL_REACH = 0.95, 1.959964
FEWEST_GROUPS = 5  # Of each class. With fewer, no interval keeps to its level.
RESAMPLES, FEWER_RESAMPLES, MANY_MEMES = 4000, 1000, 20_000
CELLS_AT_ONCE = 2**20
ROUNDING = 1e-9  # A smaller difference is none.


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def sign(self) -> int | None:
        """1 or -1 if the whole interval lies on that side of zero, and else 0. None without one."""
        if self.low is None or self.high is None:
            return None
        return int(self.low > ROUNDING) - int(self.high < -ROUNDING)


def compare(
    metric: str,
    truth: Truth,
    variants: Mapping[str, Answers],
    baseline: str,
    resamples: int | None = None,
    seeds: Mapping[str, Floats] | None = None,
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """Each variant's score, and each other variant's difference from the baseline.

    Where a variant's answers are an ensemble's, `seeds` has the score of each of its members.
    The differences have simultaneous intervals: all of them hold at once, 95 times in 100.
    """
    from scipy.special import stdtrit

    own = {name: measure(metric, truth, each).ravel() for name, each in variants.items()}
    values = {name: float(scores.mean()) for name, scores in own.items()}
    gaps = {name: values[name] - values[baseline] for name in variants if name != baseline}
    sizes = truth.groups_per_class(variants[baseline].proba.shape[2])
    if (fewest := sizes.min()) < FEWEST_GROUPS:
        scores, differences = ({n: Estimate(v) for n, v in part.items()} for part in (values, gaps))
        return scores, differences

    # A bootstrap is too sure of a small sample, much as a normal interval is beside Student's.
    widen = stdtrit(fewest - 1, (1 + LEVEL) / 2) / NORMAL_REACH * np.sqrt(fewest / (fewest - 1))
    # Where the classes count equally, the memes tell as much as a balanced sample of this size.
    size = len(sizes) ** 2 / (1 / sizes).sum()
    size = size if metric in ("auroc", "f1_macro") else len(np.unique(truth.groups))
    resamples = resamples or (RESAMPLES if len(truth.y) <= MANY_MEMES else FEWER_RESAMPLES)
    errors, scores = {}, {}
    for name, drawn in _resample(metric, truth, variants, resamples).items():
        value, by_memes = values[name], widen * (drawn - values[name])
        errors[name] = by_memes + _seed_errors((seeds or own)[name], len(drawn))
        # Wilson's interval reaches further from 0 and 1, where resamples hardly vary.
        told = value * (1 - value) / by_memes.var() if by_memes.var() > ROUNDING else size
        ends = [*wilson(value, min(told, size)), *value + np.quantile(errors[name], [0.025, 0.975])]
        scores[name] = Estimate(value, float(max(0, min(ends))), float(min(1, max(ends))))
    if not gaps:
        return scores, {}
    # They share the level at which they jointly cover, which allows for variants that err alike.
    deviations = abs(np.array([errors[name] - errors[baseline] for name in gaps]))
    ordered = np.sort(deviations, 1)
    ranks = [np.searchsorted(*pair) for pair in zip(ordered, deviations, strict=True)]
    reaches = ordered[:, np.quantile(np.max(ranks, 0), LEVEL, method="higher")]
    reaches += 0 if metric == "auroc" else 0.5 / size  # A count moves by whole memes.
    return scores, {
        name: Estimate(gap, max(-1.0, gap - reach), min(1.0, gap + reach))
        for (name, gap), reach in zip(gaps.items(), reaches.tolist(), strict=True)
    }


def wilson(share: float, count: float) -> tuple[float, float]:
    """The 95% interval of a share that was found among so many."""
    pull = NORMAL_REACH**2 / count
    reach = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


def _resample(
    metric: str, truth: Truth, variants: Mapping[str, Answers], resamples: int
) -> dict[str, Floats]:
    """Each variant's score in each resample for which it is defined."""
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


def _seed_errors(scores: Floats, count: int) -> Floats:
    """From Student's t. Resampling so few seeds would make their mean look far too sure."""
    if len(scores) < 2:
        return np.zeros(count)
    # By the scores, so that a model's interval depends on neither its name nor its rivals.
    draws = np.random.default_rng(zlib.crc32(scores.tobytes())).standard_t(len(scores) - 1, count)
    errors: Floats = draws * scores.std(ddof=1) / np.sqrt(len(scores))
    return errors
