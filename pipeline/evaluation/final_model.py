"""The evaluation behind `train`: cross-validate a head, then fit, calibrate and score it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from memefuse.classifiers import Head, HeadError, Inputs, take
from memefuse.classifiers.base import mean_of_seeds
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.queue_metrics import queue_figures
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.inputs import FeatureBlocks
from memefuse.pipeline.evaluation.outcome import fit_round, predict_round, train_variant
from memefuse.pipeline.evaluation.scores import Scores, find_design_warnings, find_head_warnings
from memefuse.pipeline.stages.cached import CachedFeatures


@dataclass(frozen=True)
class Evaluation:
    """The metrics, predictions and threshold of one fitted head."""

    training_data: tuple[Integers, Inputs]  # The design's rows that it learned, and their inputs.
    # The validation memes' labels, calibrated probabilities and groups.
    held_out: tuple[Integers, Floats, Integers]
    threshold: float | None
    threshold_error: str | None  # Why the requested threshold could not be met, if it was not.
    figures: dict[str, dict[str, Any]]  # The metrics of `val`, and perhaps of `test` and `cv`.
    by_dataset: dict[str, dict[str, dict[str, Any]]]  # The same for each pooled dataset.
    predictions: dict[str, list[tuple[str, Any]]]  # By split.
    warnings: list[str]


def evaluate(
    head: Head,
    design: Design,
    cached: CachedFeatures,
    folds: int | None,
    threshold_target: ThresholdTarget,
) -> Evaluation:
    """Cross-validate copies of the head if `folds` is given. Then fit and calibrate it in place."""
    parts = {role: design.on_split(role) for role in design.splits if role != "train"}
    blocks, scores = FeatureBlocks(cached, design, pools=False), {}
    threshold_target.check_validation(design.y[parts["val"].rounds[0].val])
    if folds:
        folded = design.in_folds(folds)
        for each in folded.rounds:
            threshold_target.check_validation(design.y[each.val])
        outcome = train_variant(head, blocks.of(head, cached.features, folded), folded, show=True)
        scores["cv"] = Scores(folded, outcome, threshold_target)
    [rows], inputs = parts["val"].rounds, blocks.of(head, cached.features, parts["val"])
    fit_round(head, inputs, design, rows)
    predictions = {}
    for role, part in reversed(parts.items()):
        if len(part.targets):  # Every meme of a split may have failed.
            scores[role] = Scores(
                part, predict_round(head, inputs, part, part.rounds[0]), threshold_target
            )
        answers = scores[role].predictions() if role in scores else part.with_ids([])
        predictions[design.splits[role]] = answers

    y, outcome = design.y[rows.val], scores["val"].outcome
    head.calibrate(y, mean_of_seeds(outcome.val_proba))
    if threshold_target.prevalence:
        head.shift_prior(y.mean(), threshold_target.prevalence)
    held_out = y, head.join_seeds(outcome.val_proba), design.groups[rows.val]
    [(_, threshold)] = outcome.calibrations_and_thresholds(parts["val"], threshold_target)
    figures = {role: _with_clean(each) for role, each in scores.items()}
    by_dataset = {
        name: {
            role: _with_clean(each, each.design.scored_by_dataset()[name])
            for role, each in scores.items()
        }
        for name in design.members
    }
    designs = [[*parts.values()][-1], *([folded] if folds else [])]
    warnings = [
        *dict.fromkeys(caution for each in designs for caution in find_design_warnings(each))
    ]
    warnings += [*_near_chance(scores, figures), *find_head_warnings(head, outcome)]
    if threshold_target.prevalence and figures["val"]["queue"]["at_threshold"]["precision"] is None:
        warnings.append(
            f"The {len(y)} validation memes are too few to say what precision the threshold "
            f"gives at a prevalence of {threshold_target.prevalence:g}."
        )
    if folds and threshold_target.flags:
        wanted, default = (
            scores["cv"].outcome.calibrations_and_thresholds(folded, each)
            for each in (threshold_target, ThresholdTarget(prevalence=threshold_target.prevalence))
        )
        if missed := sum(a == b for a, b in zip(wanted, default, strict=True)):
            flag = threshold_target.flags[0]
            warnings.append(f"Folds with the default threshold in place of {flag}: {missed}.")
    threshold_error = None
    try:
        warnings += threshold_target.find_warnings(*held_out)
    except HeadError as error:
        threshold_error = str(error)
    return Evaluation(
        (rows.train, take(inputs, rows.train)),
        held_out,
        threshold,
        threshold_error,
        figures,
        by_dataset,
        predictions,
        warnings,
    )


def _near_chance(scores: dict[str, Scores], figures: dict[str, dict[str, Any]]) -> Iterator[str]:
    """A warning if the lower end of the AUROC's interval is at or below 0.5."""
    # `scores` is ordered from the most reliable estimate to the least: cv, test, val.
    honest = {role: own.get("without_duplicates", own) for role, own in figures.items()}
    if role := next((role for role in scores if honest[role].get("auroc_interval")), ""):
        low, high = honest[role]["auroc_interval"]
        where = scores[role].design.scored_on
        where += " without duplicates" * (honest[role] is not figures[role])
        if low <= 0.5:
            yield (
                f"The model is not shown to be better than chance: in "
                f"{where}, its AUROC is from {low:.2f} to {high:.2f}."
            )


def _with_clean(scores: Scores, rows: Any = slice(None)) -> dict[str, Any]:
    """The figures, and again without the duplicates of training memes, if `rows` has any."""
    places = np.arange(len(scores.design.scored))[rows]
    if len(left := np.intersect1d(places, scores.design.leakage.clean)) == len(places):
        return _figures(scores, places)
    counts = {"used": len(left), "left_out": len(places) - len(left)}
    return _figures(scores, places) | {"without_duplicates": counts | _figures(scores, left)}


def _figures(scores: Scores, rows: Integers) -> dict[str, Any]:
    truth = scores.design.truth.take(rows)
    if record := scores.record(rows):
        prevalence = scores.threshold_target.prevalence if scores.threshold_target else None
        record["queue"] = queue_figures(truth, scores.calibrated.take(rows), prevalence)
    if (count := len(scores.design.rounds)) == 1 or not record:
        return record
    return record | {
        "auroc_folds": [scores.figure("auroc", rows[truth.folds == n]) for n in range(count)],
        "folds": count,
        "used": len(truth.y),
        "groups": len(np.unique(truth.groups)),
        "grouped_by": scores.design.grouped_by,
    }
