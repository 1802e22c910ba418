"""Unicode normalisation of texts and names, and detection of a text's script."""

import re
import unicodedata
from itertools import groupby
from typing import Literal

import regex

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
