"""Listing the picture files in a folder tree."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from memefuse.pipeline.data.media.opening import FORMATS
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.data.tree import Tree, is_system_name
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

EXTENSIONS = {"jpg", "jpeg", "png", "webp", "avif", "gif", "bmp", "tif", "tiff", "heic", "heif"}
# The loader refuses these. They are listed so that they fail visibly, and are not skipped.
UNREADABLE = {"jxl", "svg"}
_SIDECARS = (".txt", ".json", ".cls")  # There may be thousands, so they are not opened.
_THUMBNAILS = re.compile(r"[\\/][_@#]*thumb(nail)?s?[\\/]", re.IGNORECASE)
_SIZE_MARK = re.compile(r"^(thumb(nail)?|tn)[ _-]|[ _.-](thumb(nail)?|small|\d+x\d+|jpe?g|png)$")


def list_pictures(tree: Tree, top: Path) -> tuple[list[Path], list[Path]]:
    """The pictures, and the other files. Pictures go by extension, or if loose, by content too."""
    pictures, others = list[Path](), list[Path]()
    for path in _files(tree, top, set()):
        (pictures if has_picture_suffix(path.name) or _opens(path) else others).append(path)
    # A gallery's thumbnails are named after their originals. Without those, they are the memes.
    if small := {path for path in pictures if _THUMBNAILS.search(str(path), len(str(top)))}:
        originals = {bare_name(path.name) for path in pictures if path not in small}
        small = {p for p in small if bare_name(_SIZE_MARK.sub("", bare_name(p.name))) in originals}
    return [path for path in pictures if path not in small], others + sorted(small)


def warn_of_skipped_files(root: Path, others: Sequence[Path]) -> None:
    if others:
        names = listing((path.relative_to(root) for path in others), 5)
        has_pictures = any(has_picture_suffix(path.name) for path in others)
        kind = "read" if has_pictures else "pictures"
        log.warning("%s: files that are not %s: %d (%s)", root, kind, len(others), names)


def has_picture_suffix(name: str) -> bool:
    suffix = name.rpartition(".")[2].lower()
    return "." in name and (suffix in EXTENSIONS or suffix in UNREADABLE)


def bare_name(name: str) -> str:
    """A picture's name without folders, extension, letter case or leading zeros."""
    last = normalise_text(name).replace("\\", "/").rpartition("/")[2].casefold()
    stem = last.rpartition(".")[0] if has_picture_suffix(last) else last
    number = re.fullmatch(r"0*(\d+)(\.0)?", stem)
    return number[1] if number else " ".join(stem.split())


def _files(tree: Tree, folder: Path, above: set[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # A symlink loop.
        return
    if folder.is_dir() and not os.access(folder, os.R_OK):
        raise InputError(f"cannot list {folder}: Permission denied.")
    for name, is_folder in tree.entries(folder).items():
        if is_system_name(name):
            continue
        if is_folder:
            yield from _files(tree, folder / name, {*above, folder.resolve()})
        else:
            yield folder / name


def _opens(path: Path) -> bool:
    try:
        # Opening a pipe would wait for ever.
        if path.name.endswith(_SIDECARS) or not path.is_file():
            return False
        with Image.open(path, formats=FORMATS):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
