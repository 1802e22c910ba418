"""Cross-dataset transfer: training each variant on one dataset, and testing it on the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.folds import hold_out
from memefuse.pipeline.ablation.single import Request
from memefuse.pipeline.ablation.suite import MultiDatasetStudy
from memefuse.pipeline.ablation.training import run_trials
from memefuse.pipeline.ablation.trial import Trial
from memefuse.pipeline.evaluation.design import FOLD_SEED, Design, Round
from memefuse.pipeline.evaluation.groups import drop_linked
from memefuse.pipeline.evaluation.pooling import concatenate, find_links
from memefuse.pipeline.evaluation.scores import Scores, compare_scores
from memefuse.pipeline.stages.cached import CachedFeatures, join_cached
from memefuse.pipeline.stages.plan import recipe_for

Cell = dict[str, Any]  # A row of `transfer.csv`.
# The columns of `results.csv` that fill a cell on the diagonal.
OWN_CELL = {
    "mean": "without_duplicates",
    "low": "without_duplicates_low",
    "high": "without_duplicates_high",
}


def run_transfer(
    suite: MultiDatasetStudy, parts: Sequence[CachedFeatures], request: Request, outcomes: Path
) -> tuple[list[Cell], list[str]]:
    """The cells of each variant's transfer matrix, in rank order and row by row, and notes.

    Each row of a matrix is one model. Each column is scored on the same memes as that dataset's own
    result, minus any duplicates of the model's training and validation memes.
    """
    designs = {name: study.design for name, study in suite.studies.items()}
    pooled = concatenate([*designs.values()], request.options)
    cached = join_cached(parts, [len(design.dataset.memes) for design in designs.values()])
    links, caveats = find_links(pooled, request.group_column)
    recipe = recipe_for(request.options)
    scored = {name: pooled.members[name][design.scored] for name, design in designs.items()}
    trials, notes = _transferable(suite)
    notes += [f"Across the datasets: {each}" for each in caveats]
    cells: dict[tuple[str, str, str], Cell] = {}
    for source, own in designs.items():
        train, val = (pooled.members[source][rows] for rows in _training_rows(own))
        unseen = {
            name: drop_linked(rows, np.concatenate([train, val]), links)
            for name, rows in scored.items()
            if name != source
        }
        design = replace(pooled, rounds=(Round(train, val, np.concatenate([*unseen.values()])),))
        fresh = [replace(trial, outcome=None) for trial in trials]
        if len(design.targets):
            run_trials(fresh, design, cached, recipe, request.options, outcomes)
            notes += [
                f"“{t.name}” did not train on {source}: {t.status}" for t in fresh if not t.outcome
            ]
        for target, rows in unseen.items():
            counts = {"scored": len(rows), "shared": len(scored[target]) - len(rows)}
            for name, figures in _score(suite.first.metric, fresh, design, target):
                cells[name, source, target] = figures | counts
        clean = len(own.leakage.clean)
        counts = {"scored": clean, "shared": len(own.scored) - clean}
        for trial in trials:
            row = suite.rows_of(trial.name)[source]
            cells[trial.name, source, source] = {k: row[c] for k, c in OWN_CELL.items()} | counts
    keys = (
        (trial.name, source, target) for trial in trials for source in designs for target in designs
    )
    return [
        dict(zip(("variant", "trained_on", "tested_on"), key, strict=True))
        | cells[key]
        | {"metric": suite.first.metric}
        for key in keys
    ], notes


def _transferable(suite: MultiDatasetStudy) -> tuple[list[Trial], list[str]]:
    """The variants with the same features on every dataset, by rank, and a note for each other."""
    by_name, trials, notes = {trial.name: trial for trial in suite.first.trials}, [], []
    for name in (row["variant"] for row in suite.means if row["rank"] and row["head"]):
        if len({row["features"] for row in suite.rows_of(name).values()}) == 1:
            trials.append(by_name[name])
        else:
            notes.append(f"“{name}” is not transferred, since its features differ by dataset.")
    return trials, notes


def _training_rows(design: Design) -> tuple[Integers, Integers]:
    """The training and validation rows of a dataset's model. With folds, it uses all of them."""
    if len(design.rounds) == 1:
        return design.rounds[0].train, design.rounds[0].val
    known = design.known
    train, val = hold_out(design.y[known], design.groups[known], FOLD_SEED)
    return known[train], known[val]


def _score(
    metric: str, trials: Sequence[Trial], design: Design, dataset: str
) -> Iterator[tuple[str, Cell]]:
    """Each variant's metric on one dataset, or None where the remaining memes cannot give one."""
    rows = design.scored_by_dataset()[dataset]
    ran = {t.name: Scores(design, t.outcome) for t in trials if t.outcome and len(rows)}
    ran = {name: each for name, each in ran.items() if each.is_sound(metric, rows)}
    scores = compare_scores(metric, ran, next(iter(ran)), rows)[0] if ran else {}
    for trial in trials:
        own = scores.get(trial.name)
        yield (
            trial.name,
            {"mean": own and own.value, "low": own and own.low, "high": own and own.high},
        )
