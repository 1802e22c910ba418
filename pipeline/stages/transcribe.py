"""A dataset with OCR's texts, as a table to correct in a spreadsheet and to use as DATA."""

import csv
import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from memefuse.cache import digest_bytes, write_atomically
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.columns import KNOWN_NAMES, has_column
from memefuse.pipeline.data.decisions import KEY, TEXT_SOURCE, TIME
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.source import Packed, Source, read_source
from memefuse.pipeline.data.pictures import has_picture_suffix
from memefuse.pipeline.data.table import PictureCell, as_text, is_given
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.options import Options
from memefuse.pipeline.paths import expand, require_folder
from memefuse.pipeline.stages.extract import read_texts
from memefuse.pipeline.stages.plan import recipe_for

log = logging.getLogger(__name__)

COLUMNS = ("id", "image", "text", "label", "split", TEXT_SOURCE)
# A spreadsheet would run such a cell as a formula, or change it as a number. A zero-width space
# before it keeps it text, and the reader drops those from every cell.
FRAGILE, ZERO_WIDTH_SPACE = re.compile(r"\s*([=+@]|-(?![\d.]+$)|(0\d+|\d{12,})$)"), "\u200b"


@as_input_errors()
def transcribe(dataset: Dataset, out: str | Path, *, options: Options | None = None) -> int:
    """Write a dataset as a CSV manifest, with OCR's text for each meme that has none.

    Args:
        dataset: The memes. Their labels, splits and other columns are written too.
        out: A `.csv` file that does not exist yet. Pictures that lie in an archive or a table are
            written to a folder beside it.
        options: The cache, the recipe and the OCR engine.

    Returns:
        The number of memes whose text OCR read.
    """
    options = options or Options()
    path, recipe = _check_out(expand(out).absolute()), recipe_for(options)
    if not recipe.ocr:
        raise InputError("no OCR engine is chosen, so there is nothing to read. Give --ocr auto.")
    pairs = [*zip(dataset.memes, read_texts(dataset, recipe, options).memes, strict=True)]
    others = _other_columns(dataset)
    # With a byte order mark, by which Excel knows UTF-8.
    with write_atomically(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, [*COLUMNS, *others.values()]))
        for given, meme in pairs:
            source = "given" if given.text is not None else None if meme.text is None else "ocr"
            label = meme.label
            name = dataset.classes[label] if label is not None and dataset.classes[2:] else label
            own = [meme.id, _place(meme.image, path), meme.text, name, meme.split, source]
            writer.writerow(map(_as_cell, [*own, *_other_cells(meme, others)]))
    if unread := [meme.id for _, meme in pairs if meme.text is None]:
        log.warning(
            "memes with no picture that can be read: %d (%s)", len(unread), listing(unread, 3)
        )
    return sum(given.text is None and meme.text is not None for given, meme in pairs)


def _check_out(path: Path) -> Path:
    if path.suffix.lower() != ".csv":
        raise InputError(f"cannot write the texts to {path}. Give --out a file ending in .csv.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold corrections. Choose another --out.")
    require_folder(path.parent, "--out", writable=True)
    return path


def _other_columns(dataset: Dataset) -> dict[str, str]:
    """Each one's name in the table, where none may be taken for the text or the label."""
    tables = [meme.origin.table for meme in dataset.memes if meme.origin]
    left_out = {fold(name) for table in tables for name in table.roles.values()}
    left_out |= {*map(fold, (TEXT_SOURCE, KEY, TIME))}
    return {
        name: f"original {name}" if any(has_column([name], role) for role in KNOWN_NAMES) else name
        for name in dataset.columns
        if fold(name) not in left_out
    }


def _other_cells(meme: Meme, columns: Mapping[str, str]) -> Iterator[object]:
    for value in map((meme.origin.cells if meme.origin else {}).get, columns):
        if isinstance(value, Sequence | Mapping) and not isinstance(value, str | bytes):
            yield json.dumps(value, ensure_ascii=False, default=str)
        else:
            yield None if isinstance(value, bytes | PictureCell) else value


def _place(picture: Source | None, table: Path) -> str | None:
    """A picture's path: from the table's folder if it lies there, so that both can be moved."""
    if isinstance(picture, Packed):
        picture = _unpack(picture, table.with_name(f"{table.stem}-pictures"))
    if picture and picture.is_relative_to(folder := table.parent.resolve()):
        picture = picture.relative_to(folder)
    return picture and picture.as_posix()


def _unpack(picture: Packed, folder: Path) -> Path:
    """It is named by its content. One that cannot be read is absent, and so fails as before."""
    suffix = Path(picture.name).suffix if has_picture_suffix(picture.name) else ".jpg"
    path = folder.resolve() / f"unreadable{suffix}"
    with suppress(ImageError):
        path = path.with_stem(digest_bytes(content := read_source(picture))[:16])
        with write_atomically(path) as draft:
            draft.write_bytes(content)
    return path


def _as_cell(value: object) -> str:
    text = as_text(value) if is_given(value) else ""
    return ZERO_WIDTH_SPACE + text if FRAGILE.match(text) else text
