"""Manifest files as tables, each row with its line number."""

import csv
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
from memefuse.pipeline.data.formats import json_rows, parquet, workbook
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT, check_lines
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

# Folders are full of such files that are not manifests, or that are copies of one.
DOUBTFUL_SUFFIXES = (".json", ".parquet")
SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", *DOUBTFUL_SUFFIXES)
HEADER_SEARCH = 20  # Titles and empty rows may stand above the header.

# Not splitlines(), which also splits at characters that JSON allows inside a string.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[tuple[int, dict[str, Any]]]  # Values are text, but for JSON's other types.
    sheet: str | None = None  # Or a JSON array's key.
    unit: str = "line"  # What its rows' numbers count.
    header_line: int | None = None

    def place(self, line: int | None = None) -> str:
        """Where a message points to."""
        sheet = "" if self.sheet is None else f", sheet {self.sheet}"
        return f"{self.path}{sheet}" + (f", {self.unit} {line}" if line else "")


def read_tables(path: Path, data: bytes, chosen: Mapping[str, str]) -> list[Table]:
    """A file's tables: one, or one per sheet. `chosen` names help to find the header."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        tables = [
            _tabulate(path, enumerate(([*map(_as_shown, row)] for row in rows), 1), chosen, name)
            for name, rows in workbook.read_sheets(path, data).items()
        ]
    elif suffix == ".parquet":
        tables = [_of_objects(path, parquet.read_rows(path, data), "row")]
    elif suffix == ".json" and (arrays := json_rows.read_arrays(path, decode_text(path, data))):
        tables = [_of_objects(path, rows, "item", name) for name, rows in arrays.items()]
    elif suffix in (".json", ".jsonl", ".ndjson"):
        lines = numbered_lines(_decode_lines(path, data))
        tables = [_of_objects(path, json_rows.read_lines(path, lines), "line")]
    elif suffix in (*SUFFIXES, ".txt"):
        tables = [_read_delimited(path, _decode_lines(path, data), chosen)]
    else:
        raise InputError(f"{path} is not a manifest. Give a folder, or one of {listing(SUFFIXES)}.")
    if not any(table.rows for table in tables):
        raise InputError(f"{path} holds no memes. It needs a row for each.")
    return [table for table in tables if table.rows]


def read_headless(path: Path, data: bytes) -> Table | None:
    """A text file's rows, the first one too, under the names 0, 1, ... None for other formats."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    text = _decode_lines(path, data)
    rows = [(number, line.rsplit(maxsplit=1)) for number, line in numbered_lines(text)]
    if delimiter := next((each for each in "\t,;" if each in text[:1000]), None):
        rows = [row for row in _split(path, text, delimiter) if "".join(row[1]).strip()]
    if not rows:
        return None
    return _tabulate(path, [(0, list(map(str, range(len(rows[0][1]))))), *rows], {}, header=0)


def _decode_lines(path: Path, data: bytes) -> str:
    check_lines(path, data)
    return decode_text(path, data)


def decode_text(path: Path, data: bytes) -> str:
    encoding = json.detect_encoding(data)  # By its byte order mark, or by where its zeros are.
    is_wide = not encoding.startswith("utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Windows-1252 almost never forms a UTF-8 sequence, so a file with one is damaged UTF-8.
        if not is_wide and data.decode(errors="ignore").isascii():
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
    for number, found in enumerate(_LINE.finditer(text), 1):
        if line := found[0].strip("\ufeff\x1a \t\r\n"):
            yield number, line


def _of_objects(path: Path, rows: json_rows.Objects, unit: str, sheet: str | None = None) -> Table:
    header = list(dict.fromkeys(name for _, row in rows for name in row))
    if len(header) > 1:  # A spreadsheet's empty row comes through pandas with no value at all.
        rows = [(n, row) for n, row in rows if any(v is not None and v == v for v in row.values())]
    return Table(path, header, rows, sheet, unit)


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
    source = (line[0] for line in _LINE.finditer(text.rstrip("\x1a")))
    reader = csv.reader(
        source, delimiter=delimiter, strict=strict, skipinitialspace=True, **dialect
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        is_long = "field limit" in str(error)
        cause = f"a cell has over {LONGEST_TEXT:,} characters" if is_long else error
        raise InputError(
            f"{path}, line {line}: cannot read the row ({cause}). Check that its quotes are "
            "closed, and that a quote inside a quoted cell is doubled."
        ) from error


def _tabulate(
    path: Path,
    lines: Iterable[tuple[int, list[str]]],
    chosen: Mapping[str, str],
    sheet: str | None = None,
    header: int | None = None,
) -> Table:
    rows = [(line, cells) for line, cells in lines if "".join(cells).strip()]
    if not rows:
        return Table(path, [], [], sheet)
    top = [cells for _, cells in rows[:HEADER_SEARCH]]
    start = find_header(top, chosen) if header is None else header
    names = [name.strip() for name in rows[start][1]]
    width = max(index for index, name in enumerate(names) if name) + 1
    unit = "line" if sheet is None else "row"
    table = Table(path, [name for name in names if name], [], sheet, unit, rows[start][0])
    for line, cells in rows[start + 1 :]:
        may_repeat = header is None and names[0] in cells[0]
        if may_repeat and [cell.strip("\ufeff \t") for cell in cells] == names:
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
    is_whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if is_whole else str(value)


def _as_shown(cell: object) -> str:
    return str(cell).upper() if isinstance(cell, bool) else as_text(cell)
