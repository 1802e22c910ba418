"""Parsing manifest files into tables: format, encoding, delimiter and header detection."""

import csv
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.columns import count_known_names, find_header
from memefuse.pipeline.data.formats import columnar, limits
from memefuse.pipeline.data.media.source import Packed, Source
from memefuse.pipeline.data.table import Table, as_text, table_from_dicts
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

# Files of these types are often not manifests, or are copies of one.
AMBIGUOUS_SUFFIXES = (".json", ".parquet")
SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", *AMBIGUOUS_SUFFIXES)
HEADER_SEARCH = 20  # Titles and empty rows may stand above the header.

# Not splitlines(), which also splits at characters that JSON allows inside a string.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")

# Turn off charset_normalizer's plausibility checks: memes are full of symbols and mixed scripts.
_WHOLE_FILE: dict[str, Any] = {
    "steps": 1,
    "chunk_size": 1,
    "threshold": 100,
    "preemptive_behaviour": False,
    "enable_fallback": False,
}

Lines = list[tuple[int, list[str]]]

_JSON_LINES = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")

Objects = list[tuple[int, dict[str, Any]]]  # Each with its line number or its array position.


class NoRows(InputError):
    """A valid table with no rows."""


def read_tables(path: Path, source: Source, chosen: Mapping[str, str]) -> list[Table]:
    """A file's tables: one, or one per sheet. `chosen` names help to find the header."""
    suffix = path.suffix.lower()
    if suffix not in (*SUFFIXES, ".txt", ".arrow"):
        raise InputError(
            f"{path} is not a manifest or an archive. Give a folder, or a file ending in "
            f"{listing([*SUFFIXES, *archives.SUFFIXES, '.toml'])}."
        )
    if suffix in (".parquet", ".arrow") and (isinstance(source, Packed) or source.is_file()):
        read = columnar.read_arrow if suffix == ".arrow" else columnar.read_parquet
        tables = [read(path, source)]
    else:
        tables = _parse(path, limits.read_manifest(path, source), chosen)
    if not any(table.rows for table in tables):
        raise NoRows(f"{path} holds no memes. It needs a row for each.")
    return [table for table in tables if table.rows]


def _parse(path: Path, data: bytes, chosen: Mapping[str, str]) -> list[Table]:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return [
            _tabulate(path, enumerate(([*map(_as_shown, row)] for row in rows), 1), chosen, name)
            for name, rows in limits.read_sheets(path, data).items()
        ]
    text = decode_text(path, data)
    if suffix == ".json" and (arrays := _read_json_arrays(path, text)):
        return [table_from_dicts(path, rows, "item", name) for name, rows in arrays.items()]
    limits.check_lines(path, data)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return [table_from_dicts(path, _read_json_lines(path, numbered_lines(text)), "line")]
    return [_read_delimited(path, text, chosen)]


def read_headerless(path: Path, data: bytes) -> Table | None:
    """Read a text table with no header, naming its columns 0, 1, ... None for other formats."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    limits.check_lines(path, data)
    text = decode_text(path, data)
    rows = [(number, line.rsplit(maxsplit=1)) for number, line in numbered_lines(text)]
    if delimiter := next((each for each in "\t,;" if each in text[:1000]), None):
        rows = [row for row in _split(path, text, delimiter) if "".join(row[1]).strip()]
    if not rows:
        return None
    return _tabulate(path, [(0, list(map(str, range(len(rows[0][1]))))), *rows], {}, header=0)


def decode_text(path: Path, data: bytes) -> str:
    import charset_normalizer

    # Left to choose among all code pages, it takes short Western files for Eastern European ones.
    known = [json.detect_encoding(data).removesuffix("-sig"), "cp1252"]
    found = charset_normalizer.from_bytes(data, cp_isolation=known, **_WHOLE_FILE).best()
    # Windows-1252 almost never forms a UTF-8 sequence, so a file with one is damaged UTF-8.
    if not found or (found.encoding == "cp1252" and not data.decode(errors="ignore").isascii()):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise InputError(f"{path}, line {line}: not valid text. Save the file as UTF-8.")
    if found.encoding != "utf_8":
        name = found.encoding.upper().replace("_", "-").replace("CP", "Windows-")
        log.warning("%s is not UTF-8, and is read as %s", path, name)
    return str(found)


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    for number, found in enumerate(_LINE.finditer(text), 1):
        if line := found[0].strip("\ufeff\x1a \t\r\n"):
            yield number, line


def _read_delimited(path: Path, text: str, chosen: Mapping[str, str]) -> Table:
    def fit(delimiter: str) -> tuple[int, int]:
        top: Lines = []
        with suppress(InputError):
            top.extend(islice(_split(path, text, delimiter, strict=False), HEADER_SEARCH))
        known = max((count_known_names(cells, chosen) for _, cells in top), default=0)
        return known, len(top[0][1]) if top else 0

    delimiter = max("\t,;" if path.suffix.lower() == ".tsv" else ",\t;", key=fit)
    rows = _split_tabs(path, text) if delimiter == "\t" else _split(path, text, delimiter)
    return _tabulate(path, rows, chosen)


def _split_tabs(path: Path, text: str) -> Lines:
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
    if csv.field_size_limit() < limits.LONGEST_LINE:  # A cell may hold a picture.
        csv.field_size_limit(limits.LONGEST_LINE)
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
        cause = f"a cell has over {limits.LONGEST_LINE:,} characters" if is_long else error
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
    # An unnamed last column that every row fills, such as pandas' index, shows no shift.
    is_filled = all("".join(cells[width:]).strip() for _, cells in rows[start + 1 :])
    end = len(names) if is_filled else width
    unit = "line" if sheet is None else "row"
    table = Table(path, [name for name in names if name], [], sheet, unit, rows[start][0])
    for line, cells in rows[start + 1 :]:
        may_repeat = header is None and names[0] in cells[0]
        if may_repeat and [cell.strip("\ufeff \t") for cell in cells] == names:
            continue  # Files that were joined end to end repeat their header.
        # Cells past the header are notes in a workbook, but shifted cells in a text file.
        if len(cells) < width or (sheet is None and "".join(cells[end:]).strip()):
            raise InputError(
                f"{table.place(line)}: {len(cells)} cells under a header of {width}. "
                "Give each row every cell, and quote text that holds a separator or a line break."
            )
        table.rows.append((line, dict(zip(names[:width], cells, strict=False))))
    return table


def _as_shown(cell: object) -> str:
    return str(cell).upper() if isinstance(cell, bool) else as_text(cell)


class NoArray(InputError):
    """Valid JSON that holds no array of objects, such as a settings file."""


def _read_json_lines(path: Path, lines: Iterable[tuple[int, str]]) -> Objects:
    rows = []
    for line, source in lines:
        row = parse_json(source, path, line)
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {line}: not a JSON object. Put one on each line.")
        rows.append((line, row))
    return rows


def _read_json_arrays(path: Path, text: str) -> dict[str | None, Objects] | None:
    """The document's array, or the arrays of objects under its keys. None if it is JSON lines."""
    if _JSON_LINES.match(text):
        return None
    document = parse_json(text.rstrip("\x1a"), path, None)
    arrays = {None: document}
    if isinstance(document, dict):
        arrays = {name: items for name, items in document.items() if _has_objects(items)}
    for items in arrays.values() or [None]:
        if not isinstance(items, list) or not items:
            raise NoArray(f"{path} holds no array of memes. Save them as a list of objects.")
        for number, item in enumerate(items, 1):
            if not isinstance(item, dict):
                kind = InputError if _has_objects(items) else NoArray
                raise kind(f"{path}, item {number}: not a JSON object. Make each meme one.")
    return {name: list(enumerate(items, 1)) for name, items in arrays.items()}


def _has_objects(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def parse_json(source: str, path: Path, line: int | None = None) -> Any:
    try:
        value = json.loads(source, strict=False)
        if source.count("[") + source.count("{") > limits.DEEPEST and _is_too_deep(value):
            raise RecursionError
    except (ValueError, RecursionError) as error:
        is_deep = isinstance(error, RecursionError)
        cause = (
            f"nested over {limits.DEEPEST} deep"
            if is_deep
            else getattr(error, "msg", "a long number")
        )
        advice = "Put one object on each line" if line else "Mend it, or save it again"
        line = line or getattr(error, "lineno", None)
        place = f"{path}, line {line}" if line else path
        raise InputError(f"{place}: not valid JSON ({cause}). {advice}.") from error
    return value


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [value]
    for _ in range(limits.DEEPEST):
        level = [
            item
            for parent in level
            if isinstance(parent, dict | list)
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
    return bool(level)
