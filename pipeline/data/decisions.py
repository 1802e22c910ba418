"""The file that the review page saves: its columns, and how it names a meme."""

import re
from contextlib import suppress
from pathlib import Path

from memefuse.cache import digest_json

KEY, TIME, TEXT_SOURCE = "meme_key", "decided_at", "text_source"
COLUMNS = ("id", "image", "text", "label", TEXT_SOURCE, TIME, KEY)
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")

_DIGITS = 16  # Of each digest in a key.
_HEADER = re.compile(rb"decided.at.*meme.key|meme.key.*decided.at", re.IGNORECASE)
_ESCAPED = re.compile(r"'(?=['\s]*[=+\-@])")  # The reverse of `asCell` in review.js.


def meme_key(picture: str | None, text: str | None) -> str:
    """A meme's name by content, from its picture's digest and the text that came with it.

    OCR's text is no part of it, since one page may have that and the next may not. It starts with
    a letter, so that no spreadsheet takes it for a number.
    """
    return f"m{(picture or '')[:_DIGITS]}-{digest_json(text)[:_DIGITS]}"


def picture_part(key: str) -> str:
    """What the keys of all memes with one picture start with."""
    return key.partition("-")[0]


def unescape(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if _ESCAPED.match(cell) else cell


def starts_as_decisions(path: Path) -> bool:
    """Whether a text file has the page's header, in any encoding and with any separator."""
    if path.suffix.lower() in TEXT_SUFFIXES and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return bool(_HEADER.search(file.read(2048).replace(b"\0", b"")))
    return False
