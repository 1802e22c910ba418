"""Detecting a dataset's layout. Each module here reads one form into rows.

A form has `read(path, files)`, which gives the rows in order and records in `files` what it read.
`path` is the dataset's folder, or the one file that was given.
"""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.forms import fixed, folders, manifests
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.data.pictures import list_pictures
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.data.tree import Tree


def holds_dataset(folder: Path, chosen: Mapping[str, str]) -> bool:
    """Whether a folder holds more than loose pictures and their text sidecars."""
    form, path, files = find_form(folder, chosen)
    if files.tree.opens_archives or form is fixed:
        return True
    return folders.has_records(path, files) if form is folders else manifests.holds_manifest(files)


def find_form(
    path: Path, chosen: Mapping[str, str], images: Path | None = None
) -> tuple[ModuleType, Path, TableFiles]:
    """The form of a folder, an archive or a manifest, and the arguments for its `read`."""
    if path.is_file():
        archives.refuse_solid_archive(path)
    if path.is_file() and archives.is_archive_name(path.name):
        tree = Tree(path, opens_archives=True)
    else:
        files = TableFiles(Tree(path if path.is_dir() else path.parent), chosen, images=images)
        if (form := _recognise(path, files)) is not folders or not _is_packed(files.tree):
            return form, path, files
        tree = files.tree.opened()
    while inner := tree.only_folder(tree.root):  # Skip wrappers that name no split or class.
        if role_of(inner.name) or meaning(fold(inner.name)) is not None:
            break
        tree.root = inner
    files = TableFiles(tree, chosen)
    return _recognise(tree.root, files), tree.root, files


def _recognise(path: Path, files: TableFiles) -> ModuleType:
    is_file = path != files.tree.root
    # Its files look like manifests. But a CSV manifest that someone has added takes precedence.
    if fixed.holds(path, files) and (is_file or not manifests.holds_unambiguous_manifest(files)):
        return fixed
    return manifests if is_file or manifests.find_candidates(files) else folders


def _is_packed(tree: Tree) -> bool:
    """Whether a folder's archives hold its dataset, and are not strays among loose pictures."""
    if not tree.list_archives():
        return False
    if not (loose := list_pictures(tree, tree.root)[0]):
        return True
    _, labels = folders.read_folder_names([each.relative_to(tree.root).parts for each in loose])
    if {0, 1} <= set(map(meaning, set(labels))):
        return False
    try:
        return len(list_pictures(tree.opened(), tree.root)[0]) > 2 * len(loose)
    except archives.ArchiveError:
        return False
