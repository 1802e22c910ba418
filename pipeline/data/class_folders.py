"""A dataset with no manifest, whose folders' names are its labels."""

from collections.abc import Sequence
from pathlib import Path

from memefuse.pipeline.data.image_folder import USUAL_NAMES
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.layout import ROLES, SPLIT_WORDS
from memefuse.pipeline.data.pictures import find_pictures
from memefuse.pipeline.data.tables import Table
from memefuse.pipeline.data.text import fold


def read_class_folders(root: Path) -> Table | None:
    """CLASS/, SPLIT/CLASS/ or CLASS/SPLIT/ as a manifest would list them, given two classes.

    A picture outside any class's folder has no label.
    """
    names = [path.relative_to(root).parts for path in find_pictures(root)]
    parsed = {name[:-1]: _parse(name[:-1]) for name in names}
    folders = [own for _, own in parsed.values() if own]
    levels = enumerate(zip(*folders, strict=False))
    depth = next((depth for depth, level in levels if len(set(level)) > 1), 0)
    rows = []
    for name in names:
        split, own = parsed[name[:-1]]
        # A folder that says hateful or not is the class, whatever source or batch it lies in.
        told = [f for f in own if not f.isdecimal() and meaning(f) is not None]
        rows.append(
            {"image": "/".join(name), "label": [*told[-1:], *own[depth:], ""][0], "split": split}
        )
    if len({row["label"] for row in rows} - {""}) < 2:
        return None
    return Table(root, ["image", "label", "split"], list(enumerate(rows, 1)), unit="picture")


def _parse(folders: Sequence[str]) -> tuple[str, list[str]]:
    """The split that a picture's folders name, and what else each of them says."""
    splits, others = [], []
    for words in (fold(folder).split() for folder in folders):
        if roles := [word for word in words if word in ROLES]:
            splits.append("_".join([roles[0], *({"seen", "unseen"} & set(words))]))
            words = [word for word in words if word not in SPLIT_WORDS | USUAL_NAMES]
        others += [" ".join(words)] if words else []
    # A folder such as images/ is no class, unless nothing else is.
    return [*splits, "train"][0], [name for name in others if name not in USUAL_NAMES] or others
