"""Train/test leakage: finding scored memes that duplicate ones their model was trained on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.neighbours import l2_normalise, row_chunks
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.evaluation import groups
from memefuse.pipeline.evaluation.groups import NEAR_COSINE, NEAR_JACCARD, Groups, WordSets
from memefuse.pipeline.matching import Kin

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


@dataclass(frozen=True)
class DuplicateIndex:
    """What duplicates among some memes are told by. Each field has an entry for each meme.

    A missing picture or text counts as matching, so a text-only dataset is compared by its texts.
    """

    memes: Sequence[Meme]
    pictures: Sequence[str | None]  # Their digests.
    kin: Sequence[Kin]
    embeddings: Floats | None  # Of the pictures.
    _searched: dict[tuple[bytes, ...], Leakage] = field(default_factory=dict)

    def take(self, rows: Integers) -> Self:
        return type(self)(
            [self.memes[row] for row in rows],
            [self.pictures[row] for row in rows],
            [self.kin[row] for row in rows],
            None if self.embeddings is None else self.embeddings[rows],
        )

    def groups(self, rows: Integers, column: str | None) -> Groups:
        """Group these rows. The arrays have an entry for every meme, which is 0 for the others."""
        part = self.take(rows)
        found = groups.find_groups(part.memes, part.kin, part.embeddings, column)
        ids = np.zeros((1 + len(found.cut_links), len(self.memes)), int)
        ids[:, rows] = [found.ids, *found.cut_links]
        return Groups(ids[0], found.kinds, found.warnings, ids[1:])

    def leakage(self, rounds: Sequence[tuple[Integers, Integers]]) -> Leakage:
        """Compare the scored rows of each round, which come second, with those its model saw."""
        if (key := tuple(rows.tobytes() for pair in rounds for rows in pair)) not in self._searched:
            self._searched[key] = self._search(rounds)
        return self._searched[key]

    @cached_property
    def _words(self) -> tuple[Integers, WordSets]:
        texts = [meme.text or "" for meme in self.memes]
        return _numbered(map(bare_text, texts)), WordSets(texts)

    def _search(self, rounds: Sequence[tuple[Integers, Integers]]) -> Leakage:
        count, (wordings, words) = len(self.memes), self._words
        same = _numbered(self.pictures) * count + _numbered(meme.text for meme in self.memes)
        templates = _numbered(own.template for own in self.kin)
        units = None if self.embeddings is None else l2_normalise(self.embeddings)
        seen, round_of = np.zeros((len(rounds), count), bool), np.full(count, -1)
        exact, near, picture = np.zeros((3, count), bool)
        for number, (known, scored) in enumerate(rounds):
            seen[number, known], round_of[scored] = True, number
            for flags, ids in ((exact, same), (picture, templates)):
                flags[scored] = np.isin(ids[scored], ids[known])
        for rows, others in _candidates(round_of >= 0, seen.max(0), words, units):
            like_picture = templates[rows, None] == templates[others]
            if units is not None:
                like_picture |= units[rows] @ units[others].T > NEAR_COSINE
            like_picture &= seen[:, others][round_of[rows]]
            if not (found := like_picture.any(1)).any():
                continue
            rows, like_picture = rows[found], like_picture[found]
            like_text = wordings[rows, None] == wordings[others]
            like_text |= words.jaccard(rows, others) >= NEAR_JACCARD
            picture[rows] = True
            near[rows] |= (like_picture & like_text).any(1)
        near[[*_edited_copies(self.kin, np.where(exact | near, -1, round_of), seen)]] = True
        order = np.concatenate([scored for _, scored in rounds])
        return Leakage(exact[order], (near & ~exact)[order], picture[order] & any(self.pictures))


def find_similar_texts(texts: Sequence[str | None], known: Sequence[str]) -> Flags:
    """Whether each text has nearly the words of a known one, or differs only in its punctuation."""
    wordings = {*map(bare_text, known)}
    found = np.array([bool(text and bare_text(text) in wordings) for text in texts], bool)
    words, is_known = WordSets([*texts, *known]), np.arange(len(texts) + len(known)) >= len(texts)
    for rows, others in _candidates(~is_known, is_known, words, None):
        found[rows] |= (words.jaccard(rows, others) >= NEAR_JACCARD).any(1)
    return found


def _edited_copies(kin: Sequence[Kin], round_of: Integers, seen: Flags) -> Iterator[int]:
    """The memes with a round, of which `memefuse copies` finds a copy that its model has seen."""
    families = defaultdict(list)
    for row, own in enumerate(kin):
        families[own.copies].append(row)
    for row in np.flatnonzero(round_of >= 0).tolist():
        own = kin[row]
        others = (other for other in families[own.copies] if seen[round_of[row], other])
        if own.copies and any(own.is_copy_of(kin[n]) for n in islice(others, groups.MOST_COPIES)):
            yield row


def _numbered(values: Iterable[str | None]) -> Integers:
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def _candidates(
    scored: Flags, known: Flags, words: WordSets, units: Floats | None
) -> Iterator[tuple[Integers, Integers]]:
    """Batches of scored memes, each with the training memes that they might duplicate."""
    if len(scored) <= groups.ALL_PAIRS_UP_TO:
        rows, others = np.flatnonzero(scored), np.flatnonzero(known)
        yield from ((rows[piece], others) for piece in row_chunks(len(rows), len(others)))
        return
    # Search by text and by picture, since thousands of memes may share either one.
    for vectors in [words.vectors] if units is None else [words.vectors, units]:
        for leaves in groups.grow_trees(vectors):
            yield from ((leaf[scored[leaf]], leaf[known[leaf]]) for leaf in leaves)
