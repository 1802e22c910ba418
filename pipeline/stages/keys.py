"""The cache keys of memes' rows, which are digests of what a stage reads.

A picture's *fingerprint* is the digest of its bytes, plus marks such as `+tall`. An unmarked
picture's is its plain digest, so a new mark invalidates no other rows.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from memefuse.cache import DigestMemo, digest_bytes, digest_json
from memefuse.cache.keys import KEY_LENGTH, row_keys
from memefuse.features import Extractor
from memefuse.features.imported import Imported, ImportedVectors
from memefuse.features.ocr.engines import Ocr
from memefuse.features.ocr.lines import is_tall
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.media.decoders import scan
from memefuse.pipeline.data.media.loader import MAX_PIXELS, decode_image, examine
from memefuse.pipeline.data.media.source import (
    ImageError,
    Packed,
    Source,
    TooLarge,
    TransientError,
    check_source,
    read_source,
)
from memefuse.pipeline.workers import progress_bar

REVISED = "+revised"  # See the loader's `examine`.
TALL = "+tall"  # OCR reads it in strips. Other stages leave this mark out.
MARKS = ["", REVISED, TALL, REVISED + TALL]


@dataclass(frozen=True)
class Failure:
    """Takes the place of a key or an input that a meme does not have."""

    reason: str
    digest: str | None = field(default=None, repr=False)  # Set if only the decoder failed.


TOO_LONG = Failure(f"its text has over {LONGEST_TEXT:,} characters")

# For each meme: a digest or a row key, or why it has none. Such a list is never mutated.
Keys = list[str | Failure]


def usable(keys: Keys) -> list[str]:
    return [key for key in keys if isinstance(key, str)]


def failures_in(keys: Keys) -> dict[int, Failure]:
    """The failures, by row."""
    if Failure not in set(map(type, keys)):
        return {}
    return {row: key for row, key in enumerate(keys) if isinstance(key, Failure)}


def digest_texts(texts: Sequence[str | Failure]) -> Keys:
    given = (TOO_LONG if isinstance(t, str) and len(t) > LONGEST_TEXT else t for t in texts)
    return [digest_bytes(text.encode()) if isinstance(text, str) else text for text in given]


class HashedMemes:
    """Memes with the digests of their pictures and texts, which are computed on first use."""

    def __init__(self, memes: Sequence[Meme], memo: tuple[Path, Path] | None = None) -> None:
        """`memo` is a cache in which to remember the fingerprints, and a name for this set."""
        self.memes = self._as_given = memes
        self._memo, self._has_marks = memo, True
        self._taken: dict[Source | None, str | Failure] = {
            None: Failure("the manifest gives no image")
        }
        # Row keys by the `id` of their input lists, which are kept alive so that no id is reused.
        self._made: dict[object, tuple[Keys, object]] = {}

    @classmethod
    def of_dataset(cls, dataset: Dataset, root: Path) -> "HashedMemes":
        return cls(dataset.memes, (root, dataset.path))

    def of(self, memes: Sequence[Meme]) -> "HashedMemes":
        """Other memes, of which no picture is hashed again."""
        other = HashedMemes(memes, self._memo)
        other._taken, other._has_marks = self._taken, self._has_marks
        return other

    def of_stripped(self, memes: Sequence[Meme]) -> "HashedMemes":
        """The same memes without their pictures or texts. Imported rows still match."""
        other = self.of(memes)
        other.identities = self.identities
        return other

    def with_texts(self, texts: Mapping[int, str | Failure]) -> "HashedMemes":
        """The same memes, with these rows' texts from a stage. Imported rows still match."""
        other, given = copy(self), dict(zip(texts, digest_texts([*texts.values()]), strict=True))
        other.text = [given.get(row, digest) for row, digest in enumerate(self.text)]
        other.memes = [
            replace(meme, text=text) if isinstance(text := texts.get(row), str) else meme
            for row, meme in enumerate(self.memes)
        ]
        return other

    def unmarked(self) -> "HashedMemes":
        """The same memes, with the keys of the release that marked no picture."""
        other = copy(self)
        other._has_marks = False
        return other

    @cached_property
    def fingerprints(self) -> Keys:
        sources = [meme.image for meme in self.memes]
        with _open_memo(*self._memo) if self._memo else nullcontext() as memo:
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
        return [each or self._taken[source] for each, source in zip(known, sources, strict=True)]

    @cached_property
    def image(self) -> Keys:
        """Each picture's digest, without marks."""
        return [
            each[:KEY_LENGTH] if isinstance(each, str) else each.digest or each
            for each in self.fingerprints
        ]

    @property
    def pictures(self) -> list[str | None]:
        """`image`, with None for a picture that is absent or cannot be read."""
        return [digest if isinstance(digest, str) else None for digest in self.image]

    @cached_property
    def _as_shown(self) -> Keys:
        return [f.removesuffix(TALL) if isinstance(f, str) else f for f in self.fingerprints]

    @cached_property
    def text(self) -> Keys:
        none = Failure("the manifest gives no text")
        return digest_texts([none if meme.text is None else meme.text for meme in self.memes])

    @cached_property
    def identities(self) -> list[str]:
        """The keys of imported vectors, which may depend on anything about a meme.

        The id tells apart copies, and the content tells apart datasets with the same ids. A text
        from OCR does not count, and a picture that cannot be opened is identified by its name.
        """
        return list(map(import_key, self._as_given, self.image))

    def keys(self, extractor: Extractor, supplied: Mapping[str, Keys] | None = None) -> Keys:
        """Each meme's row key. `supplied` has the digests of the inputs that other stages give."""
        if isinstance(extractor, ImportedVectors):
            return list(self.identities)
        supplied = supplied or {}
        own = (part for part in extractor.reads if part not in supplied)
        parts = {part: self._own(part, extractor) for part in own} | {**supplied}
        made_from = tuple((part, id(digests)) for part, digests in parts.items())
        if made_from not in self._made:
            keys: Keys = list(row_keys(parts))
            for digests in reversed(parts.values()):  # The first part's failure wins.
                for row, failure in failures_in(digests).items():
                    keys[row] = failure
            self._made[made_from] = keys, parts
        return self._made[made_from][0]

    def _own(self, part: str, extractor: Extractor) -> Keys:
        if part == "text":
            return self.text
        # Imported regions do not depend on how a picture decodes.
        if isinstance(extractor, Imported) or not self._has_marks:
            return self.image
        return self.fingerprints if isinstance(extractor, Ocr) else self._as_shown


def import_key(meme: Meme, image: str | Failure) -> str:
    picture = image if isinstance(image, str) else meme.image and meme.image.name
    return digest_json([meme.id, picture, meme.text])


def memo_key(source: Source | None) -> str:
    if not isinstance(source, Packed):
        return str(source)
    return f"{source.container}\0{source}{source.position}"


def _open_memo(root: Path, dataset: Path) -> DigestMemo:
    # Each set of marks has its own memo, since an older memo would hide a newly marked picture.
    return DigestMemo(root, Path(f"{dataset}{REVISED}{TALL}"))


def _status(source: Source) -> os.stat_result | None:
    try:
        return check_source(source)
    except ImageError:
        return None


def _fingerprint_all(sources: Sequence[Source]) -> Iterator[str | Failure]:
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
            result = Failure(str(result), digest)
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
