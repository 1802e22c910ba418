"""Labels that come in a file of their own, as those of a competition's test split often do."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.columns import find_columns
from memefuse.pipeline.data.tables import Table, as_text, read_headless, read_tables
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)


def join_labels(
    table: Table, path: Path, data: bytes, fullest: Sequence[str], chosen: Mapping[str, str]
) -> Table:
    """The table, with the columns that a file gives for its memes' ids or images' names.

    Where that file has no header, its columns are those that the `fullest` header has and the
    table lacks, or else the label alone.
    """
    own = find_columns(table.header, chosen, table.place())
    known: dict[str, set[str]] = {
        role: {_key(cells.get(own[role])) for _, cells in table.rows}
        for role in ("id", "image")
        if role in own
    }
    lacking = [name for name in fullest if fold(name) not in map(fold, table.header)]
    labels = read_headless(path, data)
    if labels and any(_key(labels.rows[0][1]["0"]) in keys for keys in known.values()):
        names = (
            lacking if len(labels.header) == len(lacking) + 1 else [chosen.get("label", "label")]
        )
        if len(labels.header) != len(names) + 1:
            raise InputError(f"{path}: cannot tell which column is the label. Add a header row.")
        columns = dict(zip(labels.header[1:], names, strict=True))
    else:
        labels = read_tables(path, data, chosen)[0]
        columns = {
            name: name for name in labels.header if fold(name) not in map(fold, table.header)
        }
    given = {name: {_key(row.get(name)) for _, row in labels.rows} for name in labels.header}
    pairs = [(name, role) for name in labels.header if name not in columns for role in known]
    key, role = max(pairs, key=lambda p: len(given[p[0]] & known[p[1]]), default=("", ""))
    if not key or not given[key] & known[role]:
        log.warning("%s names no meme of %s, and is not read", path, table.path.name)
        return table
    found: dict[str, dict[str, Any]] = {}
    for line, row in labels.rows:
        cells = {name: row.get(column) for column, name in columns.items()}
        if found.setdefault(_key(row.get(key)), cells) != cells:
            raise InputError(f"{labels.place(line)}: a second label for {row[key]}. Keep only one.")
    if absent := known[role] - found.keys():
        log.warning("%s has no label for %d memes of %s", path, len(absent), table.path.name)
    rows = [(n, {**row, **found.get(_key(row.get(own[role])), {})}) for n, row in table.rows]
    return replace(table, header=[*table.header, *columns.values()], rows=rows)


def _key(value: object) -> str:
    name = as_text(value).strip().replace("\\", "/")
    return name.lstrip("0") if name.isdecimal() else name
