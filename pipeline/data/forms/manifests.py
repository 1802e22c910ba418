"""Reading the usual layout: one manifest per split, or one for all splits."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from memefuse.pipeline.data.class_names import LIST_OF_NAMES
from memefuse.pipeline.data.columns import count_known_names
from memefuse.pipeline.data.img2dataset import keep_downloaded
from memefuse.pipeline.data.joining import join_tables
from memefuse.pipeline.data.layout import (
    find_candidates,
    find_manifests,
    find_tables,
    is_label_file,
    role_of,
    split_name,
    split_of_file,
)
from memefuse.pipeline.data.roles import columns_of_files
from memefuse.pipeline.data.rows import Row, clear_withheld_labels, read_rows
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import SUFFIXES, NoRows
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)


def holds(path: Path, files: TableFiles) -> bool:
    return path != files.tree.root or bool(find_candidates(files))


def read(path: Path, files: TableFiles) -> list[Row]:
    root, rows = files.tree.root, list[Row]()
    manifests = find_manifests(files) if path == root else [path]
    is_joined = path == root or _lacks_chosen_labels(path, files)
    beside = find_tables(files.tree, (*SUFFIXES, ".txt")) if is_joined else []
    others = [p for p in beside if p not in manifests and (p.suffix != ".txt" or is_label_file(p))]
    for manifest in manifests:
        try:
            tables = files.tables(manifest)
        except NoRows:
            if manifest.suffix != ".parquet":  # Parquet writers leave empty parts.
                raise
            continue
        files.record(manifest, tables[0])
        parts, has_more = _choose_tables(tables, files.chosen, root)
        others += [manifest] * has_more
        for table, split in parts:
            rows += read_rows(keep_downloaded(table), split, _choose_columns(table, others, files))
    if not rows:
        raise InputError(f"{path} holds no memes. It needs a row for each.")
    if files.has_classes:
        clear_withheld_labels(rows)  # First, since a label file may hold the real labels.
    rows = join_tables(rows, others, files)
    if path == root or files.images:
        _warn_of_gaps(rows, files)
    unread = [other for other in others if other not in files.joined]
    for table in {r.origin.table.path: r.origin.table for r in rows if unread}.values():
        if table.path in unread:
            log.warning("%s has several sheets, and only %r is read", table.path, table.sheet)
    names = [
        files.name(other)
        for other in unread
        if other.suffix != ".txt" and other not in manifests
        if not LIST_OF_NAMES.fullmatch(other.name)
    ]
    if path == root and names:
        log.warning("not read as manifests: %s", listing(names))
    return rows


def _choose_tables(
    tables: list[Table], chosen: Mapping[str, str], root: Path
) -> tuple[list[tuple[Table, str]], bool]:
    """A file's tables of memes, each with the split that its name gives; and if it has others."""
    usable = [table for table in tables if count_known_names(table.header, chosen)] or tables
    if named := [t for t in usable if t.unit == "item" and role_of(t.sheet or "")]:
        return [(table, split_name(table.sheet or "")) for table in named], False
    if len(usable) > 1 and all(role_of(table.sheet or "") for table in usable):
        return [(table, split_name(table.sheet or "")) for table in usable], False
    first = max(usable, key=lambda table: count_known_names(table.header, chosen))
    return [(first, split_of_file(first.path, root) or "train")], len(usable) > 1


def _lacks_chosen_labels(path: Path, files: TableFiles) -> bool:
    """Whether the label column that the user named can only be in a table beside this one."""
    return files.has_classes and "label" in files.chosen and not files.table_with(path, "label")


def _choose_columns(table: Table, others: Sequence[Path], files: TableFiles) -> dict[str, str]:
    """The user's choices, without the columns that only a table to be joined has."""
    lacking = {role for role in files.chosen if not files.columns(table, role)} - {"label"}
    elsewhere = {role for role in lacking if any(files.table_with(path, role) for path in others)}
    return {role: name for role, name in files.chosen.items() if role not in elsewhere}


def _warn_of_gaps(rows: Sequence[Row], files: TableFiles) -> None:
    """Say what is missing, where the folder suggests that it should be there."""
    training = [row for row in rows if row.split == "train"]
    is_labelled = [any(row.label is not None for row in own) for own in (training, rows)]
    if files.has_classes and training and is_labelled == [False, True]:
        log.warning("%s has no labels, so nothing can be trained", training[0].origin.table.path)
    has_column = any("image" in row.origin.table.roles for row in rows)
    if not has_column and 10 * len(stems := files.stems()) > len(rows):  # Not just a logo.
        table = files.tables(rows[0].origin.table.path)[0]
        log.warning(
            "%s: no column is known to name the %d pictures, so only the text is used. If one "
            "does, give it as --image-column: %s",
            *(table.path, len(stems), listing(columns_of_files(table, stems) or table.header)),
        )
