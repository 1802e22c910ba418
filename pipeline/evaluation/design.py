"""The rows that every variant trains on and is scored on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from memefuse.cache import digest_json
from memefuse.classifiers import HeadError
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.folds import grouped_folds, hold_out
from memefuse.classifiers.metrics import Truth
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.placeholders import warn_of_placeholders
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.groups import Groups, find_groups, untied
from memefuse.pipeline.evaluation.likeness import read_likeness
from memefuse.pipeline.evaluation.splits import (
    MORE_GROUPS,
    Splits,
    find_flaws,
    make_splits,
    require_classes,
)
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.stages.extract import CachedFeatures
from memefuse.pipeline.stages.inputs import Keys

UNLABELLED = -1
# Folds do not move with --seed, so that runs with other seeds can be set side by side.
FOLD_SEED = 0
MOST_FOLDS_ADVISED = 10


@dataclass(frozen=True)
class Round:
    """One training. Each part holds positions in the design's `rows`."""

    train: Integers
    val: Integers  # For early stopping, the calibration and the threshold.
    target: Integers


@dataclass(frozen=True)
class Design:
    """`on_split` or `in_folds` gives it its rounds."""

    dataset: Dataset
    rows: list[int]  # The dataset's usable memes. The other arrays have an entry for each.
    y: Integers
    groups: Integers
    ties: Integers  # See `Groups`.
    pictures: list[str | None]  # Digests.
    likeness: Floats | None  # Embeddings of the pictures.
    known: Integers  # What folds divide: the labelled memes outside the dataset's own test split.
    splits: dict[str, str]  # By role.
    grouped_by: list[str]
    warnings: list[str]  # On the grouping.
    flaws: list[str]  # Of the splits, which folds do not share.
    rounds: tuple[Round, ...] = ()
    scored_splits: tuple[str, ...] = ()
    # If it pools several datasets: each one's positions in `rows`, by its name.
    members: Mapping[str, Integers] = field(default_factory=dict)

    def on_split(self, role: str) -> Self:
        """One model, which predicts the split that has this role."""
        train, val, target = (
            np.flatnonzero([meme.split == self.splits[each] for meme in self.memes])
            for each in ("train", "val", role)
        )
        train, val = (part[self.y[part] != UNLABELLED] for part in (train, val))
        if not len(val):
            raise InputError(
                f"{self.dataset.path}: no meme of the split {self.splits['val']} is both labelled "
                "and usable. Mend it, or choose another with --val."
            )
        require_classes(self.dataset, self.y[train].tolist())
        return replace(
            self, rounds=(Round(train, val, target),), scored_splits=(self.splits[role],)
        )

    def in_folds(self, count: int) -> Self:
        """A model for each fold, which holds out a part of the other folds for validation."""
        require_classes(self.dataset, self.y[self.known].tolist())
        if not (rounds := self._fold(count)):
            others = sorted(
                range(2, MOST_FOLDS_ADVISED + 1), key=lambda n: (n > count, abs(n - count))
            )
            sizes = self.truth_of(self.known).groups_per_class(len(self.dataset.classes))
            way = next((f"Use --folds {n}." for n in others if self._fold(n)), None)
            raise InputError(
                f"{self.dataset.path}: cannot make {count} folds that each train on every class. "
                f"Groups of like memes stay whole, and the class "
                f"{self.dataset.classes[sizes.argmin()]!r} is in {sizes.min()} of them. "
                f"{way or MORE_GROUPS}"
            )
        names = dict.fromkeys(self.memes[index].split for index in self.known)
        return replace(self, rounds=rounds, scored_splits=tuple(names))

    def _fold(self, count: int) -> tuple[Round, ...]:
        """Empty if it cannot be done."""
        known, y, groups, rounds = self.known, self.y, self.groups, []
        try:
            for kept, held in grouped_folds(y[known], groups[known], count, FOLD_SEED):
                if set(y[rest := untied(known[kept], known[held], self.ties)]) != set(y[known]):
                    return ()
                train, val = hold_out(y[rest], groups[rest], FOLD_SEED)
                rounds.append(Round(rest[train], rest[val], known[held]))
        except HeadError:
            return ()
        return tuple(rounds)

    def evenly(self, rows: Integers) -> Integers:
        """With each dataset's rows repeated until it has as many as the largest.

        Any head can learn from repeated rows, while few could be given weights.
        """
        parts = [own for each in self.members.values() if len(own := np.intersect1d(rows, each))]
        if len(parts) < 2:
            return rows
        random, most = np.random.default_rng(FOLD_SEED), max(map(len, parts))
        return np.sort(np.concatenate([np.resize(random.permutation(p), most) for p in parts]))

    def scored_by_dataset(self) -> dict[str, Integers]:
        """Which of the scored memes are each pooled dataset's."""
        return {n: np.flatnonzero(np.isin(self.scored, own)) for n, own in self.members.items()}

    def with_ids(self, answers: Iterable[Any]) -> list[tuple[str, Any]]:
        """Each meme of the scored splits with its answer, from the targets'. Else it has None."""
        said = dict(zip((self.rows[index] for index in self.targets), answers, strict=True))
        memes = enumerate(self.dataset.memes)
        return [(m.id, said.get(row)) for row, m in memes if m.split in self.scored_splits]

    def truth_of(self, rows: Integers) -> Truth:
        return Truth(self.y[rows], self.groups[rows], 0 * rows)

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
        return replace(self.truth_of(self.scored), folds=folds[self.labelled])

    @property
    def scored_on(self) -> str:
        """In words."""
        count = len(self.rounds)
        return f"{count} folds" if count > 1 else f"the {self.scored_splits[0]} split"

    @cached_property
    def digest(self) -> str:
        """Of all that a model can depend on, which leaves out the test labels."""
        rounds = [
            [*(a[part].tolist() for part in (r.train, r.val) for a in (self.y, self.groups))]
            + [part.tolist() for part in (r.train, r.val, r.target)]
            for r in self.rounds
        ]
        return digest_json([self.pictures, [meme.text for meme in self.memes], rounds])


def labels_of(dataset: Dataset) -> Integers:
    return np.array([UNLABELLED if meme.label is None else meme.label for meme in dataset.memes])


def group_memes(
    dataset: Dataset,
    names: Mapping[str, str],
    images: Keys,
    likeness: Floats | None,
    column: str | None,
    with_unused: bool = False,
) -> tuple[Groups, Integers]:
    """Every meme's group, and the rows of the labelled training and validation memes.

    `names` has each role's split. Only `with_unused` are the memes grouped that a run neither
    learns from nor tests on. The other arguments are those of `find_groups`.
    """
    y = labels_of(dataset)
    train, val, test = (
        np.flatnonzero([meme.split == names.get(role) for meme in dataset.memes])
        for role in ("train", "val", "test")
    )
    known = np.concatenate([part[y[part] != UNLABELLED] for part in (train, val)])
    unused = [np.setdiff1d(np.arange(len(y)), [*known, *test])] if with_unused else []
    groups, ties = np.zeros(len(y), int), np.zeros((0, len(y)), int)
    kinds, exceptions = list[str](), list[str]()
    # Apart, so that the test memes do not even shape the training ones' groups.
    for number, part in enumerate([known, test, *unused]):
        if not len(part):
            continue
        found = find_groups(
            [dataset.memes[row] for row in part],
            [images[row] for row in part],
            None if likeness is None else likeness[part],
            column,
        )
        groups[part] = found.ids + number * len(y)
        if part is known:
            kinds, ties = found.kinds, np.zeros((len(found.ties), len(y)), int)
            ties[:, known] = found.ties
        exceptions += [
            f"In the test split: {each}" if part is test else each for each in found.exceptions
        ]
    return Groups(groups, kinds, exceptions, ties), known


def make_design(splits: Splits, cached: CachedFeatures, recipe: Recipe, options: Options) -> Design:
    """Group the memes, make the splits that the dataset lacks, and leave out the failed memes.

    Those are grouped too, so that the splits do not depend on which stages a variant reads.
    """
    names, images = splits.names, splits.digests.image
    warn_of_placeholders(splits.dataset.memes, images)
    dataset, likeness, warnings = read_likeness(
        splits.dataset, recipe, options, splits.digests, cached
    )
    found, known = group_memes(dataset, names, images, likeness, splits.group_column)
    y, groups, ties = labels_of(dataset), found.ids, found.ties
    splits = make_splits(replace(splits, dataset=dataset), groups, ties)

    is_usable = (y != UNLABELLED) | [meme.split != names["train"] for meme in dataset.memes]
    is_usable[[*cached.failures]] = False
    rows, position = np.flatnonzero(is_usable), np.cumsum(is_usable) - 1
    return Design(
        dataset=splits.dataset,
        rows=rows.tolist(),
        y=y[rows],
        groups=groups[rows],
        ties=ties[:, rows],
        pictures=[digest if isinstance(digest := images[row], str) else None for row in rows],
        likeness=None if likeness is None else likeness[rows],
        known=position[known[is_usable[known]]],
        splits=names,
        grouped_by=found.kinds,
        warnings=[*warnings, *found.exceptions],
        flaws=list(find_flaws(splits)),
    )
