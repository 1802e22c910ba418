"""Pooling several datasets into one design, without leakage between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, count
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.duplicates import DuplicateIndex, drop_linked
from memefuse.pipeline.evaluation.splits import LEFT_OUT, ROLES, require_same_classes
from memefuse.pipeline.matching import find_families
from memefuse.pipeline.options import Options

MEAN = "mean"  # A reserved dataset name: tables use it for the mean over datasets.
LONGEST_NAME = 60


def as_datasets(given: Dataset | Sequence[Dataset]) -> list[Dataset]:
    """The datasets as a list, checked to have the same classes, and given unique names."""
    datasets = [given] if isinstance(given, Dataset) else list(given)
    if not datasets:
        raise InputError("no dataset was given.")
    if len(datasets) == 1:
        return datasets
    require_same_classes(datasets)
    named, taken = [], {MEAN}
    for place, dataset in enumerate(datasets):
        if any(other.memes == dataset.memes for other in datasets[:place]):
            raise InputError(f"{dataset.path} is given twice, and would count twice.")
        name = next(name for name in _names_for(dataset, datasets) if name.casefold() not in taken)
        taken.add(name.casefold())
        named.append(replace(dataset, name=name))
    return named


def _names_for(dataset: Dataset, datasets: Sequence[Dataset]) -> Iterator[str]:
    # Such as two files named memes.csv.
    if sum(other.name == dataset.name for other in datasets) > 1:
        yield "-".join(filter(None, [dataset.path.parent.name, dataset.name]))
    yield dataset.name
    yield from (f"{dataset.name}-{number}" for number in count(2))


def joint_name(datasets: Sequence[Dataset]) -> str:
    name = "+".join(dataset.name for dataset in datasets)
    return name if len(datasets) == 1 or len(name) <= LONGEST_NAME else f"{len(datasets)}-datasets"


def describe_all(name: str, described: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Merge the datasets' descriptions. A key on which they differ gets the list of its values."""
    values = {key: [each.get(key) for each in described] for key in described[0]}
    shared = {key: own[0] if own.count(own[0]) == len(own) else own for key, own in values.items()}
    return {**shared, "name": name}


def concatenate(designs: Sequence[Design], options: Options) -> Design:
    """Concatenate designs. Ids become DATASET/ID, and each split is renamed to its role."""
    memes, rows, members, groups, known = list[Meme](), list[int](), {}, [], []
    for design in designs:
        name, start = design.dataset.name, len(rows)
        roles = {split: role for role, split in design.splits.items()}
        members[name] = start + np.arange(len(design.rows))
        known.append(start + design.known)
        groups.append(start + np.unique(design.groups, return_inverse=True)[1])
        rows += [len(memes) + row for row in design.rows]
        memes += [
            replace(meme, id=f"{name}/{meme.id}", split=roles.get(meme.split, meme.split))
            for meme in design.dataset.memes
        ]
    name, indices = joint_name([d.dataset for d in designs]), [d.index for d in designs]
    used, pictures = [memes[row] for row in rows], [p for i in indices for p in i.pictures]
    families = find_families([*zip(pictures, used, strict=True)], "test", options, Path(name))
    kin = [*map(families.kin_of, pictures, (own.text for i in indices for own in i.kin))]
    return Design(
        dataset=Dataset(name, Path(name), tuple(memes), designs[0].dataset.classes, {}),
        rows=rows,
        y=np.concatenate([design.y for design in designs]),
        groups=np.concatenate(groups),
        cut_links=np.zeros((0, len(rows)), int),
        index=DuplicateIndex(used, pictures, kin, _join_embeddings(indices)),
        known=np.concatenate(known),
        splits={role: role for role in ROLES if any(role in d.splits for d in designs)},
        grouped_by=[*dict.fromkeys(kind for design in designs for kind in design.grouped_by)],
        warnings=[f"{d.dataset.name}: {each}" for d in designs for each in d.warnings],
        split_warnings=[f"{d.dataset.name}: {each}" for d in designs for each in d.split_warnings],
        input_warnings=tuple(
            f"{d.dataset.name}: {each}" for d in designs for each in d.input_warnings
        ),
        members=members,
    )


def _join_embeddings(indices: Sequence[DuplicateIndex]) -> Floats | None:
    width = max((i.embeddings.shape[1] for i in indices if i.embeddings is not None), default=0)
    embeddings = [
        np.zeros((len(i.memes), width), np.float32) if i.embeddings is None else i.embeddings
        for i in indices
    ]
    return np.concatenate(embeddings) if width else None


def find_overlaps(designs: Sequence[Design]) -> Iterator[str]:
    """A warning for each dataset whose scored memes have exact or near duplicates in another.

    Pictures are not aligned across the datasets, which is slow, so an edited copy may be missed.
    """
    for first, second in combinations(designs, 2):
        a, b = first.index, second.index
        pictures, embeddings = [*a.pictures, *b.pictures], _join_embeddings([a, b])
        index = DuplicateIndex([*a.memes, *b.memes], pictures, [*a.kin, *b.kin], embeddings)
        rows = np.split(np.arange(len(pictures)), [len(first.rows)])
        for own, other, (inside, outside) in ((first, second, rows), (second, first, rows[::-1])):
            leakage = index.leakage([(outside, inside[own.scored])])
            if shared := len(own.scored) - len(leakage.clean):
                yield (
                    f"Scored memes of {own.dataset.name} that have a duplicate in "
                    f"{other.dataset.name}: {shared} of {len(own.scored)}. If they are many, the "
                    "intervals of the mean are too narrow."
                )


def find_links(design: Design, column: str | None) -> tuple[Integers, list[str]]:
    """Ids that duplicates share across datasets, for `drop_linked`, and the grouping's warnings."""
    groups = design.index.groups(np.arange(len(design.rows)), column)
    return np.vstack([groups.ids, groups.cut_links]), groups.warnings


def without_shared(design: Design, links: Integers) -> Design:
    """The design of one round, without the scored memes that resemble any that its model sees."""
    [rows] = design.rounds
    # A value that is too common to link its memes must not let a duplicate through.
    clean = design.scored[design.leakage.clean]
    kept = drop_linked(clean, np.concatenate([rows.train, rows.val]), links)
    shared = np.setdiff1d(design.scored, kept)
    return replace(
        _left_out(design, shared),
        rounds=(replace(rows, target=rows.target[~np.isin(rows.target, shared)]),),
        split_warnings=[each for each in design.split_warnings if not each.startswith("test: ")],
    )


def pool(designs: Sequence[Design], column: str | None, options: Options) -> Design:
    """The design for one model of all the datasets. Each dataset keeps its own splits.

    A meme is left out of training if another dataset holds out a duplicate of it, and out of
    validation if another dataset tests on one. Folds keep duplicates together across the datasets.
    """
    design = concatenate(designs, options)
    links, warnings = find_links(design, column)
    splits = np.array([meme.split for meme in design.memes])
    alike = f"a like one, or one of the same {column}" if column else "a like one"
    for name, own in design.members.items():
        others = np.setdiff1d(np.arange(len(splits)), own)
        for role, held_roles in (("train", ["val", "test"]), ("val", ["test"])):
            rows, held = own[splits[own] == role], others[np.isin(splits[others], held_roles)]
            if len(shared := np.setdiff1d(rows, drop_linked(rows, held, links))):
                design = _left_out(design, shared)
                design.split_warnings.append(
                    f"{name}: memes left out of {role}, since another dataset holds out "
                    f"{alike}: {len(shared)} of {len(rows)}."
                )
    found, groups = design.index.groups(design.known, column), design.groups + len(design.rows)
    groups[design.known] = found.ids[design.known]
    warnings = [*design.warnings, *warnings]
    return replace(design, groups=groups, cut_links=found.cut_links, warnings=warnings)


def _left_out(design: Design, positions: Integers) -> Design:
    memes = list(design.dataset.memes)
    for row in (design.rows[position] for position in positions):
        memes[row] = replace(memes[row], split=LEFT_OUT)
    return replace(design, dataset=design.dataset.with_memes(memes))
