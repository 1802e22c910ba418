"""Comparing many texts by the words that they share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.words import split_words

NEAR_JACCARD = 0.7  # Transcripts may differ in one word in ten.


class WordSets:
    """The set of words of each text. A row indexes the texts."""

    def __init__(self, texts: Sequence[str | None]) -> None:
        from scipy.sparse import csr_array

        numbers: dict[str, int] = {}
        cells = [
            (row, numbers.setdefault(word, len(numbers)))
            for row, text in enumerate(texts)
            for word in dict.fromkeys(split_words(text or ""))
        ]
        places, shape = np.array(cells, int).reshape(-1, 2).T, (len(texts), len(numbers) + 1)
        self._words = csr_array((np.ones(len(cells), np.float32), places), shape)

    @property
    def vectors(self) -> Any:
        """Sparse unit vectors, for the search for likely neighbours."""
        return (self._words / np.sqrt(self._words.sum(1)).clip(min=1)[:, None]).tocsr()

    def jaccard(self, rows: Integers, others: Integers) -> Floats:
        """Each pair's Jaccard index, of shape (rows, others)."""
        own, theirs = self._words[rows], self._words[others]
        shared = (own @ theirs.T).toarray()
        either = (own.sum(1)[:, None] + theirs.sum(1) - shared).clip(min=1)
        return np.asarray(shared / either.astype(float))
