"""Scored memes that their model has, in effect, already been trained on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.memory.neighbours import pieces, unit
from memefuse.classifiers.words import split_words
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.evaluation import nearby
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.groups import NEAR_COSINE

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
    pictures = _numbered(design.pictures)
    texts = _numbered(meme.text for meme in design.memes)
    wordings = _numbered(bare_text(meme.text or "") for meme in design.memes)
    words = _word_sets(design)
    sizes = np.asarray(words.sum(1)).ravel()
    likeness = None if design.likeness is None else unit(design.likeness)
    # For each round, the memes that its model has seen. Where the validation split is what is
    # scored, it is compared with training alone.
    seen = np.zeros((len(design.rounds), len(texts)), bool)
    round_of = np.full(len(texts), -1)
    exact, near, picture = np.zeros((3, len(texts)), bool)
    for number, each in enumerate(design.rounds):
        seen[number, np.setdiff1d(np.concatenate([each.train, each.val]), each.target)] = True
        round_of[each.target] = number
        for flags, ids in ((exact, pictures * len(texts) + texts), (picture, pictures)):
            flags[each.target] = np.isin(ids[each.target], ids[seen[number]])
    for rows, others in _candidates(round_of >= 0, seen.max(0), words, likeness):
        like_picture = pictures[rows, None] == pictures[others]
        if likeness is not None:
            like_picture |= likeness[rows] @ likeness[others].T > NEAR_COSINE
        like_picture &= seen[:, others][round_of[rows]]
        if not (found := like_picture.any(1)).any():
            continue
        rows, like_picture = rows[found], like_picture[found]
        shared = (words[rows] @ words[others].T).toarray()
        either = (sizes[rows, None] + sizes[others] - shared).clip(min=1)
        like_text = (wordings[rows, None] == wordings[others]) | (shared >= NEAR_JACCARD * either)
        picture[rows] = True
        near[rows] |= (like_picture & like_text).any(1)
    flagged = exact, near & ~exact, picture & any(design.pictures)
    return Leakage(*(flags[design.scored] for flags in flagged))


def _numbered(values: Iterable[str | None]) -> Integers:
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def _candidates(
    scored: Flags, known: Flags, words: Any, likeness: Floats | None
) -> Iterator[tuple[Integers, Integers]]:
    """Some scored memes at a time, with the known ones that they may be like."""
    if len(scored) <= nearby.ALL_PAIRS_UP_TO:
        rows, others = np.flatnonzero(scored), np.flatnonzero(known)
        yield from ((rows[piece], others) for piece in pieces(len(rows), len(others)))
        return
    # By both, since thousands of memes may share a picture, or a text.
    wording = (words / np.sqrt(words.sum(1)).clip(min=1)[:, None]).tocsr()
    for vectors in [wording] if likeness is None else [wording, likeness]:
        for leaves in nearby.grow_trees(vectors):
            yield from ((leaf[scored[leaf]], leaf[known[leaf]]) for leaf in leaves)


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
