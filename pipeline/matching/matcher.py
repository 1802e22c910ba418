"""Finding and grouping a meme's near-duplicates: search the index, align, then compare."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.matching.alignment import Placement, overlay, place
from memefuse.pipeline.matching.comparison import compare
from memefuse.pipeline.matching.framing import differs_only_by_frame
from memefuse.pipeline.matching.index import PatchIndex
from memefuse.pipeline.matching.sketches import Sketches
from memefuse.pipeline.matching.wording import same_words
from memefuse.pipeline.options import Options

# A search ends after this many consecutive candidates that fail to align, or fail the comparison.
MOST_UNALIGNED, MOST_REFUSED = 12, 6
MOST_CANDIDATES = 2000


class Matcher:
    """Finds the near-duplicates of any of `memes` among the rows `known`, by default all.

    The cache memoises the pictures' digests under `folder`, such as their dataset's.
    """

    def __init__(
        self,
        memes: Sequence[Meme],
        options: Options,
        known: Iterable[int] | None = None,
        folder: Path | None = None,
    ) -> None:
        self._memes = memes
        self.sketches = sketches = Sketches(memes, options, folder)
        self._holders: dict[Hashable, list[int]] = defaultdict(list)
        indexed = np.zeros(len(sketches.codes) + 1, bool)  # The last stands for no picture.
        for row in range(len(memes)) if known is None else known:
            self._holders[self._content(row)].append(row)
            indexed[sketches.numbers[row]] = True
        self._index = PatchIndex(sketches.codes, sketches.used & indexed[:-1, None])

    def find(
        self, row: int, wanted: Callable[[int], bool] = lambda _: True
    ) -> Iterator[tuple[int, float]]:
        """Yield each other `wanted` row that is a copy of `row`, with a similarity up to 1."""
        text, number = self._memes[row].text, int(self.sketches.numbers[row])

        def holders(content: Hashable) -> list[int]:
            return [
                other
                for other in self._holders.get(content, ())
                if other != row and wanted(other)
                if not (text and (theirs := self._memes[other].text)) or same_words(text, theirs)
            ]

        yield from ((other, 1.0) for other in holders(self._content(row)))
        if number < 0:
            return
        sketches, done, unaligned, refused = self.sketches, {number}, 0, 0
        used = sketches.used[number]
        points, codes = sketches.points[number, used], sketches.codes[number, used]
        candidates = self._index.search(codes, sketches.weak_bits[number, used])
        for other, mirrored in islice(candidates, MOST_CANDIDATES):
            if unaligned == MOST_UNALIGNED or refused == MOST_REFUSED:
                return
            if other in done or not (rows := holders(other)):
                continue
            theirs = other, sketches.used[other]
            found = place(points, codes, sketches.points[theirs], sketches.codes[theirs], mirrored)
            if found is None:
                unaligned += 1
                continue
            if (similarity := self._similarity(number, other, found, mirrored)) is None:
                refused += 1
                continue
            done.add(other)
            unaligned = refused = 0
            yield from ((each, similarity) for each in rows)

    def _similarity(self, one: int, other: int, found: Placement, mirrored: bool) -> float | None:
        first, second = map(self.sketches.thumbnail, (one, other))
        if mirrored:
            first = first[:, ::-1]
            found = found._replace(shift=found.shift - [found.scale * first.shape[1], 0])
        both = differs_only_by_frame(first, second, found) and overlay(first, second, found)
        return compare(both) if both else None

    def _content(self, row: int) -> Hashable:
        """A key that is equal for the same picture bytes, or the same text with no picture."""
        meme, number = self._memes[row], int(self.sketches.numbers[row])
        if number >= 0:
            return number
        return bare_text(meme.text) if meme.text and not meme.image else (row,)


def group_copies(memes: Sequence[Meme], options: Options) -> Integers:
    """A group number for each meme, counted from 0 in order of appearance. Copies share one.

    Each member is a copy of its group's first meme. Copies of copies are not followed, since a
    bare template could then join two captions.
    """
    matcher, groups, count = Matcher(memes, options), np.full(len(memes), -1), 0
    for row, meme in enumerate(memes):
        if groups[row] >= 0:
            continue
        groups[row], text = count, meme.text
        for other, _ in matcher.find(row, lambda other: groups[other] < 0):
            # A first meme with no text matches any text, but the group must still agree on one.
            if not (text and (theirs := memes[other].text)) or same_words(text, theirs):
                groups[other], text = count, text or memes[other].text
        count += 1
    return groups
