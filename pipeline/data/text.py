"""Normalising text, so that what reads the same is the same."""

import re
import unicodedata

# Byte order marks, zero-width spaces and NUL. Joiners stay: Bengali spelling depends on them.
_INVISIBLE = re.compile("[\ufeff\u200b\x00]")
# JSON can hold half of an emoji, which no tokenizer accepts.
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_END = re.compile("\r\n?")
# Keyboards from before Unicode 4.1 type khanda ta as ta, virama, joiner. NFC keeps both forms.
_OLD_KHANDA_TA, _KHANDA_TA = "\u09a4\u09cd\u200d", "\u09ce"


def normalise_text(text: str) -> str:
    """A meme's text as it is keyed and as models read it."""
    text = _LINE_END.sub("\n", _SURROGATE.sub("\ufffd", _INVISIBLE.sub("", text)))
    return unicodedata.normalize("NFC", text).replace(_OLD_KHANDA_TA, _KHANDA_TA).strip()


def fold(name: str) -> str:
    """A header, label or split name for comparison: `Not_Hate ` and `not-hate` are `not hate`."""
    plain = unicodedata.normalize("NFKC", normalise_text(name)).casefold()
    return " ".join(re.sub(r"[_\-\u2010-\u2015]|(?<=\w)\.$", " ", plain).split())
