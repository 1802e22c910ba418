"""`read_dataset`: reads a dataset in any supported layout into memes."""

import gc
import logging
import os
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.class_names import name_classes
from memefuse.pipeline.data.columns import KNOWN_NAMES
from memefuse.pipeline.data.dataset import TEXT_SOURCE, Dataset, Meme, as_post
from memefuse.pipeline.data.formats.limits import read_manifest
from memefuse.pipeline.data.forms import decision_files, find_form, folders, in_memory
from memefuse.pipeline.data.labels import TASK_CLASSES, assign_classes, meaning, split_labels
from memefuse.pipeline.data.locating import ShippedFolder, locate_pictures
from memefuse.pipeline.data.rows import Row, clear_withheld_labels, find_ids, labels_of, read_labels
from memefuse.pipeline.data.table import group_by
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import decode_text
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.data.text_column import POST, SIDECARS, TRANSCRIPT, TextColumn, check_kind
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.data.votes import (
    majority,
    merge_annotators,
    resolve_label_lists,
    several_values_error,
)
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)

NO_LABELS = "<no column>"  # Given as the label column, it makes the reader ignore all labels.

_TEXT = (str, "text in quotes")
_KINDS: dict[str, tuple[Any, str]] = {
    "path": _TEXT,
    "images": _TEXT,
    **{f"{role}_column": _TEXT for role in KNOWN_NAMES},
    "text_is": _TEXT,
    "hateful": (list | str | int, "a list of labels"),
    "multiclass": (bool, "true or false"),
}


class UnclearFolders(InputError):
    """The folder names may be classes, or may only organise the pictures."""


@dataclass(frozen=True)
class FoundRows:
    """A dataset's rows and files, before its classes are assigned and its pictures located."""

    name: str
    path: Path
    rows: list[Row]
    files: TableFiles
    settings: dict[str, Any]  # The keywords of `read_dataset`, with those of a `.toml` file.


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause garbage collection. Rows hold no cycles, yet it would rescan them as they grow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_dataset(
    path: str | Path | Any,
    *,
    images: str | Path | None = None,
    id_column: str | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    hateful: Collection[str] = (),
    multiclass: bool = False,
    text_is: str | None = None,
) -> Dataset:
    """Read a dataset. The keywords override what is detected, and what a `.toml` file says.

    Args:
        path: A folder, a manifest, an archive, a `.toml` file, or a decision file that the review
            page saved. Or the rows themselves: a pandas DataFrame, a Hugging Face `Dataset`, a list
            of dicts, or a dict of these by split.
        images: The folder or the archive that holds the pictures. By default they are searched for
            in and beside the dataset's folder.
        id_column: The manifest's column of ids. By default it is found by its name.
        image_column: The column of pictures or their names. By default it is found by its name.
        text_column: The manifest's column of texts. By default it is found by its name.
        label_column: The manifest's column of labels. By default it is found by its name.
        split_column: The manifest's column of splits. Without one, file and folder names give the
            splits, or else all is `train`. By default it is found by its name.
        hateful: The labels that count as hateful. All others count as not hateful. By default they
            are recognised from names such as "1", "yes" or "hateful".
        multiclass: Keep each label as its own class, instead of merging them into hateful and not
            hateful. It cannot be given with `hateful`.
        text_is: What the texts are. A "transcript" has the words on the picture, and replaces OCR.
            A "post" came with the picture, and is read beside OCR's words. By default it is decided
            for each column, by reading a few of its pictures.

    Returns:
        The dataset, with its memes in the order of their rows. No picture has been decoded yet.

    Raises:
        InputError: If the dataset cannot be read, or its columns or labels are ambiguous.
    """
    columns = id_column, image_column, text_column, label_column, split_column
    given: dict[str, Any] = {f"{r}_column": c for r, c in zip(KNOWN_NAMES, columns, strict=True)}
    if hateful or multiclass:  # Either one overrides both keys of a `.toml` file.
        given |= {"hateful": [hateful] if isinstance(hateful, str) else hateful}
        given |= {"multiclass": multiclass}
    given |= {"images": images, "text_is": text_is}
    return make_dataset(find_rows(path, given, has_classes=True))


@_collector_paused()
def read_judged(path: Path) -> Dataset:
    """`read_dataset`, but a decision stays when its picture is gone, as a table's row does."""
    return make_dataset(find_rows(path, {}, has_classes=True, keeps_lost=True))


def make_dataset(found: FoundRows) -> Dataset:
    clear_withheld_labels(found.rows)
    resolve_label_lists(found.rows)
    rows = merge_annotators(found.rows)
    classes, indices = _find_classes(found, rows)
    roles = next((row for row in rows if row.label is not None), rows[0]).table.roles
    reading: dict[str, Any] = {f"{role}_column": roles.get(role) for role in KNOWN_NAMES}
    reading["multiclass"] = len(classes) > 2
    reading["hateful"] = sorted(n for n, i in indices.items() if i == 1 and len(classes) == 2)
    memes = _make_memes(found, rows, indices)
    return Dataset(found.name, found.path, memes, classes, found.files.digests, reading)


def read_unlabelled(
    path: str | Path,
    images: str | Path | None = None,
    text_is: str | None = None,
    **chosen: str | None,
) -> Dataset:
    """Read a dataset without assigning classes, for labels that are not about hate.

    `chosen` names columns by role, as in `text="caption"`.
    """
    given = {f"{role}_column": name for role, name in chosen.items()}
    found = find_rows(path, {**given, "images": images, "text_is": text_is}, has_classes=False)
    if row := next((r for r in found.rows if r.labels[1:] and r.labels[0][-1].isdigit()), None):
        raise several_values_error(row, "several people's ratings")
    rows = merge_annotators(found.rows) if chosen.get("label") == NO_LABELS else found.rows
    return Dataset(found.name, found.path, _make_memes(found, rows, {}), (), found.files.digests)


def find_rows(
    data: Any, given: Mapping[str, Any], has_classes: bool, keeps_lost: bool = False
) -> FoundRows:
    is_path = isinstance(data, str | os.PathLike)
    settings = read_dataset_file(data) if is_path and is_dataset_file(data) else {}
    settings |= {key: value for key, value in given.items() if value is not None}
    chosen = {role: settings[key] for role in KNOWN_NAMES if (key := f"{role}_column") in settings}
    images = settings.get("images")
    check_kind(settings.get("text_is"))
    if isinstance(data, decision_files.DecisionFiles):
        name, path = "decisions", data.place
        rows, files = decision_files.read(data, chosen, has_classes, images, keeps_lost)
    elif not is_path:
        name, path = "memes", Path(f"<{type(data).__name__}>")
        files = TableFiles(Tree(Path.cwd()), chosen, has_classes)
        name_classes(rows := in_memory.read(data, files), files)
    else:
        if not (path := expand(settings.get("path", data)).absolute()).exists():
            raise InputError(f"no dataset at {path}. Give a folder, an archive or a manifest file.")
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        name = Path(data).stem if "path" in settings else path.name if path.is_dir() else path.stem
        # Scoring a folder covers all its memes, and not only those in its decision files.
        if (has_classes or path.is_file()) and (saved := decision_files.find(path)):
            rows, files = decision_files.read(saved, chosen, has_classes, images, keeps_lost)
        else:
            form, top, files = find_form(path, chosen, expand(images).resolve() if images else None)
            files.has_classes = has_classes
            name_classes(rows := form.read(top, files), files, path, settings.get("hateful", ()))
    if not rows:
        raise InputError(f"{path} holds no memes. It needs a row for each.")
    return FoundRows(name, path, rows, files, settings)


def _find_classes(found: FoundRows, rows: Sequence[Row]) -> tuple[tuple[str, ...], dict[str, int]]:
    places: dict[str, str] = {}
    for row in rows:
        for label in row.labels:
            if label not in places:
                places[label] = row.place
    if (column := found.settings.get("label_column")) is not None and not places:
        raise InputError(
            f"{found.path}: no labels in a column {column!r}. "
            f"Choose a --label-column from {listing(rows[0].table.header)}."
        )
    hateful, multiclass = found.settings.get("hateful", ()), found.settings.get("multiclass", False)
    if hateful and _is_applied(hateful, rows):
        log.info("%s: `label` already follows --hateful", found.path)
        hateful = ()
    try:
        return assign_classes(places, hateful, multiclass)
    except InputError as error:
        is_unclear = folders.BY_FOLDERS in found.files.digests and not hateful
        raise (UnclearFolders if is_unclear else InputError)(str(error)) from None


def _is_applied(hateful: Collection[str], rows: Sequence[Row]) -> bool:
    """Whether `transcribe` made the labels with this --hateful, which must not act twice."""
    table = rows[0].table
    if not table.is_own or fold(table.roles.get("label", "")) != "label":
        return False
    written = [[*map(meaning, row.labels)] for row in rows]
    for column in (name for name in table.header if name not in table.roles.values()):
        given = [read_labels(row.origin.label(column) or "") for row in rows]
        named = split_labels(labels := {label for own in given for label in own}, hateful)
        agrees: Counter[tuple[str, bool]] = Counter(
            (label, side == (label in named))
            for own, sides in zip(given, written, strict=True)
            if len(own) == len(sides)
            for label, side in zip(own, sides, strict=True)
        )
        # Some labels may have been corrected since.
        if named <= labels and all(agrees[y, True] >= agrees[y, False] for y in labels):
            return not any(None in sides for sides in written)
    return False


def _make_memes(
    found: FoundRows, rows: Sequence[Row], indices: Mapping[str, int]
) -> tuple[Meme, ...]:
    ids = list(find_ids(rows))
    in_cells = [row.text is not None and row.table.unit != "picture" for row in rows]
    locate_pictures(rows, found.files.tree, found.settings.get("images"))
    _find_columns(rows, in_cells, kind := found.settings.get("text_is"))
    memes = []
    for row, id_ in zip(rows, ids, strict=True):
        votes = tuple(indices[label] for label in row.labels if label in indices)
        if len(row.labels) > 1:
            row.origin.votes = votes
        label = majority(votes) if len(votes) > 1 else next(iter(votes), None)
        text, post = _text_and_post(row)
        meme = Meme(id_, row.split, row.picture, text, label, row.origin, post)
        memes.append(as_post(meme) if kind == POST and row.origin.column else meme)
    if voted := [meme for meme in memes if meme.votes]:
        tied = sum(meme.label is None for meme in voted)
        log.log(
            logging.WARNING if tied else logging.INFO,
            "the label is the majority of several votes, for %d memes. Ties, which have none: %d",
            *(len(voted), tied),
        )
    return tuple(memes)


def _find_columns(rows: Sequence[Row], in_cells: Sequence[bool], kind: str | None) -> None:
    """Give each row's origin its text, and the column that this shares with other rows."""
    columns: dict[str, TextColumn] = {}
    for (table, in_cell), own in group_by(
        zip(rows, in_cells, strict=True), lambda each: (each[0].table, each[1])
    ).items():
        name = f"the column {table.roles['text']!r}" if in_cell else SIDECARS
        # memefuse's own files keep the two kinds apart.
        is_own = in_cell and fold(TEXT_SOURCE) in map(fold, table.header)
        column = TextColumn(name, kind or (TRANSCRIPT if is_own else None))
        column = columns.setdefault(name.casefold(), column)
        for row, _ in own:
            source = row.origin.label(TEXT_SOURCE) if is_own else ""
            row.origin.text = None if source is None and not row.text else row.text
            if row.picture and row.text and source != "ocr":
                row.origin.column = column
                column.add(row.picture, row.text)


def _text_and_post(row: Row) -> tuple[str | None, str | None]:
    """An empty cell is no transcript, unless OCR has found no words, or has nothing to read."""
    if row.text:
        return row.text, row.post
    if not row.picture:
        return row.post or row.origin.text, None
    is_wordless = row.text == "" and row.origin.label(TEXT_SOURCE) == "ocr"
    return "" if is_wordless else None, row.post


def read_tasks(path: str | Path, columns: Sequence[str], **given: Any) -> dict[str, Dataset]:
    """A dataset for each label column. `given` has the keywords of `read_dataset`.

    Each column uses those of the `hateful` labels that occur in it.
    """
    if "label_column" in given:
        raise InputError("--label-columns cannot go with --label-column. Give only one.")
    if len({*map(fold, columns)}) < len(columns):
        raise InputError(f"--label-columns names a column twice: {','.join(columns)}.")
    tasks, seen = {}, set[str]()
    for column in columns:
        found = find_rows(path, {**given, "label_column": column}, has_classes=True)
        labels = labels_of(found.rows)
        seen |= labels
        named = found.settings.get("hateful", ())
        hateful = sorted(labels & split_labels(labels, named))
        multiclass = found.settings.get("multiclass") and not hateful
        settings = {**found.settings, "hateful": hateful, "multiclass": multiclass}
        dataset = make_dataset(replace(found, settings=settings))
        is_binary = len(dataset.classes) == 2
        tasks[column] = replace(dataset, classes=TASK_CLASSES) if is_binary else dataset
    if absent := split_labels(seen, given.get("hateful", ())) - seen:
        raise InputError(f"--hateful names {min(absent)!r}, which none of those columns has.")
    return tasks


def is_dataset_file(path: str | Path) -> bool:
    return str(path).lower().endswith(".toml") and expand(path).is_file()


def read_dataset_file(path: str | Path) -> dict[str, Any]:
    """A `.toml` file's keys, as arguments of `read_dataset`. Paths are relative to its folder."""
    path = expand(path).absolute()
    try:
        keys = tomllib.loads(decode_text(path, read_manifest(path, path)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    for key, value in keys.items():
        if key not in _KINDS:
            raise InputError(
                f"{path}: no key {key!r} for a dataset. The keys are {listing(_KINDS)}."
            )
        if not isinstance(value, _KINDS[key][0]):
            raise InputError(f"{path}: {key} must be {_KINDS[key][1]}.")
    if keys.get("text_is", POST) not in (TRANSCRIPT, POST):
        raise InputError(f'{path}: text_is must be "{TRANSCRIPT}" or "{POST}".')
    if "path" not in keys:
        raise InputError(f'{path} does not say where the dataset is. Add path = "FOLDER".')
    for key in {"path", "images"} & keys.keys():
        keys[key] = path.parent / expand(keys[key])
    if is_dataset_file(keys["path"]) or not keys["path"].exists():
        raise InputError(f"{path}: no dataset at {keys['path']}. Mend its path.")
    if "images" in keys:
        own, data, images = (p.resolve() for p in (path.parent, keys["path"], keys["images"]))
        is_with_data = data.is_relative_to(own) or own.is_relative_to(data)
        if is_with_data and not images.is_relative_to(own):
            keys["images"] = ShippedFolder(images)
    if "hateful" in keys:
        labels = keys["hateful"] if isinstance(keys["hateful"], list) else [keys["hateful"]]
        keys["hateful"] = list(map(str, labels))
    return keys
