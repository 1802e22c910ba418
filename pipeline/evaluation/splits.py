"""Choosing the training, validation and test splits, and holding out those a dataset lacks."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.cache import digest_json
from memefuse.classifiers.blocks import Integers
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.layout import role_of, split_name
from memefuse.pipeline.data.text import bare_text, fold
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.evaluation.duplicates import drop_linked
from memefuse.pipeline.stages.keys import HashedMemes

log = logging.getLogger(__name__)

ROLES = ("train", "val", "test")
HELD_OUT_SHARE = 1 / 8
LEFT_OUT = "copies of held-out memes"  # The split name of memes that are dropped to avoid leakage.
MORE_GROUPS = "Add memes of it that are unlike the others, with new values of any --group-column."


@dataclass(frozen=True)
class Splits:
    """A dataset, with the split chosen for each role."""

    dataset: Dataset  # The memes of these splits.
    hashed: HashedMemes
    # The split's name for `train`, and perhaps `val` and `test`. If no meme is in a split yet,
    # `make_splits` will hold it out.
    names: dict[str, str]
    group_column: str | None
    # The stratum of each label, for stratified splits. By default, the label itself.
    strata: Mapping[int | None, Hashable] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # How they differ from the dataset's own. These are logged.

    def warn(self, warning: str) -> "Splits":
        """Log a warning, and keep it for the report."""
        log.warning("%s", warning)
        return replace(self, warnings=(*self.warnings, warning))

    def describe(self) -> dict[str, Any]:
        """The dataset and how it was read, as a run or an ablation records it."""
        dataset = self.dataset
        return {
            "name": dataset.name,
            "place": digest_json(str(dataset.path)),  # Tells apart datasets of one name.
            "manifests": dataset.manifests,
            "splits": self.names,
            **dataset.reading,
            "group_column": self.group_column,
        }

    def content(self, row: int, bare: bool = False) -> str:
        """A digest of a meme's picture and text. `bare` ignores case, spacing and punctuation."""
        meme, image = self.dataset.memes[row], self.hashed.image[row]
        text = bare_text(meme.text) if bare and meme.text else meme.text
        return digest_json([image if isinstance(image, str) else meme.image and meme.id, text])


def choose_splits(
    dataset: Dataset,
    val: str | None,
    test: str | None,
    folds: int | None,
    group_column: str | None,
    root: Path,
) -> Splits:
    """Choose each role's split, and check the flags against the dataset before any long work."""
    if folds is not None and folds < 2:
        raise InputError(f"--folds must be at least 2, not {folds}.")
    if group_column is not None:
        dataset.require_column(group_column, "--group-column")
    names = find_roles(dataset, val, test)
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
    for role in [] if "val" in names else ["val"] if "test" in names or unused else ["test", "val"]:
        names[role] = role if role not in names.values() else f"held_out_{role}"
    in_order: dict[str, str] = {role: names[role] for role in ROLES if role in names}
    return Splits(chosen, HashedMemes.of_dataset(chosen, root), in_order, group_column)


def find_roles(dataset: Dataset, val: str | None, test: str | None) -> dict[str, str]:
    """The dataset's own split for each of the roles `train`, `val` and `test` that it can fill."""
    found: dict[str, str | None] = {"train": _choose(dataset, "train", None)}
    found["val"] = _choose(dataset, "val", val, taken=test)
    found["test"] = _choose(dataset, "test", test, taken=val)
    return {role: name for role, name in found.items() if name is not None}


def for_ablation(splits: Splits, folds: int | None, has_ocr: bool) -> Splits:
    """The splits without what an ablation cannot use.

    Cross-validation needs no test split and no held-out one. A test split without two classes is
    dropped. If a whole split lacks pictures or texts, that modality is removed from every split.
    """
    dataset, names, own = splits.dataset, dict(splits.names), splits.dataset.splits
    labels = {meme.label for meme in dataset.memes if meme.split == names.get("test")} - {None}
    if folds or (names.get("test") in own and len(labels) < 2):
        names = {r: n for r, n in names.items() if r != "test" and (n in own or not folds)}
        dataset = dataset.with_memes(m for m in dataset.memes if m.split in names.values())
    hashed = splits.hashed.of(dataset.memes)
    for part in filter(dataset.has, ("image", "text")):
        if part == "text" and has_ocr and dataset.has("image"):
            break
        keys = zip(dataset.memes, getattr(hashed, part), strict=True)
        if lacking := {*dataset.splits} - {m.split for m, key in keys if isinstance(key, str)}:
            splits = splits.warn(
                f"No meme of {listing(sorted(lacking))} has a usable {part}, so none is read."
            )
            gone: dict[str, Any] = {part: None}
            dataset = dataset.with_memes(replace(meme, **gone) for meme in dataset.memes)
            hashed = hashed.of_stripped(dataset.memes)
    return replace(splits, dataset=dataset, hashed=hashed, names=names)


def with_test_of(dataset: Dataset, other: Dataset, test: str | None) -> Dataset:
    """The dataset, with its test split replaced by that of `other`, or else by all of `other`."""
    require_same_classes([dataset, other])
    tests = [s for s in other.splits if (s == split_name(test) if test else role_of(s) == "test")]
    if test and not tests:
        raise InputError(f"--test: no split {test!r}. {other.path} has {listing(other.splits)}.")
    chosen = [min(tests)] if tests else other.splits
    test_memes = [replace(meme, split="test") for meme in other.memes if meme.split in chosen]
    if len({meme.label for meme in test_memes} - {None}) < 2:
        raise InputError(
            f"{other.path}: {listing(chosen)} lacks labels. Choose another with --test."
        )
    log.info("testing on %d memes of %s: %s", len(test_memes), other.name, listing(chosen))
    return dataset.with_memes(
        [*(m for m in dataset.memes if role_of(m.split) != "test"), *test_memes]
    )


def require_same_classes(datasets: Sequence[Dataset]) -> None:
    first = datasets[0]
    for other in (other for other in datasets if other.classes != first.classes):
        odd = max(first, other, key=lambda dataset: len(dataset.classes))
        raise InputError(
            f"{first.path} has the classes {listing(first.classes)}, and {other.path} has "
            f"{listing(other.classes)}. Each needs the same. To map a dataset's labels to two "
            "classes, name the hateful ones with --hateful, or give in its place a .toml file with "
            f'path = "{odd.path}" and hateful = ["{odd.classes[-1]}"].'
        )


def require_classes(dataset: Dataset, labels: list[int | None]) -> None:
    """Refuse training labels that lack a class."""
    if all(label is None for label in labels):
        raise InputError(
            f"{dataset.path}: no usable training meme has a label. "
            "Fill in the labels, or name their column with --label-column."
        )
    for index, name in enumerate(dataset.classes):
        if index not in labels:
            training = (m for m in dataset.memes if role_of(m.split) == "train" and m.origin)
            first = next((meme for meme in training if meme.label not in (None, index)), None)
            place = first.origin.place if first and first.origin else dataset.path
            raise InputError(
                f"{place}: no usable training meme has the class {name!r}, from here on. "
                "Training needs every class. Label some, or check --hateful and --label-column."
            )


def _choose(dataset: Dataset, role: str, asked: str | None, taken: str | None = None) -> str | None:
    if asked is not None:
        if split_name(asked) not in dataset.splits:
            raise InputError(
                f"--{role}: no split {asked!r}. {dataset.path} has {listing(dataset.splits)}."
            )
        return split_name(asked)
    candidates = [s for s in dataset.splits if role_of(s) == role and s != split_name(taken or "")]
    # The plain name wins; after it, dev_seen comes before dev_unseen.
    return role if role in candidates else min(candidates, default=None)


def make_splits(splits: Splits, groups: Integers, cut_links: Integers) -> Splits:
    """Move about an eighth of the labelled training memes to each split that the dataset lacks.

    In each class, the groups with the lowest content digests are held out. So the choice depends
    on neither a seed nor the row order, and adding or removing a meme hardly changes it.
    """
    dataset, source, memes = splits.dataset, splits.names["train"], list(splits.dataset.memes)
    for target in [name for name in reversed(splits.names.values()) if name not in dataset.splits]:
        rows = [row for row, m in enumerate(memes) if m.split == source and m.label is not None]
        members, strata = defaultdict(list), defaultdict(list)
        for row in sorted(rows, key=splits.content):
            members[groups[row]].append(row)
        for group in members.values():
            labels = (memes[row].label for row in group)
            strata[frozenset(splits.strata.get(label, label) for label in labels)].append(group)
        held: list[int] = []
        for stratum in strata.values():
            room, taken = math.ceil(HELD_OUT_SHARE * sum(map(len, stratum))), list[int]()
            for group in stratum[:-1]:  # Training keeps some of every class.
                taken += group if len(taken) + len(group) <= room else []
            smallest: list[int] = min(stratum[:-1], key=len, default=[])
            held += taken or smallest
        if len({memes[row].label for row in held}) < 2:
            sizes = Counter(label for _, label in {(groups[row], memes[row].label) for row in rows})
            size, scarce = min((sizes[index], name) for index, name in enumerate(dataset.classes))
            raise InputError(
                f"{dataset.path}: {len(rows)} training memes are too few to hold out a {target} "
                f"split. Groups of like memes stay whole, and the class {scarce!r} is left in "
                f"{size} of them. {MORE_GROUPS}"
            )
        linked = np.setdiff1d(rows, drop_linked(np.array(rows), np.array(held), cut_links))
        for row, split in (dict.fromkeys(linked, LEFT_OUT) | dict.fromkeys(held, target)).items():
            memes[row] = replace(memes[row], split=split)
        splits = splits.warn(
            f"The dataset has no {target} split, so {len(held)} of {len(rows)} training memes are "
            "held out as one, stratified and with like memes kept together."
        )
    return replace(splits, dataset=dataset.with_memes(memes))


def find_split_warnings(splits: Splits) -> Iterator[str]:
    """Warnings about the splits: leakage between them, and a validation split of one class."""
    memes, column = splits.dataset.memes, splits.group_column
    marks: dict[str, Callable[[int], str]] = {
        "are exact copies of training ones": splits.content,
        "differ from training ones only in case, spacing or punctuation": partial(
            splits.content, bare=True
        ),
        f"share their {column} with training ones": lambda row: fold(
            (column and (origin := memes[row].origin) and origin.label(column)) or ""
        ),
    }
    training = [row for row, meme in enumerate(memes) if meme.split == splits.names["train"]]
    others = [r for r, m in enumerate(memes) if m.split not in (splits.names["train"], LEFT_OUT)]
    if count := sum(meme.split == LEFT_OUT for meme in memes):
        yield f"Memes that are not trained on, since a copy of each is held out: {count}."
    for what, mark in marks.items():
        seen = {*map(mark, training)} - {""}
        found = {row for row in others if mark(row) in seen}
        for split, count in Counter(memes[row].split for row in sorted(found)).items():
            yield f"{split}: memes that {what}: {count}."
        others = [row for row in others if row not in found]
    val, test = splits.names.get("val"), splits.names.get("test")
    validated = {splits.content(row, bare=True) for row, m in enumerate(memes) if m.split == val}
    tested = (splits.content(row, bare=True) for row in others if memes[row].split == test)
    if count := sum(content in validated for content in tested):
        yield f"{test}: memes that are copies of validation ones: {count}."
    if len({meme.label for meme in memes if meme.split == splits.names.get("val")} - {None}) == 1:
        yield (
            f"{splits.names['val']} has only one class, so early stopping is unsound and no "
            "threshold can be chosen."
        )
