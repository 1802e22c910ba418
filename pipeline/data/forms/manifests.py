"""Reading the usual layout: one manifest per split, or one for all splits."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from memefuse.pipeline.data.class_names import LIST_OF_NAMES
from memefuse.pipeline.data.columns import count_known_names, has_column, has_meme_columns
from memefuse.pipeline.data.decisions import is_decision_file
from memefuse.pipeline.data.joining import has_scores, join_tables
from memefuse.pipeline.data.layout import (
    PART,
    ROLES,
    holds_guesses,
    is_label_file,
    is_named_as_truth,
    is_shard_record,
    role_of,
    split_name,
    split_of_file,
    split_order,
    table_stem,
)
from memefuse.pipeline.data.pictures import bare_name
from memefuse.pipeline.data.roles import columns_of_files, picture_columns
from memefuse.pipeline.data.rows import Row, clear_withheld_labels, read_rows
from memefuse.pipeline.data.sidecars import pair_up
from memefuse.pipeline.data.table import Table, as_text, group_by
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import AMBIGUOUS_SUFFIXES, SUFFIXES, NoArray, NoRows
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

FEW_SIDECARS = 4
_FIRST_PART = re.compile(r"(^|[-_])(0+|0+1)\b.*\.parquet$")  # As in 0000.parquet or part-0.parquet
# How `cache export` starts a line: the id, then STAGE.COLUMN with a list of numbers.
_EXPORT = rb'\{"id": "([^"\\]|\\.)*", "[\w-]+\.\w+": \[+-?\d'
_SCORES = rb'id,proba,label[,\n]|\{"id": "([^"\\]|\\.)*", "proba": '  # How `predict` starts one.
_OWN_OUTPUT = re.compile(_EXPORT + b"|" + _SCORES)


def read(path: Path, files: TableFiles) -> list[Row]:
    root, rows = files.tree.root, list[Row]()
    manifests = _find_manifests(files) if path == root else [path]
    is_joined = path == root or _lacks_chosen_labels(path, files)
    beside = _find_tables(files.tree, (*SUFFIXES, ".txt")) if is_joined else []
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
            rows += read_rows(_keep_downloaded(table), split, _choose_columns(table, others, files))
    if files.has_classes:
        clear_withheld_labels(rows)  # First, since a label file may hold the real labels.
    rows = join_tables(rows, others, files)
    if path == root or files.images:
        _warn_of_gaps(rows, files)
    unread = [other for other in others if other not in files.joined]
    for table in {r.table.path: r.table for r in rows if unread}.values():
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
    named = [
        (table, split_name(table.sheet or "")) for table in usable if role_of(table.sheet or "")
    ]
    if named and (usable[0].unit == "item" or len(named) == len(usable) > 1):
        return named, False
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
        log.warning("%s has no labels, so nothing can be trained", training[0].table.path)
    has_images = any("image" in row.table.roles for row in rows)
    if rows and not has_images and 10 * len(stems := files.stems()) > len(rows):  # Not just a logo.
        table = files.tables(rows[0].table.path)[0]
        log.warning(
            "%s: no column is known to name the %d pictures, so only the text is used. If one "
            "does, give it as --image-column: %s",
            *(table.path, len(stems), listing(columns_of_files(table, stems) or table.header)),
        )


def _keep_downloaded(table: Table) -> Table:
    """Drop failed downloads from an img2dataset Parquet table. Other tables are unchanged."""
    if table.path.suffix != ".parquet" or not {"key", "status"} <= set(table.header):
        return table
    failed = {n: row for n, row in table.rows if str(row["status"]).startswith("failed")}
    if "error_message" in table.header and not ("image" in table.roles or "jpg" in table.header):
        log.warning("%s only describes a shard. Give its folder, for the pictures.", table.path)
    if failed:
        line, row = next(iter(failed.items()))
        log.warning(
            "%s: the download failed (%s), so the row is left out. Such rows: %d.",
            *(table.place(line), row.get("error_message") or row["status"], len(failed)),
        )
    roles = table.roles | ({} if has_column(table.header, "id") else {"id": "key"})
    return replace(table, rows=[row for row in table.rows if row[0] not in failed], roles=roles)


def _find_manifests(files: TableFiles) -> list[Path]:
    """A folder's manifests: training first, then validation, then test."""
    found, root = find_candidates(files), files.tree.root
    by_split = group_by(found, lambda path: split_of_file(path, root))
    groups = [paths for split, paths in by_split.items() if split] or [found]
    taken = [path for paths in groups for path in _choose_manifest(paths, files)]
    return sorted(taken, key=lambda path: split_order(split_of_file(path, root) or ""))


def holds_manifest(files: TableFiles) -> bool:
    """Whether a folder has a table of memes."""
    return any(_holds_memes(path, files, if_unreadable=True) for path in find_candidates(files))


def holds_unambiguous_manifest(files: TableFiles) -> bool:
    """Whether a folder has a table of memes that is neither JSON nor Parquet."""
    sure = tuple(set(SUFFIXES) - set(AMBIGUOUS_SUFFIXES))
    return any(_holds_memes(path, files) for path in _find_tables(files.tree, sure))


def _find_tables(tree: Tree, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """All table files, except sidecars, shard metadata and memefuse's own output."""
    paths = []
    for folder, names in tree.walk():
        if tables := [name for name in names if name.lower().endswith(suffixes)]:
            pairs = pair_up(names, tree.is_in_tar(folder)).values()
            # A few pairs may be chance, as train.json beside a plot train.png. Content decides.
            if len(pairs) > FEW_SIDECARS:
                sidecars = {name for pair in pairs for name in pair.values()}
                tables = [name for name in tables if name not in sidecars]
            paths += [folder / n for n in tables if not is_shard_record(n, tree.entries(folder))]
    return sorted(path for path in paths if not _is_own_output(path))


def find_candidates(files: TableFiles) -> list[Path]:
    """The files that may be manifests.

    Beside a training manifest in an unambiguous format such as CSV, a JSON or Parquet file counts
    only if it is named just for its split.
    """
    found, root = _find_tables(files.tree), files.tree.root
    sure = list(filter(_has_unambiguous_suffix, found))
    others = [path for path in found if not _has_unambiguous_suffix(path)]
    given = {split_of_file(path, root) for path in sure if not _labels_a_split(path)}
    if not others or (given == {None} and any(_holds_memes(path, files) for path in sure)):
        return sure
    plain = list(filter(_is_named_for_split, others))
    if "train" in given:
        lacking = [path for path in plain if split_of_file(path, root) not in given]
        return sorted(sure + [path for path in lacking if _holds_memes(path, files)])
    if any(role_of(path.stem) == "train" for path in plain):
        return sorted(sure + plain)
    return sorted(sure + [p for p in others if _holds_memes(p, files, if_unreadable=True)])


def _holds_memes(path: Path, files: TableFiles, if_unreadable: bool = False) -> bool:
    """Whether a file is a table of memes. Counting an unreadable one gets its error reported."""
    try:
        tables = files.tables(path)
    except InputError as error:
        return if_unreadable and not isinstance(error, NoArray)
    # Picture names under an unknown header, and nothing else, may be a gallery's index.
    return any(
        has_meme_columns(t.header, files.chosen)
        or ("image" in t.roles and ("label" in t.roles or has_column(t.header, "label")))
        or ("image" in t.roles and picture_columns(t))
        for t in tables
    )


def _only_names_pictures(path: Path, files: TableFiles) -> bool:
    """Whether a table has pictures but no text and no label, such as a list of URLs."""
    return _holds_memes(path, files) and not any(
        files.columns(table, role) or has_column(table.header, role)
        for table in files.tables(path)
        for role in ("text", "label")
    )


def _has_unambiguous_suffix(path: Path) -> bool:
    return path.suffix.lower() not in AMBIGUOUS_SUFFIXES


def _is_named_for_split(path: Path) -> bool:
    """Whether a file is named just for its split, as `train.jsonl` and `dev_seen.csv` are."""
    return fold(table_stem(path)).removesuffix(" seen").removesuffix(" unseen") in ROLES


def _labels_a_split(path: Path) -> bool:
    return is_label_file(path) and bool(role_of(path.stem))


def _is_own_output(path: Path) -> bool:
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            # A decision file that was saved among the pictures must not hide the undecided ones.
            return bool(_OWN_OUTPUT.match(file.read(1024))) or is_decision_file(path)
    return False


def _choose_manifest(paths: list[Path], files: TableFiles) -> list[Path]:
    """Choose a split's manifest among candidates: one file, or the numbered parts of one."""
    # `train.jsonl` is the manifest, and `target_train.jsonl` beside it is something else.
    signs: list[Callable[[Path], bool]] = [
        _is_named_for_split,
        lambda path: _holds_memes(path, files, if_unreadable=True),
        _has_unambiguous_suffix,
        lambda path: not _labels_a_split(path) or bool(files.table_with(path, "text")),
        lambda path: not _only_names_pictures(path, files),
    ]
    for sign in signs:
        if not _are_parts(paths):
            paths = list(filter(sign, paths)) or paths
    if not _are_parts(paths):
        paths = [_choose_among_rivals(paths, files)]
    if (part := PART.search(paths[-1].stem)) and int(part[1]) != len(paths):
        raise InputError(f"{paths[0]} is one of {int(part[1])} parts, and {len(paths)} are there.")
    return sorted(paths, key=lambda path: (len(path.name), path))


def _choose_among_rivals(paths: Sequence[Path], files: TableFiles) -> Path:
    """The table to read of several that are about the same memes."""
    for path in paths:
        files.tables(path)  # One that cannot be read has an error that says more.
    if all(_holds_memes(path, files) for path in paths):
        if fullest := _fullest_to_join(paths, files):
            return fullest
        if _are_copies(paths, files):
            return paths[0]
    raise InputError(
        f"{files.tree.root}: cannot tell which manifest to read, of "
        f"{listing(map(files.name, paths))}. Give one file as DATA, or "
        "keep one file per split, named train, val and test."
    )


def _fullest_to_join(paths: Sequence[Path], files: TableFiles) -> Path | None:
    """Of tables that each say something else about the same memes, the one that has the most."""
    texts, labels = ([p for p in paths if files.table_with(p, role)] for role in ("text", "label"))
    if max(len(texts), len(labels)) != 1 or any(map(holds_guesses, paths)):
        return None
    if any(has_scores(files.tables(path)[0]) for path in labels if not is_named_as_truth(path)):
        return None
    names = {path: _names_of_memes(files.tables(path)[0], files) for path in paths}
    if not all(names.values()):
        return None
    fullest = max(paths, key=lambda path: (len(names[path][0]), path in texts))
    are_shared = all(any(a & b for a in names[fullest] for b in own) for own in names.values())
    return fullest if are_shared else None


def _names_of_memes(table: Table, files: TableFiles) -> list[set[str]]:
    """The values of each column of pictures or of ids."""
    keys = [column for role in ("image", "id") for column in files.columns(table, role)]
    return [{bare_name(as_text(row.get(key))) for _, row in table.rows} for key in keys]


def _are_parts(paths: Sequence[Path]) -> bool:
    """Whether the paths are one file, or the numbered parts of one table.

    Parquet parts may have just a number, with no `-of-N`.
    """
    if len({path.with_stem(table_stem(path) or "_") for path in paths}) == 1:
        return True
    names = {(path.parent, re.sub(r"\d+", "", path.name)) for path in paths}
    return len(names) == 1 and any(_FIRST_PART.search(path.name) for path in paths)


def _are_copies(paths: Sequence[Path], files: TableFiles) -> bool:
    """Whether the files are one table in several formats, as in Memotion. Texts may differ."""
    if len({path.with_suffix("") for path in paths}) > 1:
        return False
    first, *others = (files.tables(path)[0] for path in paths)
    known = (name for name in first.header if count_known_names([name], files.chosen))
    keys = [name for name in known if not has_column([name], "text")]

    def cells(table: Table) -> list[list[str]]:
        return [[fold(as_text(row.get(key))) for key in keys] for _, row in table.rows]

    return bool(keys) and all(cells(other) == cells(first) for other in others)
