"""Reading a separate file of labels, which competitions often publish with no header."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from memefuse.pipeline.data.columns import count_known_names
from memefuse.pipeline.data.formats.limits import read_manifest
from memefuse.pipeline.data.pictures import bare_name
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.table import Table, table_from_dicts
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import read_headerless
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError


def read_label_file(path: Path, own: Sequence[Row], full: Table, files: TableFiles) -> Table | None:
    """The labels for the rows `own`, or None if the file has no column of labels.

    With no header, a name is followed by the label, or by the columns that the rows lack and the
    manifest `full` has.
    """
    known = {bare_name(name) for row in own for name in (row.id, row.image) if name}
    table = files.table_with(path, "label")
    if table and not known & {*map(bare_name, table.header)}:  # Else its header is a meme's row.
        return table
    if not (bare := _read_bare(path, known, files)):
        return None
    has = {*map(fold, own[0].origin.table.header)}
    lacking = [name for name in full.header if fold(name) not in has]
    label = files.chosen.get("label") or full.roles.get("label", "label")
    are_lacking = len(bare.header) == 1 + len(lacking) and fold(label) in map(fold, lacking)
    header = ["key", *(lacking if are_lacking else [label])]
    top = bare.rows[0][1]
    is_titled = bare_name(top["0"]) not in known and count_known_names(map(str, top.values()), {})
    if len(bare.header) != len(header) or (is_titled and "label" in files.chosen):
        return None
    named = [(n, dict(zip(header, row.values(), strict=True))) for n, row in bare.rows]
    return replace(bare, header=header, rows=named)


def _read_bare(path: Path, known: set[str], files: TableFiles) -> Table | None:
    """A text table, or a JSON object from name to label, with columns named 0, 1, ..."""
    with suppress(InputError):
        if path.suffix.lower() != ".json":
            return read_headerless(path, read_manifest(path, files.tree.source(path)))
        labels = files.read_json(path, is_recorded=False)
        # Numbers as keys may be those of the classes.
        if any(bare_name(name) in known and not name.isdecimal() for name in labels):
            rows = ({"0": name, "1": label} for name, label in labels.items())
            return table_from_dicts(path, enumerate(rows, 1), "item")
    return None
