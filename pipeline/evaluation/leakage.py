"""Train/test leakage: finding scored memes that duplicate ones their model was trained on."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.memory.neighbours import l2_normalise, row_chunks
from memefuse.classifiers.words import split_words
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation import nearby
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.groups import NEAR_COSINE
from memefuse.pipeline.matching import Matcher
from memefuse.pipeline.matching.wording import LEAST_SHARED
from memefuse.pipeline.options import Options

log = logging.getLogger(__name__)

NEAR_JACCARD = 0.7  # Of two texts' word sets. Transcripts may differ in one word in ten.

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Leakage:
    """For each scored meme, whether it duplicates a training or validation meme of its round."""

    exact: Flags  # The same picture file and the same text.
    near: Flags  # Not exact: an edited copy, or similar to one meme in picture and text.
    picture: Flags  # A similar picture, whatever the text.

    @property
    def clean(self) -> Integers:
        """The positions of the scored memes that are neither exact nor near duplicates."""
        return np.flatnonzero(~(self.exact | self.near))

    def counts(self) -> dict[str, int]:
        return {name: int(flags.sum()) for name, flags in vars(self).items()}


def find_leakage(
    design: Design, given: Dataset | None = None, options: Options | None = None
) -> Leakage:
    """Flag the scored memes that duplicate a training or validation meme of their round.

    A missing picture or text counts as matching, so a text-only dataset is compared by its texts.

    If `given` is the dataset as it was before OCR, edited copies are searched for too. OCR's text
    for a mirrored picture or a screenshot would hide them. The features for that search go into the
    cache of `options`.
    """
    pictures = _numbered(design.pictures)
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
        like_text = wordings[rows, None] == wordings[others]
        like_text |= _share_words(words, rows, others, NEAR_JACCARD)
        picture[rows] = True
        near[rows] |= (like_picture & like_text).any(1)
    if given and any(design.pictures):
        left = np.where(exact | near, -1, round_of)
        try:
            copied = [*_edited_copies(design, given, options or Options(), left, seen, words)]
            near[copied] = picture[copied] = True
        except InputError as error:  # As when the cache is read-only.
            log.warning("Edited copies are not counted as duplicates. The cause: %s", error)
    flagged = exact, near & ~exact, picture & any(design.pictures)
    return Leakage(*(flags[design.scored] for flags in flagged))


def _edited_copies(
    design: Design, given: Dataset, options: Options, round_of: Integers, seen: Flags, words: Any
) -> Iterator[int]:
    """The scored memes of which `memefuse copies` finds a copy that their model has seen."""
    memes = [given.memes[row] for row in design.rows]
    sought, known = round_of >= 0, seen.max(0)
    if all(meme.text for meme in memes):  # Then few can match, and the others need no features.
        pairs = _candidates(sought, known, words, None)
        sought, known = np.zeros((2, len(memes)), bool)
        for rows, others in pairs:
            alike = _share_words(words, rows, others, LEAST_SHARED)
            alike &= seen[:, others][round_of[rows]]
            sought[rows[alike.any(1)]] = known[others[alike.any(0)]] = True
    rows = np.flatnonzero(sought | known)
    indexed = np.flatnonzero(known[rows]).tolist()
    matcher = Matcher([memes[row] for row in rows], options, indexed, given.path)
    was_seen = seen[:, rows]
    for place in np.flatnonzero(sought[rows]).tolist():
        if any(matcher.find(place, was_seen[round_of[rows[place]]].item)):
            yield rows[place]


def _share_words(words: Any, rows: Integers, others: Integers, least: float) -> Flags:
    """Whether the Jaccard index of each pair's words is at least `least`."""
    own, theirs = words[rows], words[others]
    shared = (own @ theirs.T).toarray()
    either = (own.sum(1)[:, None] + theirs.sum(1) - shared).clip(min=1)
    alike: Flags = shared >= least * either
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
