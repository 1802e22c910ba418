"""Resizing and normalising pictures. They stay uint8 until they are on the model's device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from memefuse.features.device import Device

# Of shape (height, width, channels). A fourth channel is padding, which is quicker to keep.
Pixels = NDArray[np.uint8]

MAX_ASPECT = 32


def resize_as(processor: Any, image: Image) -> Pixels:
    """Resize and crop exactly as a transformers image processor does, without normalising.

    Pillow's own resizing rounds differently, which moves SigLIP's cosine by up to 0.0006.
    """
    padded = np.frombuffer(bytearray(image.tobytes("raw", "RGBX")), np.uint8)
    pixels = torch.from_numpy(padded.reshape(image.height, image.width, 4)).permute(2, 0, 1)
    if processor.do_resize:
        pixels = processor.resize(pixels, size=processor.size, resample=processor.resample)
    if processor.do_center_crop:
        pixels = processor.center_crop(pixels, processor.crop_size)
    return np.ascontiguousarray(pixels.permute(1, 2, 0).numpy())


def crop_to_middle(image: Image) -> Image:
    """Crop a very long picture to its middle. Scaling it whole would take gigabytes."""
    width, height = image.size
    side = min(width, height) * MAX_ASPECT
    left, top = max(0, (width - side) // 2), max(0, (height - side) // 2)
    return image.crop((left, top, width - left, height - top)) if left or top else image


def limit_size(image: Image, largest_side: int) -> Image:
    """Limit the longer side, and keep the shorter from being mistaken for the channel axis."""
    scale = min(1, largest_side / max(image.size))
    shortest = max(4, round(max(image.size) * scale / 64))
    width, height = (max(shortest, round(side * scale)) for side in image.size)
    return image if (width, height) == image.size else image.resize((width, height))


class Normaliser:
    """Turns uint8 pictures into (batch, 3, height, width). `mean` and `std` are out of 255."""

    def __init__(self, device: Device, mean: Any, std: Any) -> None:
        self._device = device
        self._mean, self._std = (
            torch.as_tensor(values, dtype=torch.float32, device=device.name).reshape(-1, 1, 1)
            for values in (mean, std)
        )

    @classmethod
    def of_processor(cls, processor: Any, device: Device) -> "Normaliser":
        scale = 1 / processor.rescale_factor if processor.do_rescale else 1
        given = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        return cls(device, *(torch.tensor(values) * scale for values in given))

    def __call__(self, batch: Sequence[Pixels]) -> Tensor:
        shape = (len(batch), *batch[0].shape)
        stacked = torch.empty(shape, dtype=torch.uint8, pin_memory=self._device.is_cuda)
        np.stack(batch, out=stacked.numpy())
        pixels = self._device.move(stacked).permute(0, 3, 1, 2)[:, :3]
        floats = pixels.to(torch.float32, memory_format=torch.contiguous_format)
        return floats.sub_(self._mean).div_(self._std)
