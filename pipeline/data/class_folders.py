"""A dataset with no manifest, whose folders' names are its labels."""

from pathlib import Path

from memefuse.pipeline.data.layout import ROLES, role_of, words
from memefuse.pipeline.data.pictures import find_pictures
from memefuse.pipeline.data.tables import Table
from memefuse.pipeline.data.text import fold

SPLIT_WORDS = {*ROLES, "seen", "unseen", "set", "split", "data", "images", "img", "memes"}


def read_class_folders(root: Path) -> Table | None:
    """CLASS/, SPLIT/CLASS/ or CLASS/SPLIT/ as a manifest would list them, given two classes.

    A picture outside any class's folder has no label.
    """
    names = [path.relative_to(root).parts for path in find_pictures(root)]
    folders = [[folder for folder in name[:-1] if not _is_split(folder)] for name in names]
    # A folder that holds them all, such as images/, is no class.
    levels = enumerate(zip(*filter(None, folders), strict=False))
    depth = next((depth for depth, level in levels if len(set(level)) > 1), 0)
    rows = [
        {
            "image": "/".join(name),
            "label": own[depth] if len(own) > depth else "",
            "split": next(filter(_is_split, name[:-1]), "train"),
        }
        for name, own in zip(names, folders, strict=True)
    ]
    if len({fold(row["label"]) for row in rows} - {""}) < 2:
        return None
    for row in rows:
        row["split"] = row["split"] if "seen" in fold(row["split"]) else role_of(row["split"]) or ""
    return Table(root, ["image", "label", "split"], list(enumerate(rows, 1)), unit="picture")


def _is_split(folder: str) -> bool:
    return bool(role_of(folder)) and set(words(folder)) <= SPLIT_WORDS
