"""Metrics against scikit-learn, intervals against scipy, and how often noise is a finding."""

import runpy

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score, roc_auc_score

from memefuse.classifiers.metrics import METRIC_TITLES, GroundTruth, Predictions, measure
from memefuse.classifiers.statistics import compare

from helpers import ROOT


def truth_of(y, groups=None, folds=None):
    return GroundTruth(
        y, np.arange(len(y)) if groups is None else groups, 0 * y if folds is None else folds
    )


def answers_of(margins):
    """From (seeds, memes) of a binary task."""
    proba = softmax(np.stack([0 * margins, margins], -1), -1)
    return Predictions(proba, proba.argmax(2))


@pytest.mark.parametrize("metric", METRIC_TITLES)
@pytest.mark.parametrize("classes", [2, 4])
def test_a_resample_scores_as_its_rows_would(metric, classes):
    random = np.random.default_rng(0)
    y, counts = random.integers(classes, size=80), random.integers(4, size=(80, 3))
    proba = softmax(
        random.integers(3, size=(2, 80, classes)) + np.eye(classes)[y], -1
    )  # With ties.
    found = measure(metric, truth_of(y), Predictions(proba, proba.argmax(2)), counts.astype(float))
    for seed, resample in np.ndindex(2, 3):
        rows = np.repeat(np.arange(80), counts[:, resample])
        assert found[seed, resample] == pytest.approx(
            by_scikit_learn(metric, y[rows], proba[seed, rows])
        )


def by_scikit_learn(metric, y, proba):
    is_binary, said = proba.shape[1] == 2, proba.argmax(1)
    average = {"average": "binary" if is_binary else "macro"}
    return {
        "auroc": roc_auc_score(y, proba[:, 1] if is_binary else proba, multi_class="ovr"),
        "accuracy": accuracy_score(y, said),
        "precision": precision_score(y, said, **average),
        "recall": recall_score(y, said, **average),
        "f1_weighted": f1_score(y, said, average="weighted"),
        "f1_macro": f1_score(y, said, average="macro"),
    }[metric]


def test_scores_of_different_folds_are_never_ranked_together():
    y, folds = np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1])
    answers = answers_of(np.array([[0.0, 1, 2, 3]]))
    assert measure("auroc", truth_of(y, folds=folds), answers) == 1
    assert measure("auroc", truth_of(y), answers) == 0.75


def test_intervals_agree_with_scipys():
    random = np.random.default_rng(0)
    y = random.integers(2, size=300)
    a = 1.5 * y + random.normal(size=300)
    b = a + random.normal(size=300)
    variants = {"a": answers_of(a[None]), "b": answers_of(b[None])}
    scores, gaps = compare("auroc", truth_of(y), variants, "a")

    def auroc(y, scores, axis):
        ranks, positives = stats.rankdata(scores, axis=axis), y.sum(axis)
        wins = (ranks * y).sum(axis) - positives * (positives + 1) / 2
        return wins / positives / (y.shape[axis] - positives)

    def gap(y, a, b, axis):
        return auroc(y, b, axis) - auroc(y, a, axis)

    assert scores["a"].value == pytest.approx(roc_auc_score(y, a))
    for found, data, statistic in ((scores["a"], (y, a), auroc), (gaps["b"], (y, a, b), gap)):
        expected = stats.bootstrap(data, statistic, paired=True, method="percentile", rng=1)
        assert (found.low, found.high) == pytest.approx(expected.confidence_interval, abs=0.007)


def test_copies_are_no_further_evidence():
    random = np.random.default_rng(0)
    y = random.integers(2, size=100)
    margins = (y + random.normal(size=100))[None]

    def width(copies, grouped):
        rows = np.repeat(np.arange(100), copies)
        truth = truth_of(y[rows], rows if grouped else None)
        found = compare("auroc", truth, {"a": answers_of(margins[:, rows])}, "a")[0]["a"]
        return found.high - found.low

    assert width(4, grouped=True) == pytest.approx(width(1, grouped=True))
    assert width(4, grouped=False) == pytest.approx(width(1, grouped=True) / 2, rel=0.1)


def simulate(seed, metric, variants, gain=0.0, seeds=5, unsteady=0.05):
    """Variants that are equally good, but for `gain`. Groups, variants and seeds all add noise."""
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(100), 2)
    y, shared = random.integers(2, size=100)[groups], random.normal(size=100)[groups]
    answers = {}
    for index in range(variants):
        skill = 0.8 + gain * (index == 1) + unsteady * random.normal(size=(seeds, 1))
        noise = (
            shared + 0.5 * random.normal(size=100)[groups] + 0.2 * random.normal(size=(seeds, 200))
        )
        answers[str(index)] = answers_of(skill * (2 * y - 1) + noise)
    _, gaps = compare(metric, truth_of(y, groups), answers, "0", resamples=600)
    return [gap.sign for gap in gaps.values()]


@pytest.mark.parametrize(("metric", "variants"), [("auroc", 2), ("auroc", 9), ("f1_weighted", 5)])
@pytest.mark.slow
def test_with_no_true_difference_at_most_one_report_in_twenty_has_a_finding(metric, variants):
    assert np.mean([any(simulate(seed, metric, variants)) for seed in range(200)]) <= 0.06


@pytest.mark.parametrize(("seeds", "variants"), [(5, 2), (5, 9), (2, 4)])
@pytest.mark.slow
def test_nor_are_there_more_when_the_seeds_are_most_of_the_noise(seeds, variants):
    reports = [simulate(seed, "auroc", variants, seeds=seeds, unsteady=0.4) for seed in range(200)]
    assert np.mean([any(signs) for signs in reports]) <= 0.06


def test_a_true_difference_is_found():
    assert np.mean([simulate(seed, "auroc", 5, gain=0.7)[0] == 1 for seed in range(30)]) > 0.8


def test_seeds_that_disagree_widen_the_interval_and_a_twin_is_no_finding():
    random = np.random.default_rng(0)
    y = random.integers(2, size=2000)
    noise = random.normal(size=2000)
    steady, shaky = (answers_of(np.outer(skills, y) + noise) for skills in ([1, 1, 1], [0.2, 1, 2]))
    scores, gaps = compare("auroc", truth_of(y), {"a": steady, "twin": steady, "b": shaky}, "a")
    assert scores["b"].high - scores["b"].low > 3 * (scores["a"].high - scores["a"].low)
    assert (gaps["twin"].value, gaps["twin"].sign) == (0, 0)


@pytest.mark.parametrize(
    ("metric", "hateful", "benign", "auroc"),
    [
        ("auroc", 5, 45, 0.95),
        ("auroc", 10, 90, 0.8),
        ("f1_macro", 8, 8, 0.95),
        ("accuracy", 25, 25, 0.8),
    ],
)
def test_small_and_unbalanced_splits_keep_the_level(metric, hateful, benign, auroc):
    simulate = runpy.run_path(str(ROOT / "benchmarks/intervals.py"))["simulate"]
    given, holds, false = simulate(metric, hateful, benign, auroc, repeats=200)
    assert (given, holds >= 0.93, false <= 0.06) == (1, True, True)


def test_too_few_groups_of_a_class_get_no_interval_however_many_their_copies():
    y = np.repeat([1, 0], 40)
    variants = {"right": answers_of(2.0 * y[None] - 1), "wrong": answers_of(1 - 2.0 * y[None])}
    truth = truth_of(y, np.where(y, np.arange(80) % 4, np.arange(80)))
    scores, gaps = compare("auroc", truth, variants, "right")
    assert (scores["right"].low, gaps["wrong"].value, gaps["wrong"].sign) == (None, -1, None)
    scores, gaps = compare("auroc", truth_of(y), variants, "right")
    assert (0.9 < scores["right"].low < 0.97, gaps["wrong"].sign) == (True, -1)


def test_two_seeds_that_disagree_give_no_impossible_interval():
    y = np.arange(40) % 2
    variants = {"a": answers_of(np.outer([1.0, -1], y)), "b": answers_of(np.outer([1.0, 1], y))}
    scores, gaps = compare("auroc", truth_of(y), variants, "a")
    assert (scores["a"].low, scores["a"].high, gaps["b"].low, gaps["b"].high) == (0, 1, -1, 1)
