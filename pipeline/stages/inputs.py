"""What a stage reads of each meme: its digest for the key, and its content for the model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from memefuse.cache import DigestMemo, digest_bytes, row_key
from memefuse.cache.keys import digest_file, key_maker
from memefuse.features import Inputs
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.decoders import decode_apart
from memefuse.pipeline.data.images import ImageError, check_file
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.workers import progress_bar

PIECE = 64  # Rows of earlier stages that are read at a time.


@dataclass(frozen=True)
class Unreadable:
    """Stands where a key or an input would be. It says nothing of content, so is not cached."""

    reason: str
    is_out_of_reach: bool = False  # The file was hashed, and now cannot be opened.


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
            return [_digest_image(meme.image, None) for meme in memes]
        shown = progress_bar("hashing", len(memes), "image", iterable=memes, delay=3, leave=False)
        with DigestMemo(self._root, self._dataset.path) as memo:
            return [_digest_image(meme.image, memo) for meme in shown]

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
        key_of = key_maker(list(parts))
        keys: Keys = []
        for digests in zip(*parts.values(), strict=True):
            if Unreadable in map(type, digests):
                keys.append(next(each for each in digests if isinstance(each, Unreadable)))
            else:
                keys.append(key_of(digests))
        return keys


class Item(NamedTuple):
    """What a stage reads of one meme, and nothing else. It is small enough to send to a worker."""

    key: str
    image: Path | None
    text: str | None
    upstream: Mapping[str, str]  # By input, its key in the earlier stage that gives that.


class Feed:
    """One stage's inputs for a dataset. `done` has the keys of each earlier stage's rows."""

    def __init__(
        self, stage: Stage, dataset: Dataset, digests: Digests, done: Mapping[str, Keys]
    ) -> None:
        self._reads = stage.extractor.reads
        self._upstream = {part: done[source.name] for part, (source, _) in stage.sources.items()}
        self._captions: dict[str, str] = {}  # By their keys.
        self._caption_keys = self._upstream.pop("text", None)
        self._memes = dataset.memes
        given = dict(self._upstream)
        if self._caption_keys is not None:
            source, column = stage.sources["text"]
            wanted = [key for key in dict.fromkeys(self._caption_keys) if isinstance(key, str)]
            self._captions = dict(
                zip(wanted, map(str, source.store.read(wanted, column)), strict=True)
            )
            given["text"] = [
                key if isinstance(key, Unreadable) else digest_bytes(self._captions[key].encode())
                for key in self._caption_keys
            ]
        self.keys = digests.keys(self._reads, given)

    def item(self, row: int) -> Item:
        meme, captions = self._memes[row], self._caption_keys
        text = meme.text if captions is None else self._captions[str(captions[row])]
        return Item(
            str(self.keys[row]),
            meme.image if "image" in self._reads else None,
            text if "text" in self._reads else None,
            {part: str(keys[row]) for part, keys in self._upstream.items()},
        )


def read_upstream(stage: Stage, items: Sequence[Item]) -> Iterator[Inputs]:
    """What each item gets from earlier stages."""
    for start in range(0, len(items), PIECE):
        piece = items[start : start + PIECE]
        columns = {}
        for part in piece[0].upstream:
            source, column = stage.sources[part]
            columns[part] = source.store.read([item.upstream[part] for item in piece], column)
        for position in range(len(piece)):
            yield {part: column[position] for part, column in columns.items()}


def load_item(item: Item) -> Inputs | Unreadable:
    """Read and decode a meme. Raises ImageError if its picture's content is at fault."""
    content: dict[str, bytes] = {}
    if item.text is not None:
        content["text"] = item.text.encode()
    if item.image is not None:
        try:
            content["image"] = item.image.read_bytes()
        except OSError as error:
            return Unreadable(f"cannot read {item.image}: {error.strerror}", is_out_of_reach=True)
    digests = {**item.upstream, **{part: digest_bytes(data) for part, data in content.items()}}
    # A row stored under another content's key would be wrong for good.
    if row_key(digests) != item.key:
        return Unreadable(f"{item.image} changed during the run")
    return {
        part: decode_apart(data, str(item.image)) if part == "image" else item.text
        for part, data in content.items()
    }


def _digest_image(path: Path | None, memo: DigestMemo | None) -> str | Unreadable:
    if path is None:
        return Unreadable("the manifest gives no image")
    try:
        status = check_file(path)
        return memo.digest(path, status) if memo else digest_file(path)
    except ImageError as error:
        return Unreadable(str(error))
    except OSError as error:
        return Unreadable(f"cannot read {path}: {error.strerror}")
