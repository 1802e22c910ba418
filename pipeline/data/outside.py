"""Which pictures lie outside the folders that the user named, and so stay off every page."""

import os
from functools import cache
from pathlib import Path

from memefuse.pipeline.data.dataset_file import ShippedFolder
from memefuse.pipeline.data.media.source import Source, file_of
from memefuse.pipeline.data.sidecars import Sidecars
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.paths import expand


class NamedFolders:
    """A dataset's folder or archive, and the one that `--images` gives."""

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
