"""What run and ablation folders share: default names, the JSON record, and a lock."""

import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from memefuse.pipeline.errors import InputError
from memefuse.pipeline.ownership import read_own

LOCK_FILE = ".memefuse.lock"
LONGEST_STEM = 60  # Characters, each of up to four bytes.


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
