"""Expanding and checking the paths that users give."""

import os
from pathlib import Path

from memefuse.cache.files import ReadOnlyPath
from memefuse.pipeline.errors import InputError


def expand(path: str | Path) -> Path:
    """Expand `~`. A name such as `~memes`, which is nobody's home, stays as it is."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)


def require_folder(path: Path, flag: str, writable: bool = False) -> None:
    """Refuse a path that neither is a folder nor can become one."""
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and {flag} needs a folder.")
    if writable and (isinstance(path, ReadOnlyPath) or not os.access(nearest, os.W_OK)):
        raise InputError(f"cannot write to {nearest}. Allow it, or choose another {flag}.")
