"""The one dataset reader: a folder or a manifest in, memes out."""

import gc
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from memefuse.cache import digest_bytes, digest_json
from memefuse.pipeline.data.class_folders import read_class_folders
from memefuse.pipeline.data.columns import count_known, find_columns
from memefuse.pipeline.data.dataset import Dataset, Meme, Origin
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT, check_text, read_manifest
from memefuse.pipeline.data.image_folder import ImageFinder, Part, find_outside
from memefuse.pipeline.data.label_files import match_labels
from memefuse.pipeline.data.labels import assign_classes, fold_label
from memefuse.pipeline.data.layout import (
    NoManifest,
    find_label_files,
    find_manifests,
    find_tables,
    role_of,
    split_name,
    split_of_file,
)
from memefuse.pipeline.data.spreadsheets import mend_table
from memefuse.pipeline.data.tables import Table, as_text, read_tables
from memefuse.pipeline.data.text import fold, normalise_text
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)

NO_LABELS = "<no column>"  # As the label's column, it has every real one ignored.
WITHHELD = "-1"


@dataclass(slots=True)  # Not frozen, which would make each three times as slowly.
class _Row:
    """A manifest's row, before its image is found and its label is given a class."""

    origin: Origin
    split: str
    id: str | None
    image: str | None
    text: str | None
    label: str | None
    part: Part

    @property
    def place(self) -> str:
        return self.origin.place


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows hold no cycles, yet the collector would search them again and again as they grow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_dataset(
    path: str | Path,
    *,
    images: str | Path | None = None,
    id_column: str | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    hateful: Collection[str] = (),
    multiclass: bool = False,
) -> Dataset:
    """Read a dataset folder or one manifest. The keywords override what is found."""
    given = {
        "id": id_column,
        "image": image_column,
        "text": text_column,
        "label": label_column,
        "split": split_column,
    }
    chosen = {role: name for role, name in given.items() if name is not None}
    path, rows, digests = _read_manifests(path, chosen)
    places: dict[str, str] = {}
    for row in rows:
        if row.label is not None and row.label not in places:
            places[row.label] = row.place
    if label_column is not None and not places:
        raise InputError(
            f"{path}: no labels in a column {label_column!r}. "
            f"Choose a --label-column from {listing(rows[0].origin.table.header)}."
        )
    hateful = [hateful] if isinstance(hateful, str) else hateful
    classes, indices = assign_classes(places, hateful, multiclass)
    dataset = _assemble(path, rows, digests, images, classes, indices)
    table = next((row for row in rows if row.label is not None), rows[0]).origin.table
    columns = find_columns(table.header, chosen, table.place(table.header_line))
    reading: dict[str, Any] = {f"{role}_column": columns.get(role) for role in given}
    reading["multiclass"] = len(classes) > 2
    reading["hateful"] = sorted(n for n, i in indices.items() if i == 1 and len(classes) == 2)
    return replace(dataset, reading=reading)


def read_unlabelled(
    path: str | Path, images: str | Path | None = None, **chosen: str | None
) -> Dataset:
    """The same rows with no classes, for labels that are not about hate. Roles name columns."""
    given = {role: name for role, name in chosen.items() if name is not None}
    path, rows, digests = _read_manifests(path, given, are_classes=False)
    return _assemble(path, rows, digests, images, (), {})


def _read_manifests(
    path: str | Path, chosen: Mapping[str, str], are_classes: bool = True
) -> tuple[Path, list[_Row], dict[str, str]]:
    """The whole path, every row, and each manifest's digest."""
    path = expand(path).absolute()
    if not path.exists():
        raise InputError(f"no dataset at {path}. Give a folder or a manifest file.")
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    root = path if path.is_dir() else path.parent
    try:
        manifests = find_manifests(root, chosen) if path.is_dir() else [path]
    except NoManifest:
        if (folders := read_class_folders(root)) is None:
            raise
        log.warning("%s has no manifest, so each picture's label is its folder's name", root)
        listed = {"the folders' names": digest_json(folders.rows)}
        return path, list(_read_rows(folders, "train", chosen)), listed
    digests: dict[Path, str] = {}

    def read(file: Path) -> bytes:
        digests[file] = digest_bytes(data := read_manifest(file))
        return data

    tables = [
        each
        for manifest in manifests
        for each in _choose_tables(read_tables(manifest, read(manifest), chosen), chosen, root)
    ]
    rows = [row for table, split in tables for row in _read_rows(table, split, chosen)]
    if are_classes:
        rows = _less_placeholders(rows)
    if path.is_dir():
        labelled = {row.split for row in rows if row.label is not None}
        for split in dict.fromkeys(row.split for row in rows if row.split not in labelled):
            files = [file for file in find_label_files(root, split) if file not in manifests]
            if files and are_classes:
                rows = _add_labels(rows, split, files, read, chosen)
        if others := [file.relative_to(root) for file in find_tables(root) if file not in digests]:
            log.warning("not read as manifests: %s", listing(others))
    return path, rows, {file.relative_to(root).as_posix(): d for file, d in digests.items()}


def _add_labels(
    rows: list[_Row],
    split: str,
    files: Sequence[Path],
    read: Callable[[Path], bytes],
    chosen: Mapping[str, str],
) -> list[_Row]:
    """A file that cannot be used leaves the split unlabelled, as it is in its manifest."""
    own = [row for row in rows if row.split == split]
    header = set(map(fold, own[0].origin.table.header))
    lacking = [name for name in rows[0].origin.table.header if fold(name) not in header]
    ways = [row.id for row in own], [row.image for row in own]
    try:
        if len(files) > 1:
            raise InputError(f"{files[1].name} may hold them too. Keep only one.")
        labels = match_labels(files[0], read(files[0]), ways, lacking, chosen)
    except InputError as error:
        log.warning("the labels of %s are not taken from %s: %s", split, files[0], error)
        return rows
    count = len(own) - labels.count(None)
    level = logging.INFO if count == len(own) else logging.WARNING
    log.log(level, "%s labels %d of the %d memes of %s", files[0], count, len(own), split)
    waiting = iter(labels)
    return [replace(row, label=next(waiting)) if row.split == split else row for row in rows]


def _assemble(
    path: Path,
    rows: Sequence[_Row],
    digests: dict[str, str],
    images: str | Path | None,
    classes: tuple[str, ...],
    indices: Mapping[str, int],
) -> Dataset:
    root, name = (path, path.name) if path.is_dir() else (path.parent, path.stem)
    labels = [None if row.label is None else indices.get(row.label) for row in rows]
    parts = zip(rows, _ids(rows), _images(rows, root, images), labels, strict=True)
    memes = (Meme(id_, r.split, image, r.text, label, r.origin) for r, id_, image, label in parts)
    return Dataset(name, path, tuple(memes), classes, digests)


def _choose_tables(
    tables: list[Table], chosen: Mapping[str, str], root: Path
) -> list[tuple[Table, str]]:
    """The tables of one file that hold memes, each with the split that its name gives it."""
    usable = [table for table in tables if count_known(table.header, chosen)] or tables
    if named := [t for t in usable if t.unit == "item" and role_of(t.sheet or "")]:
        return [(table, split_name(table.sheet or "")) for table in named]
    if len(usable) > 1 and all(role_of(table.sheet or "") for table in usable):
        return [(table, split_name(table.sheet or "")) for table in usable]
    first = max(usable, key=lambda table: count_known(table.header, chosen))
    if len(usable) > 1:
        log.warning("%s has several sheets, and only %r is read", first.path, first.sheet)
    return [(first, split_of_file(first.path, root) or "train")]


def _read_rows(table: Table, split: str, chosen: Mapping[str, str]) -> Iterator[_Row]:
    columns = find_columns(table.header, chosen, table.place(table.header_line))
    table = mend_table(table, columns)
    heading = replace(table, rows=[])
    as_split, as_label = cache(split_name), cache(fold_label)  # A few values fill these columns.
    as_part = cache(partial(Part, table.path))
    for line, values in table.rows:
        cells, origin = {}, Origin(heading, line, values)
        for role, column in columns.items():
            value = values.get(column)
            if not isinstance(value, str) or len(value) > LONGEST_TEXT:
                value = _as_cell(value, role, column, origin.place)
            if value is not None:
                cells[role] = normalise_text(value)
        if "split" in columns and not cells.get("split"):
            raise InputError(f"{origin.place}: no split in {columns['split']!r}. Fill it in.")
        own = as_split(cells["split"]) if "split" in cells else split
        image = cells.get("image", "").replace("\\", "/") or None
        label = as_label(cells["label"]) if cells.get("label") else None
        given_id = cells.get("id") or None
        yield _Row(origin, own, given_id, image, cells.get("text"), label, as_part(own))


def _as_cell(value: object, role: str, column: str, place: str) -> str | None:
    if role == "label" and isinstance(value, list):
        value = _first_label(value)
    if isinstance(value, list | dict):
        raise InputError(
            f"{place}: {column!r} holds several values where one {role} "
            f"belongs. Mend the row, or choose another --{role}-column."
        )
    if isinstance(value, bytes):
        raise InputError(
            f"{place}: {column!r} holds bytes where a {role} belongs. "
            "Save pictures as files, and give their names."
        )
    if value is None or value != value:  # pandas writes NaN for no value.
        return None
    check_text(text := as_text(value), place)
    return text


def _less_placeholders(rows: list[_Row]) -> list[_Row]:
    """Where labels are withheld, a whole split often has -1, which training never has."""
    labels = defaultdict(set)
    for row in rows:
        labels[row.split].add(row.label)
    withheld = {split for split, own in labels.items() if own - {None} == {WITHHELD}}
    if not withheld or any(WITHHELD in labels[split] for split in labels.keys() - withheld):
        return rows
    log.warning("every label of %s is -1, which is read as no label", listing(sorted(withheld)))
    return [replace(row, label=None) if row.split in withheld else row for row in rows]


def _first_label(labels: list[object]) -> object:
    """HarMeme lists a grade, then a target. Numbers are one-hot or votes, and stay a list."""
    if len(labels) > 1 and (not isinstance(labels[0], str) or labels[0].isdecimal()):
        return labels
    return labels[0] if labels else None


def _ids(rows: Sequence[_Row]) -> Iterator[str]:
    """Each row's own id, or else its image's name, or else its number within its split."""
    first: dict[tuple[str, str], _Row] = {}
    uses: Counter[tuple[str, str]] = Counter()
    sizes: Counter[str] = Counter()
    for row in rows:
        sizes[row.split] += 1
        if row.id is not None:
            twin = first.setdefault((row.split, row.id), row)
            if (twin.image, twin.text, twin.label) != (row.image, row.text, row.label):
                raise InputError(
                    f"{row.place}: the id {row.id!r} already stands for another meme, at "
                    f"{twin.place}. Give each its own id, or choose another --id-column."
                )
            yield row.id
        elif row.image is not None:
            uses[row.split, row.image] += 1
            count = uses[row.split, row.image]
            yield row.image if count == 1 else f"{row.image}#{count}"
        else:
            yield f"{row.split}-{sizes[row.split]}"


def _images(rows: Sequence[_Row], root: Path, given: str | Path | None) -> list[Path | None]:
    """Each row's image file. If not one can be found, the dataset is read as text alone."""
    folder = expand(given).resolve() if given else None
    if folder and not folder.is_dir():
        raise InputError(f"no folder {folder}. Give --images the folder that holds the pictures.")
    names: dict[Part, list[str]] = defaultdict(list)
    for row in rows:
        if row.image is not None:
            names[row.part].append(row.image)
    paths = ImageFinder(root, folder).locate(names)
    if names and not paths:
        example = next(iter(names.values()))[0]
        problem = f"none of the images, such as {example}, is in {folder or root}"
        if folder or all(row.text is None for row in rows):
            raise InputError(f"{problem}. Give their folder with --images.")
        log.warning("%s, so only the text is used. --images gives their folder.", problem)
    found = (path for own in paths.values() for path in own.values())
    if outside := find_outside(found, [root, folder or root]):
        log.warning(
            "pictures outside the dataset's folder, which a report would show: %d, such as %s. "
            "If they belong to it, --images can name their folder.",
            *(len(outside), outside[0]),
        )
    return [paths[row.part][row.image] if paths and row.image else None for row in rows]
