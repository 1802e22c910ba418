"""Finding and grouping a meme's near-duplicates: search the index, align, then compare."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.words import split_words
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.text import bare_text, texts_agree
from memefuse.pipeline.matching.index import MOST_REFUSED, PatchIndex
from memefuse.pipeline.matching.sketches import Sketches
from memefuse.pipeline.options import Options
from memefuse.pipeline.workers import progress_bar

Match = tuple[int, float]  # A row, and a similarity up to 1.

# One picture may come with thousands of texts. A text is compared with this many of the first,
# and with as many again that share its rarest words.
MOST_TEXTS = 20
LEAST_BLOCK = 64  # Memes that are grouped with one index.


class Matcher:
    """Finds the near-duplicates of any of `memes` among the rows `known`.

    Without `known`, `group` makes the first meme of each group known. The cache memoises the
    pictures' digests under `folder`, such as their dataset's.
    """

    def __init__(
        self,
        memes: Sequence[Meme],
        options: Options,
        known: Sequence[int] = (),
        folder: Path | None = None,
    ) -> None:
        self._memes, self._texts = memes, [meme.text for meme in memes]
        self.sketches = Sketches(memes, options, folder)
        self._holders: dict[Hashable, list[int]] = defaultdict(list)
        self._by_word: dict[tuple[Hashable, str], list[int]] = defaultdict(list)
        for row in known:
            self._add(row)
        self._index = self._make_index(known)

    def find(self, row: int, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[Match]:
        """Yield known `wanted` rows that are copies of `row`, the likeliest first."""
        text, number = self._texts[row], int(self.sketches.numbers[row])

        def holders(content: Hashable) -> Iterator[int]:
            for other in self._likely_holders(content, text):
                if other != row and wanted(other) and texts_agree(text, self._texts[other]):
                    yield other

        def is_open(other: int) -> bool:
            return other not in done and next(holders(other), None) is not None

        yield from ((other, 1.0) for other in holders(self._content(row)))
        if number < 0:
            return
        done, refused = set[int](), 0
        for other, pair in self._index.pairs(number, is_open):
            if (similarity := pair.similarity()) is not None:
                done.add(other)
                refused = 0
                yield from ((each, similarity) for each in holders(other))
            elif (refused := refused + 1) == MOST_REFUSED:
                return

    def group(self) -> dict[int, Match]:
        """For each meme that is a copy of an earlier one, its match with its group's first.

        Copies of copies are not followed, since a bare template could then join two captions.
        """
        rows, firsts, indexed = range(len(self._memes)), list[int](), 0

        def join(row: int) -> Match:
            nonlocal indexed
            if row >= indexed:  # The copies so far, and all later memes, would only crowd it.
                indexed = row + max(LEAST_BLOCK, len(firsts) // 4)
                self._index = self._make_index([*firsts, *rows[row:indexed]])
            if not (match := next(self.find(row), None)):
                firsts.append(row)
                self._add(row)
                return row, 1.0
            # A first meme with no text matches any text, but the group must still agree on one.
            self._texts[match[0]] = self._texts[match[0]] or self._texts[row]
            return match

        found = self._match_each(rows, join)
        return {row: match for row, match in found.items() if match[0] != row}

    def match_known(self, rows: Sequence[int], labels: Sequence[object]) -> dict[int, Match]:
        """For each of `rows` that is a copy of a known meme, its match with the first such repost.

        Reposts with other `labels` than the closest one's are passed over.
        """
        firsts: dict[int, int] = {}

        def earlier(row: int) -> Match | None:
            return next(self.find(row, lambda n: n < row and labels[n] == labels[row]), None)

        def match(row: int) -> Match | None:
            if not (closest := next(self.find(row), None)):
                return None
            # Grouping all known memes would cost far more than following the few that are met.
            path = [closest[0]]
            while path[-1] not in firsts and (step := earlier(path[-1])):
                path.append(step[0])
            first = firsts.get(path[-1], path[-1])
            firsts.update(dict.fromkeys(path, first))
            return closest if first == path[0] else next(self.find(row, first.__eq__), closest)

        return self._match_each(rows, match)

    def _match_each(
        self, rows: Sequence[int], match: Callable[[int], Match | None]
    ) -> dict[int, Match]:
        """The rows' matches. Memes of one picture and one text are searched once."""
        found, seen = dict[int, Match | None](), dict[Hashable, int]()
        for row in progress_bar("finding copies", len(rows), "meme", iterable=rows, delay=1):
            twin = seen.setdefault((self._content(row), self._memes[row].text), row)
            found[row] = match(row) if twin == row else found[twin]
        return {row: own for row, own in found.items() if own}

    def _make_index(self, rows: Sequence[int]) -> PatchIndex:
        numbers = dict.fromkeys(self.sketches.numbers[[*rows]].tolist())
        order = np.array([number for number in numbers if number >= 0], int)
        return PatchIndex(self.sketches, order)

    def _add(self, row: int) -> None:
        (holders := self._holders[content := self._content(row)]).append(row)
        if len(holders) > MOST_TEXTS:
            for word in _words(self._texts[row] or ""):
                self._by_word[content, word].append(row)

    def _likely_holders(self, content: Hashable, text: str | None) -> Iterable[int]:
        holders = self._holders.get(content, [])
        if len(holders) <= MOST_TEXTS:
            return holders
        alike = sorted((self._by_word.get((content, w), []) for w in _words(text or "")), key=len)
        return dict.fromkeys([*holders[:MOST_TEXTS], *islice(chain(*alike), MOST_TEXTS)])

    def _content(self, row: int) -> Hashable:
        """A key that is equal for the same picture bytes, or the same text with no picture."""
        meme, number = self._memes[row], int(self.sketches.numbers[row])
        if number >= 0:
            return number
        return bare_text(meme.text) if meme.text and not meme.image else (row,)


def _words(text: str) -> Iterable[str]:
    """The whole text, as the rarest word of all, and its words."""
    return dict.fromkeys([bare_text(text), *split_words(text)])


def group_copies(memes: Sequence[Meme], options: Options) -> Integers:
    """A group number for each meme, counted from 0 in order of appearance. Copies share one."""
    firsts = np.arange(len(memes))
    for row, (first, _) in Matcher(memes, options).group().items():
        firsts[row] = first
    return np.unique(firsts, return_inverse=True)[1]
