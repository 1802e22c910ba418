"""Fuzzy comparison of two texts: whether they are transcripts of the same words."""

from difflib import SequenceMatcher

from memefuse.classifiers.words import split_words
from memefuse.pipeline.data.dataset import Meme
from memefuse.pipeline.data.decisions import TEXT_SOURCE
from memefuse.pipeline.data.text import bare_text

LEAST_SHARED = 0.5  # The least Jaccard index of their words.
LEAST_LENGTH = 0.7  # The least ratio of the shorter text's word count to the longer's.
LIKE_SPELLING = 0.7
MOST_COMPARED = 300  # Words of a text, and letters of a passage. The time is quadratic in them.


def given_text(meme: Meme) -> str | None:
    """Its text, unless the review page or `transcribe` saved it as OCR's."""
    return None if meme.origin and meme.origin.label(TEXT_SOURCE) == "ocr" else meme.text


def texts_agree(first: str | None, second: str | None) -> bool:
    """Whether two memes' texts allow them to be copies. An absent text agrees with any."""
    return not (first and second) or same_words(first, second)


def same_words(first: str, second: str) -> bool:
    """Whether two texts match, allowing misspellings, reordering, and a few words off either end.

    A replaced word makes a different text, as does an extra one in the middle, such as "not".
    """
    if bare_text(first) == bare_text(second):
        return True
    a, b = sorted(map(split_words, (first, second)), key=lambda words: (len(words), words))
    if not a or len({*a} & {*b}) < LEAST_SHARED * len({*a, *b}) or len(a) < LEAST_LENGTH * len(b):
        return False
    if sorted(a) == sorted(b) or len(b) > MOST_COMPARED:
        return sorted(a) == sorted(b)
    steps = SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
    for step, (kind, start, end, other_start, other_end) in enumerate(steps):
        if kind == "equal" or (kind != "replace" and step in (0, len(steps) - 1)):
            continue
        own, other = ("".join(w)[:MOST_COMPARED] for w in (a[start:end], b[other_start:other_end]))
        if SequenceMatcher(None, own, other, autojunk=False).ratio() < LIKE_SPELLING:
            return False
    return True
