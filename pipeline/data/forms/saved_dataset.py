"""Reading the output of Hugging Face's `save_to_disk`: a folder of Arrow shards per split."""

from pathlib import Path
from typing import Any

from memefuse.pipeline.data.formats.columnar import read_arrow
from memefuse.pipeline.data.layout import ROLES, role_of, split_name, split_order
from memefuse.pipeline.data.roles import find_roles
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

INDEX, STATE, INFO = "dataset_dict.json", "state.json", "dataset_info.json"


def holds(path: Path, files: TableFiles) -> bool:
    return path == files.tree.root and bool(_find_folders(files))


def read(path: Path, files: TableFiles) -> list[Row]:
    rows: list[Row] = []
    for split, folder in _find_splits(files).items():
        has_info = INFO in files.tree.entries(folder)
        features = files.read_json(folder / INFO).get("features") if has_info else None
        # Other Arrow files there are what `map` and `filter` have cached.
        for entry in _listed(files, folder / STATE, "_data_files", dict):
            if (name := str(entry.get("filename"))) not in files.tree.entries(folder):
                raise InputError(f"{folder / STATE} names {name}, which is not there. Copy it too.")
            shard = folder / name
            table = read_arrow(shard, files.tree.source(shard), features)
            files.record(shard, table)
            if table.rows:
                rows += read_rows(find_roles(table, files.chosen), split, files.chosen)
    return rows


def _find_folders(files: TableFiles) -> list[Path]:
    return [
        folder
        for folder, names in files.tree.walk()
        if STATE in names and (INFO in names or any(name.endswith(".arrow") for name in names))
    ]


def _find_splits(files: TableFiles) -> dict[str, Path]:
    folders = _find_folders(files)
    if INDEX in files.tree.entries(top := folders[0].parent) and folders[0] != files.tree.root:
        names = _listed(files, top / INDEX, "splits", str)
        if lacking := [name for name in names if top / name not in folders]:
            raise InputError(f"{top / INDEX} names {lacking[0]}, which is not there. Copy it too.")
        splits = {split_name(name): top / name for name in names}
        folders = [folder for folder in folders if folder.parent != top] + [*splits.values()]
    else:
        root = files.tree.root  # A dataset's name, such as stress_test, is not a split.
        splits = {
            (ROLES.get(fold(f.name)) if f == root else role_of(f.name)) or "train": f
            for f in folders
        }
    if len(splits) < len(folders):
        raise InputError(
            f"{files.tree.root} holds several saved datasets: {listing(map(files.name, folders))}. "
            "Give one of them as DATA."
        )
    return {split: splits[split] for split in sorted(splits, key=split_order)}


def _listed(files: TableFiles, path: Path, key: str, kind: type) -> list[Any]:
    items = files.read_json(path).get(key)
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        raise InputError(f"{path} has no list of {key}. Save the dataset again.")
    return items
