"""Joining to a manifest what other tables say of its memes: labels, texts, pictures or splits."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from memefuse.pipeline.data.columns import count_known_names, has_column
from memefuse.pipeline.data.layout import (
    LABEL_WORDS,
    holds_guesses,
    is_label_file,
    is_named_as_truth,
    role_of,
    split_name,
    split_of_file,
    split_order,
    table_words,
    words,
)
from memefuse.pipeline.data.pictures import bare_name
from memefuse.pipeline.data.roles import SAMPLE
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.table import Table, as_text, group_by, table_from_dicts
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tables import read_headerless
from memefuse.pipeline.data.text import bare_text, fold
from memefuse.pipeline.data.votes import is_annotator
from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)

# What a row takes from another table, for each role that it lacks.
_FIELDS = {"image": ["image", "picture"], "split": ["split"], "text": ["text"], "label": ["labels"]}
_BOX_COLUMNS = {"xmin", "x min", "bbox", "bbox x"}
_ROW_NUMBER = re.compile("unnamed|index$")
_NO_COLUMNS = "it needs a column of ids or images, and a header that names the label's."
_NO_MEMES = "it gives no label to any meme's id or image."

Name = Callable[[Row], str | None]
Matches = dict[Row, list[Row]]  # For a manifest's row, other tables' rows of its meme.

_SCORE_COLUMN = re.compile(r"prob(as?|s|abilit\w+)?|logits?|pred(s|ict\w*)?|confidence")
_FRACTION = re.compile(r"0\.\d*[1-9]\d*")


def join_tables(rows: list[Row], others: Sequence[Path], files: TableFiles) -> list[Row]:
    """Give each split what it wholly lacks. If that is in doubt, a warning says why."""
    for role in _FIELDS if others else ():
        matches: Matches = {}
        givers: set[Path] = set()
        splits = group_by(rows, attrgetter("split"))
        for split in sorted(splits, key=split_order):
            join = _Join(role, split, splits[split], rows, files, givers)
            matches |= join.match_all(others) if join.is_needed() else {}
        headings: dict[tuple[Table, Table], Table] = {}
        rows = [new for row in rows for new in _joined(row, matches.get(row), role, headings)]
    return rows


@dataclass
class _Join:
    """The search of other tables for one role of one split's memes."""

    role: str
    split: str
    own: list[Row]
    rows: list[Row]  # Of all splits.
    files: TableFiles
    givers: set[Path]  # The files that have given this role to any split.

    def is_needed(self) -> bool:
        table = self.own[0].table
        if self.role == "label":
            return all(row.label is None for row in self.own)
        is_named = role_of(table.sheet or "") or split_of_file(table.path, self.files.tree.root)
        return self.role not in table.roles and not (self.role == "split" and is_named)

    def match_all(self, paths: Sequence[Path]) -> Matches:
        matches: Matches = defaultdict(list)
        for path in [*filter(self._may_give, paths)]:
            try:
                self._add(path, matches)
            except InputError as error:
                log.warning(
                    "the %ss of %s are not taken from %s: %s", self.role, self.split, path, error
                )
                self.files.joined.add(path)
                return {}
        return matches

    def _may_give(self, path: Path) -> bool:
        """Whether a file's name allows that it is about this split, and is no model's output."""
        split = split_of_file(path, self.files.tree.root)
        rest = split_name("_".join(word for word in words(path.stem) if word not in LABEL_WORDS))
        if holds_guesses(path) or (split and self.split not in (split, rest)):
            return False
        if self.role != "label":
            return path.suffix.lower() != ".txt"
        # A table that labels only held-out memes is a model's, unless something vouches for it.
        return (
            self._is_truth(path)
            or role_of(self.split) == "train"
            or ("label" in self.files.chosen and all(row.label is None for row in self.rows))
            or table_words(path) in map(table_words, [self.own[0].table.path, *self.givers])
        )

    def _is_truth(self, path: Path) -> bool:
        return self.role == "label" and is_named_as_truth(path, self.own[0].table.path)

    def _is_meant(self, table: Table) -> bool:
        """Whether a table's labels are people's, and are of whole memes, not of boxes in them."""
        if _BOX_COLUMNS & {*map(fold, table.header)} and "label" not in self.files.chosen:
            return False
        return self._is_truth(table.path) or not has_scores(table)

    def _add(self, path: Path, matches: Matches) -> None:
        role, files = self.role, self.files
        is_labels = role == "label" and is_label_file(path) and files.has_classes
        if is_labels:
            table = _read_label_file(path, self.own, self.rows[0].table, files)
        else:
            table = files.table_with(path, role)
        if table and role == "label" and not self._is_meant(table):
            return
        if not (table and (found := self._match(table))):
            if is_labels and role_of(path.stem):
                raise InputError(_NO_MEMES if table else _NO_COLUMNS)
            return
        for key, theirs in found.items():
            matches[key] += theirs
            values = {tuple(getattr(row, name) for name in _FIELDS[role]) for row in matches[key]}
            if len(values) > 1 and not _are_votes(matches[key], role):
                raise InputError(f"{theirs[-1].place} gives a meme a second {role}.")
        self.givers.add(path)
        files.joined.add(path)
        files.record(path, table)
        log.log(
            logging.INFO if len(found) == len(self.own) else logging.WARNING,
            "%s %s %d of the %d memes of %s",
            *(path, "labels" if role == "label" else f"gives the {role} of"),
            *(len(found), len(self.own), self.split),
        )

    def _match(self, table: Table) -> Matches:
        """Each meme's rows in a table: by the picture's name, or else by the key that fits best."""
        if not (keys := self._find_keys(table)):
            return {}
        theirs = self._read_rows(table, keys[0])
        tries = [(_pair(self.own, theirs, *way), way) for way in self._find_ways(table, keys)]
        found, way = max(tries, key=lambda each: len(each[0]))
        texts = [(row.text, found[row][0].text) for row in self.own if row in found]
        if {bare_text(a) == bare_text(b) for a, b in texts if a and b} == {False}:
            return {}  # It has other memes under the same names.
        root = self.files.tree.root
        if not (split_of_file(table.path, root) or self.files.columns(table, "split")):
            taken = {each[0] for each in found.values()}
            rivals = _pair([row for row in self.rows if row.split != self.split], theirs, *way)
            if twin := next((each[0] for each in rivals.values() if each[0] in taken), None):
                raise InputError(f"{twin.place} fits another split's meme too. Add a split column.")
        return found

    def _find_keys(self, table: Table) -> list[str]:
        """The columns that may name the memes."""
        pictures, ids, given = (
            self.files.columns(table, role)[:1] for role in ("image", "id", self.role)
        )
        if is_label_file(table.path):
            free = [n for n in table.header if n not in given and not _ROW_NUMBER.match(fold(n))]
            return [*pictures, *ids, *free]
        is_by_id = ids and not (pictures and self.own[0].image)
        if is_by_id and self._may_count_others(table, ids[0]):
            log.warning(
                "%s is not joined, since its ids may count other things than these memes. If they "
                "are the memes', give --id-column %s",
                *(table.path, ids[0]),
            )
            self.files.joined.add(table.path)
            return []
        return [*pictures, *ids]

    def _may_count_others(self, table: Table, column: str) -> bool:
        """Whether a plain `id` counts rows that, for all that is known, are users or topics."""
        ids = {as_text(row.get(column)) for _, row in table.rows}
        is_count = all(n.isdecimal() and len(n) < 10 and int(n) <= 2 * len(ids) for n in ids)
        if fold(column) != "id" or not is_count or {"id", self.role} & self.files.chosen.keys():
            return False
        is_plain = all(count_known_names([n], {}) or is_annotator(n) for n in table.header)
        is_whole = is_plain and len(ids) in (len(self.own), len(self.rows))
        return not (is_whole or self._is_truth(table.path))

    def _find_ways(self, table: Table, keys: Sequence[str]) -> list[tuple[Name, Name]]:
        """The ways to name a meme, each in the manifest and in the table."""
        image: Name = attrgetter("image")
        if not (self.files.columns(table, "image") and any(map(image, self.own))):
            return [(mine, _cell(key)) for key in keys for mine in (image, attrgetter("id"))]
        # Each table's ids may just count its rows, so they only tell apart one picture's memes.
        is_repeated = len({*map(image, self.own)}) < len(self.own)
        has_ids = self.own[0].id and self.files.columns(table, "id")
        return [(_image_and_id, _image_and_id) if is_repeated and has_ids else (image, image)]

    def _read_rows(self, table: Table, key: str) -> list[Row]:
        """The table's rows that have something to give this split."""
        chosen = {r: name for r, name in self.files.chosen.items() if self.files.columns(table, r)}
        rows = [*read_rows(replace(table, roles={**table.roles, "image": key}), self.split, chosen)]
        if self.role == "split":  # A column called `set` may mean something else.
            return rows if all(role_of(row.split) for row in rows) else []
        rows = [row for row in rows if row.split == self.split]
        return [row for row in rows if any(getattr(row, name) for name in _FIELDS[self.role])]


def _cell(column: str) -> Name:
    return lambda row: row.origin.label(column)


def _image_and_id(row: Row) -> str:
    return f"{bare_name(row.image or '')} {row.id}"


def _pair(own: Sequence[Row], theirs: Sequence[Row], mine: Name, their: Name) -> Matches:
    """Match names exactly, or else loosely: 7 is img/07.jpg, unless that fits two memes."""
    exact, loose = defaultdict(list), defaultdict(set)
    for row in theirs:
        if name := their(row):
            exact[name].append(row)
            loose[bare_name(name)].add(name)
    names = {row: name for row in own if (name := mine(row))}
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
    return role == "label" and all(any(map(is_annotator, r.table.header)) for r in theirs)


def _joined(
    row: Row, theirs: Sequence[Row] | None, role: str, headings: dict[tuple[Table, Table], Table]
) -> Iterator[Row]:
    """The row with what the other table adds, once for each annotator."""
    if not theirs:
        yield row
        return
    for other in theirs if _are_votes(theirs, role) else theirs[:1]:
        mine, its = row.table, other.table
        column = its.roles[role]
        if (key := (mine, its)) not in headings:
            headings[key] = replace(
                mine,
                header=[*dict.fromkeys([*mine.header, *its.header])],
                roles={**mine.roles, role: column},
                class_names=its.class_names if role == "label" else mine.class_names,
            )
        cells = {**other.origin.cells, **row.origin.cells, column: other.origin.cells.get(column)}
        problems = {**(other.origin.problems or {}), **(row.origin.problems or {})}
        new = replace(
            row, origin=replace(row.origin, table=headings[key], cells=cells, problems=problems)
        )
        for name in _FIELDS[role]:
            setattr(new, name, getattr(other, name))
        yield new


def _read_label_file(
    path: Path, own: Sequence[Row], full: Table, files: TableFiles
) -> Table | None:
    """The labels for the rows `own`, or None if the file has no column of labels.

    Competitions often publish it with no header. Then a name is followed by the label, or by the
    columns that the rows lack and the manifest `full` has.
    """
    known = {bare_name(name) for row in own for name in (row.id, row.image) if name}
    table = files.table_with(path, "label")
    if table and not known & {*map(bare_name, table.header)}:  # Else its header is a meme's row.
        return table
    if not (bare := _read_bare(path, known, files)):
        return None
    has = {*map(fold, own[0].table.header)}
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
            return read_headerless(path, files.read(path, is_recorded=False))
        labels = files.read_json(path, is_recorded=False)
        # Numbers as keys may be those of the classes.
        if any(bare_name(name) in known and not name.isdecimal() for name in labels):
            rows = ({"0": name, "1": label} for name, label in labels.items())
            return table_from_dicts(path, enumerate(rows, 1), "item")
    return None


def has_scores(table: Table) -> bool:
    """Whether a table has a model's confidences, in a column of their own or as its labels."""
    labels = [column for column in table.header if has_column([column], "label")]
    cells = (as_text(row.get(column)) for column in labels for _, row in table.rows[:SAMPLE])
    titles = (word for column in table.header for word in words(column))
    return any(map(_FRACTION.fullmatch, cells)) or any(map(_SCORE_COLUMN.fullmatch, titles))
