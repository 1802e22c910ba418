"""Attaching to each row its picture and its sidecar text, and marking those from outside."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from memefuse.pipeline.data import annotation_tools, archives
from memefuse.pipeline.data.damage import rounding_hint
from memefuse.pipeline.data.dataset import OUTSIDE
from memefuse.pipeline.data.image_folder import ImageFinder, Part
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.data.media.source import Source, file_of
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.sidecars import Sidecars
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)

Names = dict[Part, list[str]]
Paths = dict[Part, dict[str, Path]]


class NamedFolders:
    """A dataset's folder or archive, and that of `--images`. No page shows what lies elsewhere."""

    def __init__(self, tree: Tree, images: str | Path | None) -> None:
        self._folders = [tree.root.resolve()]
        self._images = None
        if images and not isinstance(images, ShippedFolder):
            self._folders.append(expand(images).resolve())
            self._images = NamedFolders(Tree(self._folders[-1]), None)
        # A Hugging Face snapshot links to its repository's blobs, and those to the whole cache's.
        snapshots = [p for own in self._folders for p in own.parents if p.name == "snapshots"]
        self._folders += [above / "blobs" for each in snapshots for above in each.parents[:2]]
        self._sidecars = Sidecars(tree)
        self._holds_folder = cache(self._holds)

    def lack(self, picture: Source, is_marked: bool = False) -> bool:
        """Whether a picture, or a sidecar of it, lies elsewhere once links are followed."""
        if is_marked:  # It came from outside, so lying beside its manifest proves nothing.
            return self._images is None or self._images.lack(picture)
        if not isinstance(picture, Path):
            file = file_of(picture)
            return file is not None and not self._holds_folder(file)
        folder = picture.parent
        files = [picture, *(folder / name for name in self._sidecars.names(picture).values())]
        links = [*filter(os.path.islink, files)]  # Following every file's folders would be slow.
        is_folder_held = len(links) == len(files) or self._holds_folder(folder)
        return not (is_folder_held and all(map(self._holds, links)))

    def _holds(self, path: Path) -> bool:
        if "\0" in str(path):
            return False
        real = Path(os.path.realpath(path))
        # A named folder may lie within an archive.
        return any(
            real.is_relative_to(folder) or (folder.is_relative_to(real) and real.is_file())
            for folder in self._folders
        )


class ShippedFolder(str):
    """The `images` of a `.toml` file that may have come with the data, and not from the user."""


def locate_pictures(rows: Sequence[Row], tree: Tree, images: str | Path | None) -> None:
    """Set each row's picture. If none can be found, the dataset is read as text only."""
    folder = expand(images).resolve() if images else None
    if folder and not folder.is_dir():
        archives.refuse_solid_archive(folder)
        if not (tree := tree.opened()).entries(folder):
            raise InputError(
                f"no folder {folder}. Give --images the pictures' folder, or their archive."
            )
    named = [(row, row.image) for row in rows if row.image is not None and row.picture is None]
    names: Names = defaultdict(list)
    for row, name in named:
        names[Part(row.table.path, row.split)].append(name)
    has_marks = any(map(_is_marked, rows))
    paths, tree = _find_all(names, tree, folder, has_marks) if names else ({}, tree)
    if names and not paths:
        if not any(row.picture for row in rows):
            return _fall_back_to_text(rows, named[0][1], folder, tree.root)
        paths = {part: {name: tree.root / name for name in own} for part, own in names.items()}
    sidecars, read = Sidecars(tree), 0
    for row, name in named:
        row.picture = tree.source(path := paths[Part(row.table.path, row.split)][name])
        if row.text is None and (text := sidecars.text(path)) is not None:
            row.text, read = normalise_text(text), read + 1
    if read:
        log.info("memes whose text is the .txt file beside their picture: %d", read)
    # A table's cell holds its picture, and rows in memory are the user's own program's.
    listed = [row for row, _ in named if row.table.path.is_absolute()]
    loose = [row for row in rows if row.table.unit == "picture"]
    return _mark_outside([*listed, *loose], NamedFolders(tree, images))


def _is_marked(row: Row) -> bool:
    return OUTSIDE in row.origin.cells and bool(row.origin.label(OUTSIDE))


def _mark_outside(rows: Sequence[Row], folders: NamedFolders) -> None:
    if outside := [r for r in rows if r.picture and folders.lack(r.picture, _is_marked(r))]:
        log.warning(
            "pictures outside the dataset's folder, which no page will show: %d, such as %s. "
            "To show them, name their folder with --images.",
            *(len(outside), _real(outside[0].picture)),
        )
    for row in outside:
        row.origin.is_outside = True


def _find_all(names: Names, tree: Tree, folder: Path | None, has_marks: bool) -> tuple[Paths, Tree]:
    """Search the folder, unless it is only one outside the dataset into which some names lead."""
    given = _find_anywhere(names, tree, folder)
    missing = _count_missing(*given) if folder and given[0] else sum(map(len, names.values()))
    if folder and missing:
        with suppress(InputError):
            usual = _find_anywhere(names, tree, None)
            real = (_real(path) for own in usual[0].values() for path in own.values())
            outside = (path for path in real if has_marks or not path.is_relative_to(tree.root))
            if any(p.is_relative_to(folder) for p in outside) and _count_missing(*usual) < missing:
                return usual
    return given


def _real(picture: object) -> Path:
    return Path(os.path.realpath(str(picture).replace("\0", "")))


def _find_anywhere(names: Names, tree: Tree, folder: Path | None) -> tuple[Paths, Tree]:
    """Search the loose files, and the archives too if that finds more pictures."""
    packed = [] if tree.opens_archives else tree.list_archives()
    # A split that is still packed must not be given the pictures of one that is not.
    has_packed_split = any(role_of(p.stem) and not p.with_suffix("").is_dir() for p in packed)
    loose = None if has_packed_split else _find(names, tree, folder)
    if loose and not (packed and _count_missing(loose, tree)):
        return loose, tree
    try:
        paths = {} if tree.opens_archives else _find(names, tree.opened(), folder)
    except archives.ArchiveError as error:  # It may have nothing to do with the dataset.
        log.warning("%s", error)
        return loose or _find(names, tree, folder), tree
    if loose and _count_missing(loose, tree) <= _count_missing(paths, tree.opened()):
        return loose, tree
    return paths, tree.opened()


def _count_missing(paths: Paths, tree: Tree) -> int:
    return sum(p.name not in tree.entries(p.parent) for own in paths.values() for p in own.values())


def _find(names: Names, tree: Tree, folder: Path | None) -> Paths:
    """Each name's file, or its expected path if missing. Empty if no file is found."""
    # A query's folders are sure, so its last part must not be matched like any other name.
    plain = {part: [name for name in own if "?d=" not in name] for part, own in names.items()}
    paths = ImageFinder(tree, folder).locate(plain)
    addresses = {
        name
        for part, own in names.items()
        for name in filter(annotation_tools.is_address, own)
        if not (path := paths.get(part, {}).get(name)) or path.name not in tree.entries(path.parent)
    }
    if plain == names and not addresses:
        return paths
    home = folder or tree.root
    found = annotation_tools.locate(sorted(addresses), tree, home)
    if not paths and not found:
        return {}
    return {
        part: {
            name: found.get(name) or paths.get(part, {}).get(name) or home / name.lstrip("/")
            for name in own
        }
        for part, own in names.items()
    }


def _fall_back_to_text(rows: Sequence[Row], example: str, folder: Path | None, root: Path) -> None:
    problem = f"none of the images, such as {example}, is in {folder or root}"
    rounding = rounding_hint(example)
    if folder or all(row.text is None for row in rows):
        raise InputError(f"{problem}. {rounding or 'Give their folder with --images.'}")
    for row in rows if rounding else ():
        if cause := row.image and rounding_hint(row.image):
            row.origin.problems = {"rounded name": cause, **(row.origin.problems or {})}
    advice = rounding or "--images gives their folder."
    log.warning("%s, so only the text is used. %s", problem, advice)
