"""The rows that every variant trains on and is scored on."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.cache import digest_json
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.folds import grouped_folds, hold_out
from memefuse.classifiers.statistics import Truth
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.layout import role_of, split_name
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.stages.extract import CachedFeatures
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.training.groups import LIKENESS, find_groups
from memefuse.pipeline.training.splits import choose_splits, require_classes

log = logging.getLogger(__name__)

UNLABELLED = -1
# Folds do not move with --seed, so that runs with other seeds can be set side by side.
FOLD_SEED = 0


@dataclass(frozen=True)
class Round:
    """One training. Each part holds positions in the design's `rows`."""

    train: Integers
    val: Integers  # For early stopping and the threshold.
    target: Integers


@dataclass(frozen=True)
class Design:
    dataset: Dataset
    rows: list[int]  # The dataset's usable memes. The other arrays have an entry for each.
    y: Integers
    groups: Integers
    pictures: list[str | None]  # Digests.
    likeness: Floats | None  # Embeddings of the pictures.
    rounds: list[Round]
    scored_splits: list[str]

    @cached_property
    def memes(self) -> list[Meme]:
        return [self.dataset.memes[row] for row in self.rows]

    @cached_property
    def targets(self) -> Integers:
        """What is predicted, round after round."""
        return np.concatenate([each.target for each in self.rounds])

    @cached_property
    def labelled(self) -> Integers:
        """Which of the targets are scored."""
        return np.flatnonzero(self.y[self.targets] != UNLABELLED)

    @cached_property
    def scored(self) -> Integers:
        return self.targets[self.labelled]

    @cached_property
    def truth(self) -> Truth:
        folds = np.repeat(range(len(self.rounds)), [len(each.target) for each in self.rounds])
        return Truth(self.y[self.scored], self.groups[self.scored], folds[self.labelled])

    @cached_property
    def digest(self) -> str:
        """Of all that a model can depend on, which leaves out the test labels."""
        rounds = [
            [*(a[part].tolist() for part in (r.train, r.val) for a in (self.y, self.groups))]
            + [part.tolist() for part in (r.train, r.val, r.target)]
            for r in self.rounds
        ]
        return digest_json([self.pictures, [meme.text for meme in self.memes], rounds])


def choose_memes(
    dataset: Dataset,
    other: Dataset | None,
    folds: int | None,
    val: str | None,
    test: str | None,
    root: Path,
    has_ocr: bool = False,
) -> tuple[Dataset, Digests, dict[str, str]]:
    """As `choose_splits`, but with no test split for folds, or with another dataset's."""
    if folds is not None and (folds < 2 or other):
        raise InputError("--folds must be at least 2, and cannot go with --test-on.")
    if other:
        dataset, test = _with_test_of(dataset, other, test), "test"
    dataset, digests, splits = choose_splits(dataset, val, test, root, makes_test=not folds)
    labels = {meme.label for meme in dataset.memes if meme.split == splits.get("test")} - {None}
    if folds or len(labels) < 2:
        if not folds:
            log.warning(
                "there is no test split with two classes, so scores are on %s, which also stops "
                "the training. --folds 5 gives scores that are not optimistic.",
                splits["val"],
            )
        splits.pop("test", None)
        dataset = dataset.with_memes(m for m in dataset.memes if m.split in splits.values())
        digests = Digests(dataset, root)
    for part in filter(dataset.has, ("image", "text")):
        if part == "text" and has_ocr and dataset.has("image"):
            break
        keys = zip(dataset.memes, getattr(digests, part), strict=True)
        if lacking := {*splits.values()} - {m.split for m, key in keys if isinstance(key, str)}:
            log.warning(
                "no meme of %s has a usable %s, so none is read", listing(sorted(lacking)), part
            )
            gone: dict[str, Any] = {part: None}
            dataset = dataset.with_memes(replace(meme, **gone) for meme in dataset.memes)
            digests = Digests(dataset, root)
    return dataset, digests, splits


def make_design(
    dataset: Dataset,
    digests: Digests,
    splits: dict[str, str],
    cached: CachedFeatures,
    folds: int | None,
) -> Design:
    """A meme that failed for one variant is left out for all, so that they can be paired."""
    usable = [
        (row, meme)
        for row, meme in enumerate(dataset.memes)
        if row not in cached.failures
        and (meme.label is not None or meme.split == splits.get("test"))
    ]
    rows, memes = [row for row, _ in usable], [meme for _, meme in usable]
    y = np.array([UNLABELLED if meme.label is None else meme.label for meme in memes])
    train, val, test = (
        np.flatnonzero([meme.split == splits.get(role) for meme in memes])
        for role in ("train", "val", "test")
    )
    require_classes(dataset, y[train].tolist())
    stage = cached.stages.get(LIKENESS.stage)
    has_likeness = (
        stage and stage.name in cached.results and LIKENESS.column in stage.extractor.vectors
    )
    likeness = np.asarray(cached.read(LIKENESS, rows)) if has_likeness else None
    # Apart, so that the test memes do not even shape the training ones' groups.
    groups, known = np.zeros(len(rows), int), np.concatenate([train, val])
    for part in filter(len, (known, test)):
        found = find_groups(
            [memes[index] for index in part],
            [digests.image[rows[index]] for index in part],
            None if likeness is None else likeness[part],
        )
        if part is test or folds:
            found.warn()
        groups[part] = found.ids + (len(rows) if part is test else 0)
    rounds = [Round(train, val, test if "test" in splits else val)]
    scored = [splits.get("test", splits["val"])]
    if folds:
        rounds, scored = _folds(known, y, groups, folds), [splits["train"], splits["val"]]
    for name, part in ((splits["val"], rounds[0].val), (scored[0], rounds[0].target)):
        if len(set(y[part]) - {UNLABELLED}) < 2:
            raise InputError(
                f"{dataset.path}: the split {name} needs usable memes of two classes. "
                "Mend it, or choose another with --val or --test."
            )
    pictures = [digest if isinstance(digest := digests.image[row], str) else None for row in rows]
    return Design(dataset, rows, y, groups, pictures, likeness, rounds, scored)


def _folds(known: Integers, y: Integers, groups: Integers, count: int) -> list[Round]:
    rounds = []
    for kept, held in grouped_folds(y[known], groups[known], count, FOLD_SEED):
        rest = known[kept]
        train, val = hold_out(y[rest], groups[rest], FOLD_SEED)
        rounds.append(Round(rest[train], rest[val], known[held]))
    return rounds


def _with_test_of(dataset: Dataset, other: Dataset, test: str | None) -> Dataset:
    """The other's test split, or all of it if it has none, in place of the dataset's own."""
    if other.classes != dataset.classes:
        raise InputError(
            f"{dataset.path} has the classes {listing(dataset.classes)}, and {other.path} has "
            f"{listing(other.classes)}. --test-on needs the same in both."
        )
    tests = [s for s in other.splits if (s == split_name(test) if test else role_of(s) == "test")]
    if test and not tests:
        raise InputError(f"--test: no split {test!r}. {other.path} has {listing(other.splits)}.")
    chosen = [min(tests)] if tests else other.splits
    theirs = [replace(meme, split="test") for meme in other.memes if meme.split in chosen]
    if len({meme.label for meme in theirs} - {None}) < 2:
        raise InputError(
            f"{other.path}: {listing(chosen)} lacks labels. Choose another with --test."
        )
    log.info("testing on %d memes of %s: %s", len(theirs), other.name, listing(chosen))
    return dataset.with_memes([*(m for m in dataset.memes if role_of(m.split) != "test"), *theirs])
