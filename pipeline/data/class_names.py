"""Naming numbered classes. The names belong to the dataset, whichever of its files has them."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.formats import columnar
from memefuse.pipeline.data.labels import fold_label, meaning, split_labels
from memefuse.pipeline.data.layout import SPLIT_WORDS, table_words, words
from memefuse.pipeline.data.pictures import has_picture_suffix
from memefuse.pipeline.data.rows import Row, labels_of
from memefuse.pipeline.data.table import group_by
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import decode_text, numbered_lines, parse_json
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

# Other tools write lists too, such as YOLO's kinds of boxes. Only `sure` ones are always ours.
LIST_OF_NAMES = re.compile(
    r"(?i)((?P<sure>(class|label)[_-]?names)|classes|labels(?!\.[ct]sv)|id2label|label2id"
    r"|class_to_idx|(class|label)[_-]?(map|mapping|indices))\.(txt|json|names|csv|tsv)"
)
_MAY_NAME = re.compile(r"(?i)readme|dataset_|class|label|id2|.*\.parquet$")
_INFO = ("readme.md", "dataset_info.json", "dataset_infos.json")
_INDEX_COLUMNS = {"label", "labels", "class", "cls", "label id", "class id", "target", "y"}
_INNER_WORDS = {
    *SPLIT_WORDS,
    "default",
    "partial",
    "annotations",
    "labels",
    "meta",
    "metadata",
    "info",
}
_FRONT_MATTER = re.compile(r"(?s)\s*---\s*\n(.*?)\n---")
_NUMBERED = re.compile(r"(\d{1,6})\s*[\s:,;=]\s*(.+)|(.+?)\s*[\s:,;=]\s*(\d{1,6})")
_BOX = re.compile(rb"\d+( [01]?\.\d+){4}")

Names = tuple[str, ...]


def name_classes(
    rows: Sequence[Row], files: TableFiles, path: Path | None = None, hateful: Collection[str] = ()
) -> None:
    """Replace the labels that are still numbers. `path` is the dataset, if it is on disk."""
    tables = dict.fromkeys(row.table for row in rows)
    for column, own in _numbered_rows(rows).items():
        found = {
            _folded(names): table.path
            for table in tables
            for name, names in table.class_names.items()
            if fold(name) == fold(column)
        }
        # A number after --hateful settles what the numbers mean.
        if path and not found and not any(map(str.isdecimal, split_labels((), hateful))):
            found = dict(_search(fold(column), own, files, path))
            if not hateful and all(map(_agrees_with_numbers, found)):
                continue
        if len(found) > 1:
            raise InputError(
                f"{own[0].table.path}: its classes are numbers, which are named differently "
                f"by {listing(found.values())}. Write the names in {column!r}."
            )
        for names, source in found.items():
            if path and source.suffix != ".parquet" and source not in (t.path for t in tables):
                files.read(source)
            _rename(own, column, names, source)


def _numbered_rows(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """By label column, the rows of the tables that number their classes and do not name them."""
    by_column: dict[str, list[Row]] = defaultdict(list)
    for table, own in group_by(rows, lambda row: row.table).items():
        is_numbered = not table.is_own and any(map(columnar.CLASS_NUMBER.fullmatch, labels_of(own)))
        if is_numbered and (column := table.roles["label"]) not in table.class_names:
            by_column[column] += own
    return by_column


def _rename(rows: Sequence[Row], column: str, names: Names, source: Path) -> None:
    log.info("%s names the classes from 0: %s", source, listing(names))
    for row in (row for row in rows if row.labels):
        place = f"{row.place}, by {source.name}"
        named = [*filter(None, columnar.name_of_class([*row.labels], names, place))]
        is_list, row.labels = len(row.labels) > 1, tuple(named)
        row.origin.cells = {**row.origin.cells, column: named if is_list else row.label}


def _folded(names: Sequence[str]) -> Names:
    return tuple(map(fold_label, names))


def _agrees_with_numbers(names: Names) -> bool:
    """Whether two names confirm that 1 is hateful, even if one is unknown, as `safe` is."""
    return [*map(meaning, names)] in ([0, 1], [None, 1], [0, None])


def _search(
    column: str, rows: Sequence[Row], files: TableFiles, path: Path
) -> Iterator[tuple[Names, Path]]:
    """The names that other files give a column's classes: cards, lists and Parquet parts."""
    tables = {row.table.path for row in rows}
    kinds = {table_words(table) for table in tables}
    for folder in _folders(files, path, tables):
        for name in filter(_MAY_NAME.match, files.tree.entries(folder)):
            declared = []
            if name.lower() in _INFO:
                declared = _read_info(folder / name, files, tables)
            elif name.endswith(".parquet") and table_words(folder / name) in kinds:
                with suppress(InputError):  # If it is not read, its damage is of no concern.
                    source = files.tree.source(folder / name)
                    declared = [columnar.read_parquet_features(folder / name, source)]
            elif column in _INDEX_COLUMNS and (names := _names_in_list(folder / name, rows, files)):
                yield names, folder / name
            for each in map(columnar.class_names_in, declared):
                yield from ((_folded(each[n]), folder / name) for n in each if fold(n) == column)


def _folders(files: TableFiles, path: Path, tables: set[Path]) -> list[Path]:
    """The dataset's own folders. Others, such as model/ or yolo/, have classes of their own."""

    def is_inner(folder: Path) -> bool:
        return bool(words(folder.name)) and {*words(archives.stem(folder.name))} <= _INNER_WORDS

    tree, top = files.tree, files.tree.root
    above = {folder for table in tables for folder in (table, *table.parents)}
    walked = [folder for folder, _ in tree.walk()] if path.is_dir() or tree.opens_archives else []
    folders = [top, *(folder for folder in walked if folder in above or is_inner(folder))]
    while is_inner(top):  # One split may be given alone, as data/test.parquet or test/0.tar.
        top = top.parent
        beside = (name for name in tree.entries(top) if fold(name) in SPLIT_WORDS - {"data"})
        folders += [top, *(top / name for name in beside)]
    return [*dict.fromkeys(folders)]


def _read_info(path: Path, files: TableFiles, tables: set[Path]) -> list[Any]:
    """The `features` in Hugging Face's card or info file, for each config that may apply."""
    import yaml

    data = b""
    with suppress(InputError):
        data = files.read(path, is_recorded=False)
    if b"class_label" not in data and b"ClassLabel" not in data:
        return []
    if path.suffix.lower() == ".json":
        info = files.read_json(path, is_recorded=False)
        configs = {"": info} if "features" in info else info
    else:
        front = _FRONT_MATTER.match(data.decode("utf-8-sig", "replace"))
        try:  # This loader leaves `no` and `yes` as text.
            card = yaml.load(front[1], yaml.BaseLoader).get("dataset_info", []) if front else []
            listed = card if isinstance(card, list) else [card]
            configs = {str(each.get("config_name")): each for each in listed}
        except (yaml.YAMLError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{path} names classes in YAML that cannot be read. Mend it."
            ) from error
    own = [name for name in configs if any(name in table.parts for table in tables)] or configs
    return [configs[name].get("features") for name in own if isinstance(configs[name], dict)]


def _names_in_list(path: Path, rows: Sequence[Row], files: TableFiles) -> Names:
    """The names in a file such as `classes.txt`. Empty unless they are of the rows' classes."""
    if not (match := LIST_OF_NAMES.fullmatch(path.name)):
        return ()
    names, is_numbered = _read_list(path, files)
    sides, is_sure = [*map(meaning, names)], bool(match["sure"])
    # The numbers of loose samples index a list by custom. A table's may mean no and yes.
    are_indices = rows[0].table.unit == "picture"
    if is_sure and are_indices and len(names) < 2:
        raise InputError(f"{path} lists no classes. Put one on each line, class 0 first.")
    if len(names) < 2 or (not (is_sure and are_indices) and _lists_kinds_of_boxes(path, files)):
        return ()
    if is_sure or are_indices:
        return names
    labels = labels_of(rows)
    if not ({0, 1} <= {*sides} or (len(names) == len(labels) and {*sides} != {None})):
        return ()
    if labels <= {"0", "1"} and (sides[0] == 1 or sides[1] == 0) and not is_numbered:
        raise InputError(
            f"{path}: is class 0 {names[0]!r}, as in this list? If so, give --hateful 0, or rename "
            f"it classnames{path.suffix}. If 1 means hateful, give --hateful 1."
        )
    return names


def _lists_kinds_of_boxes(path: Path, files: TableFiles) -> bool:
    """Whether YOLO's files of boxes lie in or below the list's folder."""
    for folder, names in files.tree.walk(path.parent):
        for name in [name for name in names if name.endswith(".txt")][:10]:
            with suppress(InputError):
                if _BOX.match(files.read(folder / name, is_recorded=False)):
                    return True
    return False


def _read_list(path: Path, files: TableFiles) -> tuple[Names, bool]:
    """A list's names in order, and whether it gives their numbers. Empty if it is no such list."""
    try:
        text = decode_text(path, files.read(path, is_recorded=False))
        items = parse_json(text, path) if path.suffix.lower() == ".json" else _lines(text)
    except InputError:
        return (), False
    if isinstance(items, dict) and len(items) == 1:  # As in {"classes": [...]}.
        [items] = items.values()
    if is_numbered := isinstance(items, dict):
        pairs = [(str(key), str(value)) for key, value in items.items()]
        names = dict(pair if pair[0].isdecimal() else pair[::-1] for pair in pairs)
        items = [names.get(str(number)) for number in range(len(pairs))]
    if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        return (), False
    # A file of each meme's label repeats itself, or has numbers or the pictures' names.
    if len(set(items)) < len(items) or any(x.isdecimal() or has_picture_suffix(x) for x in items):
        return (), False
    return _folded(items), is_numbered


def _lines(text: str) -> list[str] | dict[str, str]:
    """A text's lines, or if each below a possible header has a number, their two parts."""
    lines = [line for _, line in numbered_lines(text)]
    matches = [*map(_NUMBERED.fullmatch, lines)]
    if not all(matches[1:] if len(lines) > 2 else matches):
        return lines
    return {m[1] or m[3]: m[2] or m[4] for m in filter(None, matches)}
