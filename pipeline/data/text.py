"""Normalising texts and names, detecting a text's script, and comparing two transcripts."""

import re
import unicodedata
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

import regex

from memefuse.classifiers.words import split_words

# Byte order marks, zero-width spaces and NUL. Joiners stay: Bengali spelling depends on them.
_INVISIBLE = re.compile("[\ufeff\u200b\x00]")
# JSON can hold half of an emoji, which no tokenizer accepts.
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_END = re.compile("\r\n?")
# Keyboards from before Unicode 4.1 type khanda ta as ta, virama, joiner. NFC keeps both forms.
_OLD_KHANDA_TA, _KHANDA_TA = "\u09a4\u09cd\u200d", "\u09ce"
_PUNCTUATION = regex.compile(r"[\s\p{P}\p{Cf}$+<=>^`|~]+")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIECE = 256  # The most characters that unicodedata normalises at once.

SCRIPTS = ("Bengali", "Latin", "mixed", "other")
_BENGALI, _LATIN, _OTHER = (
    regex.compile(rf"(?V1)[\p{{L}}{letters}]")
    for letters in (r"&&\p{Bengali}", r"&&\p{Latin}", r"--\p{Bengali}--\p{Latin}")
)

LEAST_SHARED = 0.5  # The least Jaccard index of their words.
LEAST_LENGTH = 0.7  # The least ratio of the shorter text's word count to the longer's.
LIKE_SPELLING = 0.7
MOST_COMPARED = 300  # Words of a text, and letters of a passage. The time is quadratic in them.


def normalise(form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    """`unicodedata.normalize`, in time linear in the text's length.

    That function insertion-sorts each run of combining marks, so long runs are sorted for it first.
    """
    if len(text) > _PIECE:
        apart: Literal["NFD", "NFKD"] = "NFKD" if "K" in form else "NFD"
        pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
        text = "".join(unicodedata.normalize(apart, piece) for piece in pieces)
        if not unicodedata.is_normalized("NFD", text):  # A run of marks lay across two pieces.
            runs = groupby(text, lambda char: unicodedata.combining(char) > 0)
            text = "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)
    return unicodedata.normalize(form, text)


def normalise_text(text: str) -> str:
    """A meme's text in the form that cache keys hash and models read."""
    if text.isascii() and text.isprintable():  # Most cells of a manifest.
        return text.strip()
    text = _LINE_END.sub("\n", _SURROGATE.sub("\ufffd", _INVISIBLE.sub("", text)))
    return normalise("NFC", text).replace(_OLD_KHANDA_TA, _KHANDA_TA).strip()


def fold(name: str) -> str:
    """Normalise a header, label or split name: `Not_Hate ` and `not-hate` become `not hate`."""
    plain = normalise("NFKC", normalise_text(name)).casefold()
    return " ".join(re.sub(r"[_\-\u2010-\u2015]|(?<=\w)\.$", " ", plain).split())


def bare_text(text: str) -> str:
    """A text without case, spacing or punctuation, for finding duplicates."""
    plain = normalise("NFKC", text).casefold()
    return _PUNCTUATION.sub("", plain) or plain


def printable(text: str) -> str:
    """A text with control characters replaced, so that it is safe to print to a terminal."""
    return _CONTROL.sub(" ", text)


def script_of(text: str) -> str:
    """A text's script. `mixed` is Bengali and Latin. `other` is no letters, or mostly others."""
    bengali, latin, other = (len(letters.findall(text)) for letters in (_BENGALI, _LATIN, _OTHER))
    if other >= bengali + latin:
        return "other"
    return "mixed" if bengali and latin else "Bengali" if bengali else "Latin"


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
