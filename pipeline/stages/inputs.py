"""What a stage reads of each meme: its digest for the key, and its content for the model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from memefuse.cache import DigestMemo, digest_bytes
from memefuse.cache.keys import digest_file, row_keys
from memefuse.features import Inputs
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.picture import Picture
from memefuse.pipeline.data.media.source import check_source
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.workers import in_pieces, map_ahead, progress_bar

PIECE = 256  # Rows of earlier stages that are read at a time.
FILES_PER_TASK = 64


@dataclass(frozen=True)
class Unreadable:
    """Stands where a key or an input would be. It says nothing of content, so is not cached."""

    reason: str


# For each meme: a digest or a row key, or why it has none. Such a list is never changed.
Keys = list[str | Unreadable]


def failures_in(keys: Keys) -> dict[int, Unreadable]:
    """By row."""
    if Unreadable not in set(map(type, keys)):
        return {}
    return {row: key for row, key in enumerate(keys) if isinstance(key, Unreadable)}


class Digests:
    """The digests of a dataset's images and texts, worked out when first needed.

    Given a cache's `root`, those of the images are remembered there.
    """

    def __init__(self, dataset: Dataset, root: Path | None) -> None:
        self._dataset = dataset
        self._root = root
        # By the lists that they were made from, which are kept so that their ids stay theirs.
        self._made: dict[object, tuple[Keys, object]] = {}

    def of(self, dataset: Dataset) -> "Digests":
        return Digests(dataset, self._root)

    def supply_texts(self, texts: Mapping[int, str | Unreadable]) -> None:
        given = dict(zip(texts, digest_texts(list(texts.values())), strict=True))
        self.text = [given.get(row, digest) for row, digest in enumerate(self.text)]

    @cached_property
    def image(self) -> Keys:
        paths = [meme.image for meme in self._dataset.memes]
        if self._root is None:
            return _digest_files(None, paths)
        with DigestMemo(self._root, self._dataset.path) as memo:
            known = [_recall(memo, path) for path in paths]
            new = [path for path, digest in zip(paths, known, strict=True) if digest is None]
            pieces = map_ahead(partial(_digest_files, memo), in_pieces(new, FILES_PER_TASK))
            hashed = (digest for piece in pieces for digest in piece)
            bar = progress_bar("hashing", len(new), "image", iterable=hashed, delay=3, leave=False)
            found = iter(list(bar))
        return [digest or next(found) for digest in known]

    @cached_property
    def text(self) -> Keys:
        none = Unreadable("the manifest gives no text")
        return digest_texts([none if m.text is None else m.text for m in self._dataset.memes])

    def keys(self, reads: Collection[str], given: Mapping[str, Keys] | None = None) -> Keys:
        """Each meme's row key for a stage that reads these parts, and what is `given`."""
        given = given or {}
        parts = {**{part: getattr(self, part) for part in reads if part not in given}, **given}
        made_from = tuple((part, id(digests)) for part, digests in parts.items())
        if made_from not in self._made:
            keys: Keys = list(row_keys(parts))
            for digests in reversed(parts.values()):  # The first part's reason stands.
                for row, failure in failures_in(digests).items():
                    keys[row] = failure
            self._made[made_from] = keys, parts
        return self._made[made_from][0]


def digest_texts(texts: Sequence[str | Unreadable]) -> Keys:
    return [digest_bytes(text.encode()) if isinstance(text, str) else text for text in texts]


class Item(NamedTuple):
    """What a stage reads of one meme, and nothing else. It is small enough to send to a worker."""

    key: str
    image: Picture | None
    text: str | None
    upstream: Mapping[str, str]  # By input, its key in the earlier stage that gives that.


class Texts(NamedTuple):
    """Each meme's text from an earlier stage, or why it has none."""

    texts: list[str | Unreadable]
    digests: Keys


class Feed:
    """One stage's inputs for a dataset.

    `upstream` has the keys of the rows that it reads of earlier stages, by input. `captions`
    take the place of the memes' own texts.
    """

    def __init__(
        self,
        stage: Stage,
        dataset: Dataset,
        digests: Digests,
        upstream: Mapping[str, Keys],
        captions: Texts | None = None,
    ) -> None:
        self._reads, self._memes, self._digests = stage.extractor.reads, dataset.memes, digests
        self._upstream, self._captions = upstream, captions
        given = {**upstream, "text": captions.digests} if captions else upstream
        self.keys = digests.keys(self._reads, given)

    def item(self, row: int) -> Item:
        meme, picture = self._memes[row], None
        if "image" in self._reads and meme.image:
            picture = Picture(str(meme.image), str(self._digests.image[row]), meme.image)
        text = str(self._captions.texts[row]) if self._captions else meme.text
        return Item(
            str(self.keys[row]),
            picture,
            text if "text" in self._reads else None,
            {part: str(keys[row]) for part, keys in self._upstream.items()},
        )


def read_upstream(stage: Stage, items: Sequence[Item]) -> Iterator[Inputs]:
    """What each item gets from earlier stages."""
    for piece in in_pieces(items, PIECE):
        columns = {}
        for part in piece[0].upstream:
            source, column = stage.sources[part]
            columns[part] = source.store.read([item.upstream[part] for item in piece], column)
        for position in range(len(piece)):
            yield {part: column[position] for part, column in columns.items()}


def _recall(memo: DigestMemo, path: Path | None) -> str | None:
    try:
        return memo.recall(path, check_source(path)) if path else None
    except ImageError:
        return None


def _digest_files(memo: DigestMemo | None, paths: Sequence[Path | None]) -> Keys:
    return [_digest_file(memo, path) for path in paths]


def _digest_file(memo: DigestMemo | None, path: Path | None) -> str | Unreadable:
    if path is None:
        return Unreadable("the manifest gives no image")
    try:
        status = check_source(path)
        return memo.digest(path, status) if memo else digest_file(path)
    except ImageError as error:
        return Unreadable(str(error))
    except OSError as error:
        return Unreadable(f"cannot read {path}: {error.strerror}")
