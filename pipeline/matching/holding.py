"""Finding the pictures that one holds: those whose every frame is among its frames or panels.

A panel is never sought in another picture, since unlike memes share a template's panel or an app's
chrome. So a screenshot holds a meme, and the meme does not hold the screenshot.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from memefuse.pipeline.matching.comparison import Pair
from memefuse.pipeline.matching.index import MOST_REFUSED, PatchIndex, align
from memefuse.pipeline.matching.sketches import Sketches


def find_held(
    index: PatchIndex, new: Sketches, number: int, wanted: Callable[[int], bool], mutual: bool
) -> Iterator[tuple[int, float]]:
    """Yield the `wanted` pictures that the picture `number` of `new` holds, each with a similarity.

    If `mutual`, only those that hold it in turn, and so are its plain copies.
    """
    known, done = index.sketches, {new.keys[number]}
    for view in new.frames(number) if mutual else new.views(number):
        refused = 0
        for other, pair in index.pairs(
            new, view, lambda n: known.keys[n] not in done and wanted(n)
        ):
            if (similarity := pair.similarity()) is not None:
                done.add(known.keys[other])
                if holds(new, number, known, other, view, pair, mutual):
                    refused = 0
                    yield other, similarity
                    continue
            if (refused := refused + 1) == MOST_REFUSED:
                break


def holds(
    new: Sketches, number: int, known: Sketches, other: int, view: int, pair: Pair, mutual: bool
) -> bool:
    """Whether a picture holds all of `other`, given its `view` and that one's first as a `pair`."""
    own, theirs = new.frames(number), known.frames(other)

    @cache
    def is_copy(a: int, b: int) -> bool:
        if (a, b) == (view, other):
            return True
        found = align(new, a, known, b, pair.orientation)
        return found is not None and found.similarity() is not None

    def is_copy_at(place: int) -> bool:
        a, b = new.frame_at(number, place + lag), known.frame_at(other, place)
        if a is None or b is None:
            return False
        return replace(pair, first=pair.orientation.picture(a), second=b).similarity() is not None

    # Two samples of one clip differ, so each frame is sought at its own place in the other.
    if new.is_clip(number) and known.is_clip(other) and view in own:
        lag = own[view] - theirs[other]
        places = {*theirs.values(), *(place - lag for place in own.values() if mutual)}
        if all(map(is_copy_at, places)):
            return True
    views = own if mutual else new.views(number)
    return all(any(is_copy(a, b) for a in views) for b in theirs) and (
        not mutual or all(any(is_copy(a, b) for b in theirs) for a in own)
    )
