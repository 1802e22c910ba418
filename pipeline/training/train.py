"""`train`: from a dataset to a run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from memefuse.classifiers import Head, HeadError, Validation, Vectors, take
from memefuse.classifiers.blocks import RAW_TEXT, Floats, Integers
from memefuse.classifiers.calibration import calibrate, calibrate_threshold
from memefuse.classifiers.metrics import auroc, brier, choose_threshold, score
from memefuse.classifiers.thresholds import Wish
from memefuse.classifiers.validation import cross_validate
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.recipe import OCR
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.training.groups import LIKENESS, find_groups
from memefuse.pipeline.training.inputs import (
    SECOND_LABEL,
    choose_features,
    equip,
    read_blocks,
    second_labels,
)
from memefuse.pipeline.training.reference import Reference
from memefuse.pipeline.training.run_folder import (
    REFERENCE_FILE,
    VALIDATION_FILE,
    Predictions,
    check_out,
    new_folder,
    write_run,
)
from memefuse.pipeline.training.splits import choose_splits, require_classes
from memefuse.pipeline.training.stage_records import copy_models
from memefuse.pipeline.workers import progress_bar


@dataclass(frozen=True)
class Run:
    folder: Path
    metrics: dict[str, Any]  # What `metrics.json` holds.


@dataclass(frozen=True)
class _Fitted:
    held_out: tuple[Integers, Floats]  # The validation labels, and their calibrated probabilities.
    threshold: float | None
    reference: Reference
    cv: dict[str, Any] | None


@as_input_errors()
def train(
    dataset: Dataset,
    head: str | None = None,
    features: Sequence[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    fusion: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    val: str | None = None,
    test: str | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    threshold: float | None = None,
    out: str | Path | None = None,
    options: Options | None = None,
) -> Run:
    """Train a head, or the recipe's, extracting what the cache lacks, and write a run folder."""
    options = options or Options()
    recipe = recipe_for(dataset, options)
    flags = {"fusion": fusion, "seed": seed, "seeds": seeds}
    head = recipe.default_head if head is None else head
    model = recipe.head_with(head, settings or {}, flags)
    if folds is not None and folds < 2:
        raise InputError(f"--folds must be at least 2, not {folds}.")
    wish = Wish(threshold, min_precision, min_recall)
    wish.check(len(dataset.classes))
    folder = expand(out).absolute() if out else None
    check_out(folder or Path("runs"))
    names = choose_features(model, dataset, recipe, features)
    dataset, digests, splits = choose_splits(dataset, val, test, cache_root(options.cache))
    backbones = equip(model, recipe, names, options)
    model.check([str(feature) for feature in recipe.select(names or [])])
    cached = fill_cache(dataset, recipe, names, options, digests=digests, raw_text=model.reads_text)
    dataset = cached.with_texts(dataset)

    fitted = _fit(model, dataset, cached, splits, folds, digests)
    try:
        threshold, unmet = wish.grant(*fitted.held_out) if wish.flags else fitted.threshold, None
    except HeadError as error:  # Told at the end, so that the training is not lost.
        threshold, unmet, wish = fitted.threshold, error, Wish()

    # Only now, with the model and its threshold fixed, is the test split read.
    metrics: dict[str, Any] = {
        "dataset": dataset.name,
        "head": head,
        "features": [*([RAW_TEXT] if model.gets_text else []), *map(str, cached.features)],
        "classes": list(dataset.classes),
        "threshold": threshold,
        "threshold_by": wish.flags[0] if wish.flags else None,
        "calibration": model.calibration,
    }
    predictions = {}
    for role, split in splits.items():
        metrics[role] = _count(dataset, cached, split)
        if role != "train":
            scores, predictions[split] = _evaluate(model, threshold, dataset, cached, split)
            metrics[role] |= scores
    if model.choices:
        metrics["choices"] = model.choices
    if fitted.cv:
        metrics["cv"] = fitted.cv
    folder = folder or new_folder(f"{dataset.name}-{head}")
    record = {
        "memefuse": version("memefuse"),
        **{name: metrics[name] for name in ("head", "features", "classes", "threshold")},
        "stages": {name: stage.record() for name, stage in cached.stages.items()},
        "ocr": _record_ocr(dataset, recipe, cached),
        **({"started_from": backbones} if backbones else {}),
        "dataset": {"name": dataset.name, "manifests": dataset.manifests, "splits": splits},
    }

    def add_files(draft: Path) -> None:
        y, proba = fitted.held_out
        (draft / VALIDATION_FILE).write_bytes(save({"y": y, "proba": proba}))
        fitted.reference.save(draft / REFERENCE_FILE)
        copy_models(cached.stages, draft)

    write_run(folder, model, record, metrics, predictions, add_files)
    if unmet:
        raise InputError(f"{unmet} The run is saved in {folder}, with the default threshold.")
    return Run(folder, metrics)


def _record_ocr(dataset: Dataset, recipe: Recipe, cached: CachedFeatures) -> dict[str, Any]:
    """The engine that `predict` will use, whether or not training needed it."""
    engine = recipe.ocr or recipe_for(dataset, Options()).stages[OCR]
    return {
        "extractor": engine.kind,
        "settings": engine.extractor.model_dump(exclude_none=True),
        "weights": cached.ocr and cached.ocr.stages[OCR].signature["weights"],
    }


def _fit(
    model: Head,
    dataset: Dataset,
    cached: CachedFeatures,
    splits: dict[str, str],
    folds: int | None,
    digests: Digests,
) -> _Fitted:
    """Fit and calibrate the model, on training and validation rows alone."""
    training, validation = (_scorable(dataset, cached, splits[role]) for role in ("train", "val"))
    require_classes(dataset, [dataset.memes[row].label for row in training])
    if not validation:
        raise InputError(
            f"{dataset.path}: no meme of the split {splits['val']} is both labelled and usable. "
            "Mend it, or choose another with --val."
        )
    rows = training + validation
    inputs, y = read_blocks(model, dataset, cached, rows), _labels(dataset, rows)
    if column := model.second_label():
        inputs = {**inputs, SECOND_LABEL: second_labels(dataset, column, rows, set(rows))}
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
    model.fit_rows(inputs, y, groups.ids, kept, held)
    taught, held_out = take(inputs, kept), Validation(take(inputs, held), y[held])
    raw = model.predict_proba(held_out.inputs)
    calibration = model.calibrate(held_out.y, raw).calibration
    threshold = calibrate_threshold(choose_threshold(held_out.y, raw), calibration)
    reference = Reference.of([dataset.memes[row] for row in training], taught, cached.stages)
    return _Fitted((held_out.y, calibrate(raw, calibration)), threshold, reference, cv)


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
        proba = dict(zip(usable, model.join_seeds(seeds), strict=True))
        if rows := _scorable(dataset, cached, split):
            y, labelled = _labels(dataset, rows), np.isin(usable, rows)
            known = np.array([proba[row] for row in rows])
            scores = score(y, known, threshold) | {"brier": brier(y, known)}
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
