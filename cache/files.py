"""Files that appear whole or not at all."""

import errno
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{16}\.tmp")


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """A write that finds no room does not say where it went."""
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
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{secrets.token_hex(8)}.tmp"
    try:
        with writing_to(folder):
            yield path
    finally:
        path.unlink(missing_ok=True)


def publish(temporary: Path, final: Path) -> None:
    """Rename a closed file once its bytes are on disk."""
    with temporary.open("rb+") as file:
        os.fsync(file.fileno())
    temporary.replace(final)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block ends well."""
    with temporary_file(path.parent) as temporary:
        yield temporary
        publish(temporary, path)


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    with write_atomically(path) as temporary:
        temporary.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8")
