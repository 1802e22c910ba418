"""Loading memes' keypoints and thumbnails from the `sketch` stage, which needs no recipe."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.cache.keys import row_keys
from memefuse.features.sketch import KEYPOINTS, SMALLEST_SIDE, WEAK_BITS, Sketch, open_thumbnail
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import EXACT, Options, cache_root
from memefuse.pipeline.recipes import Recipe, StageRecipe
from memefuse.pipeline.stages.dispatch import open_compute
from memefuse.pipeline.stages.fingerprints import REVISED
from memefuse.pipeline.stages.inputs import Digests, failures_in
from memefuse.pipeline.stages.plan import make_plan
from memefuse.pipeline.stages.scheduler import Scheduler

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
            dataset = Dataset(STAGE, folder or Path.cwd(), tuple(memes[r] for r in rows), (), {})
            keys = self._fill(dataset, rows, options) | self._recall(absent, len(memes))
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

    def _fill(self, dataset: Dataset, rows: Sequence[int], options: Options) -> dict[int, str]:
        """The key of each row that has a sketch."""
        options, root = replace(options, device="cpu"), cache_root(options.cache)
        digests = Digests(dataset, root)

        def fill(root: Path) -> Scheduler:
            plan = make_plan(dataset, RECIPE, [STAGE], root, EXACT)
            with open_compute(options) as compute:
                scheduler = Scheduler(plan, dataset, digests, compute)
                scheduler.take_all(Scheduler.fill, Scheduler.verify)
            return scheduler

        try:
            scheduler = fill(root)
        except InputError:  # A read-only cache must give the same groups as any other.
            self._scratch = TemporaryDirectory()
            scheduler = fill(Path(self._scratch.name))
        self._store, self.is_complete = scheduler.plan.stages[STAGE].store, scheduler.is_complete
        failed = failures_in(scheduler.keys[STAGE])
        self.failures = {rows[position]: why.reason for position, why in failed.items()}
        return {rows[position]: key for position, key in scheduler.cached.keys[STAGE].items()}

    def _recall(self, digests: Sequence[str], start: int) -> dict[int, str]:
        """The keys of those pictures that the cache has, by their rows from `start` on."""
        found: dict[int, str] = {}
        for mark in ("", REVISED):
            keys = row_keys({"image": [digest + mark for digest in digests]})
            self._store.verify(keys, Sketch.details)
            missing = {*self._store.missing(keys, Sketch.details)}
            found |= {row: key for row, key in enumerate(keys, start) if key not in missing}
        self.lacking = len(digests) - len(found)
        return found

    def _read(self, column: str, kind: type, *shape: int) -> NDArray[Any]:
        if not self._keys:
            return np.empty((0, KEYPOINTS, *shape), kind)
        return np.asarray(self._store.read(self._keys, column))

    def _thumbnail(self, number: int) -> NDArray[np.uint8]:
        return open_thumbnail(self._store.read([self._keys[number]], "thumbnail")[0])
