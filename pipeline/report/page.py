"""An ablation's `report.html`."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from memefuse.classifiers.statistics import Answers
from memefuse.pipeline.ablation.outcome import SHUFFLES
from memefuse.pipeline.ablation.study import Study
from memefuse.pipeline.ablation.trial import Trial
from memefuse.pipeline.ablation.variants import MAJORITY
from memefuse.pipeline.report import plots
from memefuse.pipeline.report.gallery import make_card
from memefuse.pipeline.report.html import render
from memefuse.pipeline.report.slices import find_slices
from memefuse.pipeline.report.tables import caption, footnotes, score_table
from memefuse.pipeline.stages.extract import CachedFeatures

ERRORS_SHOWN = 12


def render_report(
    study: Study, cached: CachedFeatures, record: Mapping[str, Any], show_memes: bool
) -> str:
    design, best = study.design, study.best
    ran = [row for row in study.rows if row["rank"]]
    # From here on, a variant is the calibrated mean of its seeds.
    models = {
        name: o.calibrated(design).take(design.labelled) for name, o in study.outcomes.items()
    }
    chosen = (best.name, study.baseline, *study.modalities)
    shown = {name: models[name] for name in chosen if name in models}
    compared = dict(list(shown.items())[:2])
    confusions = {name: _confusion(study, model) for name, model in models.items()}
    widest = max(study.trials, key=lambda trial: len(trial.shuffled) if trial.outcome else 0)
    shuffled = {t.name: t for t in (best, widest) if t.shuffled and t.outcome}
    # A flawless variant has nothing to show, so the next in rank takes its place.
    names = [row["variant"] for row in ran if row["variant"] != MAJORITY]
    erring = next((n for n in names if (models[n].predicted != design.truth.y).any()), best.name)
    context = {
        "erring": erring,
        "study": study,
        "record": record,
        "classes": design.dataset.classes,
        "ran": ran,
        "table": score_table(study.rows, study.ranked_on),
        "caption": caption(study),
        "footnotes": footnotes(study.rows),
        "command": shlex.join(["memefuse", "train", "DATA", *record["best"]["flags"]]),
        "forest": plots.forest(ran, study.title),
        "curves": plots.curves(design.truth.y, {n: model.proba[0] for n, model in shown.items()}),
        "shown": list(shown),
        "confusions": confusions,
        "compared": list(compared),
        "slices": list(_slices(study, compared, show_memes)),
        "importance": {
            name: plots.importance(_importance(study, trial, models[name]), study.title)
            for name, trial in shuffled.items()
        },
        "errors": list(_errors(study, models[erring], cached)) if show_memes else None,
    }
    return render("report.html", context)


def _confusion(study: Study, model: Answers) -> list[list[int]]:
    design = study.design
    labels = range(len(design.dataset.classes))
    table: list[list[int]] = confusion_matrix(
        design.truth.y, model.predicted[0], labels=labels
    ).tolist()
    return table


def _slices(
    study: Study, models: Mapping[str, Answers], show_memes: bool
) -> Iterator[dict[str, Any]]:
    for kind, value, rows in find_slices(study, show_memes):
        scores = [
            study.score(model, rows, metric)
            for model in models.values()
            for metric in ("auroc", "accuracy")
        ]
        yield {"kind": kind, "value": value, "memes": len(rows), "scores": scores}


def _importance(study: Study, trial: Trial, model: Answers) -> dict[str, float]:
    assert trial.outcome is not None
    whole, losses = study.score(model) or 0.0, {}
    for index, name in enumerate(trial.shuffled):
        proba = trial.outcome.shuffled[index * SHUFFLES : (index + 1) * SHUFFLES]
        mixed = trial.outcome.answers_of(proba).take(study.design.labelled)
        losses[name] = whole - (study.score(mixed) or 0.0)
    return losses


def _errors(study: Study, model: Answers, cached: CachedFeatures) -> Iterator[dict[str, Any]]:
    """The surest mistakes, taking the true classes in turn."""
    design, y = study.design, study.design.truth.y
    [proba], [predicted] = model.proba, model.predicted
    wrong = [row for row in np.argsort(proba[range(len(y)), y]) if predicted[row] != y[row]]
    queues = [[row for row in wrong if y[row] == label] for label in np.unique(y)]
    turns = sorted((turn, row) for queue in queues for turn, row in enumerate(queue))
    for _, row in turns[:ERRORS_SHOWN]:
        place = design.scored[row]
        yield {
            "card": make_card(design.memes[place], design.rows[place], cached),
            "real": design.dataset.classes[y[row]],
            "said": design.dataset.classes[predicted[row]],
            "proba": proba[row, predicted[row]],
        }
