"""Language identification."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

import regex

from memefuse.features.errors import ModelError

ANY_LANGUAGE = "any"
# Shorter texts are too often taken for another language.
FEWEST_LETTERS = 12
LETTERS_READ = 1000
SAMPLE = 500
# The log-likelihood by which another language must lead. Short or misread English trails by less
# 99 times in 100, and a few words of Spanish or Bengali lead by more.
CLEAR_LEAD = 12.0
NOT_LATIN = regex.compile(r"[^\P{L}\p{Latin}]")


def detect_language(text: str) -> str:
    """An ISO 639 code such as `en` or `bn`, or "" for a text that is too short to tell."""
    import py3langid

    text = text[:LETTERS_READ].lower()
    return str(py3langid.classify(text)[0]) if sum(map(str.isalpha, text)) >= FEWEST_LETTERS else ""


def readable_in(codes: Collection[str]) -> Callable[[str], str]:
    """A function that gives what a reader of these languages can read of a lower-case text.

    That is all of it, unless it is clearly in another language. A few words in another script are
    dropped, so that they do not hide the rest. Otherwise it is "".
    """
    import py3langid

    if ANY_LANGUAGE in codes:
        return str
    if unknown := {*codes} - {code for code, _ in py3langid.rank("")}:
        raise ModelError(f'no language {min(unknown)!r}. Give codes such as "en", or "any".')

    def passes(text: str) -> bool:
        fits = dict(py3langid.rank(text[:LETTERS_READ]))
        return bool(max(fits.values()) - max(fits[code] for code in codes) < CLEAR_LEAD)

    def readable(text: str) -> str:
        if passes(text):
            return text
        words = [word for word in text.split() if any(map(str.isalpha, word))]
        latin = [word for word in words if not NOT_LATIN.search(word)]
        is_most = len(words) > len(latin) > len(words) / 2
        return rest if is_most and passes(rest := " ".join(latin)) else ""

    return readable


def main_language(texts: Sequence[str]) -> str:
    """The language of most of the texts. If none has a majority, the corpus is multilingual."""
    found = Counter(filter(None, map(detect_language, texts[:: max(1, len(texts) // SAMPLE)])))
    return next((code for code, count in found.items() if 2 * count > found.total()), ANY_LANGUAGE)
