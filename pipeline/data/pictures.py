"""Listing the picture files in a folder tree."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from PIL import Image

from memefuse.pipeline.data.media.loader import FORMATS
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
    """The pictures, and the other files."""
    pictures, others = list[Path](), list[Path]()
    for _, path, is_picture in walk_files(top, lambda: tree):
        (pictures if is_picture else others).append(path)
    return pictures, others


def walk_files(top: Path, open_tree: Callable[[], Tree]) -> Iterator[tuple[Tree, Path, bool]]:
    """Each file in order, with the tree that listed its folder, and whether it is a picture.

    Pictures go by extension, or if loose, by content too. `open_tree` is called for each folder, so
    with a new tree each time, no listing is kept after its folder is done.
    """

    def is_small(path: Path) -> bool:
        return bool(_THUMBNAILS.search(str(path), len(str(top))))

    @cache
    def originals() -> set[str]:
        files = (path for _, path in _files(open_tree, top, set()))
        return {bare_name(path.name) for path in files if not is_small(path) and _is_picture(path)}

    for tree, path in _files(open_tree, top, set()):
        # A gallery's thumbnails are named after their originals. Without those, they are the memes.
        is_copy = (
            is_small(path) and bare_name(_SIZE_MARK.sub("", bare_name(path.name))) in originals()
        )
        yield tree, path, _is_picture(path) and not is_copy


def warn_of_skipped_files(root: Path, others: Sequence[Path], count: int | None = None) -> None:
    """`count` is their number, if `others` has only the first."""
    if others:
        names = listing((path.relative_to(root) for path in others), 5)
        has_pictures = any(has_picture_suffix(path.name) for path in others)
        kind = "read" if has_pictures else "pictures"
        log.warning("%s: files that are not %s: %d (%s)", root, kind, count or len(others), names)


def has_picture_suffix(name: str) -> bool:
    suffix = name.rpartition(".")[2].lower()
    return "." in name and (suffix in EXTENSIONS or suffix in UNREADABLE)


def bare_name(name: str) -> str:
    """A picture's name without folders, extension, letter case or leading zeros."""
    last = normalise_text(name).replace("\\", "/").rpartition("/")[2].casefold()
    stem = last.rpartition(".")[0] if has_picture_suffix(last) else last
    number = re.fullmatch(r"0*(\d+)(\.0)?", stem)
    return number[1] if number else " ".join(stem.split())


def _files(
    open_tree: Callable[[], Tree], folder: Path, above: set[Path]
) -> Iterator[tuple[Tree, Path]]:
    if folder.resolve() in above:  # A symlink loop.
        return
    if folder.is_dir() and not os.access(folder, os.R_OK):
        raise InputError(f"cannot list {folder}: Permission denied.")
    for name, is_folder in (tree := open_tree()).entries(folder).items():
        if is_system_name(name):
            continue
        if is_folder:
            yield from _files(open_tree, folder / name, {*above, folder.resolve()})
        else:
            yield tree, folder / name


def _is_picture(path: Path) -> bool:
    if has_picture_suffix(path.name):
        return True
    try:
        # Opening a pipe would wait for ever.
        if path.name.endswith(_SIDECARS) or not path.is_file():
            return False
        with Image.open(path, formats=FORMATS):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
