"""The pictures of a folder tree that has no manifest."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from memefuse.pipeline.data.image_folder import EXTENSIONS
from memefuse.pipeline.data.media.loader import FORMATS
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

# The loader refuses these, and a meme that fails is better than one that nobody hears of.
UNREADABLE = {"heic", "heif", "jxl", "svg"}


def find_pictures(root: Path, quiet: bool = False) -> list[Path]:
    """In the order of their paths. A file counts by its extension, or else by its content."""
    pictures, others = list[Path](), list[Path]()
    for path in _files(root, set()):
        (pictures if _is_picture(path) else others).append(path)
    if others and pictures and not quiet:
        names = listing((path.relative_to(root) for path in others), 5)
        log.warning("%s: files that are not pictures: %d (%s)", root, len(others), names)
    return pictures


def _files(folder: Path, above: set[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # A link that leads back up.
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _files(Path(entry), {*above, folder.resolve()})
        else:
            yield Path(entry)


def _is_picture(path: Path) -> bool:
    if path.suffix[1:].lower() in EXTENSIONS | UNREADABLE:
        return True
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            return False
        with Image.open(path, formats=FORMATS):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
