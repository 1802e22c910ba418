"""The judged memes of `--known`, which are read again in the background when their files change."""

import logging
import os
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from PIL import Image

from memefuse.cache import CacheError
from memefuse.cache.memo import stamp_of
from memefuse.pipeline.data import Meme, read_dataset
from memefuse.pipeline.data.reader import is_dataset_file, read_dataset_file
from memefuse.pipeline.data.sources import DATASET_SUFFIXES
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.matching import KnownMemes, Sketched
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import expand
from memefuse.pipeline.predicting.prediction import as_meme
from memefuse.pipeline.stages.encoders import Encoders
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.posts import Posts

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0

Copies = list[dict[str, Any]]


@dataclass(frozen=True)
class _Judged:
    """One reading of the files."""

    ids: Sequence[str]
    labels: Sequence[int | None]
    classes: Sequence[str]
    index: KnownMemes

    def describe(self, row: int, similarity: float) -> dict[str, Any]:
        name = None if (label := self.labels[row]) is None else self.classes[label]
        described = {"id": self.ids[row], "label": label, "label_name": name}
        return described | {"similarity": round(similarity, 4)}


class WatchedMemes:
    """Finds the judged memes that uploads copy. It follows the files within a `with` block.

    Attributes:
        is_stale: Whether the files could not be read last time, so that an earlier reading serves.
    """

    def __init__(self, path: str | Path, options: Options) -> None:
        if path == "":
            raise InputError("--known is empty. Name a dataset, or a folder of decision files.")
        self._path, self._options = expand(path).absolute(), replace(options, device="cpu")
        self._encoders, self._closed = Encoders(self._options), threading.Event()
        self._stamps, self.is_stale = _stamp(_watched_files(self._path)), False
        self._judged = self._read()
        self.find([as_meme(Image.effect_mandelbrot((256, 256), (-2, -1, 1, 1), 50), 0)])  # Warm up.

    def __enter__(self) -> Self:
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    @property
    def count(self) -> int:
        return len(self._judged.ids)

    def find(self, uploads: Sequence[Meme]) -> list[Copies | None]:
        """The judged memes that each upload copies, or None if it could not be sought."""
        judged, new = self._judged, Sketched(uploads, self._options, encoders=self._encoders)
        try:
            found = judged.index.match(new)
        except (CacheError, KeyError, OSError):  # `cache forget` or `prune` has taken a thumbnail.
            log.warning("the cache has lost some known memes, so they are read again")
            self._stamps = {self._path: "lost"}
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
            if _stamp(self._stamps) != self._stamps:
                try:
                    self._stamps = _stamp(self._stamps)  # In case the next line fails.
                    self._stamps = _stamp(_watched_files(self._path))
                    self._judged, self.is_stale = self._read(), False
                except Exception as error:  # Such as a file that is half written.
                    log.warning("--known: the earlier memes serve until this is mended: %s", error)
                    self.is_stale = True
            # Files that never rest must not take more than half of this thread's time.
            pause = max(POLL_SECONDS, time.monotonic() - start)

    def _read(self) -> _Judged:
        memes, classes, options = list[Meme](), tuple[str, ...](), self._options
        if not self._path.is_dir() or any(self._path.glob("[!.]*")):  # A team starts with none.
            dataset = read_dataset(self._path)
            posts = Posts(recipe_for(options).ocr, cache_root(options.cache), options)
            # Beside labelled memes, one with no label awaits its verdict.
            labelled = [meme for meme in dataset.memes if meme.label is not None]
            memes, classes = [*map(posts.separate, labelled or dataset.memes)], dataset.classes
        known, labels = Sketched(memes, options, self._path), [meme.label for meme in memes]
        if failures := [f"{memes[row].id}: {why}" for row, why in known.sketches.failures.items()]:
            if len(failures) == len(memes):
                raise InputError(f"no known meme could be read. The first, {failures[0]}.")
            log.warning("known memes that failed: %d. The first, %s", len(failures), failures[0])
        index = KnownMemes(known, labels)
        log.info("Known memes: %d", len(memes))
        return _Judged([meme.id for meme in memes], labels, classes, index)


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
