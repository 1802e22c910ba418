"""Picture fingerprints for cache keys: the digest of the bytes, plus marks such as `+tall`.

An unmarked picture's key is that of its plain digest, so a new mark invalidates no other rows.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from memefuse.cache import DigestMemo, digest_bytes
from memefuse.cache.keys import KEY_LENGTH
from memefuse.features.ocr.strips import is_tall
from memefuse.pipeline.data.media.decoders import scan, stop_workers
from memefuse.pipeline.data.media.errors import ImageError, TooLarge, TransientError
from memefuse.pipeline.data.media.loader import MAX_PIXELS, decode_image, examine
from memefuse.pipeline.data.media.source import Packed, Source, check_source, read_source
from memefuse.pipeline.workers import progress_bar

REVISED = "+revised"  # See the loader's `Decoded.is_revised`.
TALL = "+tall"  # OCR reads it in strips. Other stages leave this mark out.
MARKS = ["", REVISED, TALL, REVISED + TALL]


@dataclass(frozen=True)
class Unreadable:
    """Takes the place of a key or an input that is unavailable. It is never cached."""

    reason: str
    digest: str | None = field(default=None, repr=False)  # Set if only the decoder failed.


class Fingerprints:
    """Computes each picture's fingerprint once. Given a cache's `root`, they are memoised there."""

    def __init__(self, root: Path | None) -> None:
        self._root = root
        self._taken: dict[Source | None, str | Unreadable] = {
            None: Unreadable("the manifest gives no image")
        }

    def take(self, sources: Sequence[Source | None], dataset: Path) -> list[str | Unreadable]:
        # Each set of marks has its own memo, since an older memo would hide a newly marked picture.
        subject = Path(f"{dataset}{REVISED}{TALL}")
        with DigestMemo(self._root, subject) if self._root else nullcontext() as memo:
            known: list[str | None] = []
            new: dict[Source, os.stat_result | None] = {}
            for source in sources:
                status = _status(source) if memo and source else None
                known.append(memo.recall(memo_key(source), status) if memo and status else None)
                if source and not known[-1] and source not in self._taken:
                    new.setdefault(source, status)
            for (source, status), taken in zip(new.items(), _fingerprint_all([*new]), strict=True):
                self._taken[source] = taken
                if memo and status and isinstance(taken, str):
                    memo.remember(memo_key(source), status, taken)
        if memo and new:  # A whole dataset is hashed once, and no decoding may follow.
            stop_workers()
        return [each or self._taken[source] for each, source in zip(known, sources, strict=True)]


def plain_digest(fingerprint: str | Unreadable) -> str | Unreadable:
    """The digest of the bytes alone, without marks."""
    if isinstance(fingerprint, str):
        return fingerprint[:KEY_LENGTH]
    return fingerprint.digest or fingerprint


def _status(source: Source) -> os.stat_result | None:
    try:
        return check_source(source)
    except ImageError:
        return None


def memo_key(source: Source | None) -> str:
    if not isinstance(source, Packed):
        return str(source)
    return f"{source.container}\0{source}{source.position}"


def _fingerprint_all(sources: Sequence[Source]) -> Iterator[str | Unreadable]:
    if not sources:
        return
    results = scan(_fingerprint, sources)
    bar = progress_bar("hashing", len(sources), "image", iterable=results, delay=3, leave=False)
    for source, result in bar:
        if isinstance(result, ImageError):
            digest = None
            if isinstance(result, TransientError):  # Splits must not depend on a machine's faults.
                with suppress(ImageError):
                    digest = digest_bytes(read_source(source))
            result = Unreadable(str(result), digest)
        yield result


def _fingerprint(data: bytes, name: str, most_pixels: int) -> str:
    """A picture's digest and marks. This runs in a decode worker."""
    marks = ""
    try:
        (width, height), is_revised = examine(data, most_pixels)
        marks += REVISED * is_revised
        if is_tall(width, height) or is_tall(height, width):  # EXIF may rotate it.
            marks += TALL * is_tall(*decode_image(data, None, most_pixels).size)
    except ImageError as error:  # The stage that reads it will record why it fails.
        needs_large_slot = isinstance(error, TooLarge) and most_pixels < MAX_PIXELS
        if needs_large_slot or isinstance(error, TransientError):
            raise
    return digest_bytes(data) + marks
