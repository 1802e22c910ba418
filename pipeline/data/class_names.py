"""Naming numbered classes. The names belong to the dataset, whichever of its files has them."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.formats import json_rows, parquet
from memefuse.pipeline.data.formats.columnar import CLASS_NUMBER, class_names_in, name_of_class
from memefuse.pipeline.data.formats.limits import read_manifest
from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.data.layout import SPLIT_WORDS, table_words, words
from memefuse.pipeline.data.pictures import has_picture_suffix
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import decode_text, numbered_lines
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

# Other tools write lists too, such as YOLO's kinds of boxes. Only `sure` ones are always ours.
LIST_OF_NAMES = re.compile(
    r"(?i)((?P<sure>(class|label)[_-]?names)|classes|labels|(class|label)[_-]?(map|mapping|indices)"
    r"|id2label|label2id|class_to_idx)\.(txt|json|names)"
)
_MAY_NAME = re.compile(r"(?i)readme|dataset_|class|label|id2|.*\.parquet$")
_INFO = ("readme.md", "dataset_info.json", "dataset_infos.json")
_INDEX_COLUMNS = {"label", "labels", "class", "cls", "label id", "class id", "target"}
_INNER_WORDS = {*SPLIT_WORDS, "default", "partial", "annotations"}
_FRONT_MATTER = re.compile(r"(?s)\s*---\s*\n(.*?)\n---")
_NUMBERED = re.compile(r"(\d{1,6})\s*[\s:,=]\s*(.+)|(.+?)\s*[\s:,=]\s*(\d{1,6})")

Names = tuple[str, ...]


def name_classes(rows: Sequence[Row], files: TableFiles, path: Path | None = None) -> None:
    """Replace the labels that are still numbers. `path` is the dataset, if it is on disk."""
    tables = {id(row.origin.table): row.origin.table for row in rows}
    labels = {(id(row.origin.table), y) for row in rows for y in row.votes or [row.label] if y}
    numbered = {key for key, label in labels if CLASS_NUMBER.fullmatch(label)}
    columns = {
        key: column
        for key, table in tables.items()
        if key in numbered and not table.is_own
        if (column := table.roles["label"]) not in table.class_names
    }
    for column in set(columns.values()):
        found = {
            _folded(names): table.path
            for table in tables.values()
            for name, names in table.class_names.items()
            if fold(name) == fold(column)
        }
        if not found and path:
            found = dict(_search(fold(column), files, path, {t.path for t in tables.values()}))
        if not found:
            continue
        own = [row for row in rows if columns.get(id(row.origin.table)) == column]
        if len(found) > 1:
            raise InputError(
                f"{own[0].origin.table.path}: its classes are numbers, which are named differently "
                f"by {listing(found.values())}. Write the names in {column!r}."
            )
        [(names, source)] = found.items()
        log.info("%s names the classes from 0: %s", source, listing(names))
        if path and source.suffix != ".parquet" and source not in (t.path for t in tables.values()):
            files.read(source)
        for row in own:
            given = [label for label in row.votes or [row.label] if label]
            named = [*filter(None, name_of_class(given, names, f"{row.place}, by {source.name}"))]
            row.label, row.votes = next(iter(named), None), tuple(named) if row.votes else ()
            if given:
                row.origin.cells = {**row.origin.cells, column: named if row.votes else row.label}


def _folded(names: Sequence[str]) -> Names:
    return tuple(map(fold_label, names))


def _search(
    column: str, files: TableFiles, path: Path, tables: set[Path]
) -> Iterator[tuple[Names, Path]]:
    """The names that other files give a column's classes: cards, lists and Parquet parts."""
    tree, kinds = files.tree, {table_words(table) for table in tables}
    is_whole = path.is_dir() or tree.opens_archives
    folders = [folder for folder, _ in tree.walk()] if is_whole else [tree.root]
    top = tree.root
    # One split may be given alone, as data/test.parquet or test/0.tar.
    while words(top.name) and {*words(archives.stem(top.name))} <= _INNER_WORDS:
        top = top.parent
        beside = (name for name in tree.entries(top) if fold(name) in SPLIT_WORDS - {"data"})
        folders += [top, *(top / name for name in beside)]
    for folder in dict.fromkeys(folders):
        for name in filter(_MAY_NAME.match, tree.entries(folder)):
            file, declared = folder / name, []
            if name.lower() in _INFO:
                declared = _read_info(file, files, tables)
            elif name.endswith(".parquet") and file not in tables and table_words(file) in kinds:
                with suppress(InputError):  # It is not read, so its damage is of no concern.
                    declared = [parquet.read_features(file, tree.source(file))]
            elif column in _INDEX_COLUMNS and (match := LIST_OF_NAMES.fullmatch(name)):
                # Samples' numbers index a list by custom. A table's may mean no and yes.
                names, is_numbered = _read_list(file, files)
                sides = [*map(meaning, names)]
                if sides[:1] == [1] and not (match["sure"] or is_numbered or tree.root in tables):
                    raise InputError(
                        f"{file}: is class 0 {names[0]!r}, as in this list? If so, rename it "
                        f"classnames{file.suffix}. If 1 means hateful, put that class second."
                    )
                if match["sure"] and len(names) < 2:
                    raise InputError(
                        f"{file} lists no classes. Put one on each line, class 0 first."
                    )
                if len(names) > 1 and (match["sure"] or {*sides} != {None}):
                    yield names, file
            for each in map(class_names_in, declared):
                yield from ((_folded(each[name]), file) for name in each if fold(name) == column)


def _read_info(path: Path, files: TableFiles, tables: set[Path]) -> list[Any]:
    """The `features` in Hugging Face's card or info file, for each config that may apply."""
    import yaml

    data = b""
    with suppress(InputError):
        data = read_manifest(path, files.tree.source(path))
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


def _read_list(path: Path, files: TableFiles) -> tuple[Names, bool]:
    """A list's names in order, and whether it gives their numbers. Empty if it is no such list."""
    try:
        text = decode_text(path, read_manifest(path, files.tree.source(path)))
        items = json_rows.parse(text, path) if path.suffix.lower() == ".json" else None
    except InputError:
        return (), False
    if items is None:
        items = [line for _, line in numbered_lines(text)]
        if all(matches := [*map(_NUMBERED.fullmatch, items)]):
            items = {m[1] or m[3]: m[2] or m[4] for m in filter(None, matches)}
    if is_numbered := isinstance(items, dict):
        pairs = [(str(key), str(value)) for key, value in items.items()]
        names = dict(pair if pair[0].isdecimal() else pair[::-1] for pair in pairs)
        items = [names.get(str(number)) for number in range(len(pairs))]
    is_list = isinstance(items, list) and all(isinstance(item, str) for item in items)
    # A file of each meme's label repeats itself, and a list of classes does not.
    is_list = is_list and len(set(items)) == len(items) and not any(map(has_picture_suffix, items))
    return _folded(items) if is_list else (), is_numbered
