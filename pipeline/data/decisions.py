"""The format of decision files, which the review page saves: their columns and meme keys."""

import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from memefuse.cache import digest_json

KEY, TIME, TEXT_SOURCE = "meme_key", "decided_at", "text_source"
COLUMNS = ("id", "image", "text", "label", TEXT_SOURCE, TIME, KEY)
# A file need not have these. The rules stand in one row only, since they may be long.
MODERATOR, QUESTION, RULES = "moderator", "question", "rules"
# It marks what came from outside a dataset's folder, since the file's own folder may hold that.
# `transcribe` writes it too.
OUTSIDE = "from_outside"
OPTIONAL = (MODERATOR, QUESTION, RULES, OUTSIDE)

_DIGITS = 16  # Of each digest in a key.
_START = 4096  # Bytes that are searched for the header.
_LARGEST_WORKBOOK = 16 * 2**20
_WORKBOOK_TEXTS = ("xl/sharedStrings.xml", "xl/worksheets/sheet1.xml")
_HEADER = re.compile(rb"decided.at.*meme.key|meme.key.*decided.at", re.IGNORECASE)
_ESCAPED = re.compile(r"'(?=['\s]*[=+\-@])")  # The reverse of `asCell` in decision_file.js.


def meme_key(picture: str | None, text: str | None) -> str:
    """A content-based key for a meme, from its picture's digest and its given text.

    OCR's text is left out, since one review page may have it and the next may not. The key starts
    with a letter, so that no spreadsheet takes it for a number.
    """
    return f"m{(picture or '')[:_DIGITS]}-{digest_json(text)[:_DIGITS]}"


def picture_part(key: str) -> str:
    """The prefix of a key that depends only on the picture."""
    return key.partition("-")[0]


def subject_of(key: str) -> str:
    """What all of a meme's keys share: its picture's part, or with no picture the whole key."""
    return key if picture_part(key) == "m" else picture_part(key)


# How a key ends if its meme came with no text, or with an empty one.
NO_TEXT = tuple(meme_key(None, text).removeprefix("m") for text in (None, ""))


def has_text(key: str) -> bool:
    return bool(key) and not key.endswith(NO_TEXT)


def unescape(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if _ESCAPED.match(cell) else cell


def is_decision_file(path: Path) -> bool:
    """Whether a file has the review page's header, even if a spreadsheet has re-saved it."""
    suffix = path.suffix.lower()
    with suppress(OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error):
        if suffix in (".csv", ".tsv") and path.is_file():
            with path.open("rb") as file:
                return _has_header(file.read(_START))
        if suffix == ".xlsx" and path.is_file() and path.stat().st_size < _LARGEST_WORKBOOK:
            with zipfile.ZipFile(path) as book:
                parts = (part for part in book.infolist() if part.filename in _WORKBOOK_TEXTS)
                plain = (part for part in parts if part.compress_type <= zipfile.ZIP_DEFLATED)
                return any(_has_header(book.open(part).read(_START)) for part in plain)
    return False


def _has_header(start: bytes) -> bool:
    return bool(_HEADER.search(start.replace(b"\0", b"")))  # Without NULs, UTF-16 is ASCII.
