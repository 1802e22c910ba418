"""The cache keys of memes' rows, which are digests of what a stage reads.

A picture's *fingerprint* is the digest of its bytes, plus marks such as `+tall`. An unmarked
picture's is its plain digest, so a new mark invalidates no other rows. A frame or a panel has a
digest of its own, which follows from the picture's.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from memefuse.cache import DigestMemo, digest_bytes, digest_json
from memefuse.cache.keys import KEY_LENGTH, row_keys
from memefuse.cache.memo import recall_values
from memefuse.features import Extractor
from memefuse.features.imported import Imported, ImportedVectors
from memefuse.features.ocr.engines import Ocr
from memefuse.features.ocr.lines import is_tall
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.dataset import written_text
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.data.media.decoders import scan
from memefuse.pipeline.data.media.loader import MAX_PIXELS, decode_image, examine
from memefuse.pipeline.data.media.parts import WHOLE, Part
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


class Parts(NamedTuple):
    """A picture's frames and panels, each with its fingerprint. See the loader's `Examined`."""

    fingerprints: dict[Part, str]
    has_more: bool


class HashedMemes:
    """Memes with the digests of their pictures and texts, which are computed on first use.

    A picture's key is that of its first part.
    """

    def __init__(self, memes: Sequence[Meme], memo: tuple[Path, Path] | None = None) -> None:
        """`memo` is a cache in which to remember the fingerprints, and a name for this set."""
        self.memes = memes
        self.owners: Sequence[int] = range(len(memes))  # Each row's meme.
        self._memo = memo
        self._earlier_marks: str | None = None
        self._taken: dict[Source | None, str | Failure] = {None: Failure("it came with no image")}
        # Row keys by the `id` of their input lists, which are kept alive so that no id is reused.
        self._made: dict[object, tuple[Keys, object]] = {}

    @classmethod
    def of_dataset(cls, dataset: Dataset, root: Path) -> "HashedMemes":
        return cls(dataset.memes, (root, dataset.path))

    def of(self, memes: Sequence[Meme]) -> "HashedMemes":
        """Other memes, of which no picture is hashed again."""
        other = HashedMemes(memes, self._memo)
        other._taken, other._earlier_marks = self._taken, self._earlier_marks
        return other

    def of_stripped(self, memes: Sequence[Meme]) -> "HashedMemes":
        """The same memes without their pictures or texts. Imported rows still match."""
        other = self.of(memes)
        other.identities = self.identities
        return other

    def unmarked(self, marks: str = "") -> "HashedMemes":
        """The same memes as an earlier release keyed them: whole, and with these marks alone."""
        other = copy(self)
        other._earlier_marks = marks
        return other

    @property
    def is_as_earlier(self) -> bool:
        return self._earlier_marks is not None

    @cached_property
    def _examined(self) -> Keys:
        """What `_examine` gives of each picture."""
        sources = [meme.image for meme in self.memes]
        with _open_memo(*self._memo) if self._memo else nullcontext() as memo:
            known: list[str | None] = []
            new: dict[Source, os.stat_result | None] = {}
            for source in sources:
                status = _status(source) if memo and source else None
                known.append(memo.recall(memo_key(source), status) if memo and status else None)
                if source and not known[-1] and source not in self._taken:
                    new.setdefault(source, status)
            for (source, status), taken in zip(new.items(), _examine_all([*new]), strict=True):
                self._taken[source] = taken
                if memo and status and isinstance(taken, str):
                    memo.remember(memo_key(source), status, taken)
        return [each or self._taken[source] for each, source in zip(known, sources, strict=True)]

    @cached_property
    def _parts(self) -> dict[int, Parts]:
        examined = enumerate(self._examined)
        return {
            row: _read_parts(own) for row, own in examined if isinstance(own, str) and " " in own
        }

    @property
    def parts(self) -> dict[int, Parts]:
        """By row, the parts of each picture that is animated or has panels."""
        return {} if self.is_as_earlier else self._parts

    def part(self, row: int) -> Part:
        """The part of its picture that a row's keys stand for."""
        return next(iter(own.fingerprints)) if (own := self.parts.get(row)) else WHOLE

    @cached_property
    def fingerprints(self) -> Keys:
        first = {row: next(iter(own.fingerprints.values())) for row, own in self._parts.items()}
        return [first.get(row, own) for row, own in enumerate(self._examined)]

    @cached_property
    def image(self) -> Keys:
        """The digest of each picture's bytes."""
        return [
            each[:KEY_LENGTH] if isinstance(each, str) else each.digest or each
            for each in self._examined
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
        none = Failure("it came with no text")
        return digest_texts([none if meme.text is None else meme.text for meme in self.memes])

    @cached_property
    def identities(self) -> list[str]:
        """The keys of imported vectors, which may depend on anything about a meme.

        The id tells apart copies, and the content tells apart datasets with the same ids. A text
        from OCR does not count, and a picture that cannot be opened is identified by its name.
        """
        return list(map(import_key, self.memes, self.image, map(written_text, self.memes)))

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
        if isinstance(extractor, Imported) or self._earlier_marks == "":
            return self.image
        if (marks := self._earlier_marks) is not None:
            marks = marks if isinstance(extractor, Ocr) else marks.removesuffix(TALL)
            return [own + marks if isinstance(own, str) else own for own in self.image]
        return self.fingerprints if isinstance(extractor, Ocr) else self._as_shown


class View(NamedTuple):
    """What a model is shown of a meme at one time."""

    meme: int
    part: Part
    text: str | Failure | None
    words: str | None = None  # Which of its words those are, unless they simply go with the part.


class HashedViews(HashedMemes):
    """Views in place of memes: each meme's first, in the memes' order, and then all the others.

    `views` has them by row, but for first views that are simply their memes.
    """

    def __init__(self, whole: HashedMemes, views: Mapping[int, View]) -> None:
        count = len(whole.memes)
        owners = [*range(count), *(view.meme for row, view in views.items() if row >= count)]
        memes = [whole.memes[owner] for owner in owners]
        for row, view in views.items():
            memes[row] = replace(memes[row], text=view.text if isinstance(view.text, str) else None)
        super().__init__(memes)
        self.owners, self._whole, self._views = owners, whole, views
        self._earlier_marks = whole._earlier_marks

    def part(self, row: int) -> Part:
        return self._views[row].part if row in self._views else self._whole.part(row)

    @cached_property
    def fingerprints(self) -> Keys:
        found = [self._whole.fingerprints[owner] for owner in self.owners]
        for row, view in self._views.items():
            if parts := self._whole.parts.get(view.meme):
                found[row] = parts.fingerprints[view.part]
        return found

    @cached_property
    def image(self) -> Keys:
        return [self._whole.image[owner] for owner in self.owners]

    @cached_property
    def text(self) -> Keys:
        found = [self._whole.text[owner] for owner in self.owners]
        for row, view in self._views.items():
            if view.text is not None:
                [found[row]] = digest_texts([view.text])
        return found

    @cached_property
    def identities(self) -> list[str]:
        return [self._whole.identities[owner] for owner in self.owners]


def import_key(meme: Meme, image: str | Failure, text: str | None) -> str:
    picture = image if isinstance(image, str) else meme.image and meme.image.name
    return digest_json([meme.id, picture, text])


def memo_key(source: Source | None) -> str:
    if not isinstance(source, Packed):
        return str(source)
    return f"{source.container}\0{source}{source.position}"


def remembered_parts(root: Path) -> dict[str, Parts]:
    """By digest, the parts of each picture that the cache has seen with any."""
    return {own[:KEY_LENGTH]: _read_parts(own) for own in recall_values(root) if " [[[" in own}


def last_digests(sources: Sequence[Source | None], root: Path, dataset: Path) -> list[str | None]:
    """The digest that each of a dataset's pictures had when the cache last saw it."""
    memo = _open_memo(root, dataset)
    return [own and own[:KEY_LENGTH] for own in map(memo.last, map(memo_key, sources))]


def _open_memo(root: Path, dataset: Path) -> DigestMemo:
    # Each set of marks has its own memo, since an older memo would hide a newly marked picture.
    return DigestMemo(root, Path(f"{dataset}{REVISED}{TALL}+parts"))


def _status(source: Source) -> os.stat_result | None:
    try:
        return check_source(source)
    except ImageError:
        return None


def _examine_all(sources: Sequence[Source]) -> Iterator[str | Failure]:
    if not sources:
        return
    results = scan(_examine, sources)
    bar = progress_bar("hashing", len(sources), "image", iterable=results, delay=3, leave=False)
    for source, result in bar:
        if isinstance(result, ImageError):
            digest = None
            if isinstance(result, TransientError):  # Splits must not depend on a machine's faults.
                with suppress(ImageError):
                    digest = digest_bytes(read_source(source))
            result = Failure(str(result), digest)
        yield result


def _examine(data: bytes, name: str, most_pixels: int) -> str:
    """A picture's digest and marks, and after a space any parts. This runs in a decode worker."""
    digest, marks, parts = digest_bytes(data), "", ""
    try:
        found = examine(data, most_pixels)
        marks += REVISED * found.is_revised
        if is_tall(*sorted(found.size)):  # EXIF may rotate it.
            marks += TALL * is_tall(*decode_image(data, None, most_pixels).size)
        if found.parts != [WHOLE] or found.has_more:
            # A memo has the parts' digests, so that `forget` finds those of a deleted picture.
            listed = [[digest_json([digest, *part[:2]]), *part] for part in found.parts]
            parts = " " + json.dumps([listed, bool(found.has_more)])
    except ImageError as error:  # The stage that reads it will record why it fails.
        needs_large_slot = isinstance(error, TooLarge) and most_pixels < MAX_PIXELS
        if needs_large_slot or isinstance(error, TransientError):
            raise
    return digest + marks + parts


def _read_parts(examined: str) -> Parts:
    whole, _, rest = examined.partition(" ")
    listed, has_more = json.loads(rest)
    parts = {Part(frame, box and tuple(box), weight): own for own, frame, box, weight in listed}
    return Parts({part: whole if part == WHOLE else own for part, own in parts.items()}, has_more)
