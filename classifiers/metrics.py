"""Scoring probabilities of shape (memes, classes). With two classes, the second is hateful."""

from typing import Any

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


def auroc(y: Integers, proba: Floats) -> float | None:
    """With more classes, the mean of each against the rest. None if `y` has only one."""
    from sklearn.metrics import roc_auc_score

    present = np.unique(y)
    if len(present) < 2:
        return None
    scored = [1] if proba.shape[1] == 2 else present
    return float(np.mean([roc_auc_score(y == label, proba[:, label]) for label in scored]))


def brier(y: Integers, proba: Floats) -> float:
    """The mean squared error of the probabilities, from 0 to 1."""
    return float(((proba - np.eye(proba.shape[1])[y]) ** 2).sum(1).mean() / 2)


def choose_threshold(y: Integers, proba: Floats) -> float | None:
    """The threshold with the best macro F1, nearest to 0.5 on a tie. None for more classes."""
    if proba.shape[1] > 2:
        return None
    hateful, benign = np.sort(proba[y == 1, 1]), np.sort(proba[y == 0, 1])
    if not len(hateful) or not len(benign):
        return 0.5
    scores = np.unique(proba[:, 1])
    candidates = np.append((scores[:-1] + scores[1:]) / 2, 0.5)
    missed, cleared = np.searchsorted(hateful, candidates), np.searchsorted(benign, candidates)
    caught = len(hateful) - missed
    errors = missed + len(benign) - cleared
    macro_f1 = caught / (2 * caught + errors) + cleared / (2 * cleared + errors)
    best = candidates[np.isclose(macro_f1, macro_f1.max(), rtol=0, atol=1e-12)]
    return float(best[np.abs(best - 0.5).argmin()])


def decide(proba: Floats, threshold: float | None) -> Integers:
    """Each meme's predicted class."""
    return np.asarray(proba.argmax(1) if threshold is None else proba[:, 1] >= threshold, int)


def score(y: Integers, proba: Floats, threshold: float | None) -> dict[str, Any]:
    """Precision and recall are the hateful class's; with more classes, their macro mean."""
    from sklearn import metrics

    predicted = decide(proba, threshold)
    classes = proba.shape[1]
    precision, recall, _, _ = metrics.precision_recall_fscore_support(
        y, predicted, average="binary" if classes == 2 else "macro", zero_division=0
    )
    return {
        "auroc": auroc(y, proba),
        "accuracy": float(metrics.accuracy_score(y, predicted)),
        "precision": float(precision),
        "recall": float(recall),
        "f1_weighted": float(metrics.f1_score(y, predicted, average="weighted", zero_division=0)),
        "f1_macro": float(metrics.f1_score(y, predicted, average="macro", zero_division=0)),
        # A row for each true class, and a column for each predicted one.
        "confusion": metrics.confusion_matrix(y, predicted, labels=range(classes)).tolist(),
    }
