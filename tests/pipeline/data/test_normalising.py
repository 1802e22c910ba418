"""Normalised text is part of a cache key, so it must be exactly what unicodedata gives."""

import unicodedata
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.pipeline.data import text as module
from memefuse.pipeline.data.text import bare_text, fold, normalise, normalise_text

MARKS = "\u0301\u0300\u0316\u0323\u0327\u0334\u0345\u05b0\u09bc\u09cd\u3099\U0001d165"
# These are marks, or end in several, only once they are decomposed.
HIDDEN_MARKS = "\u0344\u0f73\u0f75\u0f81\uff9e\uff9f\u1e69\u1f82\u00a8"
# Letters that compose, a mark of class 0, and one that is newer than Python 3.11's Unicode.
OTHERS = "ae \u304b\u1100\u1161\u11a8\uac00\u09c7\u09be\u09df\ufb01\u034f\U00010efd"
TEXTS = st.text(MARKS + HIDDEN_MARKS + OTHERS, min_size=5) | st.text(st.characters())


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
@given(parts=st.lists(st.tuples(TEXTS, st.integers(1, 90)), max_size=4), piece=st.integers(1, 5))
def test_normalise_is_unicodedata(form, parts, piece):
    text = "".join(part * times for part, times in parts)
    expected = unicodedata.normalize(form, text)
    assert normalise(form, text) == expected
    with patch.object(module, "_PIECE", piece):
        assert normalise(form, text) == expected


@pytest.mark.parametrize("function", [normalise_text, fold, bare_text])
@pytest.mark.parametrize("run", ["\u0301\u0316", "\u0f73", "\u0301\uff9e", "\u0301\u200b\u0316"])
def test_unicodedata_is_never_given_a_long_text_to_reorder(function, run, monkeypatch):
    original = unicodedata.normalize

    def watched(form, text):
        apart = "".join(original(form.replace("C", "D"), char) for char in text)
        assert len(text) <= module._PIECE or unicodedata.is_normalized("NFD", apart)
        return original(form, text)

    monkeypatch.setattr(unicodedata, "normalize", watched)
    assert function("x" + run * 600).startswith("x")
