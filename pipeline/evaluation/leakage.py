"""Train/test leakage: finding scored memes that duplicate ones their model was trained on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.memory.neighbours import l2_normalise, row_chunks
from memefuse.classifiers.words import split_words
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.evaluation import nearby
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.groups import MOST_COPIES, NEAR_COSINE

NEAR_JACCARD = 0.7  # Of two texts' word sets. Transcripts may differ in one word in ten.

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Leakage:
    """For each scored meme, whether it duplicates a training or validation meme of its round."""

    exact: Flags  # The same picture file and the same text.
    near: Flags  # Not exact: an edited copy, or similar to one meme in picture and text.
    picture: Flags  # The same template or a similar picture, whatever the text.

    @property
    def clean(self) -> Integers:
        """The positions of the scored memes that are neither exact nor near duplicates."""
        return np.flatnonzero(~(self.exact | self.near))

    def counts(self) -> dict[str, int]:
        return {name: int(flags.sum()) for name, flags in vars(self).items()}


def find_leakage(design: Design) -> Leakage:
    """Flag the scored memes that duplicate a training or validation meme of their round.

    A missing picture or text counts as matching, so a text-only dataset is compared by its texts.
    """
    pictures, templates = _numbered(design.pictures), _numbered(k.template for k in design.kin)
    texts = _numbered(meme.text for meme in design.memes)
    wordings = _numbered(bare_text(meme.text or "") for meme in design.memes)
    words = _word_sets(design)
    likeness = None if design.likeness is None else l2_normalise(design.likeness)
    # For each round, the memes that its model has seen. Where the validation split is what is
    # scored, it is compared with training alone.
    seen = np.zeros((len(design.rounds), len(texts)), bool)
    round_of = np.full(len(texts), -1)
    exact, near, picture = np.zeros((3, len(texts)), bool)
    for number, each in enumerate(design.rounds):
        seen[number, np.setdiff1d(np.concatenate([each.train, each.val]), each.target)] = True
        round_of[each.target] = number
        for flags, ids in ((exact, pictures * len(texts) + texts), (picture, templates)):
            flags[each.target] = np.isin(ids[each.target], ids[seen[number]])
    for rows, others in _candidates(round_of >= 0, seen.max(0), words, likeness):
        like_picture = templates[rows, None] == templates[others]
        if likeness is not None:
            like_picture |= likeness[rows] @ likeness[others].T > NEAR_COSINE
        like_picture &= seen[:, others][round_of[rows]]
        if not (found := like_picture.any(1)).any():
            continue
        rows, like_picture = rows[found], like_picture[found]
        like_text = wordings[rows, None] == wordings[others]
        like_text |= _share_words(words, rows, others)
        picture[rows] = True
        near[rows] |= (like_picture & like_text).any(1)
    copied = [*_edited_copies(design, np.where(exact | near, -1, round_of), seen)]
    near[copied] = True
    flagged = exact, near & ~exact, picture & any(design.pictures)
    return Leakage(*(flags[design.scored] for flags in flagged))


def _edited_copies(design: Design, round_of: Integers, seen: Flags) -> Iterator[int]:
    """The memes with a round, of which `memefuse copies` finds a copy that its model has seen."""
    families = defaultdict(list)
    for row, kin in enumerate(design.kin):
        families[kin.copies].append(row)
    for row in np.flatnonzero(round_of >= 0).tolist():
        own = design.kin[row]
        others = (other for other in families[own.copies] if seen[round_of[row], other])
        if own.copies and any(own.is_copy_of(design.kin[n]) for n in islice(others, MOST_COPIES)):
            yield row


def _share_words(words: Any, rows: Integers, others: Integers) -> Flags:
    """Whether the Jaccard index of each pair's words is at least NEAR_JACCARD."""
    own, theirs = words[rows], words[others]
    shared = (own @ theirs.T).toarray()
    either = (own.sum(1)[:, None] + theirs.sum(1) - shared).clip(min=1)
    alike: Flags = shared >= NEAR_JACCARD * either
    return alike


def _numbered(values: Iterable[str | None]) -> Integers:
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def _candidates(
    scored: Flags, known: Flags, words: Any, likeness: Floats | None
) -> Iterator[tuple[Integers, Integers]]:
    """Batches of scored memes, each with the training memes that they might duplicate."""
    if len(scored) <= nearby.ALL_PAIRS_UP_TO:
        rows, others = np.flatnonzero(scored), np.flatnonzero(known)
        yield from ((rows[piece], others) for piece in row_chunks(len(rows), len(others)))
        return
    # Search by text and by picture, since thousands of memes may share either one.
    wording = (words / np.sqrt(words.sum(1)).clip(min=1)[:, None]).tocsr()
    for vectors in [wording] if likeness is None else [wording, likeness]:
        for leaves in nearby.grow_trees(vectors):
            yield from ((leaf[scored[leaf]], leaf[known[leaf]]) for leaf in leaves)


def _word_sets(design: Design) -> Any:
    """A sparse binary bag-of-words matrix, of shape (memes, words)."""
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
