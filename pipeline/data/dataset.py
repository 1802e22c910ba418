"""A dataset once it has been read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self


@dataclass(frozen=True, slots=True)
class Meme:
    id: str
    split: str
    image: Path | None
    text: str | None  # Normalised. None is absent, which is not the same as empty.
    label: int | None  # An index into the dataset's classes.


@dataclass(frozen=True)
class Dataset:
    """Memes in manifest order. With two classes, the second is the hateful one."""

    name: str
    path: Path
    memes: tuple[Meme, ...]
    classes: tuple[str, ...]
    manifests: dict[str, str]  # Each manifest's digest, by its path within the dataset.

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(meme.split for meme in self.memes))

    def has(self, part: str) -> bool:
        """Whether any meme has an "image", or a "text"."""
        return any(getattr(meme, part) is not None for meme in self.memes)

    def with_memes(self, memes: Iterable[Meme]) -> Self:
        return replace(self, memes=tuple(memes))
