"""Benign confounders: which pairs they are, and the share of them that is in order."""

from types import SimpleNamespace

import numpy as np
import pytest

from memefuse.classifiers.metrics import GroundTruth, Predictions
from memefuse.pipeline.evaluation.confounders import MOST_MEMES, find_confounders, share_in_order
from memefuse.pipeline.matching import Kin


def design(*memes):
    """Each meme is its picture, its template, its text, its label and its group."""
    pictures, templates, texts, y, groups = zip(*memes, strict=True)
    return SimpleNamespace(
        index=SimpleNamespace(kin=[*map(Kin, pictures, templates, texts)]),
        memes=[SimpleNamespace(text=text) for text in texts],
        scored=np.arange(len(y)),
        truth=GroundTruth.of(np.array(y), np.array(groups)),
    )


def share(of, proba, kind="confounders"):
    proba = np.array(proba, float)
    proba = np.stack([1 - proba, proba], 1) if proba.ndim == 1 else proba
    scores = SimpleNamespace(design=of, calibrated=Predictions(proba[None], None))
    return share_in_order([(scores, find_confounders(of)[kind])])


def captioned(sizes):
    """A photo for each size, with so many captions, of alternate labels."""
    memes = ((photo, at) for photo, size in enumerate(sizes) for at in range(size))
    return design(*((f"{p}-{at}", f"{p}", f"{p}x{at}", at % 2, p) for p, at in memes))


def test_pairs_share_one_part_and_differ_in_label():
    found = find_confounders(
        design(
            ("a", "skunk", "Love the way you smell", 1, 0),
            ("b", "skunk", "A skunk in the grass", 0, 0),
            ("c", "rose", "love the way you smell!", 0, 0),
            ("a", "skunk", "Love the way you smell", 0, 0),  # A repost, labelled otherwise.
            ("d", "skunk", "Shoo", 0, 1),  # A picture that is too common for one group.
            (None, None, "no picture", 0, 2),
            (None, None, "no picture", 1, 2),
        )
    )
    assert {kind: pairs.tolist() for kind, pairs in found.items()} == {
        "confounders": [[0, 1], [0, 2]],
        "same_picture": [[0, 1]],
        "same_text": [[0, 2]],
    }


def test_a_tie_counts_half_and_few_photos_give_no_figure():
    proba = [0.1, 0.2, 0.8, 0.9, 0.3, 0.4, 0.5, 0.5 + 1e-7, 0.7, 0.6]
    assert share(captioned([2] * 5), proba).value == 3.5 / 5
    assert share(captioned([2] * 4), proba[:8]) is None
    assert share(captioned([2] * 5), proba, "same_text") is None


def test_with_more_classes_a_pair_is_ordered_by_its_own_two():
    of = design(*((f"{p}-{y}", f"{p}", f"{p}x{y}", y, p) for p in range(5) for y in (1, 2)))
    assert share(of, [[0.8, 0.15, 0.05], [0.1, 0.4, 0.5]] * 5).value == 1


def test_one_huge_template_is_sampled_and_gives_no_interval():
    of = captioned([5001, 2, 2, 2, 2])
    assert len(find_confounders(of)["confounders"]) <= MOST_MEMES**2 / 4 + 4
    found = share(of, of.truth.y)
    assert (found.value, found.low) == (1, None)


@pytest.mark.parametrize("sizes", [[2] * 12, [2] * 20 + [4] * 8 + [8] * 4 + [10] * 2])
def test_the_interval_covers_though_a_photos_pairs_go_together(sizes):
    of, random, held = captioned(sizes), np.random.default_rng(0), []
    for _ in range(300):
        skill = random.normal(1, 1, len(sizes))[of.truth.groups]
        found = share(of, 0.5 + (skill * of.truth.y + random.normal(size=sum(sizes))) / 100)
        held.append(found.low <= 0.718 <= found.high)  # The normal's share below 1 / sqrt(3).
    assert 0.93 <= np.mean(held) < 1
