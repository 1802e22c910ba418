"""Decoding in worker processes, so that a file which crashes or hangs a decoder fails alone.

Any thread may call these functions. All share the workers, of which at most `WORKERS` are busy.
"""

import atexit
import logging
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import length_hint
from typing import Any, TypeVar

from PIL import Image

from memefuse.pipeline.data.media.chunks import in_chunks
from memefuse.pipeline.data.media.errors import ImageError, TooLarge
from memefuse.pipeline.data.media.loader import MAX_PIXELS, decode_image, read_size
from memefuse.pipeline.data.media.picture import Picture
from memefuse.pipeline.data.media.source import Source, fetch, read_source
from memefuse.pipeline.data.media.worker import Job, Worker
from memefuse.pipeline.workers import WORKERS, map_ahead

log = logging.getLogger(__name__)

# Only half of the workers hold a picture of more pixels than this at one time.
LARGE_PIXELS = 16_000_000
PER_SCAN, BYTES_PER_SCAN = 32, 4 * 2**20  # The most that a worker is sent at a time.
_large_turns = threading.Semaphore(max(1, WORKERS // 2))
# By process id, since a fork must not use its parent's. A thread that pops a worker owns it.
_idle: dict[int, list["Worker"]] = defaultdict(list)
_turns: dict[int, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(WORKERS))

Result = TypeVar("Result")
Transform = Callable[[Image.Image], Any]  # It runs in the worker, so it must survive pickling.


def decode_pictures(
    pictures: Sequence[Picture],
    transform: Transform | None = None,
    finish: Callable[[Any], Any] = lambda result: result,
) -> list[Any]:
    """Each picture as an RGB image, after `transform` and then `finish`, or its ImageError.

    One worker decodes them all. `finish` runs in the caller's thread, while a large picture still
    holds its slot.
    """
    return _run_with_size_limit(partial(_decode, transform), pictures, finish)


def scan(
    job: Callable[[bytes, str, int], Result], sources: Iterable[Source]
) -> Iterator[tuple[Source, Result | ImageError]]:
    """Run `job(data, name, most_pixels)` on each picture, on all cores.

    Yields each fetched source with its result, in order and in constant memory.
    """

    def ask(chunk: list[Source]) -> Iterator[tuple[Source, Result | ImageError]]:
        return zip(chunk, _run_with_size_limit(partial(_scan, job), chunk), strict=True)

    start_workers(math.ceil(length_hint(sources) / PER_SCAN))
    chunks = in_chunks(map(fetch, sources), lambda source: source, PER_SCAN, BYTES_PER_SCAN)
    for results in map_ahead(ask, chunks):
        yield from results


def read_sizes(pictures: Sequence[Picture]) -> list[tuple[int, int] | ImageError]:
    """Each picture's width and height as it is stored, from its header alone."""
    return run_in_worker(_size, pictures)


def decode_in_worker(data: bytes, name: str, side: int | None = None) -> Image.Image:
    """Run `decode_image` in a worker. With `side`, shrink the result to fit that square."""
    shrink = partial(_shrink, side) if side else None
    result: Image.Image | ImageError = decode_pictures([Picture.from_bytes(data, name)], shrink)[0]
    if isinstance(result, ImageError):
        raise result
    return result


def start_workers(count: int) -> None:
    """Have `count` idle workers ready. It is best to fork them before other threads are busy."""
    idle = _idle[os.getpid()]
    for _ in range(wanted := min(count, WORKERS)):
        with _turns[os.getpid()]:  # Or each of many threads would start its own.
            if len(idle) < wanted:
                idle.append(Worker())


@atexit.register
def stop_workers() -> None:
    """Stop the idle workers. A fork keeps alive all the memory that its parent had."""
    while worker := _pop_idle():
        worker.stop()


def run_in_worker(job: Job, items: Sequence[object]) -> list[Any]:
    """`job(item)` or an ImageError for each item. If the worker dies, each is retried alone."""
    with _turns[os.getpid()]:
        worker = _pop_idle() or Worker()
        if (results := worker.ask(job, items)) is None:
            log.warning("a decode worker died, and a new one tries its work again, piece by piece")
            results = []
            for item in items:
                worker = worker if worker.status is None else Worker()
                results += worker.ask(job, [item]) or [worker.crash_error()]
        if worker.status is None:
            _idle[os.getpid()].append(worker)
    return results


def _run_with_size_limit(
    job: Callable[[int, Any], Any],
    pictures: Sequence[object],
    finish: Callable[[Any], Any] = lambda result: result,
) -> list[Any]:
    """Run `job(most_pixels, picture)`. Large pictures are retried singly, in limited slots."""

    def ask(some: Sequence[object], most_pixels: int) -> list[Any]:
        results = run_in_worker(partial(job, most_pixels), some)
        return [each if isinstance(each, ImageError) else finish(each) for each in results]

    results = ask(pictures, LARGE_PIXELS)
    for index, picture in enumerate(pictures):
        if isinstance(results[index], TooLarge):
            with _large_turns:
                [results[index]] = ask([picture], MAX_PIXELS)
    return results


def _pop_idle() -> "Worker | None":
    try:  # With no lock, since the garbage collector may call `stop_workers` at any point.
        return _idle[os.getpid()].pop()
    except IndexError:
        return None


def _decode(transform: Transform | None, most_pixels: int, picture: Picture) -> Any:
    image = decode_image(picture.read(), picture.name, most_pixels)
    image.info.clear()
    # Return a plain image, since a format's own subclass pickles parts of its file too.
    return transform(image) if transform else image.copy()


def _scan(job: Callable[[bytes, str, int], Any], most_pixels: int, source: Source) -> Any:
    return job(read_source(source), str(source), most_pixels)


def _size(picture: Picture) -> tuple[int, int]:
    return read_size(picture.read())


def _shrink(side: int, image: Image.Image) -> Image.Image:
    image.thumbnail((side, side))
    return image.copy()
