"""`train`: an evaluation of one variant that keeps its model, in a run folder."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.thresholds import Wish
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.evaluation.design import make_design
from memefuse.pipeline.evaluation.inputs import choose_features, equip
from memefuse.pipeline.evaluation.kept_model import evaluate
from memefuse.pipeline.evaluation.splits import choose_splits
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes.lookup import head_name
from memefuse.pipeline.recipes.plugins import class_name
from memefuse.pipeline.runs.folders import stamp
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.runs.run_folder import (
    REFERENCE_FILE,
    VALIDATION_FILE,
    Run,
    check_out,
    new_folder,
    write_run,
)
from memefuse.pipeline.runs.stage_records import copy_models, record_ocr
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache
from memefuse.pipeline.stages.plan import recipe_for

log = logging.getLogger(__name__)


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
    group_column: str | None = None,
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
    wish = Wish(threshold, min_precision, min_recall)
    wish.check(len(dataset.classes))
    names = choose_features(model, dataset, recipe, features)
    splits = choose_splits(dataset, val, test, folds, group_column, cache_root(options.cache))
    folder = expand(out).absolute() if out else None
    check_out(folder or Path("runs"), [splits.names.get(role, role) for role in ("val", "test")])
    backbones = equip(model, recipe, names, options)
    model.check([str(feature) for feature in recipe.select(names or [])])
    cached = fill_cache(
        splits.dataset, recipe, names, options, digests=splits.digests, raw_text=model.reads_text
    )
    design = make_design(splits, cached, recipe, options)
    done = evaluate(model, design, cached, folds, wish)
    for warning in done.warnings:
        log.warning("%s", warning)

    metrics: dict[str, Any] = {
        "dataset": dataset.name,
        "head": head,
        "fusion": model.fusion,
        "features": [*([RAW_TEXT] if model.gets_text else []), *map(str, cached.features)],
        "classes": list(dataset.classes),
        "threshold": done.threshold,
        "threshold_by": wish.flags[0] if wish.flags and not done.unmet else None,
        "calibration": model.calibration,
        "grouped_by": design.grouped_by,
        "warnings": [*done.warnings, *filter(None, [done.unmet])],
        **{role: _count(design.dataset, cached, name) for role, name in splits.names.items()},
        **({"choices": model.choices} if model.choices else {}),
    }
    for role, figures in done.figures.items():
        metrics[role] = metrics.get(role, {}) | figures
    record = {
        **stamp(),
        **{name: metrics[name] for name in ("head", "features", "classes", "threshold")},
        "stages": {name: stage.record() for name, stage in cached.stages.items()},
        "ocr": record_ocr(design.dataset, recipe, cached),
        **({"started_from": backbones} if backbones else {}),
        "dataset": splits.describe(),
    }

    def add_files(draft: Path) -> None:
        y, proba = done.held_out
        model.save(draft)
        (draft / VALIDATION_FILE).write_bytes(save({"y": y, "proba": proba}))
        Reference.of(*done.taught, cached.stages).save(draft / REFERENCE_FILE)
        copy_models(cached.stages, draft)

    folder = folder or new_folder(f"{dataset.name}-{class_name(head_name(head))}")
    write_run(folder, record, metrics, done.predictions, add_files)
    if done.unmet:  # Told at the end, so that the training is not lost.
        raise InputError(f"{done.unmet} The run is saved in {folder}, with the default threshold.")
    return Run(folder, metrics)


def _count(dataset: Dataset, cached: CachedFeatures, split: str) -> dict[str, Any]:
    """How many of a split's memes count, and why the others are left out."""
    members = {row: meme for row, meme in enumerate(dataset.memes) if meme.split == split}
    failures = [
        {"id": meme.id, "reason": cached.failures[row]}
        for row, meme in members.items()
        if row in cached.failures
    ]
    used = sum(m.label is not None and row not in cached.failures for row, m in members.items())
    return {
        "split": split,
        "memes": len(members),
        "used": used,
        "left_out": len(members) - used,
        "failed": len(failures),
        "unlabelled": len(members) - used - len(failures),
        "failures": failures,
    }
