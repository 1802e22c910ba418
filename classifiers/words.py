"""Word tokenisation for any script."""

from collections.abc import Collection
from itertools import pairwise

import regex

# Python's own \w leaves out marks, and so breaks a Bengali word at every vowel sign. The two
# joiners and an apostrophe count only inside a word.
_WORD = regex.compile(
    r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['\u2019\u200c\u200d]+[\p{L}\p{M}\p{N}]+)*"
)


def split_words(text: str) -> list[str]:
    """The text's words, in lower case and without punctuation."""
    return list(_WORD.findall(text.lower().replace("\u2019", "'")))


def distinct_words(text: str) -> list[str]:
    """The text's words as they are first written, once each whatever their case."""
    first: dict[str, str] = {}
    for word in _WORD.findall(text):
        first.setdefault(word.lower(), word)
    return [*first.values()]


def cut_at(text: str, words: Collection[str]) -> list[str]:
    """The text in pieces, of which every second one is one of the words, in any case."""
    wanted = {word.lower() for word in words}
    edges = [
        end for found in _WORD.finditer(text) if found[0].lower() in wanted for end in found.span()
    ]
    return [text[start:end] for start, end in pairwise([0, *edges, len(text)])]


def without_word(text: str, word: str) -> str:
    """The text on one line, with every occurrence of the word left out."""
    return " ".join("".join(cut_at(text, [word])[::2]).split())
