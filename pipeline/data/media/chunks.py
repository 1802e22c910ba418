"""Splitting a stream of pictures into chunks, so that memory does not grow with the dataset."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from memefuse.pipeline.data.media.source import InMemory, Source

CHUNK_BYTES = 64 * 2**20

Item = TypeVar("Item")


def take_chunk(
    items: Iterator[Item],
    source_of: Callable[[Item], Source | None],
    most: int,
    most_bytes: int | None = None,
) -> list[Item]:
    """The next `most` items, or fewer once their in-memory pictures reach `most_bytes`."""
    chunk, room = [], most_bytes or CHUNK_BYTES
    for item in islice(items, most):
        chunk.append(item)
        room -= source.size if isinstance(source := source_of(item), InMemory) else 0
        if room <= 0:
            break
    return chunk


def in_chunks(
    items: Iterable[Item],
    source_of: Callable[[Item], Source | None],
    most: int,
    most_bytes: int | None = None,
) -> Iterator[list[Item]]:
    return iter(partial(take_chunk, iter(items), source_of, most, most_bytes), [])
