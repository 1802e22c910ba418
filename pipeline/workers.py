"""Working ahead in threads, with progress shown."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_WORKERS = 8


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Generator[Result, None, None]:
    """Results in order, with at most `ahead` of them waiting, so that memory stays flat.

    Threads will do: they wait for a decode worker, and Pillow and torch release the GIL to scale.
    """
    pool = ThreadPoolExecutor(min(MOST_WORKERS, os.cpu_count() or 1))
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def progress_bar(name: str, total: int | None, unit: str, **options: Any) -> "tqdm[Any]":
    """A bar on stderr with rate and time left. In a log file it is redrawn seldom."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(desc=name, total=total, unit=unit, mininterval=interval, smoothing=0.05, **options)


def show_batches(name: str, batches: Sequence[Item]) -> Iterable[Item]:
    """An epoch's batches, under a bar that goes when the epoch ends."""
    return progress_bar(name, len(batches), "batch", iterable=batches, leave=False)
