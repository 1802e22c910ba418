"""Loading memes' keypoints and thumbnails from the `sketch` stage, which needs no recipe."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.cache.keys import row_keys
from memefuse.features.sketch import (
    KEYPOINTS,
    SMALLEST_SIDE,
    WEAK_BITS,
    Sketch,
    make_thumbnail,
    open_thumbnail,
)
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.media.decoders import decode_pictures
from memefuse.pipeline.data.media.parts import MOST_BRIEF_FRAMES, WHOLE, Part
from memefuse.pipeline.data.media.source import ImageError, Picture, fetch
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import AUTO, Options, cache_root
from memefuse.pipeline.recipes import Recipe, StageRecipe
from memefuse.pipeline.stages.cached import run_cached
from memefuse.pipeline.stages.distribute import open_compute
from memefuse.pipeline.stages.encoders import Encoders
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.job import Rows
from memefuse.pipeline.stages.keys import REVISED, TALL, HashedMemes, remembered_parts
from memefuse.pipeline.stages.plan import make_plan
from memefuse.pipeline.stages.run import run

STAGE = "sketch"
RECIPE = Recipe([STAGE], {STAGE: StageRecipe(STAGE, Sketch(), (), Path())}, {})
THUMBNAILS_HELD = 256
FLASH = 0.25  # A frame with less of the greatest weight, such as a cover, is no part of the meme.

Views = dict[Part, str]  # The row key of each part of a picture, its first part first.


class Sketches:
    """The sketches of some memes, computed if they are not cached. A row indexes `memes`.

    Further rows follow for the pictures with the digests `absent`, which only the cache can give.
    Each view has a number, which indexes `keys`, `points`, `codes` and `weak_bits`. A picture goes
    by the number of its first view, and so pictures with the same bytes share one.

    With `encoders`, those compute the sketches in memory, and the cache is not used.
    """

    def __init__(
        self,
        memes: Sequence[Meme],
        options: Options,
        folder: Path | None = None,
        absent: Sequence[str] = (),
        encoders: Encoders | None = None,
    ) -> None:
        rows = [row for row, meme in enumerate(memes) if meme.image]
        # By row. -1 for no picture, or an unreadable one.
        self.numbers = np.full(len(memes) + len(absent), -1)
        self.failures: dict[int, str] = {}
        self.is_complete = True  # Whether another try would fail on the same pictures.
        self.lacking = 0  # How many of the `absent` the cache has no sketch of.
        self._pictures: dict[int, Picture] = {}  # By row, those with parts.
        found: dict[int, Views] = {}
        self._rows = Rows()
        if rows or absent:
            root = cache_root(options.cache)
            memo = None if encoders else (root, folder or Path.cwd())
            hashed = HashedMemes([memes[row] for row in rows], memo)
            found = self._take(_compute(hashed, options, encoders), hashed, rows)
            found |= self._recall(absent, len(memes), root) if absent else {}
        # Sorted, so that no search depends on the memes' order.
        self.keys = sorted({key for views in found.values() for key in views.values()})
        numbers = {key: number for number, key in enumerate(self.keys)}
        self.numbers[[*found]] = [numbers[next(iter(own.values()))] for own in found.values()]
        self._parts: dict[int, dict[int, Part]] = {}
        self.panels = set[int]()
        self._clips: dict[int, Picture | None] = {}
        for row, views in found.items():
            if len(views) > 1:
                parts = {numbers[key]: part for part, key in views.items()}
                self.numbers[row] = self._add_parts(parts, self._pictures.get(row))
        self.points = self._read("points", np.float16, 3)
        self.codes = self._read("codes", np.uint64)
        self.weak_bits = self._read("weak_bits", np.uint8, WEAK_BITS)
        self.used = self.points[..., 2].view(np.uint16) > 0
        # Keypoints that all lie within so small a square are an icon's, which older rows have.
        self.used &= self.points[..., :2].max((1, 2), initial=0)[:, None] >= SMALLEST_SIDE
        # Not a method, since that cycle would keep the pictures in memory until a collection.
        self.thumbnail = lru_cache(THUMBNAILS_HELD)(partial(_thumbnail, self._rows, self.keys))

    def views(self, number: int) -> list[int]:
        """A picture's frames, and then their panels."""
        return [*self._parts.get(number, [number])]

    def frames(self, number: int) -> dict[int, int]:
        """A picture's frames, each with its place in the file. A still has one."""
        parts = self._parts.get(number, {number: WHOLE})
        return {view: part.frame or 0 for view, part in parts.items() if not part.box}

    def is_clip(self, number: int) -> bool:
        """Whether its frames are only a sample of a film's."""
        return number in self._clips

    def frame_at(self, number: int, place: int) -> NDArray[np.uint8] | None:
        """The thumbnail of any frame of a clip. None if it has no such frame, or no file."""
        if sampled := [view for view, own in self.frames(number).items() if own == place]:
            return self.thumbnail(sampled[0])
        if place < 0 or not (clip := self._clips[number]):
            return None
        frame = replace(clip, source=fetch(clip.source), part=Part(place))
        [found] = decode_pictures([frame], make_thumbnail)
        return None if isinstance(found, ImageError) else open_thumbnail(found)

    def has_parts(self, number: int) -> bool:
        return len(self._parts.get(number, ())) > 1

    def _add_parts(self, parts: dict[int, Part], picture: Picture | None) -> int:
        """Keep the views of a picture that count, and return the number that it goes by."""
        least = FLASH * max(part.weight for part in parts.values())
        kept = {view: part for view, part in parts.items() if part.weight >= least}
        places, first = {part.frame or 0 for part in parts.values()}, next(iter(kept))
        if MOST_BRIEF_FRAMES <= len(places) <= max(places):
            first = min(kept, key=lambda view: kept[view].frame or 0)  # Samples start alike.
            self._clips[first] = picture
        self._parts[first] = kept
        self.panels.update(view for view, part in kept.items() if part.box)
        return first

    def _take(self, done: Extraction, hashed: HashedMemes, rows: Sequence[int]) -> dict[int, Views]:
        """The views of each row that has sketches."""
        output, found = done.outputs[STAGE], defaultdict[int, Views](dict)
        self._rows = output.rows
        self.is_complete = all(key in output.stage.store.failures for key in output.work.failures)
        self.failures = {rows[at]: reason for at, reason in output.failures.items()}
        for at in hashed.parts:
            if source := hashed.memes[at].image:
                self._pictures[rows[at]] = Picture(str(source), str(hashed.image[at]), source)
        for at, (owner, key) in enumerate(zip(output.owners, output.keys, strict=True)):
            if rows[owner] not in self.failures:
                found[rows[owner]][done.views[at].part if at in done.views else WHOLE] = str(key)
        return found

    def _recall(self, digests: Sequence[str], start: int, root: Path) -> dict[int, Views]:
        """The views of those pictures that the cache has, by their rows from `start` on."""
        parts, rows = remembered_parts(root), [*enumerate(digests, start)]
        asked = [(row, {WHOLE: digest + mark}) for mark in ("", REVISED) for row, digest in rows]
        asked += [(row, parts[digest].fingerprints) for row, digest in rows if digest in parts]
        prints = [each.removesuffix(TALL) for _, views in asked for each in views.values()]
        keys = iter(every := row_keys({"image": prints}))
        missing = {*self._rows.lacking(every, Sketch.details)}
        keyed = ((row, {part: next(keys) for part in views}) for row, views in asked)
        found = {row: views for row, views in keyed if missing.isdisjoint(views.values())}
        self.lacking = len(digests) - len(found)
        return found

    def _read(self, column: str, kind: type, *shape: int) -> NDArray[Any]:
        if not self.keys:
            return np.empty((0, KEYPOINTS, *shape), kind)
        return np.asarray(self._rows.read(self.keys, column))


def _thumbnail(rows: Rows, keys: Sequence[str], number: int) -> NDArray[np.uint8]:
    return open_thumbnail(rows.read([keys[number]], "thumbnail")[0])


def _compute(hashed: HashedMemes, options: Options, encoders: Encoders | None) -> Extraction:
    plan = make_plan(None, RECIPE, [STAGE], cache_root(options.cache), AUTO)
    if encoders:
        return run(plan, hashed, encoders.in_memory)
    with open_compute(options := replace(options, device="cpu")) as compute:
        try:
            return run_cached(plan, hashed, compute)
        except InputError:  # A read-only cache must give the same groups as any other.
            return run_cached(plan, hashed, Encoders(options).in_memory)
