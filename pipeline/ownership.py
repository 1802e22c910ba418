"""Naming, locking and recognising memefuse's outputs, so that none overwrites a user's file."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from memefuse.pipeline.errors import InputError

LOCK_FILE = ".memefuse.lock"
LONGEST_STEM = 60  # Characters, each of up to four bytes.

# Patterns for the start of each kind of output file.
_ID = r'\{"id": "([^"\\]|\\.)*", '
_COLUMN = r'(proba|label)_[^,\n]*|"(proba|label)_([^"]|"")*"'
SCORES = rf'\ufeff?id,proba,label(,({_COLUMN}))*(,unread)?\r?\n|{_ID}"proba": '
RANKING = rf'\ufeff?id,score(,unread)?\r?\n|{_ID}"score": '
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


def read_record(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON record. Empty if memefuse did not write it, and an error if it is too new.

    The record of an unfinished ablation may hold only its format.
    """
    record = read_own(path)
    if "memefuse" not in record and len(record) > 1:
        return {}
    if record.get("format", newest) > newest:
        raise InputError(
            f"{path} has format {record['format']}, and this memefuse reads up to {newest}. "
            "Upgrade memefuse."
        )
    return record


def default_folders(name: str) -> Iterator[Path]:
    """`runs/NAME`, then `runs/NAME-2`, and so on."""
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return (Path("runs", file_name(name) + ending).absolute() for ending in endings)


def file_name(name: str) -> str:
    return re.sub(r"[\s\x00-\x1f/\\:*?\"<>|]+", "_", name)


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """For each name, a short and unique file stem that is valid on any file system."""
    stems, taken = {}, set()
    for name in names:
        stem = re.sub(r"[\x00-\x20/\\:*?\"<>|,.]+", "-", name.replace(" + ", "+")).strip("-")
        stem = stem[:LONGEST_STEM] or "variant"
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        stems[name] = stem
    return stems


def lock(folder: Path) -> BaseFileLock:
    """The folder's lock. The operating system releases it if the process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / LOCK_FILE)


def version_and_date() -> dict[str, str]:
    """The memefuse version and the date, with which every record starts."""
    return {"memefuse": version("memefuse"), "date": datetime.now(UTC).isoformat("T", "seconds")}
