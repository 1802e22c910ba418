"""Cross-dataset transfer: training each variant on one dataset, and testing it on the others."""

from dataclasses import astuple, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.folds import hold_out
from memefuse.pipeline.ablation.results import Comparison
from memefuse.pipeline.ablation.trials import run_trials
from memefuse.pipeline.evaluation.design import FOLD_SEED, Design, Round
from memefuse.pipeline.evaluation.pooling import concatenate, find_links, without_shared
from memefuse.pipeline.evaluation.scores import Scores, estimate
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.runs.ablation_folder import TRANSFER_COLUMNS
from memefuse.pipeline.stages.extraction import join_extractions


def run_transfer(
    comparison: Comparison, column: str | None, recipe: Recipe, options: Options, outcomes: Path
) -> tuple[list[dict[str, Any]], list[str]]:
    """The cells of each variant's transfer matrix, in rank order and row by row, and notes.

    Each row of a matrix is one model. Each column is scored on the same memes as that dataset's own
    result, minus any duplicates of the model's training and validation memes.
    """
    studies, metric = comparison.studies, comparison.metric
    names, notes = [], []
    for name in (n for n, row in comparison.ranking.items() if row["rank"] and row["head"]):
        if len({row["features"] for row in comparison.rows_of(name).values()}) == 1:
            names.append(name)
        else:
            notes.append(f"“{name}” is not transferred, since its features differ by dataset.")
    designs = [study.design for study in studies.values()]
    pooled = concatenate(designs, options)
    cached = join_extractions(
        [s.cached for s in studies.values()], [len(d.dataset.memes) for d in designs]
    )
    links, warnings = find_links(pooled, column)
    notes += [f"Across the datasets: {each}" for each in warnings]
    figures: dict[tuple[str, ...], tuple[Any, ...]] = {}  # By variant and pair of datasets.
    counts = {}  # Of the scored memes, by pair of datasets.
    for source, own in studies.items():
        train, val = (pooled.members[source][rows] for rows in _training_rows(own.design))
        others = [pooled.members[n][s.design.scored] for n, s in studies.items() if n != source]
        design = replace(pooled, rounds=(Round(train, val, np.concatenate(others)),))
        design = without_shared(design, links)
        trials = [
            replace(comparison.first.trials[n], outcome=None) for n in names if len(design.targets)
        ]
        run_trials(trials, design, cached, recipe, options, outcomes)
        notes += [
            f"“{t.name}” did not train on {source}: {t.status}" for t in trials if not t.outcome
        ]
        scores = {t.name: Scores(design, t.outcome) for t in trials if t.outcome}
        for target, rows in design.scored_by_dataset().items():
            counts[source, target] = len(own.design.leakage.clean if target == source else rows)
            found = own.without_duplicates if target == source else estimate(metric, scores, rows)
            figures |= {(name, source, target): astuple(each) for name, each in found.items()}
    cells = []
    for key in product(names, studies, studies):
        left, whole = counts[key[1:]], len(studies[key[2]].design.scored)
        values = *key, *figures.get(key, [None] * 3), metric, left, whole - left
        cells.append(dict(zip(TRANSFER_COLUMNS, values, strict=True)))
    return cells, notes


def _training_rows(design: Design) -> tuple[Integers, Integers]:
    """The training and validation rows of a dataset's model. With folds, it uses all of them."""
    if len(design.rounds) == 1:
        return design.rounds[0].train, design.rounds[0].val
    known = design.known
    train, val = hold_out(design.y[known], design.groups[known], FOLD_SEED)
    return known[train], known[val]
