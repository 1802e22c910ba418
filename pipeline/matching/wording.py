"""Whether two given texts are transcripts of the same words."""

from difflib import SequenceMatcher

from memefuse.classifiers.words import split_words
from memefuse.pipeline.data.text import bare_text

NEAR_JACCARD = 0.7  # Of two texts' words. One word in ten may differ, as between transcripts.
LIKE_SPELLING = 0.6
MOST_SPELT = 200  # Letters. Comparing spellings takes quadratic time.


def same_words(first: str, second: str) -> bool:
    """A transcript may lack or misspell a few words. A word in another's place is a new text."""
    if bare_text(first) == bare_text(second):
        return True
    own, other = (dict.fromkeys(split_words(text)) for text in (first, second))
    shared = own.keys() & other.keys()
    if not shared or len(shared) < NEAR_JACCARD * len(own | other):
        return False
    a, b = ("".join(w for w in words if w not in shared)[:MOST_SPELT] for words in (own, other))
    return not (a and b) or SequenceMatcher(None, a, b, autojunk=False).ratio() >= LIKE_SPELLING
