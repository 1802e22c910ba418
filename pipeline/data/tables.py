"""JSONL, CSV, TSV and xlsx files as tables of text, each row with its line number."""

import codecs
import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.columns import count_known, find_header
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx")
HEADER_SEARCH = 20  # Titles and empty rows may stand above the header.

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[tuple[int, dict[str, Any]]]  # Values are text, but for JSON's other types.
    sheet: str | None = None

    def place(self, line: int | None = None) -> str:
        """Where a message points to."""
        if self.sheet is None:
            return f"{self.path}, line {line}" if line else str(self.path)
        return f"{self.path}, sheet {self.sheet}" + (f", row {line}" if line else "")


def read_tables(path: Path, data: bytes, chosen: Mapping[str, str]) -> list[Table]:
    """A file's tables: one, or one per sheet. `chosen` names help to find the header."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        tables = _read_workbook(path, data, chosen)
    elif suffix in (".jsonl", ".ndjson"):
        tables = [_read_json_lines(path, decode_text(path, data))]
    elif suffix in SUFFIXES:
        tables = [_read_delimited(path, decode_text(path, data), chosen)]
    else:
        raise InputError(f"{path} is not a manifest. Give a folder, or one of {listing(SUFFIXES)}.")
    if not any(table.rows for table in tables):
        raise InputError(f"{path} holds no memes. It needs a row for each.")
    return [table for table in tables if table.rows]


def decode_text(path: Path, data: bytes) -> str:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        # Windows-1252 almost never forms a UTF-8 sequence, so a file with one is damaged UTF-8.
        if not utf16 and data.decode(errors="ignore").isascii():
            with suppress(UnicodeDecodeError):
                text = data.decode("cp1252")
                log.warning("%s is not UTF-8, and is read as Windows-1252", path)
                return text
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not valid text. Save the file as UTF-8.") from error
    if "\0" in text[:4]:
        raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8.")
    return text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    # Not splitlines(), which also splits at characters that JSON allows inside a string.
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line := line.strip("\ufeff\x1a \t"):
            yield number, line


def _read_json_lines(path: Path, text: str) -> Table:
    rows = []
    for line, source in numbered_lines(text):
        try:
            row = json.loads(source, strict=False)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or too long")
            raise InputError(
                f"{path}, line {line}: not valid JSON ({cause}). Put one object on each line."
            ) from error
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {line}: not a JSON object. Put one on each line.")
        rows.append((line, row))
    return Table(path, list(dict.fromkeys(name for _, row in rows for name in row)), rows)


def _read_delimited(path: Path, text: str, chosen: Mapping[str, str]) -> Table:
    def fit(delimiter: str) -> tuple[int, int]:
        top: Rows = []
        with suppress(InputError):
            top.extend(islice(_split(path, text, delimiter, strict=False), HEADER_SEARCH))
        known = max((count_known(cells, chosen) for _, cells in top), default=0)
        return known, len(top[0][1]) if top else 0

    delimiter = max("\t,;" if path.suffix.lower() == ".tsv" else ",\t;", key=fit)
    rows = _split_tabs(path, text) if delimiter == "\t" else _split(path, text, delimiter)
    return _tabulate(path, rows, chosen)


def _split_tabs(path: Path, text: str) -> Rows:
    """Many TSV files are written with no quoting, so that a quote is just a character."""
    plain = list(_split(path, text, "\t", quoting=csv.QUOTE_NONE))
    try:
        quoted = list(_split(path, text, "\t"))
    except InputError:
        return plain
    # Two stray quotes would join the whole rows between them into one cell.
    widths = {len(cells) for _, cells in plain if cells}
    if len(quoted) < len(plain) and len(widths) == 1 and widths != {1}:
        log.warning("%s: each line is a whole row, so quotes are read as characters", path)
        return plain
    return quoted


def _split(
    path: Path, text: str, delimiter: str, strict: bool = True, **dialect: Any
) -> Iterator[tuple[int, list[str]]]:
    source = io.StringIO(text.rstrip("\x1a"), newline="")
    reader = csv.reader(
        source, delimiter=delimiter, strict=strict, skipinitialspace=True, **dialect
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: cannot read the row ({error}). Check that its quotes are "
            "closed, and that a quote inside a quoted cell is doubled."
        ) from error


def _read_workbook(path: Path, data: bytes, chosen: Mapping[str, str]) -> list[Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from error
    return [
        _tabulate(path, enumerate(([*map(as_text, row)] for row in rows), 1), chosen, name)
        for name, rows in sheets.items()
    ]


def _tabulate(
    path: Path,
    lines: Iterable[tuple[int, list[str]]],
    chosen: Mapping[str, str],
    sheet: str | None = None,
) -> Table:
    rows = [(line, cells) for line, cells in lines if any(cell.strip() for cell in cells)]
    if not rows:
        return Table(path, [], [], sheet)
    start = find_header([cells for _, cells in rows[:HEADER_SEARCH]], chosen)
    names = [name.strip() for name in rows[start][1]]
    width = max(index for index, name in enumerate(names) if name) + 1
    table = Table(path, [name for name in names if name], [], sheet)
    for line, cells in rows[start + 1 :]:
        if [cell.strip("\ufeff \t") for cell in cells] == names:
            continue  # Files that were joined end to end repeat their header.
        # Cells past the header are notes in a workbook, but shifted cells in a text file.
        if len(cells) < width or (sheet is None and "".join(cells[width:]).strip()):
            raise InputError(
                f"{table.place(line)}: {len(cells)} cells under a header of {width}. "
                "Give each row every cell, and quote text that holds a separator or a line break."
            )
        table.rows.append((line, dict(zip(names[:width], cells, strict=False))))
    return table


def as_text(value: object) -> str:
    """A cell as it was typed: spreadsheets turn 8291 into 8291.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
