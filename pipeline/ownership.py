"""Recognising memefuse's own output files, so that no command overwrites a user's file."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from memefuse.pipeline.errors import InputError

# Patterns for the start of each kind of output file.
_ID = r'\{"id": "([^"\\]|\\.)*", '
_COLUMN = r'(proba|label)_[^,\n]*|"(proba|label)_([^"]|"")*"'
SCORES = rf'\ufeff?id,proba,label(,({_COLUMN}))*\r?\n|{_ID}"proba": '
RANKING = rf'\ufeff?id,score\r?\n|{_ID}"score": '
EXPORT = rf'{_ID}"[\w-]+\.(\w+": \[|(caption|text)": ")'
REVIEW = r"<!doctype html>\n(.*\n){5}<title>Memes to review</title>"
STATE = r'(?s).{1,8}\{"__metadata__":\{"facts":'  # The checkpoint of an unfinished `fit`.
START = 2**16  # Bytes.


def starts_as(path: Path, kind: str) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(re.match(kind, file.read(START).decode(errors="replace")))
    return False


def require_own(path: Path, kind: str | None = None, flag: str = "--out") -> None:
    """Refuse to overwrite a file, unless it is empty or its start matches the pattern `kind`."""
    if path.exists() and path.stat().st_size and not (kind and starts_as(path, kind)):
        raise InputError(
            f"{path} is not from a run, and would be lost. Move it, or choose another {flag}."
        )


def read_own(path: Path, *keys: str) -> dict[str, Any]:
    """Read a JSON record with a `format` and these keys. Empty for any other or missing file."""
    with suppress(OSError, ValueError, RecursionError):
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and type(record.get("format")) is int:
            return record if record.keys() >= {*keys} else {}
    return {}
