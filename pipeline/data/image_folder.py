"""Finding the folder that a manifest's image names start from."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from memefuse.pipeline.data.layout import role_of, walk, words
from memefuse.pipeline.errors import InputError, listing

USUAL_NAMES = {"image", "images", "img", "imgs", "memes", "pictures", "photos"}
EXTENSIONS = {"jpg", "jpeg", "png", "webp", "avif", "gif", "bmp", "tif", "tiff"}
SAMPLE = 200


class ImageFinder:
    """Looks for one dataset's images, in the `given` folder or else around `root`."""

    def __init__(self, root: Path, given: Path | None = None) -> None:
        self._root = root
        self._given = given
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def folder_for(self, names: Sequence[str], manifest: Path, split: str) -> Path | None:
        """The folder that holds most of the names, or None if no folder holds any."""
        sample = names[:: max(1, len(names) // SAMPLE)]
        role = role_of(split)

        def rank(folder: Path) -> tuple[int, ...]:
            # Folders such as train/ and test/ may both hold a 1.jpg.
            inside = folder.parts[len(self._root.parts) :]
            return (
                sum(self._find(folder, name) is not None for name in sample),
                role is not None and role in map(role_of, inside),
                folder == manifest.parent,
                folder == self._root,
                folder.name.lower() in USUAL_NAMES,
            )

        for folders in self._candidates():
            ranks = {folder: rank(folder) for folder in folders}
            top = max(ranks.values(), default=(0,))
            if top[0]:
                best = [folder for folder in ranks if ranks[folder] == top]
                if len({self.path(folder, sample[0]).resolve() for folder in best}) > 1:
                    raise InputError(
                        f"{manifest}: its images could be in any of {listing(best)}. "
                        "Choose with --images."
                    )
                return best[0]
        return None

    def path(self, folder: Path, name: str) -> Path:
        """The file that a name stands for, or where it should have been."""
        return self._find(folder, name) or folder / name

    def _candidates(self) -> list[list[Path]]:
        if self._given:
            return [[self._given], [folder for folder, _ in walk(self._given, 1)]]
        # Manifests often lie in annotations/, beside images/. Other neighbours of the
        # dataset are other datasets, whose files may well have the same names.
        above = self._root.parent
        beside = [
            above / name
            for names in self._listing(above).values()
            for name in names
            if USUAL_NAMES & set(words(name))
        ]
        return [[folder for folder, _ in walk(self._root)], [above, *dict.fromkeys(beside)]]

    def _find(self, folder: Path, name: str) -> Path | None:
        """Match each part of a name exactly, or else in any letter case or Unicode form."""
        path = Path("/") if name.startswith("/") else folder
        if Path(name).drive:
            return Path(name) if Path(name).exists() else None
        for part in name.split("/"):
            if part not in ("", ".", ".."):
                matches = self._listing(path).get(_loose(part), [])
                if part not in matches and len(matches) != 1:
                    return None
                part = part if part in matches else matches[0]
            path = path / part
        return path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            entries = self._listings[folder] = defaultdict(list)
            try:
                names = sorted(path.name for path in folder.iterdir())
            except OSError:
                names = []
            for name in names:
                entries[_loose(name)].append(name)
                stem, _, extension = name.rpartition(".")
                if extension.lower() in EXTENSIONS:  # Some manifests leave it out.
                    entries[_loose(stem)].append(name)
        return self._listings[folder]


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
