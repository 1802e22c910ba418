"""Detecting a table's image and label columns from its cells, where the header is not enough."""

import base64
import re
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any
from urllib.parse import unquote

from memefuse.pipeline.data import annotation_tools, telegram
from memefuse.pipeline.data.columns import columns_for, find_column, has_column
from memefuse.pipeline.data.formats.columnar import file_name
from memefuse.pipeline.data.media.loader import read_size
from memefuse.pipeline.data.media.source import ImageError, InMemory, read_source
from memefuse.pipeline.data.pictures import EXTENSIONS, bare_name, has_picture_suffix
from memefuse.pipeline.data.table import PictureCell, Table, as_text, is_given
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

SAMPLE = 50
_CONTENT = re.compile("((image|img|file) ?)?(bytes|data|content|binary|blob|base64)")
# Pictures that go with a meme, and are not the meme.
_ASIDE = re.compile(r"avatar|profile|user ?pic|\b(icon|logo|mask)s?\b|template|thumb|preview")
# A data URI, or plain base64 that starts as a JPEG, PNG, GIF or WebP file does.
_INLINE = re.compile(
    r"data:(image|application)/[\w+.;=-]{0,80},|(?=(/9j/|iVBORw0KGgo|R0lGOD|UklGR)[A-Za-z0-9+/]{30})",
    re.ASCII,
)
_INLINE_STARTS = ("data:", "/9j/", "iVBOR", "R0lGOD", "UklGR")

Stems = Callable[[], Container[str]]  # Lists the `bare_name` of each picture near the dataset.


def find_roles(table: Table, chosen: Mapping[str, str], stems: Stems = frozenset) -> Table:
    """Set the table's roles. A column whose values are pictures is the image, whatever its name."""
    table = annotation_tools.adapt(telegram.adapt(table, chosen), chosen)
    if table.is_own and "label" in table.header and _sample(table, "label"):
        table = replace(table, roles={"label": "label", **table.roles})  # Others are the originals.
    named = columns_for(table.header, "image", chosen)
    pictures = [name for name in table.header if _mostly(table, name, _is_picture_like)]
    for column in {*named, *pictures}:
        _hold_pictures(table, column)
    if "image" in chosen:
        return table
    held = picture_columns(table)
    if not (found := _choose_held(table, held, chosen, bool(named))):
        taken = {*held, *map(chosen.get, ("text", "label", "split"))}
        free = [n for n in table.header if n not in taken and not _ASIDE.search(fold(n))]
        found = _choose_names(table, named[0] if named else None, free, pictures, stems)
    if len(found) > 1:
        raise InputError(
            f"{table.place()}: the image could be in any of {listing(found)}. "
            "Choose with --image-column."
        )
    return replace(table, roles={**table.roles, "image": found[0]}) if found else table


def _choose_names(
    table: Table, named: str | None, free: list[str], pictures: list[str], stems: Stems
) -> list[str]:
    """The `free` columns that name the pictures, unless the one `named` for that role will do.

    `pictures` are the columns whose values look like the names of pictures.
    """
    if named in pictures:
        return []
    pictures = [name for name in pictures if name in free]
    found = [n for n in pictures if not named or _mostly(table, n, annotation_tools.is_address)]
    # The files decide: names may lack their extension, and a column `name` may be the author's.
    if len(found) != 1 and named not in (files := columns_of_files(table, stems())):
        files = [n for n in files if n in free and not _mostly(table, n, _may_count_rows)]
        found = [name for name in files if name in pictures] or found or files
    return _without_twins(table, found)


def _without_twins(table: Table, columns: list[str]) -> list[str]:
    """Of a path and a name that stand for the same files, keep the longer, which says more."""
    ordered = sorted(columns, key=lambda name: len(str(_sample(table, name))))
    return [*{tuple(map(bare_name, _sample(table, name))): name for name in ordered}.values()]


def _choose_held(
    table: Table, held: Mapping[str, PictureCell], chosen: Mapping[str, str], has_names: bool
) -> list[str]:
    """The columns of picture bytes that may be the image. They win over a column of names."""
    if named := find_column(list(held), "image", chosen, table.place()):
        return [named]
    # Beside a column of names, other pictures may be masks or thumbnails.
    likely = [name for name in held if not has_names or _CONTENT.fullmatch(fold(name))]
    by_type = [name for name in held if name.lower() in EXTENSIONS]
    return by_type or [name for name in likely if _opens(held[name])]


def columns_of_files(table: Table, stems: Container[str]) -> list[str]:
    """The columns whose values name different pictures, with or without folder and extension."""
    free = (n for n in table.header if not (has_column([n], "label") or has_column([n], "text")))
    samples = {name: [*map(bare_name, _sample(table, name))] for name in free if stems}
    return [n for n, own in samples.items() if 2 * sum(x in stems for x in {*own}) > len(own)]


def picture_columns(table: Table) -> dict[str, PictureCell]:
    """The columns that hold bytes, each with one of its cells."""
    # Text files hold none but inline ones, of which the first rows have one if any has.
    rows = table.rows if table.unit == "row" else table.rows[:SAMPLE]
    return {
        k: cell for _, row in reversed(rows) for k, cell in row.items() if type(cell) is PictureCell
    }


def _sample(table: Table, column: str) -> list[str]:
    """A column's first values as text, taken out of any list or object that wraps them."""
    texts = (_as_name(row.get(column)) for _, row in islice(table.rows, 20 * SAMPLE))
    return [*islice(filter(None, texts), SAMPLE)]


def _as_name(cell: Any) -> str:
    # Several pictures in a cell must be noticed too, so that they are refused.
    cell = _unwrapped(cell[:1] if isinstance(cell, list) else cell)[0]
    return "data:image/," if isinstance(cell, bytes) else as_text(cell) if is_given(cell) else ""


def _mostly(table: Table, column: str, holds: Callable[[str], object]) -> bool:
    cells = _sample(table, column)
    return 2 * sum(bool(holds(cell)) for cell in cells) > len(cells)


def _may_count_rows(cell: str) -> bool:
    return cell.isdecimal() and len(cell) < 7


def _is_picture_like(cell: str) -> bool:
    """Whether a cell holds a picture or a local file's name. A link's picture may not be here."""
    is_local = has_picture_suffix(cell.strip()) and "://" not in cell
    return is_local or bool(_INLINE.match(cell)) or annotation_tools.is_address(cell)


def _unwrapped(cell: Any) -> tuple[Any, str]:
    """What a list of one, or an object of `bytes` and `path`, holds; and that path."""
    if isinstance(cell, list) and len(cell) < 2:
        cell = cell[0] if cell else None
    if isinstance(cell, dict) and ("bytes" in cell or "path" in cell):
        return cell.get("bytes") or cell.get("path"), str(cell.get("path") or "")
    return cell, ""


def _hold_pictures(table: Table, column: str) -> None:
    """Make each cell a name or a `PictureCell`, however it wraps or encodes its picture."""
    for line, row in table.rows:
        cell = row.get(column)
        if cell is None or (type(cell) is str and not cell.startswith(_INLINE_STARTS)):
            continue
        cell, name = _unwrapped(cell)
        if isinstance(cell, str) and (start := _INLINE.match(cell)):
            encoded, cell = unquote(cell[start.end() :]), b""  # If damaged, only its meme fails.
            with suppress(ValueError):
                cell = base64.b64decode(encoded + "==", altchars="-_")
        if isinstance(cell, bytes):
            address = f"{table.place(line)}, column {column}"
            cell = PictureCell(name, InMemory(cell, address, file_name(name)))
        row[column] = cell


def _opens(cell: PictureCell) -> bool:
    try:
        return bool(read_size(read_source(cell.source)))
    except ImageError:
        return False
