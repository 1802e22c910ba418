"""Inferring each picture's split and class from the names of its folders."""

import re
from collections.abc import Sequence

from memefuse.pipeline.data import archives
from memefuse.pipeline.data.image_folder import USUAL_NAMES
from memefuse.pipeline.data.labels import is_unlabelled, meaning
from memefuse.pipeline.data.layout import ROLES, SPLIT_WORDS
from memefuse.pipeline.data.text import fold

_SHARD = re.compile(r"\d{5,}|.*\d.*\.(tar|zip)", re.IGNORECASE)


def read_folder_names(names: Sequence[Sequence[str]], top: str = "") -> tuple[list[str], list[str]]:
    """Each picture's split and label, from CLASS/, SPLIT/CLASS/ or CLASS/SPLIT/.

    A picture outside any class folder gets an empty label. If there is only one class, all do.
    `top` is the name of the archive that holds them all, which may give their split.
    """
    default = _parse([top])[0] or "train"
    parsed = {own: _parse(own) for own in dict.fromkeys(tuple(name[:-1]) for name in names)}
    folders = [own for _, own in parsed.values() if own and not any(map(_is_no_class, own))]
    levels = enumerate(zip(*folders, strict=False))
    depth = next((depth for depth, level in levels if len(set(level)) > 1), 0)
    splits, labels = [], []
    for name in names:
        split, own = parsed[tuple(name[:-1])]
        # A folder named hateful or not is the class, whatever source or batch folder holds it.
        told = [f for f in own if not f.isdecimal() and meaning(f) is not None]
        told = told or [*filter(_is_no_class, own)]
        splits.append(split or default)
        labels.append([*told[-1:], *own[depth:], ""][0])
    classes = {label for label in set(labels) if label and not _is_no_class(label)}
    # Beside unlabelled pictures, one folder is a class if its name leaves no doubt.
    is_told = len(set(labels) - {""}) > 1 and None not in map(meaning, classes)
    return splits, [y if y in classes and (is_told or len(classes) > 1) else "" for y in labels]


def _is_no_class(folder: str) -> bool:
    return is_unlabelled(folder, is_folder=True)


def _parse(folders: Sequence[str]) -> tuple[str | None, list[str]]:
    """The split that a picture's folders name, and their names without the split words."""
    splits, others = [], []
    for folder in folders:
        words = fold(archives.stem(folder)).split()
        if is_shard := _SHARD.fullmatch(folder):
            words = re.sub(r"\d+", " ", " ".join(words)).split()
        if roles := [word for word in words if word in ROLES]:
            splits.append("_".join([roles[0], *({"seen", "unseen"} & set(words))]))
            words = [word for word in words if word not in SPLIT_WORDS | USUAL_NAMES]
        name = " ".join(words)
        others += [name] if name and (not is_shard or meaning(name) is not None) else []
    # A folder such as images/ is no class, unless nothing else is.
    return next(iter(splits), None), [name for name in others if name not in USUAL_NAMES] or others
