"""How often the 95% intervals hold, and how often a verdict is false, on simulated splits.

make bench NAME=intervals ARGS="--repeats 500"

Scores are normal within each class, so the true value of every metric is known. Three variants
are equally good and err partly alike, so any verdict of better or worse is false.
"""

import argparse

import numpy as np
from scipy.special import expit, ndtr, ndtri

from memefuse.classifiers.metrics import GroundTruth, Predictions
from memefuse.classifiers.statistics import compare

SPLITS = [(2, 30), (5, 5), (5, 45), (10, 10), (10, 190), (25, 25), (25, 225), (125, 225)]
AUROCS = (0.6, 0.8, 0.95)
METRICS = ("auroc", "accuracy", "f1_macro")


def simulate(metric: str, hateful: int, benign: int, auroc: float, repeats: int) -> list[float]:
    """The shares of splits with an interval, with one that holds, and with a false verdict."""
    random, y = np.random.default_rng(0), np.repeat([1, 0], [hateful, benign])
    margin = ndtri(auroc) / np.sqrt(2)
    right = ndtr(margin)  # The recall of either class.
    f1 = [2 * right * n / (2 * right * n + (1 - right) * len(y)) for n in (hateful, benign)]
    true = {"auroc": auroc, "accuracy": right, "f1_macro": np.mean(f1)}[metric]
    found = []
    for _ in range(repeats):
        noise = 0.8 * random.normal(size=len(y)) + 0.6 * random.normal(size=(3, 1, len(y)))
        proba = expit((margin * (2 * y - 1) + noise)[..., None] * [-1, 1])
        variants = {name: Predictions(p, p.argmax(2)) for name, p in zip("abc", proba, strict=True)}
        scores, gaps = compare(metric, GroundTruth.of(y), variants, "a", resamples=500)
        low, high = scores["a"].low, scores["a"].high
        holds = low is not None and high is not None and low <= true <= high
        found.append([low is not None, holds, any(gap.sign for gap in gaps.values())])
    return list(np.mean(found, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    repeats = parser.parse_args().repeats
    print(f"The worst of the true AUROCs {AUROCS}, as coverage / false verdicts:\n")
    print(f"| hateful | not hateful | {' | '.join(METRICS)} |\n{'|---' * (2 + len(METRICS))}|")
    for split in SPLITS:
        cells = [*map(str, split)]
        for metric in METRICS:
            given, holds, false = np.array([simulate(metric, *split, a, repeats) for a in AUROCS]).T
            cells.append(f"{holds.min():.1%} / {false.max():.1%}" if given.any() else "none given")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
