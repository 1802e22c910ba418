"""Following the files of `--known`, which are read again in the background when they change."""

import logging
import os
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from PIL import Image

from memefuse.cache import CacheError, memo
from memefuse.cache.memo import stamp_of
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.reader import is_dataset_file, read_dataset_file
from memefuse.pipeline.data.sources import DATASET_SUFFIXES
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.matching import SketchedMemes
from memefuse.pipeline.options import Options
from memefuse.pipeline.paths import expand
from memefuse.pipeline.predicting.prediction import as_meme
from memefuse.pipeline.serving.judged import index_judged
from memefuse.pipeline.stages.encoders import Encoders

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0

Copies = list[dict[str, Any]]


class WatchedMemes:
    """Finds the judged memes that uploads copy. It follows the files within a `with` block.

    Attributes:
        is_stale: Whether the files could not be read last time, so that an earlier reading serves.
    """

    def __init__(self, path: str | Path, options: Options) -> None:
        if path == "":
            raise InputError("--known is empty. Name a dataset, or a folder of decision files.")
        self._path, self._options = expand(path).absolute(), replace(options, device="cpu")
        self._encoders = Encoders(self._options)
        self._closed, self._is_lost = threading.Event(), threading.Event()
        self._stamps, self.is_stale = _stamp(_watched_files(self._path)), False
        self._judged = index_judged(self._path, self._options)
        self.find([as_meme(Image.effect_mandelbrot((256, 256), (-2, -1, 1, 1), 50), 0)])  # Warm up.

    def __enter__(self) -> Self:
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    @property
    def count(self) -> int:
        return self._judged.count

    def find(self, uploads: Sequence[Meme]) -> list[Copies | None]:
        """The judged memes that each upload copies, or None if it could not be sought."""
        judged, new = self._judged, SketchedMemes(uploads, self._options, encoders=self._encoders)
        try:
            found = judged.index.match(new)
        except (CacheError, KeyError, OSError):  # `cache forget` or `prune` has taken a thumbnail.
            log.warning("the cache has lost some known memes, so they are read again")
            self._is_lost.set()
            return [None] * len(uploads)
        return [
            None
            if row in new.sketches.failures
            else [judged.describe(*m) for m in found.get(row, ())]
            for row in range(len(uploads))
        ]

    def _follow(self) -> None:
        pause = POLL_SECONDS
        while not self._closed.wait(pause):
            start = time.monotonic()
            if self._is_lost.is_set() or _stamp(self._stamps) != self._stamps:
                self._read_again()
            # Files that never rest must not take more than half of this thread's time.
            pause = max(POLL_SECONDS, time.monotonic() - start - memo.SETTLED_SECONDS)

    def _read_again(self) -> None:
        self._is_lost.clear()
        try:
            self._stamps = _stamp(self._stamps)  # In case the next line fails.
            self._stamps = _stamp(_watched_files(self._path))
            # The cache remembers no younger file, and could not recall it once it is deleted.
            if not self._closed.wait(memo.SETTLED_SECONDS):
                self._judged, self.is_stale = index_judged(self._path, self._options), False
        except Exception as error:  # Such as a file that is half written.
            log.warning("--known: the earlier memes serve until this is mended: %s", error)
            self.is_stale = True


def _watched_files(path: Path) -> list[Path]:
    """A dataset's tables, and its folders, which change when a file is added or removed."""
    if is_dataset_file(path):
        return [path, *_watched_files(read_dataset_file(path)["path"])]
    found = [path]
    for folder, _, names in os.walk(path):
        tables = (name for name in names if name.lower().endswith(DATASET_SUFFIXES))
        found += [Path(folder), *(Path(folder, name) for name in tables)]
    return found


def _stamp(paths: Iterable[Path]) -> dict[Path, str | None]:
    stamps: dict[Path, str | None] = dict.fromkeys(paths)
    for path in stamps:
        with suppress(OSError):
            stamps[path] = stamp_of(path.stat())
    return stamps
