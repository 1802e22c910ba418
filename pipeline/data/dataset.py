"""A dataset once it has been read."""

from collections.abc import Iterable, Mapping
from dataclasses import InitVar, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from memefuse.pipeline.data.labels import NO_VALUE
from memefuse.pipeline.data.media.source import Source
from memefuse.pipeline.data.table import Table, as_text
from memefuse.pipeline.data.text import fold, normalise_text, script_of
from memefuse.pipeline.errors import InputError, listing


@dataclass(slots=True)
class Origin:
    """The row of a manifest that a meme was read from."""

    table: Table  # Without its rows.
    line: int
    cells: Mapping[str, Any]
    faults: Mapping[str, str] | None = None  # What a spreadsheet did to it, each with its cause.
    votes: tuple[int, ...] = ()

    @property
    def place(self) -> str:
        return self.table.place(self.line)

    def label(self, column: str, item: int = 0) -> str | None:
        """The text in a column, whatever its name's letter case. None for none, and for NA.

        Of a list, it is one `item`: HarMeme's has the label first, and its target second.
        """
        names = [column] if column in self.cells else self.cells
        value = next((self.cells[name] for name in names if fold(name) == fold(column)), None)
        if isinstance(value, list):
            value = value[item] if len(value) > item else None
        text = "" if value is None else normalise_text(as_text(value))
        return text if text and fold(text) not in NO_VALUE else None


@dataclass(frozen=True)
class Meme:
    id: str
    split: str
    image: Source | None  # A Path, if it is a file of its own.
    text: str | None  # Normalised. None is absent, which is not the same as empty.
    label: int | None  # An index into the dataset's classes.
    if TYPE_CHECKING:
        origin: Origin | None = None
    else:
        # Not a field, so that comparing, printing and `asdict` leave it out. `replace` keeps it.
        origin: InitVar[Origin | None] = None

        def __post_init__(self, origin: Origin | None) -> None:
            object.__setattr__(self, "origin", origin)

    @property
    def votes(self) -> tuple[int, ...]:
        """Each annotator's class, if several labelled it. Its label is then their majority."""
        return self.origin.votes if self.origin else ()

    @property
    def script(self) -> str:
        """What its text is written in: Bengali, Latin, mixed or other."""
        return script_of(self.text or "")


@dataclass(frozen=True)
class Dataset:
    """Memes in manifest order. With two classes, the second is the hateful one."""

    name: str
    path: Path
    memes: tuple[Meme, ...]
    classes: tuple[str, ...]
    manifests: dict[str, str]  # Each manifest's digest, by its path within the dataset.
    # How it was read, as the keywords of `read_dataset`, whether they were given or found.
    reading: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(meme.split for meme in self.memes))

    def has(self, part: str) -> bool:
        """Whether any meme has an "image", or a "text"."""
        return any(getattr(meme, part) is not None for meme in self.memes)

    @property
    def columns(self) -> list[str]:
        """The names of the manifests' columns."""
        tables = {id(m.origin.table): m.origin.table for m in self.memes if m.origin}
        return list(dict.fromkeys(name for table in tables.values() for name in table.header))

    def require_column(self, name: str, asker: str) -> None:
        """Refuse a column, named by a flag or a setting, that no manifest has."""
        if fold(name) not in map(fold, self.columns):
            raise InputError(
                f"{self.path}: no column {name!r} for {asker}. "
                f"The columns are {listing(self.columns)}."
            )

    def with_memes(self, memes: Iterable[Meme]) -> Self:
        return replace(self, memes=tuple(memes))
