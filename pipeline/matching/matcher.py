"""Finding and grouping a meme's near-duplicates: search the index, align, then compare."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.words import split_words
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.text import bare_text, texts_agree
from memefuse.pipeline.matching.holding import find_held
from memefuse.pipeline.matching.index import PatchIndex
from memefuse.pipeline.matching.sketches import Sketches
from memefuse.pipeline.options import Options
from memefuse.pipeline.stages.encoders import Encoders
from memefuse.pipeline.workers import progress_bar

Match = tuple[int, float]  # A row, and a similarity up to 1.
Found = TypeVar("Found")

# One picture may come with thousands of texts. A text is compared with this many of the first,
# and with as many again that share its rarest words.
MOST_TEXTS = 20
SHARED_WORDS = 0.8  # Of a held meme's words, this share must be among its holder's.
LEAST_BLOCK = 64  # Memes that are grouped with one index.


class SketchedMemes:
    """Some memes as they are compared: their texts, and their pictures' `Sketches`.

    The cache memoises the pictures' digests under `folder`, such as their dataset's. `absent` has
    the digests of the last memes' pictures, which only the cache can give.
    """

    def __init__(
        self,
        memes: Sequence[Meme],
        options: Options,
        folder: Path | None = None,
        absent: Sequence[str] = (),
        encoders: Encoders | None = None,
    ) -> None:
        self.memes, self.texts = memes, [meme.text for meme in memes]
        self.sketches = Sketches(
            memes[: len(memes) - len(absent)], options, folder, absent, encoders
        )

    def has_parts(self, row: int) -> bool:
        return self.sketches.has_parts(int(self.sketches.numbers[row]))

    def content(self, row: int) -> Hashable:
        """A key that is equal for the same picture bytes, or the same text with no picture."""
        meme, number = self.memes[row], int(self.sketches.numbers[row])
        if number >= 0:
            return self.sketches.keys[number]
        return (bare_text(meme.text),) if meme.text and not meme.image else (id(self), row)

    def match_each(self, rows: Sequence[int], match: Callable[[int], Found]) -> dict[int, Found]:
        """The rows' matches. Memes of one picture and one text are searched once."""
        found, seen = dict[int, Found](), dict[Hashable, int]()
        for row in progress_bar("finding copies", len(rows), "meme", iterable=rows, delay=1):
            twin = seen.setdefault((self.content(row), self.memes[row].text), row)
            found[row] = match(row) if twin == row else found[twin]
        return {row: own for row, own in found.items() if own}


class Matcher:
    """Finds the near-duplicates of a meme among the `rows` of `known`.

    Without `rows`, `group` adds the first meme of each group to them.
    """

    def __init__(self, known: SketchedMemes, rows: Sequence[int] = ()) -> None:
        self.known = known
        self._by_content: dict[Hashable, list[int]] = defaultdict(list)
        self._by_word: dict[tuple[Hashable, str], list[int]] = defaultdict(list)
        for row in rows:
            self._add(row)
        self._index = self._make_index(rows)

    def find(
        self,
        new: SketchedMemes,
        row: int,
        wanted: Callable[[int], bool] = lambda _: True,
        mutual: bool = True,
    ) -> Iterator[Match]:
        """Yield the known `wanted` rows that are copies of a row of `new`, the likeliest first.

        Without `mutual`, those that it holds as some of its frames or panels count too.
        """
        known, text, number = self.known, new.texts[row], int(new.sketches.numbers[row])
        itself = row if new is known else None

        def rows_with(content: Hashable) -> Iterator[int]:
            for other in self._likely_rows(content, text):
                agrees = texts_agree if mutual or known.has_parts(other) else _has_words
                if other != itself and wanted(other) and agrees(text, known.texts[other]):
                    yield other

        def is_open(other: int) -> bool:
            return next(rows_with(known.sketches.keys[other]), None) is not None

        yield from ((other, 1.0) for other in rows_with(new.content(row)))
        if number >= 0:
            for other, similarity in find_held(self._index, new.sketches, number, is_open, mutual):
                yield from ((each, similarity) for each in rows_with(known.sketches.keys[other]))

    def twins(self, row: int, text: str | None) -> list[int]:
        """A known row, and then the others with the very same picture that agree with a text."""
        rows = self._likely_rows(self.known.content(row), text)
        return [row, *(n for n in rows if n != row and texts_agree(text, self.known.texts[n]))]

    def group(self, is_strict: bool = False) -> dict[int, Match]:
        """For each meme that is a copy of another, its match with its group's first.

        Copies of copies are not followed, since a bare template could then join two captions. A
        first that holds another is matched with that. If `is_strict`, it must hold no third, and
        no third may hold the other: then a group can be given one label.
        """
        known = self.known
        # Those with parts come last, so that a screenshot of two memes cannot gather both.
        rows = sorted(range(len(known.memes)), key=known.has_parts)
        places, firsts, indexed = {row: at for at, row in enumerate(rows)}, list[int](), 0

        def join(row: int) -> Match:
            nonlocal indexed
            # The copies so far, and all later memes, would only crowd the index.
            if (at := places[row]) >= indexed:
                indexed = at + max(LEAST_BLOCK, len(firsts) // 4)
                self._index = self._make_index([*firsts, *rows[at:indexed]])
            if not (match := next(self.find(known, row), None)):
                firsts.append(row)
                self._add(row)
                return row, 1.0
            # A first meme with no text matches any text, but the group must still agree on one.
            known.texts[match[0]] = known.texts[match[0]] or known.texts[row]
            return match

        found = known.match_each(rows, join)
        found |= self._match_holders(firsts, is_strict)
        return {row: match for row, match in sorted(found.items()) if match[0] != row}

    def _match_holders(self, rows: Sequence[int], is_strict: bool) -> dict[int, Match]:
        """For each of `rows` that holds a known meme, its match with that. See `group`."""
        held = {
            row: own
            for row in filter(self.known.has_parts, rows)
            if (own := [*islice(self.find(self.known, row, mutual=False), 1 + is_strict)])
        }
        links = Counter(n for row, own in held.items() for other, _ in own for n in (row, other))
        return {
            row: match
            for row, [match, *_] in held.items()
            if not is_strict or links[row] == links[match[0]] == 1
        }

    def _make_index(self, rows: Sequence[int]) -> PatchIndex:
        numbers = dict.fromkeys(self.known.sketches.numbers[[*rows]].tolist())
        order = np.array([number for number in numbers if number >= 0], int)
        return PatchIndex(self.known.sketches, order)

    def _add(self, row: int) -> None:
        (rows := self._by_content[content := self.known.content(row)]).append(row)
        if len(rows) > MOST_TEXTS:
            for word in _words(self.known.texts[row] or ""):
                self._by_word[content, word].append(row)

    def _likely_rows(self, content: Hashable, text: str | None) -> Iterable[int]:
        rows = self._by_content.get(content, [])
        if len(rows) <= MOST_TEXTS:
            return rows
        alike = sorted((self._by_word.get((content, w), []) for w in _words(text or "")), key=len)
        return dict.fromkeys([*rows[:MOST_TEXTS], *islice(chain(*alike), MOST_TEXTS)])


def _has_words(text: str | None, part: str | None) -> bool:
    """Whether a text agrees with another, or has nearly all of its words among its own."""
    words = {*split_words(part or "")}
    shared = words.intersection(split_words(text or ""))
    return texts_agree(text, part) or len(shared) > SHARED_WORDS * len(words)


def _words(text: str) -> Iterable[str]:
    """The whole text, as the rarest word of all, and its words."""
    return dict.fromkeys([bare_text(text), *split_words(text)])


def group_copies(memes: Sequence[Meme], options: Options) -> Integers:
    """A group number for each meme, counted from 0 in order of appearance. Copies share one."""
    found, numbers = Matcher(SketchedMemes(memes, options)).group(is_strict=True), dict[int, int]()

    def first(row: int) -> int:
        return first(found[row][0]) if row in found else row

    return np.array([numbers.setdefault(first(n), len(numbers)) for n in range(len(memes))], int)
