"""Opening image bytes by content, including HEIC and PNGs whose metadata Pillow refuses."""

import io
from collections.abc import Callable, Iterator

from PIL import Image, PngImagePlugin

from memefuse.pipeline.data.media.errors import TransientError

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")  # Pillow's own. HEIC is not.
HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs"}
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")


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
