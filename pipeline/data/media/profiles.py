"""Embedded colour profiles. Models were trained on sRGB, and a viewer converts to it."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageChops, ImageCms

ROUNDING = 3  # Levels by which the many profiles of sRGB itself differ.


def find_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """From its header. None unless it has a sound profile that is not sRGB."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes) or image.mode == "LAB":
        return None
    is_grey = Image.getmodebase(image.mode) == "L"
    return _build(profile, "CMYK" if image.mode == "CMYK" else "L" if is_grey else "RGB")


def to_srgb(image: Image.Image, transform: ImageCms.ImageCmsTransform) -> Image.Image | None:
    """Its colours in RGB, with no alpha. None if the transform makes no difference to them."""
    managed = transform.apply(image.convert(transform.input_mode))
    changes = ImageChops.difference(managed, image.convert("RGB"))
    return managed if np.max(changes.getextrema()) > ROUNDING else None


@lru_cache(maxsize=8)
def _build(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # Viewers too ignore one that is damaged or unsuited.
        return None
    levels = np.array([*product((0, 20, 64, 128, 192, 255), repeat=len(mode))], np.uint8)
    chart = Image.frombytes(mode, (len(levels), 1), levels.tobytes())
    return transform if to_srgb(chart, transform) else None
