"""The forest that stands in for comparing all pairs in a large dataset."""

from types import SimpleNamespace

import numpy as np
import pytest

from memefuse.pipeline.evaluation import duplicates
from memefuse.pipeline.evaluation.duplicates import DuplicateIndex, find_groups
from memefuse.pipeline.matching import Kin

COUNT, COPIES = 3000, 300


def pictures():
    """The last are near copies of the first, and one template is larger than a leaf."""
    random = np.random.default_rng(0)
    vectors = random.standard_normal((COUNT, 64)).astype(np.float32) + 1
    vectors[1000:1400] = vectors[1000] + 0.05 * random.standard_normal((400, 64))
    vectors[-COPIES:] = vectors[:COPIES] + 0.25 * random.standard_normal((COPIES, 64))
    return vectors


def both_ways(monkeypatch, search):
    exact = search()
    monkeypatch.setattr(duplicates, "ALL_PAIRS_UP_TO", 0)
    return exact, search()


def test_a_tree_has_small_leaves_that_hold_each_row_once():
    for leaves in duplicates.grow_trees(pictures()):
        assert max(map(len, leaves)) <= duplicates.LEAF
        assert sorted(np.concatenate(leaves)) == list(range(COUNT))


def test_the_forest_finds_the_groups_that_all_pairs_do(monkeypatch):
    memes, kin = [SimpleNamespace(text=None)] * COUNT, [Kin(None, None, None)] * COUNT
    exact, quick = both_ways(monkeypatch, lambda: find_groups(memes, kin, pictures()).ids)
    assert len(set(exact)) == COUNT - COPIES - 399
    assert len(set(quick)) == len(set(zip(exact, quick, strict=True))) == len(set(exact))


@pytest.mark.parametrize("has_pictures", [True, False])
def test_the_forest_finds_the_leaks_that_all_pairs_do(monkeypatch, has_pictures):
    words = np.random.default_rng(0).integers(0, 5000, (COUNT, 12))
    words[-200:, 1:] = words[COPIES - 200 : COPIES, 1:]
    memes = [SimpleNamespace(text=" ".join(f"w{word}" for word in row)) for row in words]
    rows = np.arange(COUNT)
    digests = [str(row) if has_pictures else None for row in rows]
    kin, rounds = [Kin(each, each, None) for each in digests], [(rows[:2400], rows[2400:])]
    given = memes, digests, kin, pictures() if has_pictures else None
    exact, quick = both_ways(monkeypatch, lambda: DuplicateIndex(*given).leakage(rounds).counts())
    assert exact == quick == {"exact": 0, "near": 200, "picture": COPIES * has_pictures}
