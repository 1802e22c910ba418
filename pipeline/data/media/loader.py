"""The one image loader: any common file's bytes to the RGB picture that a viewer would show."""

import io
import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from memefuse.pipeline.data.media.errors import ImageError, TooLarge

log = logging.getLogger(__name__)

# Part of every image stage's key. Raise it when a file that loaded before gives other pixels.
LOADER_VERSION = 1
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
MAX_PIXELS = 64_000_000
MAX_SIDE = 1_000_000  # Each row costs memory of its own, however narrow.
BACKGROUND = (255, 255, 255)
MOST_LOST = 0.2  # The share of its rows that a truncated JPEG may lack.

# Pillow warns only of sizes that are refused here anyway.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode_image(data: bytes, name: str, most_pixels: int = MAX_PIXELS) -> Image.Image:
    """Decode in full, by content. Of an animation, this is the first frame."""
    if not data:
        raise ImageError("the image file is empty")
    with _decoding():
        return _to_rgb(_upright(_decode(data, name, most_pixels)))


def read_size(data: bytes) -> tuple[int, int]:
    with _decoding():
        return Image.open(io.BytesIO(data), formats=FORMATS).size


def as_shown(image: Image.Image) -> Image.Image:
    """The same for a picture that the caller has opened, which is left as it is."""
    with _decoding():
        _check_size(image, MAX_PIXELS)
        shown = _to_rgb(_upright(image.copy()))
    shown.info.clear()
    return shown


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise ImageError(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise _too_large(MAX_PIXELS) from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise ImageError(f"the image is damaged: {error}") from error


def _decode(data: bytes, name: str, most_pixels: int) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    _check_size(image, most_pixels)
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        return _decode_truncated_jpeg(data, name)
    return image


def _decode_truncated_jpeg(data: bytes, name: str) -> Image.Image:
    # Given an end marker, the decoder fills what is missing with flat grey. Pillow's own
    # switch for this is global, and would let through files with nothing left in them.
    image = Image.open(io.BytesIO(data + b"\xff\xd9"), formats=FORMATS)
    pixels = np.asarray(image)
    drawn = np.flatnonzero((pixels != pixels[-1, -1]).reshape(image.height, -1).any(axis=1))
    filled = (np.abs(pixels[-1, -1].astype(int) - 128) <= 1).all()
    lost = 1 - (drawn[-1] + 1 if len(drawn) else 0) / image.height if filled else 0.0
    if lost > MOST_LOST:
        raise ImageError(f"the image is truncated: {lost:.0%} of it is missing")
    how = "truncated" if image.info.get("progressive") else "slightly truncated"
    log.warning("%s is %s, and is used as far as it goes", name, how)
    return image


def _upright(image: Image.Image) -> Image.Image:
    # Viewers show a picture whose EXIF data is damaged as it is stored.
    with suppress(OSError, SyntaxError, ValueError, TypeError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;") or (image.mode == "I" and np.asarray(image).max() > 255):
        # Pillow clips 16-bit grey where it should scale it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda value: value * 255)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, BACKGROUND)
    flat.paste(image, mask=image)
    return flat


def _check_size(image: Image.Image, most_pixels: int) -> None:
    if image.width * image.height > most_pixels:
        raise _too_large(most_pixels)
    if max(image.size) > MAX_SIDE:
        raise ImageError(f"the image has a side of more than {MAX_SIDE:,} pixels")
    if not all(image.size):
        raise ImageError("the image has no pixels")


def _too_large(most_pixels: int) -> TooLarge:
    return TooLarge(f"the image has more than {most_pixels // 10**6} million pixels")
