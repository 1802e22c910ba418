"""Reading a sentiment corpus of texts or pictures: SST's files, a manifest, or class folders."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memefuse.classifiers.blocks import Floats
from memefuse.features.sentiment.polarity import THREE_CLASSES, TWO_CLASSES, polarity
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.dataset import Origin
from memefuse.pipeline.data.forms import holds_dataset
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.data.pictures import EXTENSIONS
from memefuse.pipeline.data.reader import read_unlabelled
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.tables import decode_text, numbered_lines
from memefuse.pipeline.data.text import fold, normalise_text
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)

LABEL_COLUMNS = ("sentiment", "valence", "polarity", "label", "rating", "class")
DEEPEST_FOLDER = 6
SST_FILE = re.compile(r"(stsa\.\w+)\.(train|dev|test)", re.IGNORECASE)
# SST is written as a parser's tokens, and memes are not.
SST_SPELLING = [
    (r"-lrb- ?", "("),
    (r" ?-rrb-", ")"),
    (r"`` ?| ?''", '"'),
    (r"` ?", "'"),
    (r"\\", ""),
    (r" (?=n't\b|'(s|re|ve|ll|d|m)\b|[.,;:!?%])", ""),
]

Scale = tuple[float, float]  # The most negative number, and the most positive.


@dataclass(frozen=True)
class Corpus:
    rows: Dataset  # Only the labelled ones.
    values: Floats  # Each row's sentiment, from -1 to 1.
    is_rated: bool  # Whether they are ratings, and not classes.

    @property
    def classes(self) -> tuple[str, ...]:
        return THREE_CLASSES if (abs(self.values) < 1).any() else TWO_CLASSES

    def shares(self) -> Floats:
        """Soft labels, (rows, classes). A rating is split between the two classes around it."""
        anchors = np.linspace(-1, 1, len(self.classes))
        return np.stack([np.interp(self.values, anchors, one) for one in np.eye(len(anchors))], 1)


def read_text_corpus(
    path: str | Path, text_column: str | None, label_column: str | None, scale: Scale | None = None
) -> Corpus:
    path = expand(path).absolute()
    try:
        rows = _read_sst(path) or read_unlabelled(path, text=text_column, label=label_column)
    except InputError as error:
        raise InputError(str(error).replace("--image-column or ", "")) from error
    if not any(row.text for row in rows.memes):
        raise InputError(f"{path} has no texts. Name their column with --text-column.")
    return _label(rows.with_memes(row for row in rows.memes if row.text), label_column, scale)


def read_image_corpus(
    path: str | Path,
    images: str | Path | None,
    image_column: str | None,
    label_column: str | None,
    scale: Scale | None,
) -> Corpus:
    """Read labelled pictures from a manifest if there is one, or else from class folders."""
    path = expand(path).absolute()
    listed = path.is_dir() and holds_dataset(path, {"image": image_column} if image_column else {})
    rows = None if listed else _read_class_folders(path)
    rows = rows or read_unlabelled(path, images, image=image_column, label=label_column)
    return _label(rows, label_column, scale)


def find_column(rows: Dataset, asked: str | None, usual: Sequence[str], flag: str) -> str | None:
    """The column that a flag names, or else the first of the usual ones that there is."""
    if asked is not None:
        rows.require_column(asked, flag)
    present = {fold(name): name for name in rows.columns}
    return asked or next((present[name] for name in usual if name in present), None)


def _read_sst(path: Path) -> Dataset | None:
    """Read SST's splits: a folder's binary set, or the set that the file `path` belongs to."""
    named = SST_FILE.fullmatch(path.name)
    folder = path.parent if named else path
    found = [m for file in sorted(folder.glob("*")) if (m := SST_FILE.fullmatch(file.name))]
    if not found or not path.exists():
        return None
    stem = named[1] if named else found[0][1]
    memes = []
    for name, _, split in ((m[0], *m.groups()) for m in found if fold(m[1]) == fold(stem)):
        table = Table(folder / name, ["label"], [])
        for number, line in numbered_lines(decode_text(table.path, table.path.read_bytes())):
            if not (match := re.fullmatch(r"(\d)\s+(.+)", line)):
                raise InputError(f"{table.place(number)}: not a label, a space and a sentence.")
            text = normalise_text(match[2])
            for pattern, spelling in SST_SPELLING:
                text = re.sub(pattern, spelling, text)
            origin = Origin(table, number, {"label": match[1]})
            memes.append(Meme(f"{name}:{number}", role_of(split) or "", None, text, None, origin))
    return Dataset(stem, path, tuple(memes), (), {})


def _read_class_folders(path: Path) -> Dataset | None:
    """Pictures in folders such as negative/ and positive/, which may lie in train/ and test/."""
    memes = []
    for folder, files in Tree(path).walk(depth=DEEPEST_FOLDER):
        parts = folder.relative_to(path).parts
        names = [name for name in sorted(files) if name.rpartition(".")[2].lower() in EXTENSIONS]
        if label := next((part for part in parts if polarity(part) is not None), None):
            origin = Origin(Table(folder, ["label"], []), 0, {"label": label})
            split = next(filter(None, map(role_of, parts[: parts.index(label)])), "train")
            memes += [
                Meme("/".join((*parts, n)), split, folder / n, None, None, origin) for n in names
            ]
        elif names:
            log.warning(
                "%s names no sentiment, so its %d pictures are left out", folder, len(names)
            )
    return Dataset(path.name, path, tuple(memes), (), {}) if memes else None


def _label(rows: Dataset, asked: str | None, scale: Scale | None) -> Corpus:
    column = find_column(rows, asked, LABEL_COLUMNS, "--label-column")
    if column is None:
        raise InputError(
            f"{rows.path}: found no sentiment among {listing(rows.columns)}. Name its column with "
            "--label-column."
        )
    if others := [split for split in rows.splits if role_of(split) is None]:
        raise InputError(f"{rows.path}: rename the split {others[0]!r} to train, dev or test.")
    cells = [
        (m, m.origin, cell) for m in rows.memes if m.origin and (cell := m.origin.label(column))
    ]
    if left_out := len(rows.memes) - len(cells):
        log.warning("%d rows have nothing in %r, and are left out", left_out, column)
    named = bool(cells) and polarity(cells[0][2]) is not None
    numbers = np.array([_number(cell, origin, named) for _, origin, cell in cells])
    seen = numbers[[role_of(meme.split) != "test" for meme, _, _ in cells]]
    if len(set(seen)) < 2 or (named and not seen.min() < 0 < seen.max()):
        raise InputError(f"{rows.path}: {column!r} needs both negative and positive training rows.")
    labelled = rows.with_memes(meme for meme, _, _ in cells)
    if named:
        if scale:
            raise InputError(f"--scale is for numbers, and {column!r} holds names. Drop it.")
        return Corpus(labelled, np.sign(numbers), is_rated=False)
    low, high = scale or _guess_scale(seen)
    for row in np.flatnonzero((numbers < low) | (numbers > high)):
        raise InputError(
            f"{cells[row][1].place}: {numbers[row]:g} is not on the scale from {low:g} to "
            f"{high:g}. Give its ends with --scale, or empty the cell if it stands for no label."
        )
    log.info(
        "in %r, %g is read as the most negative, and %g as the most positive", column, low, high
    )
    values = 2 * (numbers - low) / (high - low) - 1
    return Corpus(labelled, values, is_rated=not np.isin(values, (-1, 0, 1)).all())


def _guess_scale(numbers: Floats) -> Scale:
    """The range of the ratings, rounded outwards. If it has both signs, it is centred on zero."""
    low, high = math.floor(numbers.min()), math.ceil(numbers.max())
    return (-max(-low, high), max(-low, high)) if low < 0 < high else (low, high)


def _number(cell: str, origin: Origin, named: bool) -> float:
    try:
        number = polarity(cell) if named else float(cell.replace(",", "."))
    except ValueError:
        number = None
    if number is None or not math.isfinite(number):
        raise InputError(
            f"{origin.place}: {cell[:80]!r} is no sentiment. Use negative, neutral and positive "
            "throughout, or numbers that rise from negative to positive."
        )
    return number
