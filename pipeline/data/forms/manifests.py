"""Reading the usual layout: one manifest per split, or one for all splits."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from memefuse.pipeline.data.columns import count_known_names
from memefuse.pipeline.data.img2dataset import keep_downloaded
from memefuse.pipeline.data.label_files import match_labels
from memefuse.pipeline.data.layout import (
    find_candidates,
    find_label_files,
    find_manifests,
    find_tables,
    role_of,
    split_name,
    split_of_file,
)
from memefuse.pipeline.data.rows import Row, clear_withheld_labels, read_rows
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import NoRows
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)


def holds(path: Path, files: TableFiles) -> bool:
    return path != files.tree.root or bool(find_candidates(files))


def read(path: Path, files: TableFiles) -> list[Row]:
    root, rows = files.tree.root, list[Row]()
    manifests = find_manifests(files) if path == root else [path]
    for manifest in manifests:
        try:
            tables = files.tables(manifest)
        except NoRows:
            if manifest.suffix != ".parquet":  # Parquet writers leave empty parts.
                raise
            continue
        files.record(manifest, tables[0])
        for table, split in _choose_tables(tables, files.chosen, root):
            rows += read_rows(keep_downloaded(table), split, files.chosen)
    if not rows:
        raise InputError(f"{path} holds no memes. It needs a row for each.")
    if files.has_classes:
        clear_withheld_labels(rows)  # First, since a label file may hold the real labels.
    if path == root:
        labelled = {row.split for row in rows if row.label is not None}
        for split in dict.fromkeys(row.split for row in rows if row.split not in labelled):
            found = [file for file in find_label_files(files.tree, split) if file not in manifests]
            if found and files.has_classes:
                _add_labels(rows, split, found, files)
        if others := [
            n for n in map(files.name, find_tables(files.tree)) if n not in files.digests
        ]:
            log.warning("not read as manifests: %s", listing(others))
    return rows


def _choose_tables(
    tables: list[Table], chosen: Mapping[str, str], root: Path
) -> list[tuple[Table, str]]:
    """The tables of one file that hold memes, each with the split that its name gives it."""
    usable = [table for table in tables if count_known_names(table.header, chosen)] or tables
    if named := [t for t in usable if t.unit == "item" and role_of(t.sheet or "")]:
        return [(table, split_name(table.sheet or "")) for table in named]
    if len(usable) > 1 and all(role_of(table.sheet or "") for table in usable):
        return [(table, split_name(table.sheet or "")) for table in usable]
    first = max(usable, key=lambda table: count_known_names(table.header, chosen))
    if len(usable) > 1:
        log.warning("%s has several sheets, and only %r is read", first.path, first.sheet)
    return [(first, split_of_file(first.path, root) or "train")]


def _add_labels(rows: list[Row], split: str, found: Sequence[Path], files: TableFiles) -> None:
    """Take a split's labels from its label file. If that is unusable, it stays unlabelled."""
    own = [row for row in rows if row.split == split]
    header = set(map(fold, own[0].origin.table.header))
    lacking = [name for name in rows[0].origin.table.header if fold(name) not in header]
    ways = [row.id for row in own], [row.image for row in own]
    try:
        if len(found) > 1:
            raise InputError(f"{found[1].name} may hold them too. Keep only one.")
        labels = match_labels(found[0], files.read(found[0]), ways, lacking, files.chosen)
    except InputError as error:
        log.warning("the labels of %s are not taken from %s: %s", split, found[0], error)
        return
    count = len(own) - labels.count(None)
    level = logging.INFO if count == len(own) else logging.WARNING
    log.log(level, "%s labels %d of the %d memes of %s", found[0], count, len(own), split)
    for row, label in zip(own, labels, strict=True):
        row.label = label
