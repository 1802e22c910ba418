"""Running one stage's model over some memes, and writing their rows.

The local loop and each of Ray's actors use the same `RowMaker`.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from memefuse.cache import ShardWriter, keep_model
from memefuse.features import Encoder, Inputs, ModelError
from memefuse.features.base import to_half
from memefuse.features.device import Device
from memefuse.features.int8.device import Int8Device
from memefuse.pipeline.data.decoders import DecoderDied
from memefuse.pipeline.data.images import ImageError, taking_turns
from memefuse.pipeline.options import Options
from memefuse.pipeline.stages.inputs import Item, Unreadable, load_item, read_upstream
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.stages.work import Work
from memefuse.pipeline.workers import map_ahead

log = logging.getLogger(__name__)

LIBRARIES = ("memefuse", "torch", "torchvision", "transformers", "timm", "pillow")

Loaded = dict[str, tuple[Encoder, Device]]


class RowMaker:
    """The model loads when it is first needed. It is taken from `loaded`, and left there."""

    def __init__(
        self,
        stage: Stage,
        sequences: Collection[str],
        options: Options,
        loaded: Loaded | None = None,
    ) -> None:
        self._stage, self._sequences, self._options = stage, sequences, options
        self._loaded = {} if loaded is None else loaded

    def __call__(self, items: Sequence[Item], advance: Callable[[int], Any] = int) -> Work:
        """Store each item's row. `advance` hears how many have just been finished."""
        stage, work = self._stage, Work()
        with work.timing("load"):
            encoder, device = self._load()
        noted = Counter(encoder.notes)
        if length := encoder.length:
            with work.timing("read"):
                # Longest first, so that a batch too large for the device shows at once.
                items = sorted(items, key=lambda item: -length({"text": item.text}))
        size = self._options.batch_size or encoder.batch_size or device.batch_size
        provenance = {
            **device.describe(),
            "batch_size": size,
            "libraries": _versions(),
            **encoder.legend,
        }
        jobs = zip(items, read_upstream(stage, items), strict=True)
        with (
            ShardWriter(stage.store, provenance) as writer,
            closing(map_ahead(partial(self._prepare, encoder), jobs, ahead=2 * size)) as prepared,
        ):
            batcher = _Batcher(encoder, device, writer, size, stage.extractor.sequences, work)
            for item in items:
                with work.timing("read"):
                    ready = next(prepared)
                if isinstance(ready, Unreadable):
                    work.failures[item.key] = ready.reason
                    work.out_of_reach += [ready.reason] if ready.is_out_of_reach else []
                    advance(1)
                elif isinstance(ready, ImageError):
                    work.failures[item.key] = str(ready)
                    writer.fail(item.key, str(ready))
                    advance(1)
                else:
                    advance(batcher.add(item.key, ready))
            advance(batcher.drain())
            with work.timing("write"):
                writer.flush()
        work.notes = encoder.notes - noted
        return work

    def release(self) -> None:
        """Let go of the model, so that it is gone before the next stage loads its own."""
        for device in [device for _, device in self._loaded.values()]:
            self._loaded.clear()
            device.release()

    def _load(self) -> tuple[Encoder, Device]:
        stage, extractor = self._stage, self._stage.extractor
        # Stages that differ only in whose text they read share one model.
        settings = extractor.model_dump(exclude={"caption"})
        name = f"{type(extractor)} {settings} {self._sequences} {stage.is_int8}"
        if name not in self._loaded:
            device = Device(self._options.device)  # A wrong name is refused in int8 too.
            if stage.is_int8:
                identity = {**stage.store.identity, "columns": sorted(self._sequences)}
                identity["settings"] = {**stage.signature["settings"], "caption": None}
                device = Int8Device(partial(keep_model, stage.store.folder.parent, identity))
            log.info("%s: loading %s on %s", stage.name, extractor.model, device.name)
            self._loaded[name] = extractor.load(device, self._sequences), device
        return self._loaded[name]

    def _prepare(self, encoder: Encoder, job: tuple[Item, Inputs]) -> Any:
        item, features = job
        with taking_turns(item.image):
            try:
                inputs = load_item(item)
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


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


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
        work: Work,
    ) -> None:
        self._work = work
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
            with self._work.timing("infer"):
                columns = self._encoder.run([item for _, item in batch])
        except RuntimeError as error:
            if not self._device.is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise MemoryError(
                    f"{self._device.name} has too little memory for one meme. Try --device cpu."
                ) from error
            return False
        with self._work.timing("write"):
            for name in columns.keys() & self._sequences:
                columns[name] = [to_half(row) for row in columns[name]]
            self._writer.add([key for key, _ in batch], columns)
        return True
