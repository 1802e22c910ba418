"""MOVED: after.sh deletes this file."""

from memefuse.features.captions.checkpoint import (
    END,
    MOST_WORDS,
    START,
    UNKNOWN,
    Vocabulary,
    split_words,
)

__all__ = ["END", "MOST_WORDS", "START", "UNKNOWN", "Vocabulary", "split_words"]
