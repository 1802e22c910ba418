"""Loading the stages' models onto a device, and releasing them."""

import logging
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from memefuse.cache import keep_model
from memefuse.features import Encoder
from memefuse.features.errors import is_out_of_memory
from memefuse.pipeline.data.media.decoders import stop_workers
from memefuse.pipeline.stages.stage import Stage

if TYPE_CHECKING:
    from memefuse.features.device import Device

log = logging.getLogger(__name__)


class Models:
    """The loaded models. Each is loaded on first use, and stays until `release`."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._loaded: dict[str, tuple[Encoder, Device]] = {}

    @property
    def notes(self) -> Counter[str]:
        """The events that the encoders have counted so far, such as truncated texts."""
        return sum((encoder.notes for encoder, _ in self._loaded.values()), Counter())

    def get(self, stage: Stage, sequences: Collection[str]) -> tuple[Encoder, "Device"]:
        if (name := _model_key(stage, sequences)) not in self._loaded:
            self._loaded[name] = self._load(stage, sequences)
            stop_workers()  # The hashing workers were forked before torch was imported.
        return self._loaded[name]

    def release_unless_loaded(self, stage: Stage, sequences: Collection[str]) -> None:
        """Release the models, unless this stage's is among them."""
        if _model_key(stage, sequences) not in self._loaded:
            self.release()

    def release(self) -> None:
        devices = [device for _, device in self._loaded.values()]
        self._loaded.clear()
        for device in devices:
            stop_workers()
            device.release()

    def _load(self, stage: Stage, sequences: Collection[str]) -> tuple[Encoder, "Device"]:
        # These import torch, which takes seconds.
        from memefuse.features.device import Device
        from memefuse.features.int8.device import Int8Device

        # This validates the name for int8 too.
        device, model = Device(self._device), stage.extractor.model
        if stage.is_int8:
            identity = {**stage.store.identity, "columns": sorted(sequences)}
            identity["settings"] = {**stage.signature["settings"], "caption": None}
            device = Int8Device(partial(keep_model, stage.store.folder.parent, identity))
        log.info("%s: loading %s on %s", stage.name, model, device.name)
        try:
            return stage.extractor.load(device, [*sequences, *stage.extractor.remarks]), device
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            elsewhere = "" if device.name == "cpu" else ", or try --device cpu"
            raise MemoryError(
                f"stage {stage.name}: {device.name} has too little memory to load {model}. "
                f"Free some, or choose a smaller model{elsewhere}."
            ) from error


def _model_key(stage: Stage, sequences: Collection[str]) -> str:
    """A loaded model's key. Stages that differ only in which text they read share one model."""
    settings = stage.extractor.model_dump(exclude={"caption"})
    return f"{type(stage.extractor)} {settings} {sorted(sequences)} {stage.is_int8}"
