"""What a stage reads of each meme: its digest for the key, and its content for the model."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from memefuse.cache import DigestMemo, digest_bytes, row_key
from memefuse.features import Inputs
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.images import ImageError, check_file, decode_image
from memefuse.pipeline.workers import progress_bar


@dataclass(frozen=True)
class Unreadable:
    """Stands where a key or an input would be. It says nothing of content, so is not cached."""

    reason: str


class Digests:
    """The digests of a dataset's images and texts, worked out when first needed."""

    def __init__(self, dataset: Dataset, root: Path) -> None:
        self._dataset = dataset
        self._root = root

    @cached_property
    def image(self) -> list[str | Unreadable]:
        memes = self._dataset.memes
        shown = progress_bar("hashing", len(memes), "image", iterable=memes, delay=3, leave=False)
        with DigestMemo(self._root, self._dataset.path) as memo:
            return [_digest_image(meme.image, memo) for meme in shown]

    @cached_property
    def text(self) -> list[str | Unreadable]:
        return [
            Unreadable("the manifest gives no text")
            if meme.text is None
            else digest_bytes(meme.text.encode())
            for meme in self._dataset.memes
        ]

    def keys(self, reads: Collection[str]) -> list[str | Unreadable]:
        """Each meme's row key for a stage that reads these parts."""
        keys: list[str | Unreadable] = []
        for digests in zip(*(getattr(self, part) for part in reads), strict=True):
            fault = next((digest for digest in digests if isinstance(digest, Unreadable)), None)
            keys.append(fault or row_key(dict(zip(reads, digests, strict=True))))
        return keys


def load_inputs(meme: Meme, reads: Collection[str], key: str) -> Inputs | Unreadable:
    """Read and decode a meme. Raises ImageError if its picture's content is at fault."""
    content: dict[str, bytes] = {}
    if "text" in reads and meme.text is not None:
        content["text"] = meme.text.encode()
    if "image" in reads and meme.image is not None:
        try:
            content["image"] = meme.image.read_bytes()
        except OSError as error:
            return Unreadable(f"cannot read {meme.image}: {error.strerror}")
    # A row stored under another content's key would be wrong for good.
    if row_key({part: digest_bytes(data) for part, data in content.items()}) != key:
        return Unreadable(f"{meme.image} changed during the run")
    return {
        part: decode_image(data, str(meme.image)) if part == "image" else meme.text
        for part, data in content.items()
    }


def _digest_image(path: Path | None, memo: DigestMemo) -> str | Unreadable:
    if path is None:
        return Unreadable("the manifest gives no image")
    try:
        check_file(path)
        return memo.digest(path)
    except ImageError as error:
        return Unreadable(str(error))
    except OSError as error:
        return Unreadable(f"cannot read {path}: {error.strerror}")
