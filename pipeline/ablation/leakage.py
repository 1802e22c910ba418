"""Scored memes that their model has, in effect, already been trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.memory.neighbours import pieces, unit
from memefuse.classifiers.words import split_words
from memefuse.pipeline.ablation.design import Design
from memefuse.pipeline.training.groups import NEAR_COSINE

NEAR_JACCARD = 0.7  # Of two texts' words. One word in ten may differ, as between transcripts.

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Leakage:
    """A flag for each scored meme, against the training and validation memes of its round."""

    exact: Flags  # The same picture file and the same text.
    near: Flags  # Not exact, and one meme has both a like picture and a like text.
    picture: Flags  # Some meme has a like picture, whatever its text.

    @property
    def clean(self) -> Integers:
        return np.flatnonzero(~(self.exact | self.near))

    def counts(self) -> dict[str, int]:
        return {name: int(flags.sum()) for name, flags in vars(self).items()}


def find_leakage(design: Design) -> Leakage:
    """A part that the memes lack counts as alike, so a dataset of text is judged by its text."""
    pictures = np.unique([digest or "" for digest in design.pictures], return_inverse=True)[1]
    numbers: dict[str | None, int] = {}
    texts = np.array([numbers.setdefault(meme.text, len(numbers)) for meme in design.memes])
    words = _word_sets(design)
    sizes = np.asarray(words.sum(1)).ravel()
    likeness = None if design.likeness is None else unit(design.likeness)
    found = []
    for each in design.rounds:
        # Where the validation split is what is scored, it is compared with training alone.
        seen = np.setdiff1d(np.concatenate([each.train, each.val]), each.target)
        known_words, known_looks = words[seen].T, None if likeness is None else likeness[seen].T
        for piece in pieces(len(each.target), len(seen)):
            rows = each.target[piece]
            same_picture, same_text = (ids[rows, None] == ids[seen] for ids in (pictures, texts))
            like_picture = same_picture.copy()
            if likeness is not None and known_looks is not None:
                like_picture |= likeness[rows] @ known_looks > NEAR_COSINE
            shared = (words[rows] @ known_words).toarray()
            either = (sizes[rows, None] + sizes[seen] - shared).clip(min=1)
            like_text = same_text | (shared >= NEAR_JACCARD * either)
            exact = (same_picture & same_text).any(1)
            near = (like_picture & like_text).any(1) & ~exact
            found.append([exact, near, like_picture.any(1) & any(design.pictures)])
    return Leakage(*np.hstack(found)[:, design.labelled])


def _word_sets(design: Design) -> Any:
    """A sparse matrix (memes, words) of ones."""
    from scipy.sparse import csr_array

    numbers: dict[str, int] = {}
    cells = [
        (row, numbers.setdefault(word, len(numbers)))
        for row, meme in enumerate(design.memes)
        for word in set(split_words(meme.text or ""))
    ]
    places = np.array(cells, int).reshape(-1, 2).T
    return csr_array(
        (np.ones(len(cells), np.float32), places), (len(design.memes), len(numbers) + 1)
    )
