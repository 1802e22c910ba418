"""Zip and tar files, read in place. Each module lists the members of one format."""

from collections.abc import Callable, Iterator
from pathlib import Path

from memefuse.pipeline.data.archives import tar_file, zip_file
from memefuse.pipeline.data.archives.limits import DEEPEST_MEMBER, ArchiveError
from memefuse.pipeline.data.media.source import Packed
from memefuse.pipeline.errors import InputError

__all__ = [
    "SOLID_SUFFIXES",
    "SUFFIXES",
    "ArchiveError",
    "is_archive_name",
    "list_members",
    "refuse_solid_archive",
    "stem",
]

_LISTERS: dict[str, Callable[[Path], Iterator[tuple[str, Packed]]]] = {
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
    return members


def refuse_solid_archive(path: Path) -> None:
    if path.name.lower().endswith(SOLID_SUFFIXES):
        raise InputError(
            f"{path} is compressed as a whole, so its pictures cannot be read in place. "
            "Unpack it, or save it as a .zip or a plain .tar."
        )
