"""Image preprocessing for transformers models, with each model's own processor."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image, new

from memefuse.features.base import Extractor, PreparePicture
from memefuse.features.device import Device, Forward, Outputs
from memefuse.features.pixels import Normaliser, Pixels, crop_to_middle, resize_as
from memefuse.features.weights import from_pretrained, unavailable

# These only resize, crop and normalise, so a picture can stay uint8 until it is on the device.
PLAIN = {"SiglipImageProcessor", "CLIPImageProcessor", "ViTImageProcessor", "BitImageProcessor"}
SMALL_MODEL = 5_000_000  # With fewer parameters, a call's overhead exceeds a few pictures' compute.
TRIAL_SIZES = ((64, 64), (128, 64))

Prepared = dict[str, NDArray[Any]]  # One picture's inputs, without the batch's axis.


class ImageProcessor:
    def __init__(self, extractor: Extractor, device: Device) -> None:
        from transformers import AutoImageProcessor

        processor = from_pretrained(AutoImageProcessor, extractor)
        size = dict(getattr(processor, "size", None) or {})
        is_naflex = hasattr(processor, "max_num_patches")
        # Whether the model sees all of a picture, stretched to one size.
        self.stretches = "height" in size and not processor.do_center_crop
        self._device, self._normalise = device, None
        if type(processor).__name__ in PLAIN:
            self._normalise = Normaliser.of_processor(processor, device)
        transform = partial(resize_as if self._normalise else _process, processor)
        scales_short_side = "height" not in size and not is_naflex
        self.prepare = PreparePicture(
            partial(_crop_then_transform, transform) if scales_short_side else transform
        )
        if len({_shape(self.prepare.transform(new("RGB", each))) for each in TRIAL_SIZES}) > 1:
            raise unavailable(extractor, "its image processor gives pictures of unequal sizes")

    def batch_size(self, model: Any) -> int:
        is_small = model.num_parameters() < SMALL_MODEL
        return self._device.batch_for(memes_per_core=32 if is_small else 4)

    def run(self, forward: Forward, batch: Sequence[Any]) -> Outputs:
        """Call `forward` with the model's inputs, for a batch of `prepare`'s results."""
        if self._normalise:
            return self._device.run_rows(forward, pixel_values=self._normalise(batch))
        inputs = {name: torch.from_numpy(np.stack([x[name] for x in batch])) for name in batch[0]}
        return self._device.run_rows(forward, **inputs)


def _shape(prepared: Pixels | Prepared) -> tuple[int, ...]:
    return (prepared["pixel_values"] if isinstance(prepared, dict) else prepared).shape


def _process(processor: Any, image: Image) -> Prepared:
    return {name: x[0].numpy() for name, x in processor(image, return_tensors="pt").items()}


def _crop_then_transform(transform: Any, image: Image) -> Pixels | Prepared:
    prepared: Pixels | Prepared = transform(crop_to_middle(image))
    return prepared
