"""Which splits train, validate and test, and making those that a dataset lacks."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from memefuse.classifiers.folds import hold_out
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.layout import role_of, split_name
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.training.groups import find_groups

log = logging.getLogger(__name__)

# Fixed, so that runs with different seeds are scored on the same memes.
SPLIT_SEED = 0


def choose_splits(
    dataset: Dataset, val: str | None, test: str | None, root: Path
) -> tuple[Dataset, dict[str, str]]:
    """The memes that a run uses, and the split's name for `train`, `val` and perhaps `test`."""
    found = {"train": _choose(dataset, "train", None)}
    found["val"] = _choose(dataset, "val", val, taken=test)
    found["test"] = _choose(dataset, "test", test, taken=val)
    names = {role: name for role, name in found.items() if name is not None}
    if "train" not in names:
        raise InputError(
            f"{dataset.path} has no training split, only {listing(dataset.splits)}. "
            "Give the folder that holds all the splits."
        )
    if len(set(names.values())) < len(names):
        raise InputError("--val and --test must name different splits, and not the training one.")
    if unused := [split for split in dataset.splits if split not in names.values()]:
        log.info("splits not used: %s. --val and --test choose others.", listing(unused))
    chosen = dataset.with_memes(meme for meme in dataset.memes if meme.split in names.values())
    require_classes(chosen, [m.label for m in chosen.memes if m.split == names["train"]])
    lacking = [] if "val" in names else ["val"] if "test" in names or unused else ["test", "val"]
    for role in lacking:
        names[role] = role if role not in names.values() else f"held_out_{role}"
        chosen = _carve(chosen, names["train"], names[role], root)
    return chosen, {role: names[role] for role in found if role in names}


def require_classes(dataset: Dataset, labels: list[int | None]) -> None:
    """Refuse training labels that lack a class."""
    if all(label is None for label in labels):
        raise InputError(
            f"{dataset.path}: no usable training meme has a label. "
            "If the labels' column was not found, name it with --label-column."
        )
    for index, name in enumerate(dataset.classes):
        if index not in labels:
            raise InputError(
                f"{dataset.path}: no usable training meme has the class {name!r}. "
                "Training needs every class; check the labels, and --hateful."
            )


def _choose(dataset: Dataset, role: str, asked: str | None, taken: str | None = None) -> str | None:
    if asked is not None:
        if split_name(asked) not in dataset.splits:
            raise InputError(
                f"--{role}: no split {asked!r}. {dataset.path} has {listing(dataset.splits)}."
            )
        return split_name(asked)
    fitting = [s for s in dataset.splits if role_of(s) == role and s != split_name(taken or "")]
    # The plain name wins; after it, dev_seen comes before dev_unseen.
    return role if role in fitting else min(fitting, default=None)


def _carve(dataset: Dataset, source: str, target: str, root: Path) -> Dataset:
    """Move about an eighth of the labelled memes of one split to a new one."""
    memes = list(dataset.memes)
    rows = [row for row, m in enumerate(memes) if m.split == source and m.label is not None]
    images = Digests(dataset, root).image
    groups = find_groups([memes[row] for row in rows], [images[row] for row in rows])
    groups.warn()
    _, held = hold_out(np.array([memes[row].label for row in rows]), groups.ids, SPLIT_SEED)
    for index in held:
        memes[rows[index]] = replace(memes[rows[index]], split=target)
    log.warning(
        "the dataset has no %s split, so %d of %d training memes are held out as one, "
        "stratified and with duplicates kept together",
        *(target, len(held), len(rows)),
    )
    return dataset.with_memes(memes)
