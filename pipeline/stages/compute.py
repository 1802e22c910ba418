"""Running one stage's model over the memes that its cache lacks."""

import logging
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import cache
from importlib.metadata import version
from typing import Any

from memefuse.cache import ShardWriter
from memefuse.features import Encoder, Inputs, ModelError
from memefuse.features.base import to_half
from memefuse.features.device import Device
from memefuse.pipeline.data.decoders import DecoderDied
from memefuse.pipeline.data.images import ImageError, taking_turns
from memefuse.pipeline.options import Options
from memefuse.pipeline.stages.inputs import Feed, Unreadable
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.workers import map_ahead, progress_bar

log = logging.getLogger(__name__)

LIBRARIES = ("memefuse", "torch", "torchvision", "transformers", "timm", "pillow")


def compute_rows(
    stage: Stage,
    feed: Feed,
    work: Mapping[str, int],
    sequences: Collection[str],
    options: Options,
    loaded: dict[str, Encoder] | None = None,
) -> dict[str, str]:
    """Store each key of `work`, from its row of the feed. Returns why any key got no row.

    With `loaded`, the model is taken from there and left there, and no progress is shown.
    """
    device = Device(options.device)

    def load() -> Encoder:
        log.info("%s: loading %s on %s", stage.name, stage.extractor.model, device.name)
        return stage.extractor.load(device, sequences)

    if loaded is not None:
        # Stages that differ only in whose text they read share one model.
        name = f"{type(stage.extractor)} {stage.extractor.model_dump(exclude={'caption'})}"
        name += str(sequences)
        if name not in loaded:
            loaded[name] = load()
        return _encode(stage, loaded[name], feed, work, device, options, quiet=True)
    try:
        # No name holds the encoder here, so it is gone before the next stage loads its own.
        return _encode(stage, load(), feed, work, device, options)
    finally:
        device.release()


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def _encode(
    stage: Stage,
    encoder: Encoder,
    feed: Feed,
    work: Mapping[str, int],
    device: Device,
    options: Options,
    quiet: bool = False,
) -> dict[str, str]:
    def prepare(job: tuple[int, Inputs]) -> Any:
        row, features = job
        with taking_turns(feed.meme(row).image if "image" in stage.extractor.reads else None):
            try:
                inputs = feed.load(row)
            except DecoderDied as error:
                return Unreadable(str(error))
            except ImageError as error:
                return ImageError(str(error))  # A new one, whose traceback holds no pixels.
            if isinstance(inputs, Unreadable):
                return inputs
            try:
                return encoder.prepare({**inputs, **features})
            except (ModelError, MemoryError):
                raise
            except Exception as error:
                return Unreadable(f"the model cannot take it ({type(error).__name__}: {error})")

    keys = list(work)
    if length := encoder.length:
        # Longest first, so that a batch too large for the device shows at once.
        keys.sort(key=lambda key: -length({"text": feed.meme(work[key]).text}))
    rows = [work[key] for key in keys]
    jobs = zip(rows, feed.features(rows), strict=True)
    size = options.batch_size or device.batch_size
    provenance = {
        **device.describe(),
        "batch_size": size,
        "libraries": _versions(),
        **encoder.legend,
    }
    failures = {}
    with (
        ShardWriter(stage.store, provenance) as writer,
        closing(map_ahead(prepare, jobs, ahead=2 * size)) as prepared,
        progress_bar(stage.name, len(keys), "meme", disable=quiet) as bar,
    ):
        batcher = _Batcher(encoder, device, writer, size, stage.extractor.sequences)
        for key, item in zip(keys, prepared, strict=True):
            if isinstance(item, Unreadable):
                failures[key] = item.reason
                bar.update()
            elif isinstance(item, ImageError):
                failures[key] = str(item)
                writer.fail(key, str(item))
                bar.update()
            else:
                bar.update(batcher.add(key, item))
        bar.update(batcher.drain())
    for note, count in () if quiet else encoder.notes.items():
        log.info("%s: %s: %d of %d", stage.name, note, count, len(keys))
    return failures


class _Batcher:
    """Runs prepared memes in batches, which shrink when the device runs out of memory.

    Only good memes fill a batch, and shards end between batches. So a resumed run forms the
    batches that an unbroken one would have, and stores the same bits.
    """

    def __init__(
        self,
        encoder: Encoder,
        device: Device,
        writer: ShardWriter,
        size: int,
        sequences: Collection[str],
    ) -> None:
        self._encoder = encoder
        self._device = device
        self._writer = writer
        self._size = size
        self._sequences = sequences
        self._waiting: list[tuple[str, Any]] = []

    def add(self, key: str, item: Any) -> int:
        """Take one meme. Returns how many were finished."""
        self._waiting.append((key, item))
        return self.drain() if len(self._waiting) >= self._size else 0

    def drain(self) -> int:
        count = len(self._waiting)
        while self._waiting:
            batch = self._waiting[: self._size]
            if self._try(batch):
                del self._waiting[: len(batch)]
            else:
                self._size = len(batch) // 2
                self._device.release()
                log.warning("out of memory; going on with batches of %d", self._size)
        return count

    def _try(self, batch: list[tuple[str, Any]]) -> bool:
        try:
            columns = self._encoder.run([item for _, item in batch])
        except RuntimeError as error:
            if not self._device.is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise MemoryError(
                    f"{self._device.name} has too little memory for one meme. Try --device cpu."
                ) from error
            return False
        for name in columns.keys() & self._sequences:
            columns[name] = [to_half(row) for row in columns[name]]
        self._writer.add([key for key, _ in batch], columns)
        return True
