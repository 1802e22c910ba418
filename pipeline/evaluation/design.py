"""The experimental design: the training, validation and scored rows that all variants share."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from memefuse.cache import digest_json
from memefuse.classifiers import HeadError
from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.folds import grouped_folds, hold_out
from memefuse.classifiers.metrics import GroundTruth
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.damage import summarise_damage, warn_of_placeholders
from memefuse.pipeline.data.dataset import given_text
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.duplicates import DuplicateIndex, Leakage, drop_linked
from memefuse.pipeline.evaluation.splits import (
    MORE_GROUPS,
    ROLES,
    Splits,
    find_split_warnings,
    make_splits,
    require_classes,
)
from memefuse.pipeline.matching import find_families
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import Feature, Recipe
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.fill import fill_cache, read_texts

log = logging.getLogger(__name__)

UNLABELLED = -1
# The folds do not depend on --seed, so that runs with different seeds are comparable.
FOLD_SEED = 0
MOST_FOLDS_ADVISED = 10

IMAGE_EMBEDDING = Feature("image", "embedding")  # Its cosine similarity finds look-alikes.


@dataclass(frozen=True)
class Round:
    """One train/validation/test partition, such as a fold. Each part indexes `Design.rows`."""

    train: Integers
    val: Integers  # For early stopping, the calibration and the threshold.
    target: Integers  # The held-out rows that the model predicts.


@dataclass(frozen=True)
class Design:
    """A dataset's usable memes, with labels and groups. `on_split` or `in_folds` adds `rounds`."""

    dataset: Dataset
    rows: list[int]  # Indices of the usable memes. The arrays below have an entry for each.
    y: Integers
    groups: Integers
    cut_links: Integers  # Between duplicates that lie in different groups. See `Groups`.
    index: DuplicateIndex
    # What folds divide: labelled rows outside the dataset's own test split.
    known: Integers
    splits: dict[str, str]  # The name of the split for each role: train, val and test.
    grouped_by: list[str]
    warnings: list[str]  # About the grouping.
    split_warnings: list[str]  # About the fixed splits, so not for cross-validation.
    # About the memes, the stages and the splits that were made. These were logged as they arose,
    # and are kept for the record, in words that name no meme.
    input_warnings: tuple[str, ...] = ()
    rounds: tuple[Round, ...] = ()
    scored_splits: tuple[str, ...] = ()
    # With several pooled datasets: each one's positions in `rows`, by its name.
    members: Mapping[str, Integers] = field(default_factory=dict)

    def on_split(self, role: str) -> Self:
        """The design with one round, which predicts the split that has this role."""
        target = np.flatnonzero([meme.split == self.splits[role] for meme in self.memes])
        (train, val), warnings = self._train_and_val, [*self.split_warnings]
        if any(self.memes[row].split != self.splits["val"] for row in val):
            warnings.append(
                f"Too few memes of {self.splits['val']} are unlike the training memes, so some of "
                "those validate instead."
            )
        rounds, scored = (Round(train, val, target),), (self.splits[role],)
        return replace(self, rounds=rounds, scored_splits=scored, split_warnings=warnings)

    @cached_property
    def _train_and_val(self) -> tuple[Integers, Integers]:
        """The rows of those splits. A duplicate of a training meme is no use for validation."""
        train, val = (
            np.flatnonzero(
                [m.split == self.splits[role] and m.label is not None for m in self.memes]
            )
            for role in ("train", "val")
        )
        if not len(val):
            raise InputError(
                f"{self.dataset.path}: no meme of the split {self.splits['val']} is both labelled "
                "and usable. Mend it, or choose another with --val."
            )
        require_classes(self.dataset, self.y[train].tolist())
        clean = val[self.index.leakage([(train, val)]).clean]
        if len({*self.y[clean]}) >= min(2, len({*self.y[val]})):
            return train, clean
        return self.hold_out(train)

    def hold_out(self, rows: Integers) -> tuple[Integers, Integers]:
        """Divide these rows into training and validation ones."""
        kept, held = hold_out(self.y[rows], self.groups[rows], FOLD_SEED)
        return rows[kept], rows[held]

    @cached_property
    def leakage(self) -> Leakage:
        """Which scored memes duplicate other ones that their model trained or validated on."""
        rounds = []
        for each in self.rounds:
            scored = each.target[self.y[each.target] != UNLABELLED]
            rounds.append((np.setdiff1d(np.concatenate([each.train, each.val]), scored), scored))
        return self.index.leakage(rounds)

    def in_folds(self, count: int) -> Self:
        """The design with a round per fold. Each holds out some training rows for validation."""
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
        """The rounds of `count` grouped folds. Empty unless each can train on every class."""
        known, y, groups, rounds = self.known, self.y, self.groups, []
        try:
            for kept, held in grouped_folds(y[known], groups[known], count, FOLD_SEED):
                rest = drop_linked(known[kept], known[held], self.cut_links)
                if set(y[rest]) != set(y[known]):
                    return ()
                rounds.append(Round(*self.hold_out(rest), known[held]))
        except HeadError:
            return ()
        return tuple(rounds)

    def oversample(self, rows: Integers) -> Integers:
        """The rows, with each pooled dataset's repeated until it has as many as the largest.

        Every head can train on repeated rows, while few accept sample weights.
        """
        parts = [own for each in self.members.values() if len(own := np.intersect1d(rows, each))]
        if len(parts) < 2:
            return rows
        random, most = np.random.default_rng(FOLD_SEED), max(map(len, parts))
        return np.sort(np.concatenate([np.resize(random.permutation(p), most) for p in parts]))

    def scored_by_dataset(self) -> dict[str, Integers]:
        """Each pooled dataset's positions among the scored memes."""
        return {n: np.flatnonzero(np.isin(self.scored, own)) for n, own in self.members.items()}

    def with_ids(self, answers: Iterable[Any]) -> list[tuple[str, Any]]:
        """Pair the id of each meme in the scored splits with its answer, or with None.

        `answers` has one item per target. A meme that failed is not a target, and so gets None.
        """
        said = dict(zip((self.rows[index] for index in self.targets), answers, strict=True))
        memes = enumerate(self.dataset.memes)
        return [(m.id, said.get(row)) for row, m in memes if m.split in self.scored_splits]

    def truth_of(self, rows: Integers) -> GroundTruth:
        return GroundTruth(self.y[rows], self.groups[rows], 0 * rows)

    @cached_property
    def memes(self) -> list[Meme]:
        return [self.dataset.memes[row] for row in self.rows]

    @cached_property
    def targets(self) -> Integers:
        """The rows that are predicted, concatenated over the rounds."""
        return np.concatenate([each.target for each in self.rounds])

    @cached_property
    def labelled(self) -> Integers:
        """The positions in `targets` that have a label, and so can be scored."""
        return np.flatnonzero(self.y[self.targets] != UNLABELLED)

    @cached_property
    def scored(self) -> Integers:
        """The rows that metrics are computed on: the targets that have a label."""
        return self.targets[self.labelled]

    @cached_property
    def truth(self) -> GroundTruth:
        """The label, group and fold of each scored row."""
        folds = np.repeat(range(len(self.rounds)), [len(each.target) for each in self.rounds])
        return replace(self.truth_of(self.scored), folds=folds[self.labelled])

    @property
    def scored_on(self) -> str:
        """What is scored, in words: "5 folds" or "the test split"."""
        count = len(self.rounds)
        return f"{count} folds" if count > 1 else f"the {self.scored_splits[0]} split"

    @cached_property
    def digest(self) -> str:
        """A digest of all in the design that can affect a model. Test labels are not in it."""
        rounds = [
            [*(a[part].tolist() for part in (r.train, r.val) for a in (self.y, self.groups))]
            + [part.tolist() for part in (r.train, r.val, r.target)]
            for r in self.rounds
        ]
        texts = [[meme.text, meme.post] if meme.post else meme.text for meme in self.memes]
        return digest_json([self.index.pictures, texts, rounds])


def labels_of(dataset: Dataset) -> Integers:
    return np.array([UNLABELLED if meme.label is None else meme.label for meme in dataset.memes])


def group_memes(
    splits: Splits,
    extracted: Extraction,
    recipe: Recipe,
    options: Options,
    with_unused: bool = False,
) -> Design:
    """A design of all the memes, with OCR's texts, in which no split has been held out yet.

    Memes that a run neither trains nor tests on are grouped only if `with_unused` is set.
    """
    dataset, index, warnings = read_index(splits, extracted, recipe, options)
    names, y = splits.names, labels_of(dataset)
    train, val, test = (
        np.flatnonzero([meme.split == names.get(role) for meme in dataset.memes]) for role in ROLES
    )
    known = np.concatenate([part[y[part] != UNLABELLED] for part in (train, val)])
    unused = [np.setdiff1d(np.arange(len(y)), [*known, *test])] if with_unused else []
    groups, links, kinds = np.zeros(len(y), int), np.zeros((0, len(y)), int), list[str]()
    # Each part is grouped separately, so that test memes cannot affect the training groups.
    for number, part in enumerate([known, test, *unused]):
        if len(part):
            found = index.groups(part, splits.group_column)
            groups[part] = found.ids[part] + number * len(y)
            warnings += ["In the test split: " * (part is test) + each for each in found.warnings]
            if part is known:
                links, kinds = found.cut_links, found.kinds
    rows = [*range(len(y))]
    return Design(dataset, rows, y, groups, links, index, known, names, kinds, warnings, [])


def make_design(splits: Splits, extracted: Extraction, recipe: Recipe, options: Options) -> Design:
    """Group the memes, make the splits that the dataset lacks, and leave out the failed memes.

    Failed memes are grouped too, so that the splits do not depend on which stages a variant reads.
    """
    memes = splits.dataset.memes
    damage = [*summarise_damage(memes), *warn_of_placeholders(memes, splits.hashed.image)]
    whole = group_memes(splits, extracted, recipe, options)
    splits = make_splits(replace(splits, dataset=whole.dataset), whole.groups, whole.cut_links)
    is_usable = (whole.y != UNLABELLED) | [m.split != splits.names["train"] for m in whole.memes]
    is_usable[[*extracted.failures]] = False
    rows, position = np.flatnonzero(is_usable), np.cumsum(is_usable) - 1
    return replace(
        whole,
        dataset=splits.dataset,
        rows=rows.tolist(),
        y=whole.y[rows],
        groups=whole.groups[rows],
        cut_links=whole.cut_links[:, rows],
        index=whole.index.take(rows),
        known=position[whole.known[is_usable[whole.known]]],
        split_warnings=list(find_split_warnings(splits)),
        input_warnings=(*damage, *_find_stage_warnings(extracted), *splits.warnings),
    )


def _find_stage_warnings(extracted: Extraction) -> Iterator[str]:
    """The extractors' own warnings, such as of a language that a model does not know."""
    outputs = {
        each.stage.name: each for each in (extracted.ocr, *extracted.outputs.values()) if each
    }
    for name, output in outputs.items():
        if not (stage := output.stage).weights_absent:
            found = [
                stage.extractor.warning_for_sources(stage.source_signatures),
                stage.extractor.warning_for_outputs(output.read_all),
            ]
            yield from (f"{name}: {warning}" for warning in found if warning)


def read_index(
    splits: Splits, extracted: Extraction, recipe: Recipe, options: Options
) -> tuple[Dataset, DuplicateIndex, list[str]]:
    """The dataset with OCR's texts, its index, and a warning for each input that is missing.

    The inputs are read whichever features a variant uses, so that all get the same groups.
    """
    dataset, hashed, lacking = extracted.with_texts(splits.dataset), splits.hashed, {}
    given = [*zip(hashed.pictures, splits.dataset.memes, strict=True)]
    families = find_families(given, splits.names.get("test"), options, dataset.path)
    kin = [families.kin_of(picture, given_text(meme)) for picture, meme in given]
    if recipe.ocr and not extracted.ocr and any(m.text is None and m.image for m in dataset.memes):
        log.info("reading the pictures' texts, to keep copies together. --ocr none skips that.")
        try:
            dataset = read_texts(dataset, recipe, options)
        except InputError as error:
            lacking["the text on their pictures"] = str(error)
    (name, column), embeddings = IMAGE_EMBEDDING, None
    if dataset.has("image"):
        reason = f"the recipe has no stage {name} with an embedding."
        if name in recipe.stages and column in recipe.stages[name].extractor.vectors:
            if name not in (*extracted.outputs, *extracted.unavailable):
                log.info("reading the stage %s, to keep look-alikes together", name)
                names = [str(IMAGE_EMBEDDING)]
                extracted = fill_cache(
                    dataset, recipe, names, options, hashed, keep_going=True, one_view=True
                )
            reason = extracted.unavailable.get(name, "")
        if reason:
            lacking["look-alike pictures"] = reason
        else:  # An unreadable picture gets zeros, which are similar to no other embedding.
            keys = extracted.outputs[name].keys[: extracted.count]
            rows = [row for row, key in enumerate(keys) if isinstance(key, str)]
            values = np.asarray(extracted.read(IMAGE_EMBEDDING, rows))
            embeddings = np.zeros((len(dataset.memes), values.shape[1]), values.dtype)
            embeddings[rows] = values
    template = "Memes are not grouped by {}, so the scores may be too high. The cause: {}"
    index = DuplicateIndex(dataset.memes, hashed.pictures, kin, embeddings)
    return dataset, index, [template.format(*pair) for pair in lacking.items()]
