"""Converting embedded ICC colour profiles to sRGB, as viewers do and as models expect."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageChops, ImageCms

ROUNDING = 3  # The many variants of the sRGB profile differ by up to this many levels.


def find_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB, from the header alone. None without a valid non-sRGB profile."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes) or image.mode == "LAB":
        return None
    is_grey = Image.getmodebase(image.mode) == "L"
    return _build(profile, "CMYK" if image.mode == "CMYK" else "L" if is_grey else "RGB")


def to_srgb(image: Image.Image, transform: ImageCms.ImageCmsTransform) -> Image.Image | None:
    """The image in sRGB, with no alpha. None if the transform makes no visible difference."""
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
