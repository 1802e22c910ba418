"""`train`: from a dataset to a run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers import Head, Validation, Vectors, take
from memefuse.classifiers.base import mean_of_seeds
from memefuse.classifiers.blocks import RAW_TEXT, Floats, Integers
from memefuse.classifiers.metrics import auroc, choose_threshold, score
from memefuse.classifiers.validation import cross_validate
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Recipe, read_recipe
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.training.groups import LIKENESS, find_groups
from memefuse.pipeline.training.inputs import choose_features, equip, fail_textless, read_blocks
from memefuse.pipeline.training.run_folder import Predictions, check_out, new_folder, write_run
from memefuse.pipeline.training.splits import choose_splits, require_classes
from memefuse.pipeline.workers import progress_bar


@dataclass(frozen=True)
class Run:
    folder: Path
    metrics: dict[str, Any]  # What `metrics.json` holds.


@as_input_errors()
def train(
    dataset: Dataset,
    head: str = "mlp",
    features: Sequence[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    fusion: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    val: str | None = None,
    test: str | None = None,
    out: str | Path | None = None,
    options: Options | None = None,
) -> Run:
    """Train a head, extracting what the cache lacks, and write a run folder."""
    options = options or Options()
    recipe = read_recipe(options.recipe, options.detector)
    flags = {"fusion": fusion, "seed": seed, "seeds": seeds}
    model = recipe.head_with(head, settings or {}, flags)
    if folds is not None and folds < 2:
        raise InputError(f"--folds must be at least 2, not {folds}.")
    folder = expand(out).absolute() if out else None
    check_out(folder or Path("runs"))
    names = choose_features(model, dataset, recipe, features)
    dataset, digests, splits = choose_splits(dataset, val, test, cache_root(options.cache))
    backbones = equip(model, recipe, names, options)
    model.check([str(feature) for feature in recipe.select(names or [])])
    cached = _fill_cache(model, dataset, recipe, names, options, digests)

    threshold, cv = _fit(model, dataset, cached, splits, folds, digests)

    # Only now, with the model and its threshold fixed, is the test split read.
    metrics: dict[str, Any] = {
        "dataset": dataset.name,
        "head": head,
        "features": [*([RAW_TEXT] if model.reads_text else []), *map(str, cached.features)],
        "classes": list(dataset.classes),
        "threshold": threshold,
    }
    predictions = {}
    for role, split in splits.items():
        metrics[role] = _count(dataset, cached, split)
        if role != "train":
            scores, predictions[split] = _evaluate(model, threshold, dataset, cached, split)
            metrics[role] |= scores
    if cv:
        metrics["cv"] = cv
    folder = folder or new_folder(f"{dataset.name}-{head}")
    record = {
        "memefuse": version("memefuse"),
        **{name: metrics[name] for name in ("head", "features", "classes", "threshold")},
        "stages": {name: stage.record() for name, stage in cached.stages.items()},
        **({"started_from": backbones} if backbones else {}),
        "dataset": {"name": dataset.name, "manifests": dataset.manifests, "splits": splits},
    }
    write_run(folder, model, record, metrics, predictions)
    return Run(folder, metrics)


def _fill_cache(
    head: Head,
    dataset: Dataset,
    recipe: Recipe,
    names: Sequence[str] | None,
    options: Options,
    digests: Digests,
) -> CachedFeatures:
    if not head.reads_text:
        return fill_cache(dataset, recipe, names, options, digests=digests)
    cached = CachedFeatures([], {}, {}, {}, {})
    if names:
        cached = fill_cache(dataset, recipe, names, options, digests=digests)
    fail_textless(cached, dataset, digests)
    return cached


def _fit(
    model: Head,
    dataset: Dataset,
    cached: CachedFeatures,
    splits: dict[str, str],
    folds: int | None,
    digests: Digests,
) -> tuple[float | None, dict[str, Any] | None]:
    """Fit the model on training and validation rows. Returns its threshold and `cv` metrics."""
    training, validation = (_scorable(dataset, cached, splits[role]) for role in ("train", "val"))
    require_classes(dataset, [dataset.memes[row].label for row in training])
    if not validation:
        raise InputError(
            f"{dataset.path}: no meme of the split {splits['val']} is both labelled and usable. "
            "Mend it, or choose another with --val."
        )
    rows = training + validation
    inputs, y = read_blocks(model, dataset, cached, rows), _labels(dataset, rows)
    likeness = inputs.get(str(LIKENESS))
    groups = find_groups(
        [dataset.memes[row] for row in rows],
        [digests.image[row] for row in rows],
        likeness.values if isinstance(likeness, Vectors) else None,
    )
    cv = None
    if folds:
        groups.warn()
        each_fold = cross_validate(model, inputs, y, groups.ids, folds)
        scores = list(progress_bar("cross-validation", folds, "fold", iterable=each_fold))
        cv = {
            "auroc": float(np.mean(scores)),
            "auroc_folds": scores,
            "folds": folds,
            "used": len(rows),
            "groups": len(np.unique(groups.ids)),
            "grouped_by": groups.kinds,
        }
    kept, held = np.split(np.arange(len(rows)), [len(training)])
    held_out = Validation(take(inputs, held), y[held])
    model.fit(take(inputs, kept), y[kept], held_out, groups.ids[kept])
    return choose_threshold(held_out.y, model.predict_proba(held_out.inputs)), cv


def _evaluate(
    model: Head, threshold: float | None, dataset: Dataset, cached: CachedFeatures, split: str
) -> tuple[dict[str, Any], Predictions]:
    """A split's metrics, and the predictions that they come from."""
    members = [row for row, meme in enumerate(dataset.memes) if meme.split == split]
    usable = [row for row in members if row not in cached.failures]
    proba: dict[int, Floats] = {}
    scores: dict[str, Any] = {}
    if usable:
        seeds = model.predict_seeds(read_blocks(model, dataset, cached, usable))
        proba = dict(zip(usable, mean_of_seeds(seeds), strict=True))
        if rows := _scorable(dataset, cached, split):
            y, labelled = _labels(dataset, rows), np.isin(usable, rows)
            scores = score(y, np.array([proba[row] for row in rows]), threshold)
            scores["auroc_seeds"] = [auroc(y, p[labelled]) for p in seeds]
    return scores, [(dataset.memes[row].id, proba.get(row)) for row in members]


def _count(dataset: Dataset, cached: CachedFeatures, split: str) -> dict[str, Any]:
    """How many of a split's memes count, and why the others are left out."""
    members = {row: meme for row, meme in enumerate(dataset.memes) if meme.split == split}
    failures = [
        {"id": meme.id, "reason": cached.failures[row]}
        for row, meme in members.items()
        if row in cached.failures
    ]
    used = len(_scorable(dataset, cached, split))
    return {
        "split": split,
        "memes": len(members),
        "used": used,
        "left_out": len(members) - used,
        "failed": len(failures),
        "unlabelled": len(members) - used - len(failures),
        "failures": failures,
    }


def _scorable(dataset: Dataset, cached: CachedFeatures, split: str) -> list[int]:
    return [
        row
        for row, meme in enumerate(dataset.memes)
        if meme.split == split and meme.label is not None and row not in cached.failures
    ]


def _labels(dataset: Dataset, rows: Sequence[int]) -> Integers:
    return np.array([dataset.memes[row].label for row in rows])
