"""Loading memes' keypoints and thumbnails from the `sketch` stage, which needs no recipe."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.features.sketch import KEYPOINTS, WEAK_BITS, Sketch, open_thumbnail
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.options import EXACT, Options, cache_root
from memefuse.pipeline.recipes import Recipe, StageRecipe
from memefuse.pipeline.stages.dispatch import open_compute
from memefuse.pipeline.stages.inputs import Digests, failures_in
from memefuse.pipeline.stages.plan import make_plan
from memefuse.pipeline.stages.scheduler import Scheduler

STAGE = "sketch"
RECIPE = Recipe([STAGE], {STAGE: StageRecipe(STAGE, Sketch(), (), Path())}, {})
THUMBNAILS_HELD = 256


class Sketches:
    """The sketches of some memes, computed if they are not cached. A row indexes `memes`.

    Pictures with the same bytes share a number, which indexes `points`, `codes` and `weak_bits`.
    """

    def __init__(self, memes: Sequence[Meme], options: Options, folder: Path | None = None) -> None:
        rows = [row for row, meme in enumerate(memes) if meme.image]
        self.numbers = np.full(len(memes), -1)  # By row. -1 for no picture, or an unreadable one.
        self.failures: dict[int, str] = {}
        self._keys: list[str] = []
        if rows:
            dataset = Dataset(STAGE, folder or Path.cwd(), tuple(memes[r] for r in rows), (), {})
            self._fill(dataset, rows, replace(options, device="cpu"))
        self.points = self._read("points", np.float16, 3)
        self.codes = self._read("codes", np.uint64)
        self.weak_bits = self._read("weak_bits", np.uint8, WEAK_BITS)
        self.used = self.points[..., 2].view(np.uint16) > 0
        self.thumbnail = lru_cache(THUMBNAILS_HELD)(self._thumbnail)

    def _fill(self, dataset: Dataset, rows: Sequence[int], options: Options) -> None:
        root = cache_root(options.cache)
        plan = make_plan(dataset, RECIPE, [STAGE], root, EXACT)
        with open_compute(options) as compute:
            scheduler = Scheduler(plan, dataset, Digests(dataset, root), compute)
            scheduler.take_all(Scheduler.fill, Scheduler.verify)
        self._store = plan.stages[STAGE].store
        numbers: dict[str, int] = {}
        for position, key in scheduler.cached.keys[STAGE].items():
            self.numbers[rows[position]] = numbers.setdefault(key, len(numbers))
        self._keys = list(numbers)
        failed = failures_in(scheduler.keys[STAGE])
        self.failures = {rows[position]: why.reason for position, why in failed.items()}

    def _read(self, column: str, kind: type, *shape: int) -> NDArray[Any]:
        if not self._keys:
            return np.empty((0, KEYPOINTS, *shape), kind)
        return np.asarray(self._store.read(self._keys, column))

    def _thumbnail(self, number: int) -> NDArray[np.uint8]:
        return open_thumbnail(self._store.read([self._keys[number]], "thumbnail")[0])
