"""Pooling several datasets into one design, without leakage between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.grouping_inputs import find_families
from memefuse.pipeline.evaluation.groups import Groups, drop_linked, find_groups
from memefuse.pipeline.evaluation.splits import LEFT_OUT, require_same_classes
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
    width = max((d.likeness.shape[1] for d in designs if d.likeness is not None), default=0)
    likeness = [
        np.zeros((len(d.rows), width), np.float32) if d.likeness is None else d.likeness
        for d in designs
    ]
    name = joint_name([design.dataset for design in designs])
    pictures = [picture for design in designs for picture in design.pictures]
    used = [*zip(pictures, (memes[row] for row in rows), strict=True)]
    families = find_families(used, "test", options, Path(name))
    texts = (own.text for design in designs for own in design.kin)
    return Design(
        dataset=Dataset(name, Path(name), tuple(memes), designs[0].dataset.classes, {}),
        rows=rows,
        y=np.concatenate([design.y for design in designs]),
        groups=np.concatenate(groups),
        ties=np.zeros((0, len(rows)), int),
        pictures=pictures,
        kin=[*map(families.kin_of, pictures, texts)],
        likeness=np.concatenate(likeness) if width else None,
        known=np.concatenate(known),
        splits={r: r for r in ("train", "val", "test") if any(r in d.splits for d in designs)},
        grouped_by=[*dict.fromkeys(kind for design in designs for kind in design.grouped_by)],
        warnings=[f"{d.dataset.name}: {warning}" for d in designs for warning in d.warnings],
        flaws=[f"{d.dataset.name}: {flaw}" for d in designs for flaw in d.flaws],
        members=members,
    )


def find_links(design: Design, column: str | None) -> tuple[Integers, list[str]]:
    """Ids that duplicates share across datasets, for `drop_linked`, and the grouping's warnings."""
    groups = _group(design, np.arange(len(design.rows)), column)
    return np.vstack([groups.ids, groups.ties]), groups.caveats


def without_shared(design: Design, column: str | None) -> Design:
    """The design of one round, without the test memes that resemble any that its model sees."""
    [rows], (links, caveats) = design.rounds, find_links(design, column)
    target = drop_linked(rows.target, np.concatenate([rows.train, rows.val]), links)
    # A value that is too common to link its memes must not let a duplicate through.
    target = np.intersect1d(target, design.scored[design.leakage.clean])
    memes = list(design.dataset.memes)
    for row in (design.rows[position] for position in np.setdiff1d(design.scored, target)):
        memes[row] = replace(memes[row], split=LEFT_OUT)
    unlabelled = np.setdiff1d(rows.target, design.scored)
    return replace(
        design,
        dataset=design.dataset.with_memes(memes),
        rounds=(replace(rows, target=np.union1d(target, unlabelled)),),
        warnings=[*design.warnings, *(f"Across the datasets: {each}" for each in caveats)],
        flaws=[flaw for flaw in design.flaws if not flaw.startswith("test: ")],
    )


def pool(designs: Sequence[Design], column: str | None, options: Options) -> Design:
    """The design for one model of all the datasets. Each dataset keeps its own splits.

    A meme is left out of training if another dataset holds out a duplicate of it, and out of
    validation if another dataset tests on one. Folds keep duplicates together across the datasets.
    """
    design = concatenate(designs, options)
    found = _group(design, design.known, column)
    groups, ties = design.groups + len(design.rows), np.zeros((len(found.ties), len(design.y)), int)
    groups[design.known], ties[:, design.known] = found.ids, found.ties

    links, caveats = find_links(design, column)
    splits = np.array([meme.split for meme in design.memes])
    alike = f"a like one, or one of the same {column}" if column else "a like one"
    memes, flaws = list(design.dataset.memes), list(design.flaws)
    for name, own in design.members.items():
        others = np.setdiff1d(np.arange(len(splits)), own)
        for role, held_roles in (("train", ["val", "test"]), ("val", ["test"])):
            rows, held = own[splits[own] == role], others[np.isin(splits[others], held_roles)]
            shared = np.setdiff1d(rows, drop_linked(rows, held, links))
            for row in (design.rows[position] for position in shared):
                memes[row] = replace(memes[row], split=LEFT_OUT)
            if len(shared):
                flaws.append(
                    f"{name}: memes left out of {role}, since another dataset holds out "
                    f"{alike}: {len(shared)} of {len(rows)}."
                )
    dataset, warnings = design.dataset.with_memes(memes), [*design.warnings, *caveats]
    return replace(
        design, dataset=dataset, groups=groups, ties=ties, flaws=flaws, warnings=warnings
    )


def _group(design: Design, rows: Integers, column: str | None) -> Groups:
    likeness = None if design.likeness is None else design.likeness[rows]
    memes, kin = [design.memes[row] for row in rows], [design.kin[row] for row in rows]
    return find_groups(memes, kin, likeness, column)
