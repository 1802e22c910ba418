"""`Dataset` and `Meme`, the types that every dataset is read into."""

from collections.abc import Iterable, Mapping
from dataclasses import InitVar, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from memefuse.pipeline.data.labels import NO_VALUE
from memefuse.pipeline.data.media.source import Source
from memefuse.pipeline.data.table import Table, as_text
from memefuse.pipeline.data.text import fold, normalise_text, script_of
from memefuse.pipeline.data.text_column import TextColumn
from memefuse.pipeline.errors import InputError, listing

_fold = lru_cache(1024)(fold)  # Every row has the same headers.
# Columns that the review page and `transcribe` write. The second marks what came from outside a
# dataset's folder, since the file's own folder may hold that.
TEXT_SOURCE, OUTSIDE = "text_source", "from_outside"
OUTSIDE_BOTH = "picture and text"  # In the column OUTSIDE. Its other value is "picture".


@dataclass(slots=True)
class Origin:
    """The row of a manifest that a meme was read from."""

    table: Table  # Without its rows.
    line: int
    cells: Mapping[str, Any]
    problems: Mapping[str, str] | None = None  # Spreadsheet damage: the cause, by kind.
    votes: tuple[int, ...] = ()
    merged: tuple[str, ...] = ()  # The labels of all annotators' rows, of which this is the first.
    is_outside: bool = False  # Whether its picture lies in no folder that the user named.
    text: str | None = None  # Its cell or its sidecar, even if that is empty or is the post.
    column: TextColumn | None = None  # If it has both a text and a picture.

    @property
    def place(self) -> str:
        return self.table.place(self.line)

    def label(self, column: str, item: int = 0) -> str | None:
        """The text in a column, matched in any letter case. None if it is empty or NA.

        If the cell is a list, `item` is the index to take: HarMeme has the label first, and its
        target second.
        """
        names = [column] if column in self.cells else self.cells
        value = next((self.cells[name] for name in names if _fold(name) == _fold(column)), None)
        if isinstance(value, list):
            value = value[item] if len(value) > item else None
        text = "" if value is None else normalise_text(as_text(value))
        return text if text and fold(text) not in NO_VALUE else None


@dataclass(frozen=True)
class Meme:
    """One sample of a dataset: a picture, a text and a label, any of which may be absent.

    Attributes:
        id: The manifest's id, or else the picture's name, or else the split and the row's number
            within it. Different splits may use the same id.
        split: The name of its split, such as `train`, `val`, `test` or `dev_seen`.
        image: A `Path` if the picture is a file of its own. A picture in an archive, a table or
            memory is an object that also has `name` and `read_bytes()`. None for no picture.
        text: The words on the picture, in Unicode NFC and stripped. None means that no transcript
            was given, so OCR may supply it. An empty string means that the meme has no words.
        label: An index into the dataset's `classes`. None for no label, or for tied votes.
        origin: The manifest row that it was read from, if any. It is left out of comparisons, of
            `repr` and of `dataclasses.asdict`.
        post: The text that the picture was posted with, if any. It is read beside `text`, and is
            left out as `origin` is.
    """

    id: str
    split: str
    image: Source | None
    text: str | None
    label: int | None
    if TYPE_CHECKING:
        origin: Origin | None = None
        post: str | None = None
    else:
        # Not fields, so that comparing, printing and `asdict` leave them out. `replace` keeps them.
        origin: InitVar[Origin | None] = None
        post: InitVar[str | None] = None

        def __post_init__(self, origin: Origin | None, post: str | None) -> None:
            object.__setattr__(self, "origin", origin)
            object.__setattr__(self, "post", post)

    @property
    def votes(self) -> tuple[int, ...]:
        """Each annotator's class index, if several labelled it. `label` is their majority."""
        return self.origin.votes if self.origin else ()

    @property
    def script(self) -> str:
        """The writing system of the text: `Bengali`, `Latin`, `mixed` (both) or `other`."""
        return script_of(self.text or "")


def is_outside(meme: Meme) -> bool:
    """Whether no page may show a meme's picture, or what was read from it.

    Data from elsewhere can name any file of this machine, and pages are passed on.
    """
    return meme.origin is not None and meme.origin.is_outside


def shown_text(meme: Meme) -> str | None:
    """The text that a page may show: of a picture outside, only what a manifest gives."""
    if not (meme.origin and meme.origin.is_outside):
        return meme.text
    is_given = meme.text and given_text(meme) == meme.origin.text
    return meme.text if is_given and _is_all_in_manifest(meme.origin) else None


def shown_post(meme: Meme) -> str | None:
    """The post that a page may show, by the same rule."""
    is_hidden = meme.origin and meme.origin.is_outside and not _is_all_in_manifest(meme.origin)
    return None if is_hidden else meme.post


def _is_all_in_manifest(origin: Origin) -> bool:
    """Whether a row's text is from no sidecar, and from no picture that an earlier page hid."""
    has_sidecar = origin.text and not origin.label(origin.table.roles.get("text", ""))
    is_marked = origin.label(OUTSIDE) == OUTSIDE_BOTH
    return not (origin.table.unit == "picture" or has_sidecar or is_marked)


def column_of(meme: Meme) -> TextColumn | None:
    """The column that a meme's text, or its post, is from. None if a program has changed it."""
    origin = meme.origin
    return origin.column if origin and meme.text in (origin.text, None) else None


def with_post(text: str | None, post: str | None) -> str | None:
    """Both as one text, which is the same whether a caption is taken for the one or the other."""
    return f"{text}\n{post}" if text and post else post or text


def as_post(meme: Meme) -> Meme:
    """The meme with its text as its post, so that OCR reads the picture."""
    if not (meme.text and meme.image):
        return meme
    return replace(meme, text=None, post=with_post(meme.text, meme.post))


def written_text(meme: Meme) -> str | None:
    """The text that its dataset has for a meme, even if that is empty or is its post."""
    cell = meme.origin.text if meme.origin and meme.text is None else None
    return cell if cell is not None and (meme.post or "").startswith(cell) else meme.text


@dataclass(frozen=True)
class Dataset:
    """The memes and classes of one dataset, as `read_dataset` returns them.

    Attributes:
        name: The name that reports use, usually that of its folder or file.
        path: The folder or file that it was read from.
        memes: The memes of all splits, in manifest order.
        classes: The class names. With two classes, the second is the hateful one.
        manifests: Each manifest's digest, by its path within the dataset.
        reading: The columns and labels that were used, whether given or detected, as keywords of
            `read_dataset`.
    """

    name: str
    path: Path
    memes: tuple[Meme, ...]
    classes: tuple[str, ...]
    manifests: dict[str, str]
    reading: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def splits(self) -> list[str]:
        """The names of the splits, in order of first appearance."""
        return list(dict.fromkeys(meme.split for meme in self.memes))

    def has(self, part: str) -> bool:
        """Check whether the dataset has pictures, or texts.

        Args:
            part: `"image"` or `"text"`.

        Returns:
            Whether at least one meme has that part.
        """
        return any(getattr(meme, part) is not None for meme in self.memes)

    @property
    def columns(self) -> list[str]:
        """The names of the manifests' columns."""
        tables = dict.fromkeys(meme.origin.table for meme in self.memes if meme.origin)
        return list(dict.fromkeys(name for table in tables for name in table.header))

    def require_column(self, name: str, asker: str) -> None:
        """Check that some manifest has a column.

        Args:
            name: The column's name, in any letter case.
            asker: The flag or setting that named the column, for the error message.

        Raises:
            InputError: If no manifest has it.
        """
        if fold(name) not in map(fold, self.columns):
            raise InputError(
                f"{self.path}: no column {name!r} for {asker}. "
                f"The columns are {listing(self.columns)}."
            )

    def with_memes(self, memes: Iterable[Meme]) -> Self:
        """Make a copy of the dataset with other memes, such as a subset.

        Args:
            memes: The memes of the copy. Their labels must index the same `classes`.

        Returns:
            The copy. Its other attributes are unchanged.
        """
        return replace(self, memes=tuple(memes))


def manifest_paths(dataset: Dataset) -> list[Path]:
    root = dataset.path if dataset.path.is_dir() else dataset.path.parent
    return [root / name for name in dataset.manifests]


def given_text(meme: Meme) -> str | None:
    """Its text, unless the review page or `transcribe` saved it as OCR's."""
    return None if meme.origin and meme.origin.label(TEXT_SOURCE) == "ocr" else meme.text
