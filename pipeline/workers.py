"""Ordered thread-pool maps with bounded prefetching, and progress bars."""

import io
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
WORKERS = min(_CORES, 32)
LINE_SECONDS = 30  # Between the lines of progress in a log file.


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 2 * WORKERS
) -> Generator[Result, None, None]:
    """Map in threads, in order, with at most `ahead` results pending so that memory is bounded.

    Threads suffice: they wait for a decode worker, or for a library that releases the GIL.
    """
    with ThreadPoolExecutor(WORKERS) as pool:
        yield from submit_ahead(pool, function, items, ahead)


def submit_ahead(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Generator[Result, None, None]:
    """`map_ahead` in the caller's pool. Closing it leaves none of its calls running."""
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        wait([future for future in waiting if not future.cancel()])


def in_pieces(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def progress_bar(name: str, total: int | None, unit: str, **options: Any) -> "tqdm[Any]":
    """Progress on stderr, with the time left: a bar on a terminal, and otherwise plain lines."""
    options = {"desc": name, "total": total, "unit": unit, "disable": total == 0, **options}
    if sys.stderr.isatty():
        return tqdm(mininterval=0.2, smoothing=0.05, **options)
    form = "{desc}: {n:,} of {total:,}, {remaining} left" if total else "{desc}: {n:,}"
    options |= dict.fromkeys(["delay", "mininterval", "maxinterval"], LINE_SECONDS)
    return _Lines(**options, bar_format=form, file=io.StringIO())


class _Lines(tqdm):  # type: ignore[type-arg]
    """Logs its progress, since a log file would keep every redrawing of a bar."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # Otherwise it is clearing the bar.
            log.info("%s", str(self))


def show_batches(name: str, batches: Sequence[Item]) -> Iterable[Item]:
    """Iterate over an epoch's batches, with a progress bar that is cleared at the end."""
    return progress_bar(name, len(batches), "batch", iterable=batches, leave=False)
