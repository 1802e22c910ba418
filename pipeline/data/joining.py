"""Joining to a manifest what other tables say of its memes: labels, texts, pictures or splits."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from memefuse.pipeline.data.columns import count_known_names
from memefuse.pipeline.data.formats.limits import read_manifest
from memefuse.pipeline.data.layout import (
    LABEL_WORDS,
    columns_with,
    holds_guesses,
    is_label_file,
    role_of,
    split_name,
    split_of_file,
    words,
)
from memefuse.pipeline.data.pictures import bare_name
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import read_headerless
from memefuse.pipeline.data.text import bare_text, fold
from memefuse.pipeline.data.votes import is_annotator
from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)

# What a row takes from another table, for each role that it lacks.
_FIELDS = {
    "image": ["image", "picture"],
    "split": ["split"],
    "text": ["text"],
    "label": ["label", "votes"],
}
_TRUTH = {*LABEL_WORDS, "labelled", "labeled", "annotations", "annotated", "key"}
_ROW_NUMBER = re.compile("unnamed|index$")
_NO_COLUMNS = "it needs a column of ids or images, and a header that names the label's."
_NO_MEMES = "it gives no label to any meme's id or image."

Name = Callable[[Row], str | None]
Matches = dict[int, list[Row]]  # By the `id()` of a manifest's row, other tables' rows of its meme.


def join_tables(rows: list[Row], others: Sequence[Path], files: TableFiles) -> list[Row]:
    """Give each split what it wholly lacks. If that is in doubt, a warning says why."""
    for role in _FIELDS if others else ():
        matches: Matches = {}
        for split in dict.fromkeys(row.split for row in rows):
            own = [row for row in rows if row.split == split]
            if _lacks(own, role, files):
                paths = [path for path in others if _may_give(path, role, own, rows, files)]
                matches |= _match_all(paths, role, own, rows, files)
        headings: dict[tuple[int, int], Table] = {}
        rows = [new for row in rows for new in _joined(row, matches.get(id(row)), role, headings)]
    return rows


def _lacks(own: Sequence[Row], role: str, files: TableFiles) -> bool:
    table = own[0].origin.table
    if role == "label":
        return all(row.label is None for row in own)
    if role == "split" and (
        role_of(table.sheet or "") or split_of_file(table.path, files.tree.root)
    ):
        return False
    return role not in table.roles


def _may_give(
    path: Path, role: str, own: Sequence[Row], rows: Sequence[Row], files: TableFiles
) -> bool:
    split = split_of_file(path, files.tree.root)
    rest = split_name("_".join(word for word in words(path.stem) if word not in LABEL_WORDS))
    if holds_guesses(path) or (split not in (None, own[0].split) and rest != own[0].split):
        return False
    if role == "label" and is_label_file(path):
        return True
    # Labels for only the unlabelled split may well be a model's, unless their name says otherwise.
    is_plain = role != "label" or all(row.label is None for row in rows)
    return path.suffix.lower() != ".txt" and (is_plain or bool(_TRUTH & {*words(path.stem)}))


def _match_all(
    paths: Sequence[Path], role: str, own: Sequence[Row], rows: Sequence[Row], files: TableFiles
) -> Matches:
    matches: Matches = defaultdict(list)
    split = own[0].split
    for path in paths:
        is_labels = role == "label" and is_label_file(path) and files.has_classes
        try:
            table = _read_labels(path, own, rows, files) if is_labels else _read(path, role, files)
            if not (table and (found := _match(table, role, own, rows, files))):
                if is_labels and role_of(path.stem):
                    raise InputError(_NO_MEMES if table else _NO_COLUMNS)
                continue
            for key, theirs in found.items():
                matches[key] += theirs
                values = {tuple(getattr(r, name) for name in _FIELDS[role]) for r in matches[key]}
                if len(values) > 1 and not _are_votes(matches[key], role):
                    raise InputError(f"{theirs[-1].place} gives a meme a second {role}.")
        except InputError as error:
            log.warning("the %ss of %s are not taken from %s: %s", role, split, path, error)
            files.joined.add(path)
            return {}
        files.joined.add(path)
        files.record(path, table)
        level = logging.INFO if len(found) == len(own) else logging.WARNING
        verb = "labels" if role == "label" else f"gives the {role} of"
        log.log(level, "%s %s %d of the %d memes of %s", path, verb, len(found), len(own), split)
    return matches


def _read(path: Path, role: str, files: TableFiles) -> Table | None:
    """The file's table, if it is one and has a column for the role."""
    with suppress(InputError):
        return next((t for t in files.tables(path) if columns_with(t, role, files.chosen)), None)
    return None


def _read_labels(
    path: Path, own: Sequence[Row], rows: Sequence[Row], files: TableFiles
) -> Table | None:
    """A file of labels. With no header, a name is followed by the columns that the split lacks."""
    known = {bare_name(name) for row in own for name in (row.id, row.image) if name}
    table = _read(path, "label", files)
    if table and not known & {*map(bare_name, table.header)}:  # Else its header is a meme's row.
        return table
    bare = None
    with suppress(InputError):
        bare = read_headerless(path, read_manifest(path, files.tree.source(path)))
    if not bare:
        return None
    first, has = rows[0].origin.table, {*map(fold, own[0].origin.table.header)}
    lacking = [name for name in first.header if fold(name) not in has]
    label = files.chosen.get("label") or first.roles.get("label", "label")
    header = ["key", *lacking]
    if not (len(bare.header) == len(header) and fold(label) in map(fold, lacking)):
        header = ["key", label]
    top = bare.rows[0][1]
    is_titled = bare_name(top["0"]) not in known and count_known_names(top.values(), {})
    if len(bare.header) != len(header) or (is_titled and "label" in files.chosen):
        return None
    named = [(n, dict(zip(header, row.values(), strict=True))) for n, row in bare.rows]
    return replace(bare, header=header, rows=named)


def _match(
    table: Table, role: str, own: Sequence[Row], rows: Sequence[Row], files: TableFiles
) -> Matches:
    """Each meme's rows in a table: by the picture's name, or else by the key that fits best."""
    chosen = {r: name for r, name in files.chosen.items() if columns_with(table, r, files.chosen)}
    pictures, ids, given = (columns_with(table, r, chosen)[:1] for r in ("image", "id", role))
    keys = [*pictures, *ids]
    if is_label_file(table.path):
        keys += [n for n in table.header if n not in given and not _ROW_NUMBER.match(fold(n))]
    if not keys:
        return {}
    split, table = own[0].split, replace(table, roles={**table.roles, "image": keys[0]})
    theirs = [r for r in read_rows(table, split, chosen) if role == "split" or r.split == split]
    theirs = [row for row in theirs if any(getattr(row, name) for name in _FIELDS[role])]
    if role == "split" and not all(role_of(row.split) for row in theirs):
        return {}
    image: Name = attrgetter("image")
    ways = [(mine, _cell(key)) for key in keys for mine in (image, attrgetter("id"))]
    if pictures and any(map(image, own)):  # Each table's ids may just count its rows.
        is_repeated = len({*map(image, own)}) < len(own)
        ways = [(_both, _both) if is_repeated and ids and own[0].id else (image, image)]
    tries = [(_pair(own, theirs, *way), way) for way in ways]
    found, way = max(tries, key=lambda each: len(each[0]))
    texts = [(row.text, found[id(row)][0].text) for row in own if id(row) in found]
    if (same := {bare_text(a) == bare_text(b) for a, b in texts if a and b}) and True not in same:
        return {}  # It has other memes under the same names.
    if not (split_of_file(table.path, files.tree.root) or columns_with(table, "split", chosen)):
        taken = {id(each[0]) for each in found.values()}
        rivals = _pair([row for row in rows if row.split != split], theirs, *way).values()
        if twin := next((each[0] for each in rivals if id(each[0]) in taken), None):
            raise InputError(f"{twin.place} fits another split's meme too. Add a split column.")
    return found


def _cell(column: str) -> Name:
    return lambda row: row.origin.label(column)


def _both(row: Row) -> str:
    return f"{bare_name(row.image or '')} {row.id}"


def _pair(own: Sequence[Row], theirs: Sequence[Row], mine: Name, their: Name) -> Matches:
    """Match names exactly, or else loosely: 7 is img/07.jpg, unless that fits two memes."""
    exact, loose = defaultdict(list), defaultdict(set)
    for row in theirs:
        if name := their(row):
            exact[name].append(row)
            loose[bare_name(name)].add(name)
    names = {id(row): name for row in own if (name := mine(row))}
    uses = Counter(map(bare_name, set(names.values())))
    found = {}
    for key, name in names.items():
        bare = bare_name(name)
        near = [*loose[bare]] if uses[bare] == 1 else []
        # train/1.jpg is not test/1.jpg.
        near = [n for n in near if len({Path(x).parent.name.lower() for x in (n, name)} - {""}) < 2]
        found[key] = exact[name] or (exact[near[0]] if len(near) == 1 else [])
    return {key: each for key, each in found.items() if each}


def _are_votes(theirs: Sequence[Row], role: str) -> bool:
    return role == "label" and all(any(map(is_annotator, r.origin.table.header)) for r in theirs)


def _joined(
    row: Row, theirs: Sequence[Row] | None, role: str, headings: dict[tuple[int, int], Table]
) -> Iterator[Row]:
    """The row with what the other table adds, once for each annotator."""
    if not theirs:
        yield row
        return
    for other in theirs if _are_votes(theirs, role) else theirs[:1]:
        mine, its = row.origin.table, other.origin.table
        column = its.roles[role]
        if (key := (id(mine), id(its))) not in headings:
            headings[key] = replace(
                mine,
                header=[*dict.fromkeys([*mine.header, *its.header])],
                roles={**mine.roles, role: column},
                class_names=its.class_names if role == "label" else mine.class_names,
            )
        cells = {**other.origin.cells, **row.origin.cells, column: other.origin.cells.get(column)}
        faults = {**(other.origin.faults or {}), **(row.origin.faults or {})}
        new = replace(
            row, origin=replace(row.origin, table=headings[key], cells=cells, faults=faults)
        )
        for name in _FIELDS[role]:
            setattr(new, name, getattr(other, name))
        new.part = row.part._replace(split=new.split)
        yield new
