"""Locating the pictures that a decision file refers to, by their address and their digest."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath

from memefuse.cache import digest_bytes
from memefuse.pipeline.data.decisions import meme_key, picture_part
from memefuse.pipeline.data.media.errors import ImageError
from memefuse.pipeline.data.media.source import Source, read_source
from memefuse.pipeline.data.pictures import list_pictures
from memefuse.pipeline.data.table import PictureCell
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand

_CELL = re.compile(r"(?s)(.+?\.\w+)(?:, sheet .+)?, (?:row|line|item) (\d+), column (.+)")


def find_pictures(
    wanted: Sequence[tuple[str, str]], images: str | Path | None, near: Iterable[Path]
) -> list[Source | None]:
    """Each picture, or None. A different picture with the same name is never taken.

    Args:
        wanted: Each picture's address and the `picture_part` of its key. If that is empty, the
            content is not checked.
        images: A folder or an archive to search, under any name, for pictures that have moved.
        near: The folders to search for files of the same names, if `images` is not given.
    """
    tree = Tree(Path.cwd(), opens_archives=True)
    cells_of = cache(lambda table, column: _read_cells(Path(table), column, tree))
    found: list[Source | None] = [None] * len(wanted)
    for index in sorted(range(len(wanted)), key=lambda index: _table_order(wanted[index][0])):
        address, part = wanted[index]
        with suppress(InputError):  # Its archive or its table is gone, or damaged.
            cell = _CELL.fullmatch(address)
            source = cells_of(cell[1], cell[3]).get(address) if cell else tree.source(Path(address))
            if source and (own := _part_of(source)) and own == (part or own):
                found[index] = source
    if all(found):
        return found
    if images:
        paths = list_pictures(tree, expand(images).resolve())[0]
    else:  # Such a folder may be all of Downloads, so its archives are not opened.
        names = {PureWindowsPath(address).name for address, _ in wanted}
        folders = (each for folder in sorted(near) for each in Tree(folder).walk())
        paths = [folder / name for folder, files in folders for name in files if name in names]
    moved = {_part_of(source): source for source in map(tree.source, paths)}
    return [own or moved.get(part) for own, (_, part) in zip(found, wanted, strict=True)]


def _table_order(address: str) -> tuple[str, int]:
    """Sort key: a table's pictures are cheap to read only in row order."""
    return (cell[1], int(cell[2])) if (cell := _CELL.fullmatch(address)) else ("", 0)


def _read_cells(path: Path, column: str, tree: Tree) -> Mapping[str, Source]:
    tables = TableFiles(tree, {"image": column, "label": ""}).tables(path)
    rows = (row for table in tables for _, row in table.rows)
    cells = (cell for row in rows for cell in row.values() if isinstance(cell, PictureCell))
    return {str(cell.source): cell.source for cell in cells}


def _part_of(source: Source) -> str | None:
    try:
        return picture_part(meme_key(digest_bytes(read_source(source)), None))
    except ImageError:
        return None
