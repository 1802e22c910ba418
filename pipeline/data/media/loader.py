"""The image loader: decodes any common format to the RGB picture that a viewer would show."""

import io
import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from memefuse.pipeline.data.media.errors import ImageError, TooLarge
from memefuse.pipeline.data.media.opening import FORMATS as FORMATS
from memefuse.pipeline.data.media.opening import open_image
from memefuse.pipeline.data.media.rendering import (
    WHITE,
    choose_background,
    find_transform,
    later_frame,
    may_be_animated,
    to_srgb,
)

log = logging.getLogger(__name__)

# Part of every image stage's cache key. Raising it invalidates all pictures' rows, so a change that
# affects only some pictures marks just those: see `examine`.
LOADER_VERSION = 1
MAX_PIXELS = 64_000_000
MAX_SIDE = 1_000_000  # Each row costs memory of its own, however narrow.
MOST_LOST = 0.2  # The share of its rows that a truncated JPEG may lack.

# Pillow warns only of sizes that are refused here anyway.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode_image(data: bytes, name: str | None, most_pixels: int = MAX_PIXELS) -> Image.Image:
    """Decode fully, detecting the format by content. With no `name`, no warning is logged."""
    if not data:
        raise ImageError("the image file is empty")
    with _decoding():
        return _render(_load(open_image(data)[0], data, name, most_pixels))[0]


def examine(data: bytes, most_pixels: int = MAX_PIXELS) -> tuple[tuple[int, int], bool]:
    """A picture's stored size and whether it is revised. Most need only their header read.

    It is revised if it differs from the decoding that `LOADER_VERSION` stands for: what Pillow
    opens unaided, at its first frame, with no colour profile, on a white background.
    """
    with _decoding():
        image, is_revised = open_image(data)
        size = image.size
        may_differ = image.has_transparency_data or may_be_animated(image) or find_transform(image)
        if may_differ and not is_revised:
            is_revised = _render(_load(image, data, None, most_pixels))[1]
        return size, is_revised


def read_size(data: bytes) -> tuple[int, int]:
    with _decoding():
        return open_image(data)[0].size


def as_shown(image: Image.Image) -> Image.Image:
    """Convert an open Pillow image as `decode_image` would. The original is left as it is."""
    with _decoding():
        _check_size(image, MAX_PIXELS)
        frame = image.tell()  # If the caller has chosen a frame, use that one.
        shown = _render(image if may_be_animated(image) and not frame else image.copy())[0]
        if image.tell() != frame:
            image.seek(frame)
            image.load()
    shown.info.clear()
    return shown


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise ImageError(f"not an image in a known format ({', '.join(FORMATS)}, HEIC)") from error
    except Image.DecompressionBombError as error:
        raise _too_large(MAX_PIXELS) from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise ImageError(f"the image is damaged: {str(error).strip()}") from error


def _load(image: Image.Image, data: bytes, name: str | None, most_pixels: int) -> Image.Image:
    _check_size(image, most_pixels)
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        return _decode_truncated_jpeg(data, name)
    return image


def _decode_truncated_jpeg(data: bytes, name: str | None) -> Image.Image:
    # Given an end marker, the decoder fills what is missing with flat grey. Pillow's own
    # switch for this is global, and would let through files with nothing left in them.
    image = Image.open(io.BytesIO(data + b"\xff\xd9"), formats=FORMATS)
    pixels = np.asarray(image)
    drawn = np.flatnonzero((pixels != pixels[-1, -1]).reshape(image.height, -1).any(axis=1))
    filled = (np.abs(pixels[-1, -1].astype(int) - 128) <= 1).all()
    lost = 1 - (drawn[-1] + 1 if len(drawn) else 0) / image.height if filled else 0.0
    if lost > MOST_LOST:
        raise ImageError(f"the image is truncated: {lost:.0%} of it is missing")
    if name is not None:
        how = "truncated" if image.info.get("progressive") else "slightly truncated"
        log.warning("%s is %s, and is used as far as it goes", name, how)
    return image


def _render(image: Image.Image) -> tuple[Image.Image, bool]:
    """The picture in RGB as a viewer shows it, and whether it is revised."""
    later = None
    if may_be_animated(image):
        first = image.copy()
        later = later_frame(image)
        image = later or first
    transform = find_transform(image)
    image = _to_8_bits(_upright(image))
    if image.has_transparency_data and image.mode != "RGBA":
        image = image.convert("RGBA")
    managed = to_srgb(image, transform) if transform else None
    if image.mode != "RGBA":
        image = managed or (image if image.mode == "RGB" else image.convert("RGB"))
        return image, bool(later or managed)
    if managed:
        managed.putalpha(image.getchannel("A"))
        image = managed
    ground = choose_background(image)
    flat = Image.new("RGB", image.size, (ground,) * 3)
    flat.paste(image, mask=image)
    return flat, bool(later or managed) or ground != WHITE


def _upright(image: Image.Image) -> Image.Image:
    # Viewers show a picture whose EXIF data is damaged as it is stored.
    with suppress(OSError, SyntaxError, ValueError, TypeError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _to_8_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;") or (image.mode == "I" and np.asarray(image).max() > 255):
        # Pillow clips 16-bit grey where it should scale it.
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "F" and np.asarray(image).max() <= 1:
        return image.point(lambda value: value * 255)
    return image


def _check_size(image: Image.Image, most_pixels: int) -> None:
    if image.width * image.height > most_pixels:
        raise _too_large(most_pixels)
    if max(image.size) > MAX_SIDE:
        raise ImageError(f"the image has a side of more than {MAX_SIDE:,} pixels")
    if not all(image.size):
        raise ImageError("the image has no pixels")


def _too_large(most_pixels: int) -> TooLarge:
    return TooLarge(f"the image has more than {most_pixels // 10**6} million pixels")
