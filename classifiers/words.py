"""Word tokenisation for any script."""

import regex

# Python's own \w leaves out marks, and so breaks a Bengali word at every vowel sign. The two
# joiners and an apostrophe count only inside a word.
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['\u200c\u200d]+[\p{L}\p{M}\p{N}]+)*")


def split_words(text: str) -> list[str]:
    """The text's words, in lower case and without punctuation."""
    return list(_WORD.findall(text.lower().replace("\u2019", "'")))
