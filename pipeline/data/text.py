"""Normalising text, so that what reads the same is the same."""

import re
import unicodedata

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

SCRIPTS = ("Bengali", "Latin", "mixed", "other")
_BENGALI, _LATIN, _OTHER = (
    regex.compile(rf"(?V1)[\p{{L}}{letters}]")
    for letters in (r"&&\p{Bengali}", r"&&\p{Latin}", r"--\p{Bengali}--\p{Latin}")
)


def normalise_text(text: str) -> str:
    """A meme's text as it is keyed and as models read it."""
    if text.isascii() and text.isprintable():  # Most cells of a manifest.
        return text.strip()
    text = _LINE_END.sub("\n", _SURROGATE.sub("\ufffd", _INVISIBLE.sub("", text)))
    return unicodedata.normalize("NFC", text).replace(_OLD_KHANDA_TA, _KHANDA_TA).strip()


def fold(name: str) -> str:
    """A header, label or split name for comparison: `Not_Hate ` and `not-hate` are `not hate`."""
    plain = unicodedata.normalize("NFKC", normalise_text(name)).casefold()
    return " ".join(re.sub(r"[_\-\u2010-\u2015]|(?<=\w)\.$", " ", plain).split())


def bare_text(text: str) -> str:
    """The same for texts that differ only in case, spacing or punctuation."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return _PUNCTUATION.sub("", plain) or plain


def printable(text: str) -> str:
    """Users' text without the control characters that would steer a terminal."""
    return _CONTROL.sub(" ", text)


def script_of(text: str) -> str:
    """`mixed` has both Bengali and Latin letters. `other` has none, or mostly another script's."""
    bengali, latin, other = (len(letters.findall(text)) for letters in (_BENGALI, _LATIN, _OTHER))
    if other >= bengali + latin:
        return "other"
    return "mixed" if bengali and latin else "Bengali" if bengali else "Latin"
