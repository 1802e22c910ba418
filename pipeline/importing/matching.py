"""Matching the names in an imported file to memes, by id or by picture file name."""

from collections import defaultdict
from pathlib import PurePath

from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.media.source import Source

BY = ("id", "image")


class Matcher:
    """Matches by the meme's `id`, by its `image` file's name, or else by both."""

    def __init__(self, dataset: Dataset, by: str | None) -> None:
        self._tables = {kind: _NameIndex() for kind in BY if by in (kind, None)}
        for row, meme in enumerate(dataset.memes):
            names = {"id": {meme.id}, "image": _names(meme.image) if meme.image else set()}
            for kind, table in self._tables.items():
                for name in names[kind]:
                    table.add(name, row)

    def rows(self, name: str) -> list[int]:
        """The memes that match by either id or picture name.

        Neither takes precedence: where the two are numbered differently, that would be a guess.
        """
        return [row for table in self._tables.values() for row in table.rows(name)]


def _names(picture: Source) -> set[str]:
    """A packed picture's name may have folders in it, or be empty."""
    return {picture.name, PurePath(picture.name).name, picture.stem} - {""}


class _NameIndex:
    def __init__(self) -> None:
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)

    def add(self, name: str, row: int) -> None:
        self._exact[name].append(row)
        self._loose[_strip_leading_zeros(name)].append(row)

    def rows(self, name: str) -> list[int]:
        return self._exact.get(name) or self._loose.get(
            _strip_leading_zeros(PurePath(name).name), []
        )


def _strip_leading_zeros(name: str) -> str:
    """Drop a number's leading zeros. Copies of Hateful Memes have both 8291 and 08291."""
    digits = name.removesuffix(".0")  # As pandas writes ids from a column that has a gap.
    return (digits.lstrip("0") or "0") if digits.isdecimal() else name
