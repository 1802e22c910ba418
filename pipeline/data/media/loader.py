"""The image loader: decodes any common format to the RGB picture that a viewer would show."""

import io
import logging
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from memefuse.pipeline.data.media.parts import (
    MOST_PARTS,
    WHOLE,
    Part,
    each_frame,
    find_frames,
    find_panels,
    may_be_animated,
    may_have_panels,
    most_decoded,
)
from memefuse.pipeline.data.media.rendering import WHITE, choose_background, find_transform, to_srgb
from memefuse.pipeline.data.media.source import ImageError, TooLarge, TransientError

log = logging.getLogger(__name__)

# Part of every image stage's cache key. Raising it invalidates all pictures' rows, so a change that
# affects only some pictures marks just those: see `examine`.
LOADER_VERSION = 1
MAX_PIXELS = 64_000_000
MAX_SIDE = 1_000_000  # Each row costs memory of its own, however narrow.
MOST_LOST = 0.2  # The share of its rows that a truncated JPEG may lack.

# Pillow warns only of sizes that are refused here anyway.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")  # Pillow's own. HEIC is not.
HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs"}
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")


class Examined(NamedTuple):
    size: tuple[int, int]  # As it is stored.
    # Whether it differs from the decoding that `LOADER_VERSION` stands for: what Pillow opens
    # unaided, with no colour profile, on a white background.
    is_revised: bool
    parts: list[Part]  # The first is the whole picture, or the frame that shows most.
    has_more: bool  # Whether it has more frames or panels than are read.


def decode_image(
    data: bytes, name: str | None, most_pixels: int = MAX_PIXELS, part: Part | None = None
) -> Image.Image:
    """Decode a part of a picture, by default its first. With no `name`, no warning is logged."""
    if not data:
        raise ImageError("the image file is empty")
    with _decoding():
        image = _load(open_image(data)[0], data, name, most_pixels)
        if part is None and may_be_animated(image):
            return decode_image(data, None, most_pixels, find_frames(image)[0][0])
        if part and part.frame:
            image.seek(part.frame)
        return (part or WHOLE).crop(_render(image)[0])


def examine(data: bytes, most_pixels: int = MAX_PIXELS) -> Examined:
    """What a picture's cache keys depend on. Most need only their header read."""
    with _decoding():
        image, is_revised = open_image(data)
        size, frames, has_more = image.size, [WHOLE], False
        if may_be_animated(image):
            frames, has_more = find_frames(_load(image, data, None, most_pixels))
            image = open_image(data)[0]
        if not is_revised and (image.has_transparency_data or find_transform(image)):
            is_revised = _render(_load(image, data, None, most_pixels))[1]
        parts = [*frames]
        for frame in frames if may_have_panels(size) else ():
            if len(parts) <= MOST_PARTS:
                shown, room = (
                    decode_image(data, None, most_pixels, frame),
                    MOST_PARTS // len(frames),
                )
                parts += [frame._replace(box=box) for box in find_panels(shown, room - 1)]
        return Examined(size, is_revised, parts[:MOST_PARTS], has_more or len(parts) > MOST_PARTS)


def read_size(data: bytes) -> tuple[int, int]:
    with _decoding():
        return open_image(data)[0].size


def encode_image(image: Image.Image) -> bytes:
    """A file that `decode_image` reads as a viewer shows this open image, which is left as it is.

    Of an animation that the caller has moved to a later frame, it has that frame alone.
    """
    with _decoding():
        _check_size(image, MAX_PIXELS)
        frames, times = [], []
        if may_be_animated(image) and not image.tell():
            for seconds in islice(each_frame(image), most_decoded(image) + 1):
                frames.append(_render(image.copy())[0])
                times.append(1000 * seconds)
            with suppress(ValueError):  # Its file is closed.
                image.seek(0)
                image.load()
        first, *others = frames or [_render(image.copy())[0]]
        for frame in (first, *others):
            frame.info.clear()
        loop = image.info.get("loop", 1)
        animation = {"save_all": True, "append_images": others, "duration": times, "loop": loop}
        first.save(file := io.BytesIO(), "PNG", compress_level=1, **(animation if others else {}))
    return file.getvalue()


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
    transform = find_transform(image)
    image = _to_8_bits(_upright(image))
    if image.has_transparency_data and image.mode != "RGBA":
        image = image.convert("RGBA")
    managed = to_srgb(image, transform) if transform else None
    if image.mode != "RGBA":
        image = managed or (image if image.mode == "RGB" else image.convert("RGB"))
        return image, bool(managed)
    if managed:
        managed.putalpha(image.getchannel("A"))
        image = managed
    ground = choose_background(image)
    flat = Image.new("RGB", image.size, (ground,) * 3)
    flat.paste(image, mask=image)
    return flat, bool(managed) or ground != WHITE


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


def open_image(data: bytes) -> tuple[Image.Image, bool]:
    """The picture, not yet decoded, and whether Pillow alone would have refused it."""
    if _is_heic(data):
        return _open_heic(data), True
    trimmed = _without_refused_metadata(data) if data.startswith(PNG_SIGNATURE) else None
    return Image.open(io.BytesIO(trimmed or data), formats=FORMATS), trimmed is not None


def _is_heic(data: bytes) -> bool:
    if data[4:8] != b"ftyp":
        return False
    brands = {data[at : at + 4] for at in range(8, min(int.from_bytes(data[:4]), 256), 4)}
    return bool(brands & HEIC_BRANDS) and not brands & {b"avif", b"avis"}


def _open_heic(data: bytes) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise TransientError("it is HEIC, which needs `pip install pillow-heif`") from error
    return HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]


def _without_refused_metadata(png: bytes) -> bytes | None:
    """The PNG without the metadata that Pillow refuses, or None if it refuses none.

    Raising Pillow's limits instead would let a decompression bomb through.
    """
    is_accepted = _metadata_check(png)
    for kind, start, end in _chunks(png):
        if kind == b"fdAT":  # The first frame does not depend on what follows.
            break
        if kind in PNG_METADATA and end <= len(png) and not is_accepted(kind, start, end):
            return _without_texts(png, start)
    return None


def _without_texts(png: bytes, refused: int) -> bytes:
    """Drop all metadata from the offset `refused` on, except a valid colour profile."""
    kept, is_accepted = bytearray(png[:refused]), _metadata_check(png)
    for kind, start, end in _chunks(png, refused):
        if kind not in PNG_METADATA or (kind == b"iCCP" and is_accepted(kind, start, end)):
            kept += png[start:end]
    return bytes(kept)


def _metadata_check(png: bytes) -> Callable[[bytes, int, int], bool]:
    """A test of whether Pillow accepts a chunk. It limits each one's size, and all texts' total."""
    parser = PngImagePlugin.PngStream(file := io.BytesIO(png))

    def is_accepted(kind: bytes, start: int, end: int) -> bool:
        try:
            parser.call(kind, file.seek(start + 8), end - start - 12)
        except (OSError, SyntaxError, ValueError, IndexError):
            return False
        return True

    return is_accepted


def _chunks(png: bytes, start: int = len(PNG_SIGNATURE)) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's type, start and end. A chunk is a length, type, content and checksum."""
    kind = b""
    while start < len(png) and kind != b"IEND":
        kind, end = png[start + 4 : start + 8], start + 12 + int.from_bytes(png[start : start + 4])
        yield kind, start, end
        start = end
