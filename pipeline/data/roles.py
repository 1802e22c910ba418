"""Detecting a table's image and label columns from its cells, where the header is not enough."""

import re
from collections.abc import Mapping
from dataclasses import replace

from memefuse.pipeline.data import label_studio
from memefuse.pipeline.data.columns import find_column, has_column
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.loader import read_size
from memefuse.pipeline.data.media.source import read_source
from memefuse.pipeline.data.pictures import EXTENSIONS
from memefuse.pipeline.data.table import PictureCell, Table
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

_CONTENT = re.compile("((image|img|file) ?)?(bytes|data|content|binary|blob)")


def find_roles(table: Table, chosen: Mapping[str, str]) -> Table:
    """Set the table's roles. A column of picture bytes wins over one of picture names."""
    table = label_studio.adapt(table, chosen)
    if "image" in chosen or not (held := picture_columns(table)):
        return table
    named = find_column(list(held), "image", chosen, table.place())
    found = [named] if named else [name for name in held if name.lower() in EXTENSIONS]
    if not found:  # Beside a column of names, other pictures may be masks or thumbnails.
        has_names = has_column(table.header, "image")
        names = [name for name in held if not has_names or _CONTENT.fullmatch(fold(name))]
        found = [name for name in names if _is_picture(held[name])]
    if len(found) > 1:
        raise InputError(
            f"{table.place()}: the image could be in any of {listing(found)}. "
            "Choose with --image-column."
        )
    return replace(table, roles={**table.roles, "image": found[0]}) if found else table


def picture_columns(table: Table) -> dict[str, PictureCell]:
    """The columns that hold bytes, each with one of its cells."""
    rows = table.rows if table.unit == "row" else ()  # Text files hold none.
    return {
        k: cell for _, row in reversed(rows) for k, cell in row.items() if type(cell) is PictureCell
    }


def _is_picture(cell: PictureCell) -> bool:
    try:
        return bool(read_size(read_source(cell.source)))
    except ImageError:
        return False
