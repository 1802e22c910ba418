"""Loading memes' keypoints and thumbnails from the `sketch` stage, which needs no recipe."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.cache.keys import row_keys
from memefuse.features.sketch import KEYPOINTS, SMALLEST_SIDE, WEAK_BITS, Sketch, open_thumbnail
from memefuse.pipeline.data import Meme
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import EXACT, Options, cache_root
from memefuse.pipeline.recipes import Recipe, StageRecipe
from memefuse.pipeline.stages.cached import run_cached
from memefuse.pipeline.stages.distribute import open_compute
from memefuse.pipeline.stages.encoders import Encoders
from memefuse.pipeline.stages.keys import REVISED, HashedMemes, failures_in
from memefuse.pipeline.stages.plan import make_plan

STAGE = "sketch"
RECIPE = Recipe([STAGE], {STAGE: StageRecipe(STAGE, Sketch(), (), Path())}, {})
THUMBNAILS_HELD = 256


class Sketches:
    """The sketches of some memes, computed if they are not cached. A row indexes `memes`.

    Further rows follow for the pictures with the digests `absent`, which only the cache can give.
    Pictures with the same bytes share a number, which indexes `points`, `codes` and `weak_bits`.
    """

    def __init__(
        self,
        memes: Sequence[Meme],
        options: Options,
        folder: Path | None = None,
        absent: Sequence[str] = (),
    ) -> None:
        rows = [row for row, meme in enumerate(memes) if meme.image]
        # By row. -1 for no picture, or an unreadable one.
        self.numbers = np.full(len(memes) + len(absent), -1)
        self.failures: dict[int, str] = {}
        self.is_complete = True  # Whether another try would fail on the same pictures.
        self.lacking = 0  # How many of the `absent` the cache has no sketch of.
        keys: dict[int, str] = {}
        if rows:
            keys = self._fill([memes[row] for row in rows], rows, options, folder or Path.cwd())
            keys |= self._recall(absent, len(memes))
        self._keys = sorted({*keys.values()})  # So that no search depends on the memes' order.
        numbers = {key: number for number, key in enumerate(self._keys)}
        self.numbers[[*keys]] = [numbers[key] for key in keys.values()]
        self.points = self._read("points", np.float16, 3)
        self.codes = self._read("codes", np.uint64)
        self.weak_bits = self._read("weak_bits", np.uint8, WEAK_BITS)
        self.used = self.points[..., 2].view(np.uint16) > 0
        # Keypoints that all lie within so small a square are an icon's, which older rows have.
        self.used &= self.points[..., :2].max((1, 2), initial=0)[:, None] >= SMALLEST_SIDE
        self.thumbnail = lru_cache(THUMBNAILS_HELD)(self._thumbnail)

    def _fill(
        self, memes: Sequence[Meme], rows: Sequence[int], options: Options, folder: Path
    ) -> dict[int, str]:
        """The key of each row that has a sketch."""
        options, root = replace(options, device="cpu"), cache_root(options.cache)
        hashed = HashedMemes(memes, (root, folder))
        with open_compute(options) as compute:
            plan = make_plan(None, RECIPE, [STAGE], root, EXACT, one_view=True)
            try:
                output = run_cached(plan, hashed, compute).outputs[STAGE]
            except InputError:  # A read-only cache must give the same groups as any other.
                output = run_cached(plan, hashed, Encoders(options).in_memory).outputs[STAGE]
        self._rows = output.rows
        self.is_complete = output.work.failures.keys() <= output.stage.store.failures.keys()
        self.failures = {rows[at]: why.reason for at, why in failures_in(output.keys).items()}
        return {rows[at]: key for at, key in enumerate(output.keys) if isinstance(key, str)}

    def _recall(self, digests: Sequence[str], start: int) -> dict[int, str]:
        """The keys of those pictures that the cache has, by their rows from `start` on."""
        found: dict[int, str] = {}
        for mark in ("", REVISED):
            keys = row_keys({"image": [digest + mark for digest in digests]})
            missing = {*self._rows.lacking(keys, Sketch.details)}
            found |= {row: key for row, key in enumerate(keys, start) if key not in missing}
        self.lacking = len(digests) - len(found)
        return found

    def _read(self, column: str, kind: type, *shape: int) -> NDArray[Any]:
        if not self._keys:
            return np.empty((0, KEYPOINTS, *shape), kind)
        return np.asarray(self._rows.read(self._keys, column))

    def _thumbnail(self, number: int) -> NDArray[np.uint8]:
        return open_thumbnail(self._rows.read([self._keys[number]], "thumbnail")[0])
