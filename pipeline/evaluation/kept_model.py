"""The evaluation of one variant that keeps its model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from memefuse.classifiers import Head, HeadError, Inputs, take
from memefuse.classifiers.base import mean_of_seeds
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.queue_metrics import queue_figures
from memefuse.classifiers.thresholds import Wish
from memefuse.pipeline.data import Meme
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.inputs import Blocks
from memefuse.pipeline.evaluation.outcome import fit_round, predict_round, train_variant
from memefuse.pipeline.evaluation.scores import Scores, find_cautions, find_head_cautions
from memefuse.pipeline.stages.cached import CachedFeatures


@dataclass(frozen=True)
class Evaluation:
    taught: tuple[list[Meme], Inputs]
    # The validation memes' labels, calibrated probabilities and groups.
    held_out: tuple[Integers, Floats, Integers]
    threshold: float | None
    unmet: str | None  # Why the threshold is not the wanted one.
    figures: dict[str, dict[str, Any]]  # For `val`, and perhaps `test` and `cv`.
    by_dataset: dict[str, dict[str, dict[str, Any]]]  # The same for each pooled dataset.
    predictions: dict[str, list[tuple[str, Any]]]  # By split.
    warnings: list[str]


def evaluate(
    head: Head, design: Design, cached: CachedFeatures, folds: int | None, wish: Wish
) -> Evaluation:
    """Cross-validate copies of the head if there are `folds`. Then fit and calibrate it."""
    parts = {role: design.on_split(role) for role in design.splits if role != "train"}
    blocks, scores = Blocks(cached, design, pools=False), {}
    wish.check_validation(design.y[parts["val"].rounds[0].val])
    if folds:
        folded = design.in_folds(folds)
        for each in folded.rounds:
            wish.check_validation(design.y[each.val])
        outcome = train_variant(head, blocks.of(head, cached.features, folded), folded, show=True)
        scores["cv"] = Scores(folded, outcome, wish)
    [rows], inputs = parts["val"].rounds, blocks.of(head, cached.features, parts["val"])
    fit_round(head, inputs, design, rows)
    predictions = {}
    for role, part in reversed(parts.items()):
        if len(part.targets):  # Every meme of a split may have failed.
            scores[role] = Scores(part, predict_round(head, inputs, part, part.rounds[0]), wish)
        said = scores[role].predictions() if role in scores else part.with_ids([])
        predictions[design.splits[role]] = said

    y, outcome = design.y[rows.val], scores["val"].outcome
    head.calibrate(y, mean_of_seeds(outcome.val_proba))
    if wish.prevalence:
        head.shift_prior(y.mean(), wish.prevalence)
    held_out = y, head.join_seeds(outcome.val_proba), design.groups[rows.val]
    [(_, threshold)] = outcome.settle(parts["val"], wish)
    figures = {role: _figures(each) for role, each in scores.items()}
    by_dataset = {
        name: {role: _figures(s, s.design.scored_by_dataset()[name]) for role, s in scores.items()}
        for name in design.members
    }
    designs = [[*parts.values()][-1], *([folded] if folds else [])]
    warnings = [*dict.fromkeys(caution for each in designs for caution in find_cautions(each))]
    warnings += [*_near_chance(scores, figures), *find_head_cautions(head, outcome)]
    if wish.prevalence and figures["val"]["queue"]["at_threshold"]["precision"] is None:
        warnings.append(
            f"The {len(y)} validation memes are too few to say what precision the threshold "
            f"gives at a prevalence of {wish.prevalence:g}."
        )
    if folds and wish.flags:
        wishes = wish, Wish(prevalence=wish.prevalence)
        pairs = zip(*(scores["cv"].outcome.settle(folded, w) for w in wishes), strict=True)
        if short := sum(wanted == usual for wanted, usual in pairs):
            warnings.append(
                f"Folds with the default threshold in place of {wish.flags[0]}: {short}."
            )
    unmet = None
    try:
        warnings += wish.cautions(*held_out)
    except HeadError as error:
        unmet = str(error)
    learned = rows.train if head.before_refit is head else np.concatenate([rows.train, rows.val])
    taught = [design.memes[index] for index in learned], take(inputs, learned)
    return Evaluation(
        taught, held_out, threshold, unmet, figures, by_dataset, predictions, warnings
    )


def _near_chance(scores: dict[str, Scores], figures: dict[str, dict[str, Any]]) -> Iterator[str]:
    # The first is the surest.
    if role := next((role for role in scores if figures[role].get("auroc_interval")), ""):
        low, high = figures[role]["auroc_interval"]
        if low <= 0.5:
            yield (
                f"The model is not shown to be better than chance: in "
                f"{scores[role].design.scored_on}, its AUROC is from {low:.2f} to {high:.2f}."
            )


def _figures(scores: Scores, rows: Any = slice(None)) -> dict[str, Any]:
    truth, places = scores.design.truth.take(rows), np.arange(len(scores.design.scored))[rows]
    if record := scores.record(rows):
        prevalence = scores.wish.prevalence if scores.wish else None
        record["queue"] = queue_figures(truth, scores.model.take(rows), prevalence)
    if (count := len(scores.design.rounds)) == 1:
        return record
    return record | {
        "auroc_folds": [scores.figure("auroc", places[truth.folds == n]) for n in range(count)],
        "folds": count,
        "used": len(truth.y),
        "groups": len(np.unique(truth.groups)),
        "grouped_by": scores.design.grouped_by,
    }
