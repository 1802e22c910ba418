"""`train`: an evaluation of one variant that keeps its model, in a run folder."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.classifiers import Head
from memefuse.classifiers.thresholds import Wish
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.evaluation.design import Design, make_design
from memefuse.pipeline.evaluation.inputs import choose_features, equip
from memefuse.pipeline.evaluation.kept_model import evaluate
from memefuse.pipeline.evaluation.pooling import describe_all, pool
from memefuse.pipeline.evaluation.splits import Splits, choose_splits, require_classes
from memefuse.pipeline.evaluation.tasks import UNNAMED, Datasets, Tasks
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.lookup import head_name
from memefuse.pipeline.recipes.plugins import class_name
from memefuse.pipeline.runs.folders import stamp
from memefuse.pipeline.runs.run_folder import Run, check_out, new_folder
from memefuse.pipeline.runs.stage_records import record_ocr
from memefuse.pipeline.stages.cached import join_cached
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.policy import RANK, read_rules, with_rules
from memefuse.pipeline.training.trained import Trained, write_tasks

log = logging.getLogger(__name__)

TOO_FEW_LABELS = 200  # Below about this many, a head that starts from nothing is behind `rank`.


@as_input_errors()
def train(
    dataset: Datasets | Mapping[str, Datasets],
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
    prevalence: float | None = None,
    policy: str | Path | None = None,
    out: str | Path | None = None,
    options: Options | None = None,
) -> Run:
    """Train a head, or the recipe's, extracting what the cache lacks, and write a run folder.

    A list of datasets gives one model, in which each of them weighs the same. A dict holds the
    same memes read with several label columns, by each label's name, and gives a model for each.
    With a `prevalence`, its probabilities and threshold are for a queue with that hateful share.
    `policy` is a file of rules for the feature `rank`, as for the function of that name.
    """
    options = options or Options()
    tasks = Tasks(dataset)
    datasets, readings = tasks.datasets, tasks.readings
    rules = read_rules(policy)
    recipe, root = with_rules(recipe_for(options), rules), cache_root(options.cache)
    flags = {"fusion": fusion, "seed": seed, "seeds": seeds}
    head = recipe.default_head if head is None else head
    model = recipe.head_with(head, settings or {}, flags)
    wish = Wish(threshold, min_precision, min_recall, prevalence)
    for own in readings.values():
        wish.check(len(own[0].classes))
    for each in datasets:
        names = choose_features(model, each, recipe, features)
    chosen = recipe.select(names or ([] if model.reads_text else recipe.features))
    if rules and RANK not in chosen:
        raise InputError("--policy sets the feature rank. Add rank to --features, or --recipe few.")
    splits = [choose_splits(each, val, test, folds, group_column, root) for each in datasets]
    splits = [replace(each, strata=tasks.strata) for each in splits]
    for own in readings.values():
        for each, split in zip(own, splits, strict=True):
            require_classes(each, [m.label for m in each.memes if m.split == split.names["train"]])
    folder = expand(out).absolute() if out else None
    held = [splits[0].names.get(r, r) if len(splits) == 1 else r for r in ("val", "test")]
    check_out(folder or Path("runs"), held, [*readings][1:])
    backbones = equip(model, recipe, names, options)
    model.check([str(feature) for feature in recipe.select(names or [])])
    if RANK not in chosen and _would_gain_from_ranking(datasets):
        log.info("with so few labels, try --recipe few, which starts from what `rank` gives")
    design, cached, ocr = _design_for(splits, recipe, model, names, options)
    record = {
        **stamp(),
        "stages": {name: stage.record() for name, stage in cached.stages.items()},
        "ocr": ocr,
        **({"started_from": backbones} if backbones else {}),
    }

    trained: dict[str, Trained] = {}
    for task, own in readings.items():
        copy, labelled = model.model_copy(), tasks.design_for(task, design)
        try:
            done = evaluate(copy, labelled, cached, folds, wish)
        except InputError as error:
            raise InputError(_about(task, str(error))) from error
        for warning in done.warnings:
            log.warning("%s", _about(task, warning))
        described = [s.describe() | each.reading for s, each in zip(splits, own, strict=True)]
        facts = {**record, "head": head, "dataset": describe_all(design.dataset.name, described)}
        trained[task] = Trained(copy, labelled, cached, done, wish, facts)

    folder = folder or new_folder(f"{design.dataset.name}-{class_name(head_name(head))}")
    paths = [options.recipe, root, *recipe.local_paths(), *(each.path for each in datasets)]
    metrics = write_tasks(folder, trained, paths)
    for task, result in trained.items():
        if unmet := result.done.unmet:  # Told at the end, so that the training is not lost.
            saved = f"The run is saved in {folder}, with the default threshold."
            raise InputError(_about(task, f"{unmet} {saved}"))
    return Run(folder, metrics)


def _would_gain_from_ranking(datasets: Sequence[Dataset]) -> bool:
    labels = sum(meme.label is not None for each in datasets for meme in each.memes)
    suits = all(each.classes == BINARY_CLASSES and each.has("image") for each in datasets)
    return suits and labels < TOO_FEW_LABELS


def _about(task: str, message: str) -> str:
    return message if task == UNNAMED else f"{task}: {message}"


def _design_for(
    splits: Sequence[Splits],
    recipe: Recipe,
    head: Head,
    names: Sequence[str] | None,
    options: Options,
) -> tuple[Design, CachedFeatures, dict[str, Any]]:
    """With its features, and the record of its OCR. Each dataset is extracted by itself."""
    designs, parts, engines = [], [], []
    for own in splits:
        cached = fill_cache(
            own.dataset, recipe, names, options, digests=own.digests, raw_text=head.reads_text
        )
        designs.append(make_design(own, cached, recipe, options))
        parts.append(cached)
        engines.append(record_ocr(recipe, cached))
    ocr = next((engine for engine in engines if engine["weights"]), engines[0])
    if len(designs) == 1:
        return designs[0], parts[0], ocr
    cached = join_cached(parts, [len(design.dataset.memes) for design in designs])
    if lost := {str(f) for part in parts for f in part.features if f not in cached.features}:
        if not cached.features:
            raise InputError("no feature suits all the datasets. Each needs pictures, or texts.")
        log.warning(
            "features left out, since not all datasets have them: %s", listing(sorted(lost))
        )
    return pool(designs, splits[0].group_column), cached, ocr
