"""Detecting a dataset's layout. Each module is a `Form`, which reads one layout into rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.class_folders import read_folder_names
from memefuse.pipeline.data.forms import folders, manifests, mmhs150k, saved_dataset
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.layout import holds_manifest, holds_unambiguous_manifest, role_of
from memefuse.pipeline.data.pictures import list_pictures
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.data.tree import Tree


class Form(Protocol):
    """One dataset layout. `path` is the dataset's folder, or the one file that was given."""

    def holds(self, path: Path, files: TableFiles) -> bool:
        """Whether the dataset has this form."""

    def read(self, path: Path, files: TableFiles) -> list[Row]:
        """The dataset's rows in order. The files that were read are recorded in `files`."""


# These are tried first, since their files would be mistaken for ordinary manifests.
_SPECIAL_FORMS: list[Form] = [saved_dataset, mmhs150k]


def read_form(
    path: Path, chosen: Mapping[str, str], has_classes: bool, images: Path | None
) -> tuple[list[Row], TableFiles]:
    """The rows of a folder, an archive or a manifest, and the files that they came from."""
    form, path, files = _find_form(path, chosen, images)
    files.has_classes = has_classes
    return form.read(path, files), files


def holds_dataset(folder: Path, chosen: Mapping[str, str]) -> bool:
    """Whether a folder holds more than loose pictures and their text sidecars."""
    form, path, files = _find_form(folder, chosen)
    if files.tree.opens_archives or form in _SPECIAL_FORMS:
        return True
    return holds_manifest(files) if form is manifests else folders.has_records(path, files)


def _find_form(
    path: Path, chosen: Mapping[str, str], images: Path | None = None
) -> tuple[Form, Path, TableFiles]:
    if path.is_file():
        archives.refuse_solid_archive(path)
        if archives.is_archive_name(path.name):
            return _find_form_in_archives(Tree(path, opens_archives=True), chosen)
    files = TableFiles(Tree(path if path.is_dir() else path.parent), chosen, images=images)
    form = _recognise(path, files)
    if form is folders and _is_packed(files.tree):
        return _find_form_in_archives(files.tree.opened(), chosen)
    return form, path, files


def _recognise(path: Path, files: TableFiles) -> Form:
    form = next((form for form in _SPECIAL_FORMS if form.holds(path, files)), None)
    # A CSV manifest that someone has added beside such files takes precedence.
    if form and not (path == files.tree.root and holds_unambiguous_manifest(files)):
        return form
    return manifests if manifests.holds(path, files) else folders


def _is_packed(tree: Tree) -> bool:
    """Whether a folder's archives hold its dataset, and are not strays among loose pictures."""
    if not tree.list_archives():
        return False
    if not (loose := list_pictures(tree, tree.root)[0]):
        return True
    _, labels = read_folder_names([picture.relative_to(tree.root).parts for picture in loose])
    if {0, 1} <= set(map(meaning, set(labels))):
        return False
    try:
        return len(list_pictures(tree.opened(), tree.root)[0]) > 2 * len(loose)
    except archives.ArchiveError:
        return False


def _find_form_in_archives(tree: Tree, chosen: Mapping[str, str]) -> tuple[Form, Path, TableFiles]:
    """Find the form inside archives, skipping wrapper folders that name no split or class."""
    while inner := tree.only_folder(tree.root):
        if role_of(inner.name) or meaning(fold(inner.name)) is not None:
            break
        tree.root = inner
    files = TableFiles(tree, chosen)
    return _recognise(tree.root, files), tree.root, files
