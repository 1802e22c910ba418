"""Mapping the names of sentiment classes to a scale from negative to positive."""

import re

TWO_CLASSES = ("negative", "positive")
THREE_CLASSES = ("negative", "neutral", "positive")

_WORDS = {
    **dict.fromkeys(["negative", "neg"], -1),
    **dict.fromkeys(["neutral", "neu"], 0),
    **dict.fromkeys(["positive", "pos"], 1),
}
_GRADES = {"": 1.0, "very": 2.0, "highly": 2.0, "strongly": 2.0, "somewhat": 0.5, "slightly": 0.5}


def polarity(name: str) -> float | None:
    """Below 0 for a negative class, and above for a positive one. None if the name is unknown."""
    words = re.findall(r"[^\W_]+", name.casefold())
    if words and words[-1] in _WORDS and (grade := " ".join(words[:-1])) in _GRADES:
        return _GRADES[grade] * _WORDS[words[-1]]
    stars = re.fullmatch("([1-5]) stars?", " ".join(words))
    return int(stars[1]) - 3 if stars else None
