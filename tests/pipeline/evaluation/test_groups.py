"""Which memes stay together, and what gives way when too many would."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.pipeline import Meme
from memefuse.pipeline.evaluation.duplicates import find_groups
from memefuse.pipeline.matching import Families, Kin


def groups(texts, images=None, embeddings=None):
    memes = [Meme("id", "train", None, text, 0) for text in texts]
    images = images or [*map(str, range(len(texts)))]
    return find_groups(memes, [*map(Families().kin_of, images, texts)], embeddings)


def test_groups_join_shared_pictures_shared_texts_and_look_alikes():
    texts = ["a", "b", "b", "c", "d", "", "", *"efghijklmnopq"]
    embeddings = np.eye(20)
    embeddings[4] = embeddings[3] + 0.1 * embeddings[4]
    found = groups(texts, ["one", "one", *map(str, range(18))], embeddings)
    assert (found.ids[:7].tolist(), found.warnings) == ([0, 0, 0, 1, 1, 2, 3], [])


@pytest.mark.parametrize(
    ("a", "b", "is_one"),
    [
        ("It's a well-known fact!", "ITS  A\nWELL KNOWN FACT\u2026", True),
        ("আজ আকাশ নীল।", "আজ, আকাশনীল", True),
        ("Straße ~ 1", "STRASSE 1", True),
        ("আজ কাল", "আজ কল", False),  # A vowel sign is no punctuation.
        ("so 🙂", "so 🙁", False),
        ("???", "!!!", False),
    ],
)
def test_case_spacing_and_punctuation_make_no_other_text(a, b, is_one):
    assert (len(set(groups([a, b]).ids)) == 1) == is_one


def test_only_the_value_that_is_too_common_is_set_aside():
    found = groups([*(f"joke {n // 2}" for n in range(70)), *["No text"] * 30])
    assert found.ids.tolist() == [*np.repeat(range(35), 2), *range(35, 65)]
    assert [told[:44] for told in found.warnings] == [
        "30 of 100 memes are not grouped by same text"
    ]


def test_copies_of_one_meme_stay_together_however_few_the_memes():
    found = groups([*"abc"] * 7, [*"xyz"] * 7)
    assert (found.ids.tolist(), found.warnings) == ([0, 1, 2] * 7, [])


def test_a_template_stays_whole_unless_most_memes_have_it():
    def sizes(*counts):
        templates = np.repeat([*"abcd"][: len(counts)], counts)
        kin = [Kin(str(row), template, None) for row, template in enumerate(templates)]
        found = find_groups([Meme("id", "train", None, None, 0)] * len(kin), kin)
        return sorted(np.bincount(found.ids)), len(found.warnings)

    assert sizes(14, 14, 14, 14) == ([14] * 4, 0)
    assert sizes(30, 10) == ([1] * 30 + [10], 1)


def test_a_chain_is_cut_in_few_places_and_other_groups_stay():
    images = [str(n // 2) for n in range(60)] + [f"alone {n}" for n in range(40)]
    texts = [str((n + 1) // 2) for n in range(60)] + [f"joke {n // 20}" for n in range(40)]
    found = groups(texts, images)
    assert np.bincount(found.ids).tolist() == [10] * 6 + [20] * 2
    assert "chain 60 of 100 memes" in found.warnings[0]


def test_in_a_crowd_of_look_alikes_the_near_copies_stay_together():
    random = np.random.default_rng(0)
    crowd = np.repeat(1 + 0.1 * random.normal(size=(100, 64)), 2, 0)
    found = groups([None] * 200, embeddings=crowd + 0.01 * random.normal(size=crowd.shape))
    assert (found.ids[::2] == found.ids[1::2]).all() and np.bincount(found.ids).max() <= 4
    assert "similar image chain 200 of 200" in found.warnings[0]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=40))
def test_no_group_is_too_large_and_no_link_is_broken_in_silence(rows):
    texts, images = ([str(row[part]) for row in rows] for part in (0, 1))
    found = groups(texts, images)
    assert np.bincount(found.ids).max() <= max(4, len(rows) / 5, *Counter(rows).values())
    whole = [len({*zip(v, found.ids, strict=True)}) == len(set(v)) for v in (texts, images)]
    assert all(whole) != bool(found.warnings)
