"""What the sections of one dataset's page show: curves, slices, importance and errors."""

from typing import Any

import numpy as np

from memefuse.classifiers.metrics import METRIC_TITLES, Predictions, all_metrics, mean_metric
from memefuse.classifiers.statistics import FEWEST_GROUPS
from memefuse.pipeline.ablation.mistakes import find_label_errors, worst_errors
from memefuse.pipeline.ablation.results import Study
from memefuse.pipeline.ablation.slices import find_slices
from memefuse.pipeline.ablation.trials import MAJORITY, Trial
from memefuse.pipeline.evaluation.outcome import SHUFFLES
from memefuse.pipeline.evaluation.scores import Scores
from memefuse.pipeline.report import plots

SLICED = ("auroc", "accuracy")  # The metrics of each slice.


def details(study: Study, best: str, memes: bool) -> tuple[dict[str, Any], dict[str, plots.Plot]]:
    """The values for `report.html`, which is about the variant `best`, and its plots by stem."""
    design, scores, classes = study.design, study.scores, study.design.dataset.classes
    ranked = [best, *(name for name in study.results if name in scores and name != MAJORITY)]
    names = [n for n in dict.fromkeys([best, study.baseline, *study.modalities]) if n in scores]
    drawn = {}
    if has_curves := scores[best].is_sound("auroc"):
        drawn = plots.curves(design.truth.y, {n: scores[n].calibrated.proba[0] for n in names})
    widest = max(scores, key=lambda name: len(study.trials[name].shuffled))
    measured = [name for name in (best, widest) if study.trials[name].shuffled]
    stems = plots.plot_stems("importance", measured if scores[best].is_sound(study.metric) else [])
    for name, stem in stems.items():
        losses = _importance(scores[name], study.trials[name], study.metric)
        drawn[stem] = plots.importance(losses, METRIC_TITLES[study.metric])
    weights = {name: _weights(study.trials[name], own) for name, own in scores.items()}
    fullest = max(weights, key=lambda name: len(weights[name]))
    # A variant with no errors has none to show, so the next in rank is shown instead.
    erring = next((name for name in ranked if scores[name].figure("accuracy") != 1), best)
    return {
        "classes": classes,
        "shown": names,
        "confusions": {
            n: all_metrics(design.truth, s.calibrated)["confusion"] for n, s in scores.items()
        },
        "has_curves": has_curves,
        "curves": [*plots.CURVES],
        "has_rate": (design.truth.groups_per_class(len(classes)) >= FEWEST_GROUPS).tolist(),
        "compared": names[:2],
        "slices": [
            (kind, value, len(rows), [scores[n].shown(m, rows) for n in names[:2] for m in SLICED])
            for kind, value, rows in find_slices(design, memes)
        ],
        "importance": stems,
        "weights": {name: weights[name] for name in (best, fullest) if weights[name]},
        "suspects": find_label_errors(scores[best]),
        "erring": erring,
        "errors": list(worst_errors(scores[erring], study.extracted)) if memes else None,
    }, drawn


def _weights(trial: Trial, scores: Scores) -> dict[str, float]:
    """Each feature's learned weight, averaged over the rounds. Empty if the head learns none."""
    if not np.isfinite(weights := scores.outcome.feature_weights).any():
        return {}
    pairs = zip(trial.features, weights, strict=True)
    return {str(name): float(np.nanmean(own)) for name, own in pairs if np.isfinite(own).any()}


def _importance(scores: Scores, trial: Trial, metric: str) -> dict[str, float]:
    """Permutation importance: how much the metric drops when each feature is shuffled."""
    design, outcome = scores.design, scores.outcome
    whole, losses = scores.figure(metric) or 0.0, {}
    for index, name in enumerate(trial.shuffled):
        proba = outcome.shuffled[index * SHUFFLES : (index + 1) * SHUFFLES]
        decided = proba[:, :, 1] >= outcome.thresholds if proba.shape[2] == 2 else proba.argmax(2)
        permuted = Predictions(proba, decided.astype(int)).take(design.labelled)
        losses[name] = whole - (mean_metric(metric, design.truth, permuted) or 0.0)
    return losses
