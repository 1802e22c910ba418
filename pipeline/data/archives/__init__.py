"""Zip and tar files, read in place. Each module lists the members of one format."""

import logging
import posixpath
from bisect import bisect_left
from collections.abc import Callable, Iterator
from pathlib import Path

from memefuse.pipeline.data.archives import tar_file, zip_file
from memefuse.pipeline.data.archives.limits import DEEPEST_MEMBER, ArchiveError, check_members
from memefuse.pipeline.data.media.source import Packed
from memefuse.pipeline.errors import InputError, listing

__all__ = [
    "SOLID_SUFFIXES",
    "SUFFIXES",
    "ArchiveError",
    "is_archive_name",
    "list_members",
    "refuse_solid_archive",
    "stem",
]

log = logging.getLogger(__name__)

LONGEST_CHAIN = 8  # Of links that lead to links.
# A symbolic link is listed as the path that it leads to.
_LISTERS: dict[str, Callable[[Path], Iterator[tuple[str, Packed | str]]]] = {
    ".zip": zip_file.list_members,
    ".tar": tar_file.list_members,
}
SUFFIXES = tuple(_LISTERS)
# These allow no random access, so each picture would cost a pass over the file.
SOLID_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".7z", ".rar")


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def stem(name: str) -> str:
    """The name without its archive suffix, if it has one."""
    return name.rpartition(".")[0] if is_archive_name(name) else name


def list_members(path: Path) -> dict[str, Packed]:
    """An archive's files by their inner paths, with `..` removed so that none leads outside."""
    members = {}
    try:
        for name, member in _LISTERS[path.suffix.lower()](path):
            parts = [part for part in name.split("/") if part not in ("", ".", "..")]
            if len(parts) > DEEPEST_MEMBER:
                raise ArchiveError(
                    f"{path} has folders over {DEEPEST_MEMBER} deep, which is the limit."
                )
            if parts:
                members["/".join(parts)] = member
    except OSError as error:
        raise ArchiveError(f"cannot read {path}: {error.strerror or error}.") from error
    return _follow_links(path, members)


def _follow_links(path: Path, members: dict[str, Packed | str]) -> dict[str, Packed]:
    """Replace each symbolic link by the member that it leads to, or by a folder's members."""
    for _ in range(LONGEST_CHAIN):
        links = {name: to for name, to in members.items() if isinstance(to, str)}
        names = sorted(members) if links else []
        for name, to in links.items():
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), to))
            if isinstance(found := members.get(target), Packed):
                members[name] = found
            elif not name.startswith(f"{target}/"):  # That would be a loop.
                inside = names[bisect_left(names, f"{target}/") : bisect_left(names, f"{target}0")]
                if inside and all(isinstance(members.get(each), Packed) for each in inside):
                    check_members(path, len(members) + len(inside))
                    members |= {name + each.removeprefix(target): members[each] for each in inside}
                    del members[name]
    if lost := [name for name, member in members.items() if isinstance(member, str)]:
        log.warning(
            "%s: links that lead to no file within it, and special files, are not read: %d (%s). "
            "Pack the files themselves, as `tar --dereference` does.",
            *(path, len(lost), listing(lost, 5)),
        )
    return {name: member for name, member in members.items() if isinstance(member, Packed)}


def refuse_solid_archive(path: Path) -> None:
    if path.name.lower().endswith(SOLID_SUFFIXES):
        raise InputError(
            f"{path} is compressed as a whole, so its pictures cannot be read in place. "
            "Unpack it, or save it as a .zip or a plain .tar."
        )
