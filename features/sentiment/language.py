"""Language identification."""

from collections import Counter
from collections.abc import Iterable

# Shorter texts are too often taken for another language.
FEWEST_LETTERS = 12
LETTERS_READ = 1000


def detect_language(text: str) -> str:
    """An ISO 639 code such as `en` or `bn`, or "" for a text that is too short to tell."""
    import py3langid

    text = text[:LETTERS_READ].lower()
    return str(py3langid.classify(text)[0]) if sum(map(str.isalpha, text)) >= FEWEST_LETTERS else ""


def count_languages(codes: Iterable[str]) -> Counter[str]:
    return Counter(filter(None, codes))
