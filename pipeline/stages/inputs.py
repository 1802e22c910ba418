"""A stage's inputs for each meme: digests for the cache key, and content for the model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from memefuse.cache import digest_bytes, digest_json
from memefuse.cache.keys import row_keys
from memefuse.features import Extractor, Inputs
from memefuse.features.imported_vectors import ImportedVectors
from memefuse.features.ocr import Ocr
from memefuse.features.regions import Imported
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.media.picture import Picture
from memefuse.pipeline.data.media.source import Source, fetch
from memefuse.pipeline.stages.fingerprints import TALL, Fingerprints, plain_digest
from memefuse.pipeline.stages.fingerprints import Unreadable as Unreadable
from memefuse.pipeline.stages.stage import Stage
from memefuse.pipeline.workers import in_pieces

PIECE = 256  # Rows of earlier stages that are read at a time.

# For each meme: a digest or a row key, or why it has none. Such a list is never mutated.
Keys = list[str | Unreadable]


def failures_in(keys: Keys) -> dict[int, Unreadable]:
    """The `Unreadable` entries, by row."""
    if Unreadable not in set(map(type, keys)):
        return {}
    return {row: key for row, key in enumerate(keys) if isinstance(key, Unreadable)}


class Digests:
    """The digests of a dataset's images and texts, computed lazily.

    Given a cache's `root`, those of the images are memoised there.
    """

    def __init__(self, dataset: Dataset, root: Path | None) -> None:
        self._dataset = dataset
        self._fingerprints = Fingerprints(root)
        # Row keys by the `id` of their input lists, which are kept alive so that no id is reused.
        self._made: dict[object, tuple[Keys, object]] = {}

    def of(self, dataset: Dataset) -> "Digests":
        """Digests for another dataset, reusing the picture fingerprints computed so far."""
        other = Digests(dataset, None)
        other._fingerprints = self._fingerprints
        return other

    def of_stripped(self, dataset: Dataset) -> "Digests":
        """Digests for the same memes without their pictures or texts. Imported rows still match."""
        other = self.of(dataset)
        other.identities = self.identities
        return other

    def supply_texts(self, texts: Mapping[int, str | Unreadable]) -> None:
        given = dict(zip(texts, digest_texts(list(texts.values())), strict=True))
        self.text = [given.get(row, digest) for row, digest in enumerate(self.text)]

    @cached_property
    def fingerprints(self) -> Keys:
        images = [meme.image for meme in self._dataset.memes]
        return self._fingerprints.take(images, self._dataset.path)

    @cached_property
    def image(self) -> Keys:
        """Each picture's digest, without marks."""
        return list(map(plain_digest, self.fingerprints))

    @property
    def pictures(self) -> list[str | None]:
        """`image`, with None for a picture that is absent or cannot be read."""
        return [digest if isinstance(digest, str) else None for digest in self.image]

    @cached_property
    def _as_shown(self) -> Keys:
        return [f.removesuffix(TALL) if isinstance(f, str) else f for f in self.fingerprints]

    @cached_property
    def text(self) -> Keys:
        none = Unreadable("the manifest gives no text")
        return digest_texts([none if m.text is None else m.text for m in self._dataset.memes])

    @cached_property
    def identities(self) -> list[str]:
        """The keys of imported vectors, which may depend on anything about a meme.

        The id tells apart copies, and the content tells apart datasets with the same ids. A text
        from OCR does not count, and a picture that cannot be opened is identified by its name.
        """
        return list(map(import_key, self._dataset.memes, self.image))

    def keys_for(self, extractor: Extractor, given: Mapping[str, Keys] | None = None) -> Keys:
        """Each meme's row key for a stage. Imported rows do not depend on how pictures decode."""
        if isinstance(extractor, ImportedVectors):
            return list(self.identities)
        given = given or {}
        if extractor.reads_own("image") and not isinstance(extractor, Imported):
            marked = self.fingerprints if isinstance(extractor, Ocr) else self._as_shown
            given = {"image": marked, **given}
        return self.keys(extractor.reads, given)

    def keys(self, reads: Collection[str], given: Mapping[str, Keys] | None = None) -> Keys:
        """Each meme's key from the plain digests of these parts, and from what is `given`."""
        given = given or {}
        parts = {**{part: getattr(self, part) for part in reads if part not in given}, **given}
        made_from = tuple((part, id(digests)) for part, digests in parts.items())
        if made_from not in self._made:
            keys: Keys = list(row_keys(parts))
            for digests in reversed(parts.values()):  # The first part's failure wins.
                for row, failure in failures_in(digests).items():
                    keys[row] = failure
            self._made[made_from] = keys, parts
        return self._made[made_from][0]


def import_key(meme: Meme, image: str | Unreadable) -> str:
    picture = image if isinstance(image, str) else meme.image and meme.image.name
    return digest_json([meme.id, picture, meme.text])


def digest_texts(texts: Sequence[str | Unreadable]) -> Keys:
    return [digest_bytes(text.encode()) if isinstance(text, str) else text for text in texts]


class Item(NamedTuple):
    """What a stage reads of one meme, and nothing else. It is small enough to send to a worker."""

    key: str
    image: Picture | None
    text: str | None
    upstream: Mapping[str, str]  # By input name, the row key in the upstream stage.

    def source(self) -> Source | None:
        return self.image.source if self.image else None

    def fetched(self) -> "Item":
        """This item with a picture that any process can read. Call it in dataset order."""
        if self.image is None or (source := fetch(self.image.source)) is self.image.source:
            return self
        return self._replace(image=replace(self.image, source=source))


class Texts(NamedTuple):
    """Each meme's text from an earlier stage, or why it has none."""

    texts: list[str | Unreadable]
    digests: Keys


class Feed:
    """One stage's row keys and inputs for a dataset.

    `upstream` has the row keys in the upstream stages, by input name. `captions` replace the memes'
    own texts.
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
        self.keys = digests.keys_for(stage.extractor, given)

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
    """Yield each item's inputs from the upstream stages."""
    for piece in in_pieces(items, PIECE):
        columns = {}
        for part in piece[0].upstream:
            source, column = stage.sources[part]
            columns[part] = source.store.read([item.upstream[part] for item in piece], column)
        for position in range(len(piece)):
            yield {part: column[position] for part, column in columns.items()}
