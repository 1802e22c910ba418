"""Making probabilities mean what they say, without changing how memes are ranked."""

from typing import TypedDict

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers

SMALLEST = 1e-12  # A probability of 0 has no logarithm.
MOST_LOG_SCALE = 3.0
# Draws the map towards no change, as firmly as about one meme would.
PULL = 0.1


class Calibration(TypedDict):
    scale: float  # Of every logit.
    shift: float  # Of the hateful class's. With more classes it is 0, so that no label changes.


def fit_calibration(y: Integers, proba: Floats) -> Calibration | None:
    """Platt's scaling, on held-out probabilities (memes, classes), if they and `y` vary."""
    from scipy.optimize import minimize

    classes, counts = proba.shape[1], np.bincount(y)
    if np.count_nonzero(counts) < 2 or (proba == proba[0]).all():
        return None
    # One imagined mistake a class, so that a split with none does not give certainty.
    doubt = (1 / (counts[y] + 2))[:, None]
    targets = np.where(np.eye(classes, dtype=bool)[y], 1 - doubt, doubt / (classes - 1))

    def as_map(point: Floats) -> Calibration:
        return {"scale": float(np.exp(point[0])), "shift": float(point[1]) if classes == 2 else 0.0}

    def loss(point: Floats) -> float:
        return float(PULL * point @ point - (targets * _log_proba(proba, as_map(point))).sum())

    bounds = [(-MOST_LOG_SCALE, MOST_LOG_SCALE), (None, None)]
    return as_map(minimize(loss, np.zeros(2), bounds=bounds).x)


def calibrate(proba: Floats, calibration: Calibration | None) -> Floats:
    return proba if calibration is None else np.exp(_log_proba(proba, calibration))


def shift_prior(calibration: Calibration | None, old: float, new: float) -> Calibration:
    """`calibration`, then a change of the prior odds from the hateful share `old` to `new`."""
    before = calibration or {"scale": 1.0, "shift": 0.0}
    change = float(np.log(new / (1 - new)) - np.log(old / (1 - old)))
    return {"scale": before["scale"], "shift": before["shift"] + change}


def calibrate_threshold(threshold: float | None, calibration: Calibration | None) -> float | None:
    """The one that divides the calibrated memes as this one divides them before."""
    if threshold is None:
        return None
    return float(calibrate(np.array([[1 - threshold, threshold]]), calibration)[0, 1])


def _log_proba(proba: Floats, calibration: Calibration) -> Floats:
    logits: Floats = calibration["scale"] * np.log(proba.clip(min=SMALLEST), dtype=np.float64)
    logits[:, 1] += calibration["shift"]
    logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return logits
