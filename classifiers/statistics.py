"""Paired bootstrap confidence intervals for variants that were scored on the same memes.

The bootstrap resamples groups of memes, the same for every variant, so that differences are paired.
It also adds each variant's variation over seeds.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.metrics import METRIC_TITLES, GroundTruth, Predictions, measure

METRICS = ("auroc", "accuracy", "f1_weighted", "f1_macro")
LEVEL, Z_95 = 0.95, 1.959964
FEWEST_GROUPS = 5  # Per class. With fewer, a figure is luck, and no interval has its coverage.
RESAMPLES, FEWER_RESAMPLES, MANY_MEMES = 4000, 1000, 20_000
CELLS_AT_ONCE = 2**20
ROUNDING = 1e-9  # A smaller difference counts as zero.


@dataclass(frozen=True)
class Estimate:
    """A point estimate, with its confidence interval if there is one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def sign(self) -> int | None:
        """1 or -1 if the interval is wholly above or below zero, else 0. None with no interval."""
        if self.low is None or self.high is None:
            return None
        return int(self.low > ROUNDING) - int(self.high < -ROUNDING)


class Scored(NamedTuple):
    """Several variants' predictions on one dataset, with its true labels."""

    truth: GroundTruth
    variants: Mapping[str, Predictions]
    # For variants that average several seeds, each seed's own score.
    seeds: Mapping[str, Floats] | None = None


class _Draws(NamedTuple):
    """Each variant's deviation in each resample, due to the memes and due to the seeds."""

    by_memes: dict[str, Floats]
    by_seeds: dict[str, Floats]
    size: float  # The effective sample size.


def compare(
    metric: str,
    truth: GroundTruth,
    variants: Mapping[str, Predictions],
    baseline: str,
    resamples: int | None = None,
    seeds: Mapping[str, Floats] | None = None,
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """`compare_means` on one dataset."""
    return compare_means(metric, [Scored(truth, variants, seeds)], baseline, resamples)


def compare_means(
    metric: str, datasets: Sequence[Scored], baseline: str, resamples: int | None = None
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """Each variant's mean score over the datasets, and each one's difference from the baseline.

    The differences have simultaneous intervals: all of them hold at once, 95 times in 100.
    Each dataset is resampled by itself, so the intervals are for these datasets, and not others.
    """
    others = (name for name in datasets[0].variants if name != baseline)
    return compare_pairs(metric, datasets, dict.fromkeys(others, baseline), resamples)


def compare_pairs(
    metric: str,
    datasets: Sequence[Scored],
    baselines: Mapping[str, str],
    resamples: int | None = None,
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """`compare_means`, with the differences of some variants, each from a baseline of its own."""
    values = {
        name: float(np.mean([measure(metric, d.truth, d.variants[name]).mean() for d in datasets]))
        for name in datasets[0].variants
    }
    gaps = {name: values[name] - values[baseline] for name, baseline in baselines.items()}
    most = max(len(each.truth.y) for each in datasets)
    resamples = resamples or (RESAMPLES if most <= MANY_MEMES else FEWER_RESAMPLES)
    classes = next(iter(datasets[0].variants.values())).proba.shape[2]
    if any(each.truth.groups_per_class(classes).min() < FEWEST_GROUPS for each in datasets):
        scores, differences = ({n: Estimate(v) for n, v in part.items()} for part in (values, gaps))
        return scores, differences

    draws = [_draw(metric, each, classes, resamples, seed) for seed, each in enumerate(datasets)]
    size = len(draws) ** 2 / sum(1 / each.size for each in draws)
    errors, scores = {}, {}
    for name, value in values.items():
        by_memes = _mean([each.by_memes[name] for each in draws])
        errors[name] = by_memes + _mean([each.by_seeds[name] for each in draws])
        # Wilson's interval reaches further from 0 and 1, where resamples hardly vary.
        effective = value * (1 - value) / by_memes.var() if by_memes.var() > ROUNDING else size
        ends = [
            *wilson(value, min(effective, size)),
            *value + np.quantile(errors[name], [0.025, 0.975]),
        ]
        scores[name] = Estimate(value, float(max(0, min(ends))), float(min(1, max(ends))))
    if not gaps:
        return scores, {}
    # One quantile for all, chosen for joint coverage, which allows for correlated variants.
    deviations = abs(np.array([errors[name] - errors[baselines[name]] for name in gaps]))
    ordered = np.sort(deviations, 1)
    ranks = [np.searchsorted(*pair) for pair in zip(ordered, deviations, strict=True)]
    half_widths = ordered[:, np.quantile(np.max(ranks, 0), LEVEL, method="higher")]
    half_widths += 0 if metric == "auroc" else 0.5 / size  # Continuity correction.
    return scores, {
        name: Estimate(gap, max(-1.0, gap - half_width), min(1.0, gap + half_width))
        for (name, gap), half_width in zip(gaps.items(), half_widths.tolist(), strict=True)
    }


def has_enough_groups(metric: str, truth: GroundTruth, classes: int) -> bool:
    """Whether each class that the metric rests on has FEWEST_GROUPS. Only then is it shown."""
    if metric == "auroc":  # A fold of one class adds nothing to it.
        mixed = [n for n in np.unique(truth.folds) if np.ptp(truth.y[truth.folds == n])]
        truth = truth.take(np.flatnonzero(np.isin(truth.folds, mixed)))
    sizes = truth.groups_per_class(classes)
    if metric in ("accuracy", "f1_weighted"):  # These hardly depend on further, rare classes.
        sizes = np.sort(sizes[sizes > 0])[-2:]
    return bool(len(sizes) and sizes.min() >= FEWEST_GROUPS)


def unsound_metrics(truth: GroundTruth, classes: int) -> list[str]:
    """The metrics that rest on too few groups to be shown."""
    return [metric for metric in METRIC_TITLES if not has_enough_groups(metric, truth, classes)]


def wilson(share: float, count: float) -> tuple[float, float]:
    """The 95% Wilson interval for the proportion `share` of `count` trials."""
    shrinkage = Z_95**2 / count
    half_width = (shrinkage * share * (1 - share) + shrinkage**2 / 4) ** 0.5
    centre, scale = share + shrinkage / 2, 1 + shrinkage
    return (centre - half_width) / scale, (centre + half_width) / scale


def group_counts(groups: Integers, resamples: int, seed: int = 0) -> Iterator[Floats]:
    """Bootstrap over groups. Yields how often each meme is drawn, in (memes, resamples) chunks."""
    random = np.random.default_rng(seed)
    groups = np.unique(groups, return_inverse=True)[1]
    count, step = groups.max() + 1, max(1, CELLS_AT_ONCE // len(groups))
    for start in range(0, resamples, step):
        drawn = random.multinomial(count, np.full(count, 1 / count), min(step, resamples - start))
        yield drawn.T[groups].astype(np.float32)


def _draw(metric: str, scored: Scored, classes: int, resamples: int, seed: int) -> _Draws:
    from scipy.special import stdtrit

    truth, variants, seeds = scored
    fewest = (sizes := truth.groups_per_class(classes)).min()
    # Bootstrap intervals are too narrow on small samples, so widen them as Student's t does.
    widen = stdtrit(fewest - 1, (1 + LEVEL) / 2) / Z_95 * np.sqrt(fewest / (fewest - 1))
    pieces: dict[str, list[Floats]] = {name: [] for name in variants}
    for counts in group_counts(truth.groups, resamples, seed):
        for name, answers in variants.items():
            pieces[name].append(measure(metric, truth, answers, counts).mean(0))
    by_memes, by_seeds = {}, {}
    for name, parts in pieces.items():
        drawn, own = np.concatenate(parts), measure(metric, truth, variants[name]).ravel()
        drawn = drawn[~np.isnan(drawn)]  # A score is not defined in a resample that lacks a class.
        by_memes[name] = widen * (drawn - own.mean())
        by_seeds[name] = _seed_errors(seeds[name] if seeds else own, len(drawn))
    # The effective sample size of a metric that weights the classes equally.
    balanced = len(sizes) ** 2 / (1 / sizes).sum()
    size = balanced if metric in ("auroc", "f1_macro") else len(np.unique(truth.groups))
    return _Draws(by_memes, by_seeds, size)


def _mean(errors: Sequence[Floats]) -> Floats:
    """The mean over datasets, truncated to the fewest resamples in which a score was defined."""
    mean: Floats = np.mean([each[: min(map(len, errors))] for each in errors], 0)
    return mean


def _seed_errors(scores: Floats, count: int) -> Floats:
    """Draw the mean score's error from Student's t. A bootstrap of so few seeds is too narrow."""
    if len(scores) < 2:
        return np.zeros(count)
    # Seeded by the scores, so that an interval depends on neither a name nor other variants.
    draws = np.random.default_rng(zlib.crc32(scores.tobytes())).standard_t(len(scores) - 1, count)
    errors: Floats = draws * scores.std(ddof=1) / np.sqrt(len(scores))
    return errors
