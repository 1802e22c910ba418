"""Reading a manifest's bytes, or a workbook's cells, within the size limits."""

import io
import re
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.media.source import MAX_BYTES, Packed, Source
from memefuse.pipeline.errors import InputError

MB = 2**20
MOST_BYTES = 1024 * MB
LONGEST_LINE = 16 * MB
LONGEST_TEXT = 131_072  # Characters.
DEEPEST = 100  # Nesting depth of JSON lists and objects.
LARGEST_DOCUMENT = 256 * MB  # A `.json` file, or a workbook or a Parquet file once unpacked.
MOST_ROWS = 2_000_000  # Of a Parquet or Arrow file, where a row may take no bytes at all.
MOST_CELLS = 20_000_000

_LINE_END = re.compile(rb"[\r\n]")
# A row or a cell: its attributes, a slash if it is empty, and its value if that is a whole number.
_TAG = re.compile(rb"<(?:\w{1,9}:)?(c|row)(\s[^<>]*?)?(/?)>\s*(?:<(?:\w{1,9}:)?v>(\d{1,9})<)?")
_PLACE = re.compile(rb"""\sr=["']([A-Za-z]{0,9})(\d{1,12})""")
_ERROR_CELL = re.compile(rb"""(<(?:\w{1,9}:)?c\s[^<>]{0,200}?\bt=)["']e["']""")
_STRING = re.compile(rb"<(?:\w{1,9}:)?si[ />]")


def read_manifest(path: Path, source: Source) -> bytes:
    most = LARGEST_DOCUMENT if path.suffix.lower() == ".json" else MOST_BYTES
    try:
        if isinstance(source, Packed):
            check_member(source)
        elif not source.is_file():
            raise InputError(f"{path} is not a regular file. Save the manifest as one.")
        elif source.stat().st_size > most:
            raise too_large(path, f"is larger than {most // MB} MB")
        return source.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def check_member(member: Packed) -> None:
    if member.size > MAX_BYTES:
        raise InputError(
            f"{member} unpacks to over {MAX_BYTES // MB} MB, which is the limit for a file in an "
            "archive. Unpack the archive, and give the folder."
        )


def check_shape(path: Path, rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS or rows > MOST_ROWS:
        raise too_large(path, f"has over {MOST_ROWS:,} rows or {MOST_CELLS:,} cells")


def check_lines(path: Path, data: bytes) -> None:
    # A line that is too long covers one of these windows.
    for start in range(0, len(data) - LONGEST_LINE, LONGEST_LINE // 2):
        if not _LINE_END.search(data, start, start + LONGEST_LINE):
            line = max(data.count(end, 0, start) for end in (b"\n", b"\r")) + 1
            raise InputError(
                f"{path}, line {line}: longer than {LONGEST_LINE // MB} MB. "
                "Put each meme on a line of its own, and pictures in files."
            )


def check_text(text: str, place: str) -> None:
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{place}: a text of over {LONGEST_TEXT:,} characters. Shorten it.")


def too_large(path: Path, fault: str) -> InputError:
    return InputError(f"{path} {fault}, which is the limit. Keep only the memes' rows and columns.")


def read_sheets(path: Path, data: bytes) -> dict[str, list[list[Any]]]:
    """Each sheet's rows, from the first one on. A small file can expand to a huge table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            if _check_workbook(path, archive):
                data = _with_errors_as_text(archive)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as e:
        raise InputError(f"{path} is not a readable workbook ({e}). Save it again.") from e


def _parts(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]


def _with_errors_as_text(archive: zipfile.ZipFile) -> bytes:
    """A copy with error cells retyped as text. calamine would read #NAME? as empty."""
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as book:
        for part in _parts(archive):
            book.writestr(part.filename, _ERROR_CELL.sub(rb'\1"str"', archive.read(part)))
    return copy.getvalue()


def _check_workbook(path: Path, archive: zipfile.ZipFile) -> bool:
    """Enforce the size limits. Returns whether any cell holds an error."""
    parts, has_errors = _parts(archive), False
    size, cells, lengths = sum(part.file_size for part in parts), 0, list[int]()
    parts.sort(key=lambda part: "sharedstrings" not in part.filename.lower())
    for part in parts:
        if size > LARGEST_DOCUMENT:
            break
        with archive.open(part) as file:  # A part that is larger than it says fails its checksum.
            xml = file.read(part.file_size + 1)
        if "sharedstrings" in part.filename.lower():
            starts = [found.start() for found in _STRING.finditer(xml)]
            lengths = [
                end - start for start, end in zip(starts, [*starts[1:], len(xml)], strict=False)
            ]
            continue
        has_errors = has_errors or bool(_ERROR_CELL.search(xml))
        rows, columns, shared = _scan_sheet(xml, lengths)
        size += shared
        if (cells := cells + rows * columns) > MOST_CELLS:
            fault = (
                f"reaches row {rows} and column {columns}, and so spans over {MOST_CELLS:,} cells"
            )
            raise too_large(path, fault)
    if size > LARGEST_DOCUMENT:
        raise too_large(path, f"unpacks to over {LARGEST_DOCUMENT // MB} MB")
    return has_errors


def _scan_sheet(xml: bytes, lengths: list[int]) -> tuple[int, int, int]:
    """A sheet's last row and column with content, and the length of the shared strings in it."""
    row = column = rows = columns = shared = 0
    for tag in _TAG.finditer(xml):
        kind, attributes, is_empty, value = tag.groups(b"")
        if place := _PLACE.search(attributes):
            row, column = int(place[2]), _column_number(place[1])
        else:  # Without a position, it follows the previous one.
            row, column = (row + 1, 0) if kind == b"row" else (row, column + 1)
        if kind == b"c" and not is_empty:
            rows, columns = max(rows, row), max(columns, column)
            # A shared string is stored once, and unpacked for each cell that has it.
            if value and b't="s"' in attributes and int(value) < len(lengths):
                shared += lengths[int(value)]
    return rows, columns, shared


@cache
def _column_number(column: bytes) -> int:
    return sum(26**power * (letter - 64) for power, letter in enumerate(column.upper()[::-1]))
