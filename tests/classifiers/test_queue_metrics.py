"""Recall at a false-positive rate, precision at K, and promises at a prevalence, on numbers."""

import re

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import f1_score, roc_curve

from memefuse.classifiers import HeadError
from memefuse.classifiers.calibration import calibrate, fit_calibration, shift_prior
from memefuse.classifiers.metrics import GroundTruth, Predictions
from memefuse.classifiers.queue_metrics import queue_figures
from memefuse.classifiers.thresholds import ThresholdTarget, threshold_figures

GAP = 2


def draw(memes, seed=0, gap=GAP):
    """Half are hateful. A logit is normal, about 0 for a harmless meme and `gap` for the others."""
    y = np.arange(memes) % 2
    logits = np.random.default_rng(seed).normal(gap * y)
    return y, np.stack([expit(-logits), expit(logits)], 1)


def figures(y, proba, prevalence=None, truth=None):
    answers = Predictions(proba[None], proba.argmax(1)[None])
    return queue_figures(truth or GroundTruth.of(y), answers, prevalence)


def values(queue):
    return [
        f["value"] for kind in ("recall_at_fpr", "precision_at_k") for f in queue[kind].values()
    ]


@pytest.mark.parametrize("decimals", [2, 9])
def test_recall_is_the_roc_curves_even_with_ties(decimals):
    y, proba = draw(800)
    rates, recalls, _ = roc_curve(
        y, (proba := proba.round(decimals))[:, 1], drop_intermediate=False
    )
    for rate, found in figures(y, proba)["recall_at_fpr"].items():
        assert found["value"] == pytest.approx(recalls[rates <= float(rate)].max())
        assert found["interval"][0] < found["value"] < found["interval"][1]


def test_precision_counts_the_first_memes_and_shares_out_a_tie():
    y, proba = draw(200, gap=0.5)
    best_first = y[np.argsort(-proba[:, 1])]
    assert values(figures(y, proba))[2:] == pytest.approx(
        [best_first[:k].mean() for k in (10, 50, 100)]
    )
    assert values(figures(np.sort(y), np.full((200, 2), 0.5)))[1:] == [0, 0.5, 0.5, 0.5]


def test_at_a_prevalence_the_first_memes_are_those_of_such_a_queue():
    cuts = np.linspace(6, -3, 5000)
    hits = 20 * norm.sf(cuts - GAP)
    flagged = hits + 980 * norm.sf(cuts)
    expected = [np.interp(first, flagged, hits) / first for first in (10, 50, 100)]
    assert values(figures(*draw(6000), 0.02))[2:] == pytest.approx(expected, rel=0.15)


def test_too_few_memes_give_no_figure_and_say_how_many_would():
    queue = figures(*draw(80))
    assert [value is None for value in values(queue)] == [True, True, False, False, True]
    assert re.search("300 harmless.* are 40", queue["recall_at_fpr"]["0.01"]["too_few"])
    assert figures(np.zeros(80, int), draw(80)[1]) is None


def test_copies_are_no_further_evidence():
    y, proba = draw(200)
    rows = np.repeat(range(200), 5)
    copied = figures(y[rows], proba[rows], truth=GroundTruth.of(y[rows], rows))["recall_at_fpr"]
    assert copied == figures(y, proba)["recall_at_fpr"] | {"0.05": copied["0.05"]}
    once = figures(y, proba)["recall_at_fpr"]["0.05"]
    assert copied["0.05"]["interval"] == pytest.approx(once["interval"], abs=0.03)


def test_each_fold_is_ranked_by_itself():
    y, proba = draw(800)
    truth = GroundTruth(y, np.arange(800), np.arange(800) // 400)
    timid = np.vstack([proba[:400], calibrate(proba[400:], {"scale": 1, "shift": -9})])
    assert values(figures(y, timid, truth=truth)) == values(figures(y, proba, truth=truth))


def test_shifted_probabilities_have_the_queues_mean():
    (y, proba), (other_y, other) = draw(4000), draw(40_000, seed=1)
    said = calibrate(other, shift_prior(fit_calibration(y, proba), 0.5, 0.01))[:, 1]
    assert np.average(said, weights=np.where(other_y, 1, 99)) == pytest.approx(0.01, rel=0.15)


def test_the_default_threshold_has_the_best_f1_of_the_reweighted_memes():
    y, proba = draw(60)

    def f1(cut):
        return f1_score(y, proba[:, 1] >= cut, average="macro", sample_weight=np.where(y, 1, 19))

    assert f1(ThresholdTarget(prevalence=0.05).default(y, proba)) == pytest.approx(
        max(map(f1, proba[:, 1]))
    )


def test_a_promised_precision_holds_at_the_prevalence():
    precisions = []
    for seed in range(60):
        cut = ThresholdTarget(min_precision=0.15, prevalence=0.01).choose(*draw(2000, seed))
        caught, false_alarms = norm.sf(np.log(cut / (1 - cut)) - np.array([GAP, 0])) * [1, 99]
        precisions.append(caught / (caught + false_alarms))
    assert np.mean(np.array(precisions) >= 0.15) >= 0.95
    assert np.median(precisions) < 0.25


def test_no_false_alarm_among_a_hundred_promises_little_and_the_number_asked_for_would_do():
    target, (y, proba) = ThresholdTarget(min_precision=0.9, prevalence=0.01), draw(200, gap=20)
    assert threshold_figures(0.01, GroundTruth.of(y), y)["precision"] is None
    with pytest.raises(HeadError, match="too few to say") as refusal:
        target.choose(y, proba)
    needed = int(re.search(r"at least ([\d,]+) harmless", str(refusal.value))[1].replace(",", ""))
    y, proba = draw(2 * needed, gap=20)
    assert ((proba[:, 1] >= target.choose(y, proba)) == y).all()
    for fewer in ((y[:-20], proba[:-20]), (y, proba, np.arange(len(y)) // 4)):
        with pytest.raises(HeadError, match="too few to say"):
            target.choose(*fewer)


def test_a_model_that_is_too_weak_is_not_blamed_on_the_number_of_memes():
    with pytest.raises(HeadError, match="no threshold gives that"):
        ThresholdTarget(min_precision=0.5, prevalence=0.05).choose(*draw(2000, gap=-1))
