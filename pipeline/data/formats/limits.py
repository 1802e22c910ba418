"""Size limits on a manifest, and the checks that enforce them."""

import re
from pathlib import Path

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
