from importlib.metadata import version

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedGroupKFold

from memefuse.classifiers import HeadError
from memefuse.classifiers.folds import grouped_folds, hold_out
from memefuse.classifiers.metrics import auroc, choose_threshold, decide, score


def binary(scores):
    return np.column_stack([1 - np.array(scores), scores])


def test_binary_metrics_worked_by_hand():
    y, proba = np.array([0, 0, 0, 1, 1]), binary([0.1, 0.6, 0.7, 0.65, 0.9])
    scores = score(y, proba, threshold=0.5)
    assert scores.pop("confusion") == [[1, 2], [0, 2]]
    assert scores == pytest.approx(
        {
            "auroc": 5 / 6,
            "accuracy": 3 / 5,
            "precision": 2 / 4,
            "recall": 1,
            "f1_macro": (1 / 2 + 2 / 3) / 2,
            "f1_weighted": (3 * 1 / 2 + 2 * 2 / 3) / 5,
        }
    )


def test_more_classes_take_the_likeliest_and_have_no_threshold():
    y, proba = np.array([0, 1, 2, 2]), np.eye(3)[[0, 1, 2, 0]] * 0.7 + 0.1
    assert choose_threshold(y, proba) is None
    scores = score(y, proba, None)
    assert scores["confusion"] == [[1, 0, 0], [0, 1, 0], [1, 0, 1]]
    assert scores["auroc"] == pytest.approx((5 / 6 + 1 + 3 / 4) / 3)


def test_one_class_has_no_auroc_and_the_neutral_threshold():
    y, proba = np.array([1, 1]), binary([0.2, 0.3])
    assert (auroc(y, proba), choose_threshold(y, proba)) == (None, 0.5)


@pytest.mark.parametrize(("y", "classes"), [([0, 0], 2), ([0, 1], 3)])
def test_an_absent_class_leaves_no_figure_that_needs_it(y, classes):
    scores = score(np.array(y), np.eye(classes)[y], None)
    assert [name for name, value in scores.items() if value == 1] == ["accuracy", "f1_weighted"]
    assert [scores[name] for name in ("auroc", "precision", "recall", "f1_macro")] == [None] * 4


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 9)), max_size=12))
def test_no_threshold_between_scores_beats_the_chosen_one(rows):
    y, tenths = np.array([(0, 4), (1, 6), *rows]).T
    proba = binary(tenths / 10)

    def f1(threshold):
        return f1_score(y, decide(proba, threshold), average="macro")

    others = [(tenth + 0.5) / 10 for tenth in set(tenths) if tenth < tenths.max()]
    assert f1(choose_threshold(y, proba)) >= max(map(f1, others)) - 1e-9


def test_folds_hold_each_row_out_once_and_keep_groups_whole():
    rng = np.random.default_rng(0)
    y, groups = rng.integers(0, 2, 200), rng.integers(0, 60, 200)
    folds = grouped_folds(y, groups, 5, seed=0)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(200))
    for kept, held in [*folds, hold_out(y, groups, seed=0)]:
        assert not set(groups[kept]) & set(groups[held])


def test_too_few_memes_for_the_folds_are_refused():
    y = np.array([0, 0, 0, 0, 1, 1])
    with pytest.raises(HeadError, match="cannot make 3 folds"):
        grouped_folds(y, np.arange(6), 3, seed=0)
    with pytest.raises(HeadError, match="cannot hold out"):
        hold_out(y, y, seed=0)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.skipif(version("scikit-learn")[:4] in ("1.6.", "1.7."), reason="it shuffled otherwise")
@pytest.mark.parametrize("seed", range(12))
def test_the_folds_are_those_of_scikit_learn(seed):
    rng, count = np.random.default_rng(seed), 2 + seed % 7
    y, groups = rng.integers(2 + seed % 3, size=120), 3 * rng.integers(20 * (2 + seed), size=120)
    theirs = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(y, y, groups)
    np.testing.assert_equal(grouped_folds(y, groups, count, seed), list(theirs))
