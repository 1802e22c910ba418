"""`Table`: a header and numbered rows, whatever the file format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from memefuse.pipeline.data.media.source import Source

Item = TypeVar("Item")
Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class PictureCell:
    """A cell that holds a picture's bytes, and not just its name."""

    name: str  # It may be empty.
    source: Source = field(repr=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    header: list[str]
    rows: list[tuple[int, dict[str, Any]]]  # Values are text, but for JSON's other types.
    sheet: str | None = None  # Or a JSON array's key.
    unit: str = "line"  # What row numbers count, for messages.
    header_line: int | None = None
    # The column for each role: at first those that the dataset's form fixes, and after reading,
    # all.
    roles: dict[str, str] = field(default_factory=dict)
    # The names that the file itself gave its classes, by column. They have replaced the numbers.
    class_names: dict[str, list[str]] = field(default_factory=dict)

    @property
    def is_own(self) -> bool:
        """Whether memefuse wrote it. Its `label` then has final classes, where 1 is hateful."""
        return {"id", "image", "text", "label", "text_source"} <= {*map(str.lower, self.header)}

    def place(self, line: int | None = None) -> str:
        """The file, sheet and line, for a message."""
        sheet = "" if self.sheet is None else f", sheet {self.sheet}"
        return f"{self.path}{sheet}" + (f", {self.unit} {line}" if line else "")


def table_from_dicts(
    path: Path, objects: Iterable[tuple[int, dict[str, Any]]], unit: str, sheet: str | None = None
) -> Table:
    """A table of numbered dicts, whose header is the union of their keys."""
    rows = list(objects)
    header = list(dict.fromkeys(name for _, row in rows for name in row))
    if len(header) > 1:  # A spreadsheet's empty row comes through pandas with no value at all.
        rows = [(n, row) for n, row in rows if any(map(is_given, row.values()))]
    return Table(path, header, rows, sheet, unit)


def is_given(value: object) -> bool:
    return value is not None and value == value  # pandas writes NaN for no value.


def as_text(value: object) -> str:
    """A cell as it was typed: spreadsheets turn 8291 into 8291.0."""
    is_whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if is_whole else str(value)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items that have each key, in order of first appearance."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
