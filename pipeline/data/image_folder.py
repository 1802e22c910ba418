"""Resolving a manifest's image names to files."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.layout import role_of, words
from memefuse.pipeline.data.media.source import ImageError, check_source
from memefuse.pipeline.data.pictures import EXTENSIONS
from memefuse.pipeline.data.text import normalise
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

USUAL_NAMES = {"image", "images", "img", "imgs", "memes", "pictures", "photos"}
SAMPLE = 200


class Part(NamedTuple):
    """The rows of one split in one manifest. Each part may have a folder of its own."""

    manifest: Path
    split: str


class ImageFinder:
    """Searches for a dataset's images, in the `given` folder or else around the tree's root."""

    def __init__(self, tree: Tree, given: Path | None = None) -> None:
        self._tree, self._root = tree, tree.root
        self._given = given
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._parents: dict[tuple[Path, str], Path | None] = {}
        self._names = tree.entries
        self._candidates = cache(self._list_candidates)

    def locate(self, names: Mapping[Part, Sequence[str]]) -> dict[Part, dict[str, Path]]:
        """Each name's file, or its expected path if missing. Empty if no file is found."""
        whole = {name: name for part in names.values() for name in part}
        # Names often keep the folders of the machine on which the manifest was made.
        bare = {name: name.rpartition("/")[2] for name in whole}
        for form in (whole, bare) if len(set(bare.values())) == len(whole) else (whole,):
            folders = {part: self._folders([form[n] for n in names[part]], part) for part in names}
            if usual := next(filter(None, folders.values()), None):
                if form != whole and not self._given and self._is_namesake([*whole], usual[0]):
                    break
                return {
                    part: {
                        name: self._path(own, form[name]) or (own or usual)[0] / form[name]
                        for name in names[part]
                    }
                    for part, own in folders.items()
                }
        return {}

    def _is_namesake(self, names: Sequence[str], folder: Path) -> bool:
        """Whether the only name matched a file of its name in a folder that nothing points to."""
        likely = {*USUAL_NAMES, *names[0].lower().split("/")}
        is_likely = folder == self._root or archives.stem(folder.name).lower() in likely
        return len(names) == 1 and not is_likely

    def _path(self, folders: Sequence[Path], name: str) -> Path | None:
        if folders and (path := self._find(folders[0], name)):
            return path
        elsewhere = {self._find(folder, name) for folder in folders[1:]} - {None}
        return elsewhere.pop() if len(elsewhere) == 1 else None

    def _folders(self, names: Sequence[str], part: Part) -> list[Path]:
        """The part's main folder, then others that may hold the rest, such as one per class."""
        sample = set(names[:: max(1, len(names) // SAMPLE)])
        for folders in self._candidates():
            held = {f: {name for name in sample if self._find(f, name)} for f in folders}
            # train/ and test/ may both hold a 1.jpg, and one must never stand in for the other.
            foreign = {f for f in folders if self._role(f) not in (None, role_of(part.split))}
            if any(found for folder, found in held.items() if folder not in foreign):
                held = {folder: found for folder, found in held.items() if folder not in foreign}
            if any(held.values()):
                main = self._choose(held, part)
                if main in foreign:
                    log.warning("the images of the split %s are taken from %s", part.split, main)
                return [main, *(folder for folder in held if not held[folder] & held[main])]
        return []

    def _choose(self, held: Mapping[Path, set[str]], part: Part) -> Path:
        most = max(map(len, held.values()))

        def plausibility(folder: Path) -> list[bool]:
            signs = [
                self._role(folder) is not None,
                folder == part.manifest.parent,
                folder == self._root,
                archives.stem(folder.name).lower() in USUAL_NAMES,
            ]
            return [sign and 2 * len(held[folder]) >= most for sign in signs]

        main = max(held, key=lambda folder: (plausibility(folder), len(held[folder])))
        for rival in held:
            if rival != main and plausibility(rival) == plausibility(main):
                for name in sorted(held[rival] & held[main]):
                    paths = [self._find(folder, name) or folder for folder in (main, rival)]
                    if paths[0] != paths[1] and self._read(paths[0]) != self._read(paths[1]):
                        raise InputError(
                            f"{part.manifest}: the image {name} could be any of {listing(paths)}. "
                            "Choose with --images, or put the folder in each name."
                        )
        return main

    def _read(self, path: Path) -> bytes | None:
        with suppress(ImageError, OSError):
            check_source(source := self._tree.source(path))
            return source.read_bytes()
        return None

    def _role(self, folder: Path) -> str | None:
        """The split that a folder is named for."""
        start = self._given or self._root
        inside = folder.parts[len(start.parts) :] if folder.is_relative_to(start) else [folder.name]
        return next(filter(None, map(role_of, inside)), None)

    def _list_candidates(self) -> list[list[Path]]:
        if self._given:
            return [[self._given], [folder for folder, _ in self._tree.walk(self._given, 1)]]
        # Manifests often lie in annotations/, beside images/. Other sibling folders are other
        # datasets, whose files may well have the same names.
        above = self._root.parent
        beside = [
            above / name
            for names in self._listing(above).values()
            for name in names
            if USUAL_NAMES & set(words(name))
            and (not archives.is_archive_name(name) or archives.stem(name).lower() in USUAL_NAMES)
        ]
        return [[folder for folder, _ in self._tree.walk()], [above, *dict.fromkeys(beside)]]

    def _find(self, folder: Path, name: str) -> Path | None:
        if os.path.splitdrive(name)[0]:
            return Path(name) if Path(name).exists() else None
        above = name[: name.rfind("/") + 1]
        if (place := (folder, above)) not in self._parents:
            path: Path | None = Path("/") if name.startswith("/") else folder
            for part in above.split("/"):
                path = path and self._child(path, part)
            self._parents[place] = path
        parent = self._parents[place]
        return parent and self._child(parent, name.removeprefix(above))

    def _child(self, folder: Path, part: str) -> Path | None:
        """Match one part of a name exactly, or else in any letter case or Unicode form."""
        if part in self._names(folder) or part in ("", ".", ".."):
            return folder / part
        names = self._listing(folder)
        matches = names.get(_fold_file_name(part)) or names.get(f"/{part}", [])
        return folder / matches[0] if len(matches) == 1 else None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            entries = self._listings[folder] = defaultdict(list)
            for name in sorted(self._names(folder)):
                entries[loose := _fold_file_name(name)].append(name)
                stem, _, extension = loose.rpartition(".")
                if extension in EXTENSIONS:  # Some manifests leave it out.
                    entries[stem].append(name)
            # A spreadsheet turns the name 08291 into 8291.
            for stem in [stem for stem in entries if stem.isdecimal()]:
                entries.setdefault(f"/{stem.lstrip('0') or 0}", []).extend(entries[stem])
        return self._listings[folder]


def _fold_file_name(name: str) -> str:
    return " ".join(normalise("NFC", name).casefold().split())  # Screenshots have no-break spaces.
