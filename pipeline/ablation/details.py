"""The data behind the report's curves, slices, feature importance and error gallery."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from memefuse.classifiers.metrics import all_metrics, mean_metric
from memefuse.classifiers.statistics import FEWEST_GROUPS
from memefuse.pipeline.ablation.study import Study
from memefuse.pipeline.ablation.trial import Trial
from memefuse.pipeline.ablation.variants import MAJORITY
from memefuse.pipeline.data.dataset import is_outside
from memefuse.pipeline.evaluation.outcome import SHUFFLES
from memefuse.pipeline.evaluation.scores import Scores
from memefuse.pipeline.evaluation.slices import find_slices
from memefuse.pipeline.report.gallery import card_of
from memefuse.pipeline.stages.extract import CachedFeatures
from memefuse.pipeline.stages.findings import read_findings

ERRORS_SHOWN = 12


def find_details(study: Study, cached: CachedFeatures, show_memes: bool) -> dict[str, Any]:
    design, best, scores = study.design, study.best, study.scores
    shown = [
        *dict.fromkeys(n for n in (best.name, study.baseline, *study.modalities) if n in scores)
    ]
    widest = max(study.trials, key=lambda trial: len(trial.shuffled) if trial.outcome else 0)
    weights = {trial.name: _weights(trial) for trial in study.trials}
    fullest = max(weights, key=lambda name: len(weights[name]))
    # A variant with no errors has none to show, so the next in rank is shown instead.
    names = [row["variant"] for row in study.rows if row["rank"] and row["variant"] != MAJORITY]
    with_errors = next((name for name in names if scores[name].figure("accuracy") != 1), best.name)
    classes = design.dataset.classes
    return {
        "classes": classes,
        "has_pictures": any(design.pictures),
        "y": design.truth.y,
        "shown": {name: scores[name].calibrated.proba[0] for name in shown},
        "confusions": {
            n: all_metrics(design.truth, s.calibrated)["confusion"] for n, s in scores.items()
        },
        "has_curves": scores[best.name].is_sound("auroc"),
        "has_rate": (design.truth.groups_per_class(len(classes)) >= FEWEST_GROUPS).tolist(),
        "compared": shown[:2],
        "slices": [
            {
                "kind": kind,
                "value": value,
                "memes": len(rows),
                "scores": [
                    scores[n].shown(m, rows) for n in shown[:2] for m in ("auroc", "accuracy")
                ],
            }
            for kind, value, rows in find_slices(design, show_memes)
        ],
        "importance": {
            trial.name: _importance(scores[trial.name], trial, study.metric)
            for trial in (best, widest)
            if trial.shuffled and trial.outcome and scores[trial.name].is_sound(study.metric)
        },
        "weights": {n: weights[n] for n in (best.name, fullest) if weights[n]},
        "erring": with_errors,
        "errors": list(_errors(scores[with_errors], cached)) if show_memes else None,
    }


def _weights(trial: Trial) -> dict[str, float]:
    """Each feature's learned weight, averaged over the rounds. Empty if the head learns none."""
    if not (trial.outcome and np.isfinite(trial.outcome.feature_weights).any()):
        return {}
    pairs = zip(trial.features, trial.outcome.feature_weights, strict=True)
    return {str(name): float(np.nanmean(own)) for name, own in pairs if np.isfinite(own).any()}


def _importance(scores: Scores, trial: Trial, metric: str) -> dict[str, float]:
    """Permutation importance: how much the metric drops when each feature is shuffled."""
    design, outcome = scores.design, scores.outcome
    whole, losses = scores.figure(metric) or 0.0, {}
    for index, name in enumerate(trial.shuffled):
        permuted = outcome.answers_of(outcome.shuffled[index * SHUFFLES : (index + 1) * SHUFFLES])
        losses[name] = whole - (
            mean_metric(metric, design.truth, permuted.take(design.labelled)) or 0.0
        )
    return losses


def _errors(scores: Scores, cached: CachedFeatures) -> Iterator[dict[str, Any]]:
    """The most confident mistakes, alternating between the true classes."""
    design, y = scores.design, scores.design.truth.y
    [proba], [predicted] = scores.calibrated.proba, scores.calibrated.predicted
    wrong = [row for row in np.argsort(proba[range(len(y)), y]) if predicted[row] != y[row]]
    queues = [[row for row in wrong if y[row] == label] for label in np.unique(y)]
    turns = sorted((turn, row) for queue in queues for turn, row in enumerate(queue))
    for _, row in turns[:ERRORS_SHOWN]:
        meme = design.memes[place := design.scored[row]]
        found = vars(read_findings(cached, design.rows[place]))
        yield {
            "card": card_of(meme, found),
            "is_outside": is_outside(meme),
            "real": design.dataset.classes[y[row]],
            "said": design.dataset.classes[predicted[row]],
            "proba": proba[row, predicted[row]],
        }
