"""Parsing a table into `Row`s: id, image, text, label and split, with labels still as text."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from memefuse.pipeline.data.columns import columns_for, find_columns
from memefuse.pipeline.data.damage import repair_table, rounding_hint
from memefuse.pipeline.data.dataset import Origin
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT, check_text
from memefuse.pipeline.data.labels import fold_label, is_unlabelled
from memefuse.pipeline.data.layout import split_name
from memefuse.pipeline.data.media.source import Source
from memefuse.pipeline.data.table import PictureCell, Table, as_text, group_by, is_given
from memefuse.pipeline.data.text import fold, normalise_text
from memefuse.pipeline.data.text_column import POST
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)
WITHHELD = "-1"
_REFERENCE = re.compile(r"(?=\S*[\d/_])\S+")
_NO_TEXT = (list, dict, bytes, PictureCell)
# A list in a CSV cell, as Python, numpy, pandas, R or PostgreSQL prints it.
_LIST = re.compile(r"(?s)\[(.*)\]|c?\((.*,.*)\)|\{(.*)\}")
_ITEM = re.compile(r"""(?i)'([^']*)'|"([^"]*)"|(-?[\d.]+|true|false)|none|null|<?n/?a[nt]?>?""")


@dataclass(slots=True, eq=False)  # Not frozen, which would make construction three times slower.
class Row:
    origin: Origin
    split: str
    id: str | None
    image: str | None  # Its name.
    text: str | None
    labels: tuple[str, ...]  # Folded.
    picture: Source | None = None  # Once it is found, or if the table holds it.
    post: str | None = None

    @property
    def label(self) -> str | None:
        return self.labels[0] if self.labels else None

    @property
    def table(self) -> Table:
        return self.origin.table

    @property
    def place(self) -> str:
        return self.origin.place


def read_rows(table: Table, split: str, chosen: Mapping[str, str]) -> Iterator[Row]:
    """Parse a table's rows. `split` applies if it has no split column.

    `chosen` has the columns that the user named, which override those of the dataset's form.
    """
    taken = {name for role, name in chosen.items() if role != "id"}  # A picture's name may be both.
    fixed = {role: name for role, name in table.roles.items() if name not in taken}
    columns = find_columns(table.header, {**fixed, **chosen}, table.place(table.header_line))
    table, problems = repair_table(table, columns)
    columns |= _find_post(table, columns)
    heading = replace(table, rows=[], roles=columns)
    # These columns have few distinct values.
    as_split, as_labels = cache(split_name), cache(read_labels)
    others = [(role, column) for role, column in columns.items() if role != "label"]
    # Corrections may be written only where the text needs them.
    plain = [] if "text" in chosen else columns_for(table.header, "text", {"text": "text"})
    plain = [name for name in plain if name != columns.get("text", name)]
    for line, values in table.rows:
        if plain and not values.get(columns["text"]):
            values[columns["text"]] = values.get(plain[0])
        cells, origin, picture = {}, Origin(heading, line, values, problems.get(line)), None
        for role, column in others:
            value = values.get(column)
            if role == "image" and type(value) is PictureCell:
                picture, value = value.source, value.name
            if type(value) is not str or len(value) > LONGEST_TEXT:
                value = _as_text(value, role, column, origin)
            if value is not None:
                cells[role] = normalise_text(value)
        labels: tuple[str, ...] = ()
        if column := columns.get("label", ""):
            value = values.get(column)
            for item in value if isinstance(value, list) else [value]:
                labels += as_labels(_as_text(item, "label", column, origin) or "")
        if "split" in columns and not cells.get("split"):
            raise InputError(f"{origin.place}: no split in {columns['split']!r}. Fill it in.")
        own = as_split(cells["split"]) if "split" in cells else split
        image = cells.get("image", "").replace("\\", "/") or None
        given_id, text = cells.get("id") or None, cells.get("text")
        yield Row(origin, own, given_id, image, text, labels, picture, cells.get(POST) or None)


def _find_post(table: Table, columns: Mapping[str, str]) -> dict[str, str]:
    """The role of a column named `post`, unless it holds the posts' ids, addresses or records."""
    for name in table.header:
        if fold(name) == POST and name not in columns.values():
            cells = [row.get(name) for _, row in table.rows]
            texts = [cell.strip() for cell in cells if isinstance(cell, str)]
            references = sum(bool(_REFERENCE.fullmatch(text)) for text in texts)
            has_words = bool(texts) and 2 * references <= sum(map(bool, texts))
            if has_words and not any(isinstance(c, _NO_TEXT) for c in cells):
                return {POST: name}
    return {}


def labels_of(rows: Sequence[Row]) -> set[str]:
    return {label for row in rows for label in row.labels}


def read_labels(cell: str) -> tuple[str, ...]:
    labels = (fold_label(item) for item in map(normalise_text, _split_list(cell)) if item)
    return tuple(label for label in labels if not is_unlabelled(label))


def _split_list(cell: str) -> list[str]:
    """The items of a printed list, without missing ones. Any other cell is one item."""
    if not (found := _LIST.fullmatch(cell.strip())):
        return [cell]
    with suppress(ValueError, RecursionError):  # Only JSON's own parser knows its escapes.
        if (items := json.loads(cell)) and all(isinstance(item, str) for item in items):
            return items if isinstance(items, list) else [cell]
    inside = re.sub(r"np\.\w+\(|np\.", "", "".join(found.groups("")))
    if _ITEM.sub("", inside).strip(",)_ \t\r\n"):
        return [cell]
    return [item for item in map("".join, _ITEM.findall(inside)) if item]


def _as_text(value: object, role: str, column: str, origin: Origin) -> str | None:
    if isinstance(value, str) and len(value) <= LONGEST_TEXT:
        return value
    if isinstance(value, _NO_TEXT):
        held = "several values" if isinstance(value, list | dict) else "bytes"
        raise InputError(
            f"{origin.place}: {column!r} holds {held} where one {role} belongs. "
            f"Mend the row, or choose another --{role}-column."
        )
    if not is_given(value):
        return None
    check_text(text := as_text(value), origin.place)
    return text


def find_ids(rows: Sequence[Row]) -> Iterator[str]:
    """Each row's own id, or else its image's name, or else its number within its split."""
    first: dict[tuple[str, str], Row] = {}
    uses: Counter[tuple[str, str]] = Counter()
    sizes: Counter[str] = Counter()
    for row in rows:
        sizes[row.split] += 1
        if row.id is not None:
            twin = first.setdefault((row.split, row.id), row)
            if (twin.image, twin.text, twin.label) != (row.image, row.text, row.label):
                advice = "Give each its own id, or choose another --id-column."
                if (twin.image, twin.text) == (row.image, row.text):
                    advice += " If each row is one person's label, add a column named annotator."
                raise InputError(
                    f"{row.place}: the id {row.id!r} already stands for another meme, at "
                    f"{twin.place}. {rounding_hint(row.id) or advice}"
                )
            yield row.id
        elif row.image is not None:
            uses[row.split, row.image] += 1
            count = uses[row.split, row.image]
            yield row.image if count == 1 else f"{row.image}#{count}"
        else:
            yield f"{row.split}-{sizes[row.split]}"


def clear_withheld_labels(rows: Sequence[Row]) -> None:
    """Unlabel splits whose labels are all -1, which marks withheld labels unless others use it."""
    splits = group_by(rows, lambda row: row.split)
    labels = {split: {row.label for row in own} for split, own in splits.items()}
    withheld = {split for split, own in labels.items() if own - {None} == {WITHHELD}}
    if withheld and not any(WITHHELD in labels[split] for split in labels.keys() - withheld):
        log.warning("every label of %s is -1, which is read as no label", listing(sorted(withheld)))
        for row in (row for row in rows if row.split in withheld):
            row.labels = ()
