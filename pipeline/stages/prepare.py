"""Preprocessing memes ahead of the model, sorted by length or shape so that they batch well."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from memefuse.features import Encoder, Inputs, ModelError
from memefuse.features.base import PreparePicture
from memefuse.pipeline.data.media.chunks import in_chunks
from memefuse.pipeline.data.media.decoders import decode_pictures, read_sizes, start_workers
from memefuse.pipeline.data.media.errors import ImageError, TransientError
from memefuse.pipeline.data.media.picture import Picture
from memefuse.pipeline.stages.inputs import Item, read_upstream
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.workers import WORKERS, in_pieces, map_ahead

PER_TASK = 16  # Memes that a worker takes at a time, where their inputs are small.
# Pictures are sorted by shape in chunks of this many. Later stages read the rows in dataset order,
# which is slow if they are spread over too many shards.
SORTED_TOGETHER = 16_384

Task = list[tuple[Item, Inputs]]  # Each with what it gets from earlier stages.
Prepared = list[tuple[str, Any | ImageError]]  # Each key with the model's input.


def prepare_ahead(
    stage: Stage, encoder: Encoder, items: Sequence[Item], batch_size: int
) -> Generator[Prepared, None, None]:
    """Yield model inputs, a few memes at a time. The order depends only on the items."""
    if "image" in stage.extractor.reads:
        start_workers(len(items))
    is_whole = "image" in stage.extractor.reads and not isinstance(encoder.prepare, PreparePicture)
    size = 1 if is_whole else min(PER_TASK, batch_size, math.ceil(len(items) / WORKERS))
    ahead = max(2 * WORKERS, 2 * batch_size // size)
    for chunk in _sorted_chunks(encoder, items):
        tasks = _tasks(stage, chunk, size)
        with closing(map_ahead(partial(_prepare, encoder), tasks, ahead)) as prepared:
            yield from prepared


def _sorted_chunks(encoder: Encoder, items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    fetched = map(Item.fetched, items)  # Before sorting, since a table is read from front to back.
    if length := encoder.length:
        # Longest first, so that a batch too large for the device shows at once.
        for chunk in in_chunks(fetched, Item.source, len(items)):
            yield sorted(chunk, key=lambda item: -length({"text": item.text}))
    elif isinstance(encoder.prepare, PreparePicture) and encoder.prepare.by_shape:
        yield from map(_by_shape, in_chunks(fetched, Item.source, SORTED_TOGETHER))
    else:
        yield items


def _by_shape(items: Sequence[Item]) -> list[Item]:
    """Sort by aspect ratio, since pictures of similar ratio are resized to the same shape."""
    pieces = map_ahead(read_sizes, in_pieces(_pictures(items), 4 * PER_TASK))
    sizes = (size for piece in pieces for size in piece)
    ratios = [size[0] / max(1, size[1]) if isinstance(size, tuple) else 0 for size in sizes]
    return [items[row] for row in sorted(range(len(items)), key=ratios.__getitem__)]


def _tasks(stage: Stage, items: Sequence[Item], size: int) -> Iterator[Task]:
    jobs = zip(map(Item.fetched, items), read_upstream(stage, items), strict=True)
    while task := list(islice(jobs, size)):
        yield task


def _prepare(encoder: Encoder, task: Task) -> Prepared:
    items = [item for item, _ in task]
    if items[0].image is None:
        results = [_in_thread(encoder, *job) for job in task]
    elif isinstance(encoder.prepare, PreparePicture):
        results = decode_pictures(_pictures(items), encoder.prepare.transform)
    else:  # The worker returns the full-size picture, so the task has only one.
        results = decode_pictures(_pictures(items), finish=partial(_in_thread, encoder, *task[0]))
    return [(item.key, result) for item, result in zip(items, results, strict=True)]


def _in_thread(encoder: Encoder, item: Item, upstream: Inputs, image: Any = None) -> Any:
    own = {"text": item.text, "image": image}
    try:
        return encoder.prepare({part: x for part, x in own.items() if x is not None} | {**upstream})
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        return TransientError(f"the model cannot take it ({type(error).__name__}: {error})")


def _pictures(items: Sequence[Item]) -> list[Picture]:
    return [item.image for item in items if item.image]
