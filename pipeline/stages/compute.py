"""Computing one stage's rows in this process, with preprocessing, inference and writing overlapped.

A local run and each Ray actor call the same `make_rows`.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from memefuse.cache import ShardWriter
from memefuse.features import Extractor, ModelError
from memefuse.features.base import Columns
from memefuse.pipeline.data.media.errors import ImageError, TransientError, UnavailableFileError
from memefuse.pipeline.options import Options
from memefuse.pipeline.stages.infer import Inference
from memefuse.pipeline.stages.inputs import Item
from memefuse.pipeline.stages.models import Models
from memefuse.pipeline.stages.prepare import prepare_ahead
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.stages.work import Work

LIBRARIES = ("memefuse", "torch", "torchvision", "transformers", "timm", "pillow")
UNWRITTEN_BATCHES = 16  # The most batches that may queue while a shard is written.


def make_rows(
    options: Options,
    models: Models,
    stage: Stage,
    sequences: Collection[str],
    items: Sequence[Item],
    advance: Callable[[int], Any] = int,
) -> Work:
    """Compute and cache each item's row. `advance` is called with each count of finished items."""
    work = Work()
    with work.timing("load"):
        encoder, device = models.get(stage, sequences)
    noted = Counter(encoder.notes)
    size = options.batch_size or encoder.batch_size or device.batch_size
    provenance = {**device.describe(), "batch_size": size, "libraries": _versions()}
    inference = Inference(encoder, device, size, stage.extractor.sequences)

    def usable() -> Iterator[tuple[str, Any]]:
        for piece in work.timed("read", prepared):
            for key, result in piece:
                if not isinstance(result, ImageError):
                    yield key, result
                    continue
                work.failures[key] = str(result)
                if isinstance(result, UnavailableFileError):
                    work.open_errors.append(str(result))
                elif not isinstance(result, TransientError):
                    writing.call(writer.fail, key, str(result))
                advance(1)

    with (
        work.timing("write"),  # All time that the inner steps do not claim.
        ShardWriter(stage.store, {**provenance, **encoder.legend}, stage.stored_apart) as writer,
        _BackgroundCalls() as writing,
        closing(prepare_ahead(stage, encoder, items, size)) as prepared,
        closing(inference.run(usable())) as batches,
    ):
        for batch in work.timed("infer", batches):
            for keys, columns in batch:
                _check_columns(stage.extractor, len(keys), columns)
                writing.call(writer.add, keys, columns)
                advance(len(keys))
    work.notes = encoder.notes - noted
    return work


def _check_columns(extractor: Extractor, count: int, columns: Columns) -> None:
    """Check the shapes of a batch's outputs, since a plugin extractor may return anything."""
    for name in extractor.outputs:
        column = columns.get(name)
        is_flat = name in extractor.vectors and getattr(column, "ndim", 0) != 2
        if column is None or is_flat or len(column) != count:
            shapes = {key: getattr(value, "shape", len(value)) for key, value in columns.items()}
            raise ModelError(
                f"for {count} memes, {type(extractor).__name__} must give a row each of `{name}`, "
                f"and it gave {shapes}. memefuse.features.check_extractor tests an extractor."
            )


class _BackgroundCalls:
    """Runs calls in order in a background thread. On exit, even by an error, all are finished."""

    def __enter__(self) -> "_BackgroundCalls":
        self._thread, self._waiting = ThreadPoolExecutor(1), deque[Future[None]]()
        return self

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        waiting = self._waiting
        waiting.append(self._thread.submit(function, *arguments))
        while waiting and (waiting[0].done() or len(waiting) > UNWRITTEN_BATCHES):
            waiting.popleft().result()

    def __exit__(self, *_: object) -> None:
        try:
            for call in self._waiting:
                call.result()
        finally:
            self._thread.shutdown()


@cache
def _versions() -> dict[str, str]:
    found = {}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):  # memefuse itself, in a bare checkout.
            found[name] = version(name)
    return found
