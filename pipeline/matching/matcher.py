"""Finding and grouping a meme's near-duplicates: search the index, align, then compare."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.matching.index import PatchIndex
from memefuse.pipeline.matching.pairs import MOST_REFUSED, find_pairs
from memefuse.pipeline.matching.sketches import Sketches
from memefuse.pipeline.matching.wording import texts_agree
from memefuse.pipeline.options import Options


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
                if texts_agree(text, self._memes[other].text)
            ]

        yield from ((other, 1.0) for other in holders(self._content(row)))
        if number < 0:
            return
        done, refused = set[int](), 0
        pairs = find_pairs(
            self.sketches, self._index, number, lambda n: n not in done and holders(n)
        )
        for other, pair in pairs:
            if (similarity := pair.similarity()) is not None:
                done.add(other)
                refused = 0
                yield from ((each, similarity) for each in holders(other))
            elif (refused := refused + 1) == MOST_REFUSED:
                return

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
            if texts_agree(text, memes[other].text):
                groups[other], text = count, text or memes[other].text
        count += 1
    return groups
