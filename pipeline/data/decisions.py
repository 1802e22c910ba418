"""The format of the review page's decision files: their columns, meme keys and questions."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memefuse.cache import digest_json
from memefuse.pipeline.data.dataset import OUTSIDE, TEXT_SOURCE, Dataset
from memefuse.pipeline.data.text import bare_text

KEY, TIME = "meme_key", "decided_at"
COLUMNS = ("id", "image", "text", "label", TEXT_SOURCE, TIME, KEY)
# A file need not have these. The rules stand in one row only, since they may be long.
MODERATOR, QUESTION, RULES = "moderator", "question", "rules"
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


def key_start(picture: str) -> str:
    """The `picture_part` of the keys of the picture with this digest."""
    return picture_part(meme_key(picture, None))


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


@dataclass(frozen=True)
class Question:
    """What a review page asks. Labels that answer different questions are never mixed."""

    name: str  # It identifies the question, in decision files and in the browser.
    rules: str = ""  # A policy's, one on each line.

    @property
    def is_policy(self) -> bool:
        return self.name.startswith("policy-")

    @property
    def file_stem(self) -> str:
        """How the names of its decision files start. A shell needs no quotes for it."""
        words = re.findall("[a-z0-9]+", self.name.lower())[:6]
        return "-".join(["decisions", *(words or [digest_json(self.name)[:6]])])


HATEFUL = Question("hate")


def policy_question(settings: Mapping[str, Any]) -> Question | None:
    """The question of the policy in a `rank` stage's settings, if there is one.

    It does not depend on the order of the rules, their letter case or their punctuation.
    """
    rules, allowed = settings.get("rules"), settings.get("allowed")
    if not (rules or allowed):
        return None
    rules = rules or ["No hate."]  # A policy that only allows keeps the built-in prompts.
    lines = [*rules, *(f"Allowed: {each}" for each in allowed or ())]
    words = re.findall("[a-z]+", min(rules, key=bare_text).lower())[:3]
    digest = digest_json(sorted(map(bare_text, lines)))[:6]
    return Question("-".join(["policy", *words, digest]), "\n".join(lines))


def classes_question(classes: Sequence[str]) -> Question:
    return HATEFUL if len(classes) == 2 else Question(f"one of {', '.join(sorted(classes))}")


def is_from_decisions(dataset: Dataset) -> bool:
    origin = dataset.memes[0].origin
    return origin is not None and KEY in origin.cells


def answered_by(dataset: Dataset) -> Question | None:
    """The question of the decision files that a dataset was read from, if its labels answer it."""
    origin = dataset.memes[0].origin
    if not (origin and is_from_decisions(dataset) and (name := origin.cells.get(QUESTION))):
        return None
    return None if is_recoded(dataset) else Question(name, origin.cells[RULES])


def is_recoded(dataset: Dataset) -> bool:
    """Whether --hateful made two classes of labels that answered another question."""
    return bool({*dataset.reading.get("hateful", ())} - {"1", "yes", "hateful"})
