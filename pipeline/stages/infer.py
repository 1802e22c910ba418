"""Batched inference, with a batch size that shrinks when the device runs out of memory."""

import logging
import threading
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from memefuse.features import Encoder, ModelError
from memefuse.features.base import HALF_MAX, Columns
from memefuse.features.errors import is_out_of_memory
from memefuse.pipeline.workers import submit_ahead

if TYPE_CHECKING:
    from memefuse.features.device import Device

log = logging.getLogger(__name__)

Batch = list[tuple[str, Any]]  # Each meme's key and prepared input.
Encoded = tuple[list[str], Columns]


class Inference:
    """Runs an encoder on full batches in order, so a resumed run forms the same batches."""

    def __init__(
        self, encoder: Encoder, device: "Device", batch_size: int, sequences: Collection[str]
    ) -> None:
        self._encoder, self._device, self._sequences = encoder, device, sequences
        self._size = batch_size
        self._overlaps = device.streams > 1 and batch_size > 1 and encoder.thread_safe
        self._running, self._change = 0, threading.Condition()

    def run(self, memes: Iterable[tuple[str, Any]]) -> Generator[list[Encoded], None, None]:
        batches, streams = self._batches(iter(memes)), self._device.streams
        if self._overlaps:
            yield from submit_ahead(self._device.stream_pool, self._run, batches, streams)
        else:
            yield from map(self._run, batches)

    def _batches(self, memes: Iterator[tuple[str, Any]]) -> Iterator[Batch]:
        while batch := list(islice(memes, self._size)):
            yield batch

    def _run(self, batch: Batch) -> list[Encoded]:
        done: list[Encoded] = []
        while batch:
            with self._device_slot() as is_alone:
                part = batch[: self._size]
                if (columns := self._attempt(part, is_alone)) is None:
                    self._recover_from_oom(len(part), is_alone)
                    continue
            done.append(([key for key, _ in part], self._for_storing(columns)))
            batch = batch[len(part) :]
        return done

    @contextmanager
    def _device_slot(self) -> Iterator[bool]:
        """Wait for the device. Yields whether the batch is sure to have it to itself."""
        with self._change:
            self._change.wait_for(lambda: self._overlaps or not self._running)
            self._running += 1
            is_alone = not self._overlaps
        try:
            yield is_alone
        finally:
            with self._change:
                self._running -= 1
                self._change.notify_all()

    def _attempt(self, batch: Batch, is_alone: bool) -> Columns | None:
        """Run one batch. None if memory ran out."""
        try:
            return self._encoder.run([prepared for _, prepared in batch])
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if is_alone and self._size == 1:
                advice = "Free some." if self._device.name == "cpu" else "Try --device cpu."
                raise MemoryError(
                    f"{self._device.name} has too little memory for one meme. {advice}"
                ) from error
        return None

    def _recover_from_oom(self, failed: int, was_alone: bool) -> None:
        """Recover from running out of memory: first stop overlapping batches, then halve them."""
        self._overlaps = False
        self._device.release()
        if was_alone:
            self._size = max(1, min(self._size, failed // 2))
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
