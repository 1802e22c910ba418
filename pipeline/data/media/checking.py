"""Checking that pictures decode, without loading a model."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memefuse.cache.keys import digest_bytes
from memefuse.pipeline.data.media.decoders import scan, stop_workers
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.loader import decode_image
from memefuse.pipeline.data.media.source import Source


class Checked(NamedTuple):
    digest: str  # Of its bytes.
    size: tuple[int, int]  # Width and height as displayed, after EXIF rotation.


def check_pictures(sources: Iterable[Source]) -> Iterator[Checked | ImageError]:
    """Decode each picture in full, on all cores. The results come in order, as they are ready."""
    try:
        yield from (result for _, result in scan(_check, sources))
    finally:
        stop_workers()


def _check(data: bytes, name: str, most_pixels: int) -> Checked:
    return Checked(digest_bytes(data), decode_image(data, name, most_pixels).size)
