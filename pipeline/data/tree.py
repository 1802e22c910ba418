"""`Tree`: a cached listing of a dataset's files, in which archives can appear as folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.media.source import Packed, Source

SEARCH_DEPTH = 2
_ARCHIVE = re.compile(rf"({'|'.join(map(re.escape, archives.SUFFIXES))})(?=[/\\]|$)", re.IGNORECASE)
# Thumbnails, deleted files and snapshots. A prefix would not do: scrapers write @user and #tag.
_SYSTEM_NAMES = {
    *("@eadir", "@tmp", "@sharebin", "@sharesnap", "#recycle", "#snapshot"),  # Synology
    *("@__thumb", "@recycle", "@recently-snapshot", "@transcode"),  # QNAP
    *("$recycle.bin", "recycler", "system volume information", "thumbs.db", "desktop.ini"),
    *("__macosx", "network trash folder", "temporary items", "lost+found", "~snapshot"),
}

Entries = dict[str, bool]  # A folder's names in order, each with whether it is a subfolder.
Folders = list[tuple[Path, list[str]]]


class _Archive(NamedTuple):
    members: dict[str, Packed]
    folders: dict[str, Entries]


class Tree:
    """The files around `root`. Each folder and each archive is listed once."""

    def __init__(self, root: Path, opens_archives: bool = False) -> None:
        self.root = root
        self.opens_archives = opens_archives
        self._opened: Tree | None = None
        self._entries: dict[Path, Entries] = {}
        self._walks: dict[tuple[Path, int], Folders] = {}
        self._archives: dict[str, _Archive | None] = {}

    def opened(self) -> "Tree":
        """The same files, with archives as folders."""
        if not self._opened:
            self._opened = self if self.opens_archives else Tree(self.root, opens_archives=True)
        return self._opened

    def entries(self, folder: Path) -> Entries:
        """A folder's entries. Empty if it is not a folder, or cannot be listed."""
        if (own := self._entries.get(folder)) is None:
            archive, inner = self._locate(folder)
            own = archive.folders.get(inner, {}) if archive else self._list(Path(inner))
            self._entries[folder] = own
        return own

    def source(self, path: Path) -> Source:
        """The source of a file's bytes: an archive member, or else the path itself."""
        if not self.opens_archives:
            return path
        archive, inner = self._locate(path)
        return archive.members.get(inner, path) if archive else Path(inner)

    def walk(self, top: Path | None = None, depth: int = SEARCH_DEPTH) -> Folders:
        """Each folder down to `depth` with its files, except hidden ones and memefuse's runs."""
        if (start := (top or self.root, depth)) not in self._walks:
            self._walks[start] = list(self._walk(*start, is_top=True))
        return self._walks[start]

    def list_archives(self) -> list[Path]:
        names = ((folder, name) for folder, files in self.walk() for name in files)
        return [folder / name for folder, name in names if archives.is_archive_name(name)]

    def is_in_tar(self, path: Path) -> bool:
        return self.opens_archives and any(part.lower().endswith(".tar") for part in path.parts)

    def only_folder(self, folder: Path) -> Path | None:
        """The subfolder that is a folder's only entry, as in most zips. Otherwise None."""
        shown = [entry for entry in self.entries(folder).items() if not _is_hidden(*entry)]
        return folder / shown[0][0] if len(shown) == 1 and shown[0][1] else None

    def _walk(
        self, folder: Path, depth: int, is_top: bool = False
    ) -> Iterator[tuple[Path, list[str]]]:
        entries = self.entries(folder)
        if "ablation.json" in entries and not is_top:
            return
        shown = {name: kind for name, kind in entries.items() if not _is_hidden(name, kind)}
        is_run = "run.json" in entries
        if is_top or not is_run:
            yield folder, [name for name, is_folder in shown.items() if not is_folder]
        is_wrapper = self._is_archive(folder) and self.only_folder(folder)
        for name in (name for name, is_folder in shown.items() if is_folder):
            # Archives add no depth, so that packing a dataset does not hide its manifests.
            cost = 0 if is_wrapper or self._is_archive(folder / name) else 1
            if cost <= depth and not (is_run and name.startswith("model-")):
                yield from self._walk(folder / name, depth - cost)

    def _is_archive(self, path: Path) -> bool:
        return self.opens_archives and archives.is_archive_name(path.name) and path.is_file()

    def _list(self, folder: Path) -> Entries:
        try:
            with os.scandir(folder) as found:
                entries = {entry.name: _is_folder(entry) for entry in found}
        except (OSError, ValueError):
            return {}
        if self.opens_archives:
            named = filter(archives.is_archive_name, entries)
            entries |= {name: True for name in named if self._is_archive(folder / name)}
        return {name: entries[name] for name in sorted(entries)}

    def _locate(self, path: Path) -> tuple[_Archive | None, str]:
        """The archive that a path leads into and the path within it, or else the path itself."""
        if not self.opens_archives:
            return None, str(path)
        name = os.path.normpath(path)
        for found in _ARCHIVE.finditer(name):
            if (file := name[: found.end()]) not in self._archives:
                self._archives[file] = _open(Path(file)) if Path(file).is_file() else None
            if archive := self._archives[file]:
                return archive, name[found.end() + 1 :].replace(os.sep, "/")
        return None, name


def _open(path: Path) -> _Archive:
    members = archives.list_members(path)
    folders: dict[str, Entries] = defaultdict(dict)
    for member in members:
        folder, _, name = member.rpartition("/")
        is_new = folder not in folders
        folders[folder].setdefault(name, False)
        while is_new and folder:
            folder, _, name = folder.rpartition("/")
            is_new = folder not in folders
            folders[folder][name] = True
    return _Archive(members, dict(folders))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A symlink to itself.
        return False


def is_system_name(name: str) -> bool:
    """Whether a file or a folder is hidden, or is one that a system keeps for itself."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _is_hidden(name: str, is_folder: bool) -> bool:
    return is_system_name(name) or name.startswith("__" if is_folder else "~$")
