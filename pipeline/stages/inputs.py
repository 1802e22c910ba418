"""What a stage reads of each meme: its digest for the key, and its content for the model."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from memefuse.cache import DigestMemo, digest_bytes, row_key
from memefuse.cache.keys import digest_file
from memefuse.features import Inputs
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.decoders import decode_apart
from memefuse.pipeline.data.images import ImageError, check_file
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.workers import progress_bar

PIECE = 64  # Rows of earlier stages that are read at a time.


@dataclass(frozen=True)
class Unreadable:
    """Stands where a key or an input would be. It says nothing of content, so is not cached."""

    reason: str


# For each meme: a digest or a row key, or why it has none.
Keys = list[str | Unreadable]


class Digests:
    """The digests of a dataset's images and texts, worked out when first needed.

    Given a cache's `root`, those of the images are remembered there.
    """

    def __init__(self, dataset: Dataset, root: Path | None) -> None:
        self._dataset = dataset
        self._root = root

    def of(self, dataset: Dataset) -> "Digests":
        return Digests(dataset, self._root)

    def supply_text(self, row: int, text: str | Unreadable) -> None:
        self.text[row] = text if isinstance(text, Unreadable) else digest_bytes(text.encode())

    @cached_property
    def image(self) -> Keys:
        memes = self._dataset.memes
        if self._root is None:
            return [_digest_image(meme.image, digest_file) for meme in memes]
        shown = progress_bar("hashing", len(memes), "image", iterable=memes, delay=3, leave=False)
        with DigestMemo(self._root, self._dataset.path) as memo:
            return [_digest_image(meme.image, memo.digest) for meme in shown]

    @cached_property
    def text(self) -> Keys:
        return [
            Unreadable("the manifest gives no text")
            if meme.text is None
            else digest_bytes(meme.text.encode())
            for meme in self._dataset.memes
        ]

    def keys(self, reads: Collection[str], given: Mapping[str, Keys] | None = None) -> Keys:
        """Each meme's row key for a stage that reads these parts, and what is `given`."""
        given = given or {}
        parts = {**{part: getattr(self, part) for part in reads if part not in given}, **given}
        keys: Keys = []
        for digests in zip(*parts.values(), strict=True):
            fault = next((digest for digest in digests if isinstance(digest, Unreadable)), None)
            keys.append(fault or row_key(dict(zip(parts, digests, strict=True))))
        return keys


class Feed:
    """One stage's inputs for a dataset. `done` has the keys of each earlier stage's rows."""

    def __init__(
        self, stage: Stage, dataset: Dataset, digests: Digests, done: Mapping[str, Keys]
    ) -> None:
        self._stage = stage
        self._upstream = {part: done[source.name] for part, (source, _) in stage.sources.items()}
        self._captions: dict[int, str] = {}
        self._memes = dataset.memes
        given = dict(self._upstream)
        if "text" in given:
            rows = [row for row, key in enumerate(given["text"]) if isinstance(key, str)]
            self._captions = dict(zip(rows, self._read("text", rows), strict=True))
            given["text"] = [
                key if isinstance(key, Unreadable) else digest_bytes(self._captions[row].encode())
                for row, key in enumerate(self._upstream.pop("text"))
            ]
        self.keys = digests.keys(stage.extractor.reads, given)

    def meme(self, row: int) -> Meme:
        """The meme, with the caption for its text if that is what the stage reads."""
        meme = self._memes[row]
        return replace(meme, text=self._captions[row]) if self._captions else meme

    def features(self, rows: Sequence[int]) -> Iterator[Inputs]:
        """What each row gets from earlier stages."""
        for start in range(0, len(rows), PIECE):
            piece = rows[start : start + PIECE]
            columns = {part: self._read(part, piece) for part in self._upstream}
            for position in range(len(piece)):
                yield {part: column[position] for part, column in columns.items()}

    def load(self, row: int) -> Inputs | Unreadable:
        """Read and decode a meme. Raises ImageError if its picture's content is at fault."""
        meme, reads = self.meme(row), self._stage.extractor.reads
        content: dict[str, bytes] = {}
        if "text" in reads and meme.text is not None:
            content["text"] = meme.text.encode()
        if "image" in reads and meme.image is not None:
            try:
                content["image"] = meme.image.read_bytes()
            except OSError as error:
                return Unreadable(f"cannot read {meme.image}: {error.strerror}")
        digests = {part: str(keys[row]) for part, keys in self._upstream.items()}
        digests |= {part: digest_bytes(data) for part, data in content.items()}
        # A row stored under another content's key would be wrong for good.
        if row_key(digests) != self.keys[row]:
            return Unreadable(f"{meme.image} changed during the run")
        return {
            part: decode_apart(data, str(meme.image)) if part == "image" else meme.text
            for part, data in content.items()
        }

    def _read(self, part: str, rows: Sequence[int]) -> Any:
        source, column = self._stage.sources[part]
        return source.store.read([str(self._upstream[part][row]) for row in rows], column)


def _digest_image(path: Path | None, digest: Callable[[Path], str]) -> str | Unreadable:
    if path is None:
        return Unreadable("the manifest gives no image")
    try:
        check_file(path)
        return digest(path)
    except ImageError as error:
        return Unreadable(str(error))
    except OSError as error:
        return Unreadable(f"cannot read {path}: {error.strerror}")
