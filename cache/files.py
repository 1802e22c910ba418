"""Atomic file writes, by renaming a temporary file, and locks for what takes several."""

import errno
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock

from memefuse.cache.keys import digest_json

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{16}\.tmp")
UPKEEP = "replacing shards"  # Without this lock, a merge could bring back a removed row.


# Before Python 3.12, `Path` itself cannot be subclassed.
class ReadOnlyPath(type(Path())):  # type: ignore[misc]
    """A cache folder that is to be treated as read-only, as is every path made from it."""


def lock(root: Path, job: str) -> BaseFileLock:
    """The lock by which commands take turns at a job. A killed process gives it up."""
    return FileLock(root / "memo" / f"{digest_json(job)}.lock")


def temporary_files(folder: Path) -> list[Path]:
    return [p for p in folder.glob(".*.tmp") if TEMPORARY_NAME.fullmatch(p.name) and p.is_file()]


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Name `folder` in disk-full errors, which otherwise name no path or an inner file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and (
            not error.filename or folder in Path(error.filename).parents
        ):
            error.filename = str(folder)
        raise


@contextmanager
def temporary_file(folder: Path) -> Iterator[Path]:
    """Yield a name that no other process uses; remove the file unless it was published."""
    if isinstance(folder, ReadOnlyPath):
        raise PermissionError(errno.EROFS, os.strerror(errno.EROFS), str(folder))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{secrets.token_hex(8)}.tmp"
    try:
        with writing_to(folder):
            yield path
    finally:
        path.unlink(missing_ok=True)


def publish(temporary: Path, final: Path) -> None:
    """Flush a closed temporary file to disk, then rename it to `final`."""
    with temporary.open("rb+") as file:
        os.fsync(file.fileno())
    temporary.replace(final)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Write a file so that readers see all of it or none of it.

    Args:
        path: The file to create or replace. Missing parent folders are created.

    Yields:
        A temporary path to write to. It is renamed to `path` when the `with` block ends, or removed
        if the block raises.
    """
    with temporary_file(path.parent) as temporary:
        yield temporary
        publish(temporary, path)


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    """Write a JSON file atomically.

    Args:
        path: The file to create or replace.
        value: Any data that JSON can hold.
        indent: Spaces per level of nesting, or None for a single line.
    """
    with write_atomically(path) as temporary:
        temporary.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8")
