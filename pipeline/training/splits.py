"""Which splits train, validate and test, and making those that a dataset lacks."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from memefuse.cache import digest_json
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.layout import role_of, split_name
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.stages.inputs import Digests, Unreadable
from memefuse.pipeline.training.groups import find_groups

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 1 / 8

Images = Sequence[str | Unreadable]  # Each meme's digest.


def choose_splits(
    dataset: Dataset, val: str | None, test: str | None, root: Path, makes_test: bool = True
) -> tuple[Dataset, Digests, dict[str, str]]:
    """A run's memes, their digests, and the split's name for `train`, `val` and perhaps `test`."""
    found = {"train": _choose(dataset, "train", None)}
    found["val"] = _choose(dataset, "val", val, taken=test)
    found["test"] = _choose(dataset, "test", test, taken=val)
    names = {role: name for role, name in found.items() if name is not None}
    if "train" not in names:
        raise InputError(
            f"{dataset.path} has no training split, only {listing(dataset.splits)}. "
            "Give the folder that holds all the splits, with `train` in one manifest's name."
        )
    if len(set(names.values())) < len(names):
        raise InputError("--val and --test must name different splits, and not the training one.")
    if unused := [split for split in dataset.splits if split not in names.values()]:
        log.info("splits not used: %s. --val and --test choose others.", listing(unused))
    chosen = dataset.with_memes(meme for meme in dataset.memes if meme.split in names.values())
    require_classes(chosen, [m.label for m in chosen.memes if m.split == names["train"]])
    has_test = "test" in names or unused or not makes_test
    lacking = [] if "val" in names else ["val"] if has_test else ["test", "val"]
    digests = Digests(chosen, root)  # Holding memes out changes neither their order nor content.
    for role in lacking:
        names[role] = role if role not in names.values() else f"held_out_{role}"
        chosen = _carve(chosen, names["train"], names[role], digests.image)
    _warn_of_flaws(chosen, names, digests.image)
    return chosen, digests, {role: names[role] for role in found if role in names}


def require_classes(dataset: Dataset, labels: list[int | None]) -> None:
    """Refuse training labels that lack a class."""
    if all(label is None for label in labels):
        raise InputError(
            f"{dataset.path}: no usable training meme has a label. "
            "If the labels' column was not found, name it with --label-column."
        )
    for index, name in enumerate(dataset.classes):
        if index not in labels:
            taught = (m for m in dataset.memes if role_of(m.split) == "train" and m.origin)
            first = next((meme for meme in taught if meme.label not in (None, index)), None)
            place = first.origin.place if first and first.origin else dataset.path
            raise InputError(
                f"{place}: no usable training meme has the class {name!r}, from here on. "
                "Training needs every class; check the labels, --hateful and --label-column."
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


def _carve(dataset: Dataset, source: str, target: str, images: Images) -> Dataset:
    """Move about an eighth of the labelled memes of one split to a new one.

    Each class gives up the groups whose content has the lowest digest. So the choice depends on
    no seed and no row order, and adding or removing a meme hardly changes it.
    """
    memes = list(dataset.memes)
    rows = [row for row, m in enumerate(memes) if m.split == source and m.label is not None]
    groups = find_groups([memes[row] for row in rows], [images[row] for row in rows])
    groups.warn()
    group_of = dict(zip(rows, groups.ids, strict=True))
    members = defaultdict(list)
    for row in sorted(rows, key=lambda row: _content(memes[row], images[row])):
        members[group_of[row]].append(row)
    strata = defaultdict(list)
    for group in members.values():
        strata[frozenset(memes[row].label for row in group)].append(group)
    held: list[int] = []
    for stratum in strata.values():
        enough = len(held) + HELD_OUT_SHARE * sum(map(len, stratum))
        for group in stratum[:-1]:  # Training keeps some of every class.
            held += group if len(held) < enough else []
    if len({memes[row].label for row in held}) < 2:
        raise InputError(
            f"{dataset.path}: {len(rows)} training memes are too few to hold out a {target} split. "
            "Add memes of each class that share no picture or text, or give that split."
        )
    for row in held:
        memes[row] = replace(memes[row], split=target)
    log.warning(
        "the dataset has no %s split, so %d of %d training memes are held out as one, "
        "stratified and with exact duplicates kept together",
        *(target, len(held), len(rows)),
    )
    return dataset.with_memes(memes)


def _warn_of_flaws(dataset: Dataset, names: Mapping[str, str], images: Images) -> None:
    contents = defaultdict(list)
    for meme, image in zip(dataset.memes, images, strict=True):
        contents[meme.split].append(_content(meme, image))
    trained = set(contents[names["train"]])
    for split in names.values():
        copies = sum(content in trained for content in contents[split])
        if copies and split != names["train"]:
            log.warning("%s: memes that are exact copies of training ones: %d", split, copies)
    if len({meme.label for meme in dataset.memes if meme.split == names["val"]} - {None}) == 1:
        log.warning(
            "%s has only one class, so early stopping is unsound and no threshold can be chosen",
            names["val"],
        )


def _content(meme: Meme, image: str | Unreadable) -> str:
    return digest_json([image if isinstance(image, str) else meme.image and meme.id, meme.text])
