"""Classification metrics and decision thresholds. With two classes, class 1 is hateful."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers

METRIC_TITLES = {
    "auroc": "AUROC",
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1_weighted": "weighted F1",
    "f1_macro": "macro F1",
}


@dataclass(frozen=True)
class GroundTruth:
    """The true labels of the evaluated memes, with each meme's group and fold."""

    y: Integers
    groups: Integers  # Memes in one group are near-duplicates, and so not independent evidence.
    folds: Integers  # Each fold has its own model, so scores are never ranked across folds.

    @classmethod
    def of(cls, y: Integers, groups: Integers | None = None) -> Self:
        return cls(y, np.arange(len(y)) if groups is None else groups, np.zeros(len(y), int))

    def take(self, rows: Integers | slice) -> "GroundTruth":
        return GroundTruth(self.y[rows], self.groups[rows], self.folds[rows])

    def groups_per_class(self, classes: int) -> Integers:
        return np.bincount(np.unique(self.groups * classes + self.y) % classes, minlength=classes)


@dataclass(frozen=True)
class Predictions:
    """The probabilities and predicted classes of one or more models."""

    proba: Floats  # (models, memes, classes)
    predicted: Integers  # (models, memes)

    def take(self, rows: Integers | slice) -> "Predictions":
        return Predictions(self.proba[:, rows], self.predicted[:, rows])


def measure(
    metric: str, truth: GroundTruth, answers: Predictions, counts: Floats | None = None
) -> Floats:
    """Compute a metric for each model and bootstrap resample, as (models, resamples).

    `counts` (memes, resamples) says how often each meme is drawn. Precision and recall are the
    hateful class's; with more classes, their macro mean. A metric is NaN if it needs a class that
    the memes lack.
    """
    counts = np.ones((len(truth.y), 1)) if counts is None else counts
    with np.errstate(invalid="ignore"):
        if metric == "auroc":
            return np.array([_auroc(truth, proba, counts) for proba in answers.proba])
        classes = answers.proba.shape[2]
        return np.array(
            [_label_metric(metric, truth.y, p, classes, counts) for p in answers.predicted]
        )


def mean_metric(metric: str, truth: GroundTruth, answers: Predictions) -> float | None:
    """The mean of `measure` over the models, or None where it is not defined."""
    value = measure(metric, truth, answers).mean()
    return float(value) if np.isfinite(value) else None


def all_metrics(truth: GroundTruth, model: Predictions) -> dict[str, Any]:
    """Every metric of one model. `confusion` has a row for each true class."""
    classes = model.proba.shape[2]
    cells = np.bincount(truth.y * classes + model.predicted[0], minlength=classes**2)
    found = {metric: mean_metric(metric, truth, model) for metric in METRIC_TITLES}
    return {**found, "confusion": cells.reshape(classes, classes).tolist()}


def score(y: Integers, proba: Floats, threshold: float | None) -> dict[str, Any]:
    """Every metric, for probabilities (memes, classes) and a threshold."""
    return all_metrics(GroundTruth.of(y), Predictions(proba[None], decide(proba, threshold)[None]))


def auroc(y: Integers, proba: Floats) -> float | None:
    return mean_metric("auroc", GroundTruth.of(y), Predictions(proba[None], y[None]))


def brier(y: Integers, proba: Floats) -> float:
    """The mean squared error of the probabilities, from 0 to 1."""
    return float(((proba - np.eye(proba.shape[1])[y]) ** 2).sum(1).mean() / 2)


def choose_threshold(y: Integers, proba: Floats, harmless_weight: float = 1) -> float | None:
    """The threshold with the best macro F1, nearest to 0.5 on a tie. None for more classes.

    Each harmless meme counts `harmless_weight` times.
    """
    if proba.shape[1] > 2:
        return None
    hateful, benign = np.sort(proba[y == 1, 1]), np.sort(proba[y == 0, 1])
    if not len(hateful) or not len(benign):
        return 0.5
    scores = np.unique(proba[:, 1])
    candidates = np.append((scores[:-1] + scores[1:]) / 2, 0.5)
    missed, cleared = np.searchsorted(hateful, candidates), np.searchsorted(benign, candidates)
    caught = len(hateful) - missed
    errors, passed = missed + harmless_weight * (len(benign) - cleared), harmless_weight * cleared
    macro_f1 = caught / (2 * caught + errors) + passed / (2 * passed + errors)
    best = candidates[np.isclose(macro_f1, macro_f1.max(), rtol=0, atol=1e-12)]
    return float(best[np.abs(best - 0.5).argmin()])


def decide(proba: Floats, threshold: float | None) -> Integers:
    """Each meme's predicted class."""
    return np.asarray(proba.argmax(1) if threshold is None else proba[:, 1] >= threshold, int)


def _auroc(truth: GroundTruth, proba: Floats, counts: Floats) -> Floats:
    """The mean over folds. With more classes, the mean of each class against the rest."""
    means = []
    for label in [1] if proba.shape[1] == 2 else range(proba.shape[1]):
        shares = np.full((truth.folds.max(initial=0) + 1, counts.shape[1]), np.nan)
        for fold in np.unique(truth.folds):
            inside = truth.folds == fold
            own, rest = (np.flatnonzero(inside & ((truth.y == label) == s)) for s in (True, False))
            rest = rest[np.argsort(proba[rest, label])]
            below = np.zeros((len(rest) + 1, counts.shape[1]), counts.dtype)
            np.cumsum(counts[rest], 0, out=below[1:])
            # A tie counts as half a pair.
            first = np.searchsorted(proba[rest, label], proba[own, label], "left")
            last = np.searchsorted(proba[rest, label], proba[own, label], "right")
            right = (counts[own] * (below[first] + below[last])).sum(0, dtype=np.float64) / 2
            shares[fold] = right / (counts[own].sum(0, dtype=np.float64) * below[-1])
        means.append(np.nansum(shares, 0) / np.isfinite(shares).sum(0))
    mean: Floats = np.mean(means, 0)
    return mean


def _label_metric(
    metric: str, y: Integers, predicted: Integers, classes: int, counts: Floats
) -> Floats:
    """A metric that is computed from predicted classes, for each resample."""
    one_hot = np.eye(classes)
    actual, guessed = one_hot[y].T, one_hot[predicted].T
    hits, support, predicted_count = (actual * guessed) @ counts, actual @ counts, guessed @ counts
    f1, reported = 2 * hits / (support + predicted_count).clip(min=1), slice(classes == 2, None)
    if_all = np.where(support.all(0), 1, np.nan)
    rates: dict[str, Floats] = {
        "accuracy": hits.sum(0) / support.sum(0),
        "precision": if_all * (hits / predicted_count.clip(min=1))[reported].mean(0),
        "recall": (hits / support)[reported].mean(0),
        "f1_weighted": (f1 * support).sum(0) / support.sum(0),
        "f1_macro": if_all * f1.mean(0),
    }
    return rates[metric]
