"""Running a model on batches, which shrink when its device runs out of memory."""

import logging
import threading
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from memefuse.features import Encoder, ModelError
from memefuse.features.base import HALF_MAX, Columns
from memefuse.pipeline.workers import submit_ahead

if TYPE_CHECKING:
    from memefuse.features.device import Device

log = logging.getLogger(__name__)

Batch = list[tuple[str, Any]]  # Each meme's key and prepared input.
Rows = tuple[list[str], Columns]


class Inference:
    """Batches are full, and in order. So a resumed run forms those that an unbroken one would."""

    def __init__(
        self, encoder: Encoder, device: "Device", batch_size: int, sequences: Collection[str]
    ) -> None:
        self._encoder, self._device, self._sequences = encoder, device, sequences
        self._size = batch_size
        self._turn: AbstractContextManager[Any] = nullcontext()

    def run(self, memes: Iterable[tuple[str, Any]]) -> Generator[list[Rows], None, None]:
        batches, streams = self._batches(iter(memes)), self._device.streams
        if streams > 1 and self._size > 1 and self._encoder.thread_safe:
            yield from submit_ahead(self._device.stream_pool, self._run, batches, streams)
        else:
            yield from map(self._run, batches)

    def _batches(self, memes: Iterator[tuple[str, Any]]) -> Iterator[Batch]:
        while batch := list(islice(memes, self._size)):
            yield batch

    def _run(self, batch: Batch) -> list[Rows]:
        done: list[Rows] = []
        while batch:
            with self._turn:
                part = batch[: self._size]
                if (columns := self._attempt(part)) is None:
                    self._shrink(len(part))
                    continue
            done.append(([key for key, _ in part], self._for_storing(columns)))
            batch = batch[len(part) :]
        return done

    def _attempt(self, batch: Batch) -> Columns | None:
        """None if memory ran out."""
        is_alone = self._size == 1
        try:
            return self._encoder.run([prepared for _, prepared in batch])
        except RuntimeError as error:
            if not self._device.is_out_of_memory(error):
                raise
            if is_alone:
                advice = "Free some." if self._device.name == "cpu" else "Try --device cpu."
                raise MemoryError(
                    f"{self._device.name} has too little memory for one meme. {advice}"
                ) from error
        return None

    def _shrink(self, failed: int) -> None:
        if isinstance(self._turn, nullcontext):
            self._turn = threading.Lock()  # From now on, one batch has the device to itself.
        self._size = max(1, min(self._size, failed // 2))
        self._device.release()
        log.warning("out of memory; going on with batches of %d", self._size)

    def _for_storing(self, columns: Columns) -> Columns:
        import torch  # It converts to half precision many times faster than numpy.

        for name, column in columns.items():
            parts = column if isinstance(column, list) else [column]
            if not all(np.isfinite(part).all() for part in parts if part.dtype.kind == "f"):
                raise ModelError(f"the model gave a {name} that is not finite. Check its weights.")
        for name in columns.keys() & self._sequences:
            rows = (torch.from_numpy(np.array(row, np.float32)) for row in columns[name])
            columns[name] = [row.clamp_(-HALF_MAX, HALF_MAX).half().numpy() for row in rows]
        return columns
