"""Calibration, thresholds and contributions, on made-up numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import precision_recall_curve

from memefuse.classifiers import HEADS, HeadError, Vectors, take
from memefuse.classifiers.calibration import calibrate, fit_calibration
from memefuse.classifiers.contributions import shapley_values
from memefuse.classifiers.metrics import score
from memefuse.classifiers.thresholds import ThresholdTarget


def binary(proba):
    return np.stack([1 - np.asarray(proba), proba], 1)


def test_an_overconfident_biased_model_gets_the_true_probabilities_back():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1.5, 20_000)
    y, said = (
        (random.random(len(logits)) < expit(logits)).astype(int),
        binary(expit(3 * logits + 2)),
    )
    found = calibrate(said, fit_calibration(y, said))
    assert np.abs(said[:, 1] - expit(logits)).max() > 0.3
    np.testing.assert_allclose(found, binary(expit(logits)), atol=0.02)


def test_with_more_classes_no_label_changes():
    random = np.random.default_rng(0)
    logits = random.normal(size=(5000, 3))
    y, said = (logits + random.gumbel(size=logits.shape)).argmax(1), softmax(4 * logits, 1)
    found = calibrate(said, fit_calibration(y, said))
    np.testing.assert_allclose(found, softmax(logits, 1), atol=0.03)
    assert (found.argmax(1) == said.argmax(1)).all()


@pytest.mark.parametrize("y", [[0, 0, 1, 1], [1, 1, 0, 0]])
def test_a_flawless_or_a_backward_split_gives_no_certainty_and_keeps_the_order(y):
    said = binary([0.0, 0.2, 0.9, 1.0])
    found = calibrate(said, fit_calibration(np.array(y), said))[:, 1]
    assert (np.diff([0.01, *found, 0.99]) > 0).all()


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 10)), min_size=2, max_size=30),
    st.floats(0.05, 1),
)
def test_a_wish_gets_the_best_threshold_that_meets_it(rows, wanted):
    y, proba = np.array([0, 1, *(y for y, _ in rows)]), [0.5, 0.5, *(p / 10 for _, p in rows)]
    precision, recall, cuts = precision_recall_curve(y, proba)
    flagged = (np.array(proba) >= cuts[:, None]).sum(1)
    precision, recall = precision[:-1] * (flagged >= 5), recall[:-1]

    def scores_at(**target):
        return score(y, binary(proba), ThresholdTarget(**target).choose(y, binary(proba)))

    assert scores_at(min_recall=wanted)["recall"] == pytest.approx(recall[recall >= wanted].min())
    if precision.max() < wanted:
        with pytest.raises(HeadError, match="the best precision is"):
            scores_at(min_precision=wanted)
    else:
        got = scores_at(min_precision=wanted)
        assert got["precision"] >= wanted
        assert got["recall"] == pytest.approx(recall[precision >= wanted].max())


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_contributions_add_up_and_go_to_the_feature_that_decides(groups):
    x = np.random.default_rng(0).normal(size=(groups, 400, 3)).astype(np.float32)
    inputs = {f"f{index}": Vectors(values) for index, values in enumerate(x)}
    head = HEADS["linear"](c=1.0).fit(inputs, (x[-1, :, 0] > 0).astype(int))
    new, sample = take(inputs, np.arange(100, 140)), take(inputs, np.arange(32))
    baseline, shares = shapley_values(head, new, sample, {n: i for i, n in enumerate(inputs)})
    np.testing.assert_allclose(baseline + shares.sum(1), head.predict_proba(new), atol=1e-6)
    sizes = np.abs(shares[..., 1]).mean(0)
    assert sizes[-1] > 0.3
    assert (sizes[:-1] < 0.03).all()
