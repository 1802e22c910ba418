"""The model of one label: cross-validating, fitting and calibrating it, and its run's files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from memefuse.classifiers import Head, HeadError, take
from memefuse.classifiers.blocks import RAW_TEXT, Integers
from memefuse.classifiers.calibration import calibrate
from memefuse.classifiers.head import mean_of_seeds
from memefuse.classifiers.metrics import all_metrics, brier
from memefuse.classifiers.queue_metrics import queue_figures
from memefuse.classifiers.statistics import METRICS, unsound_metrics
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.inputs import FeatureBlocks
from memefuse.pipeline.evaluation.outcome import fit_round, predict_round, train_variant
from memefuse.pipeline.evaluation.scores import (
    Scores,
    compare_scores,
    find_design_warnings,
    find_head_warnings,
)
from memefuse.pipeline.report.model_card import render_card
from memefuse.pipeline.runs.predictions import PredictedRows, predictions_csv
from memefuse.pipeline.runs.reference import Reference, kept_text
from memefuse.pipeline.runs.run_folder import (
    REFERENCE_FILE,
    VALIDATION_FILE,
    predictions_name,
    task_folders,
    write_card,
    write_run,
)
from memefuse.pipeline.runs.stage_records import copy_models
from memefuse.pipeline.stages.extraction import Extraction

Metrics = dict[str, Any]

UNNAMED = ""  # The task's name when there is only one label column.


class TrainedTask:
    """Cross-validates copies of the head if `folds` is given. Then fits and calibrates it in place.

    `record` has the entries of `run.json` that are known before training.
    """

    def __init__(
        self,
        head: Head,
        design: Design,
        extracted: Extraction,
        folds: int | None,
        target: ThresholdTarget,
        record: Mapping[str, Any],
    ) -> None:
        self._head, self._design, self._extracted, self._target = head, design, extracted, target
        parts = {role: design.on_split(role) for role in design.splits if role != "train"}
        [rows], blocks = parts["val"].rounds, FeatureBlocks(extracted, design, pools=False)
        target.check_validation(y := design.y[rows.val])
        scores: dict[str, Scores] = {}  # From the most reliable estimate to the least.
        if folds:
            folded = design.in_folds(folds)
            for each in folded.rounds:
                target.check_validation(design.y[each.val])
            views = blocks.of(head, extracted.features, folded)
            scores["cv"] = Scores(folded, train_variant(head, views, folded, show=True), target)
        fit_round(head, views := blocks.of(head, extracted.features, parts["val"]), design, rows)
        self._predictions: dict[str, PredictedRows] = {}  # By split.
        for role, part in reversed(parts.items()):
            if len(part.targets):  # Every meme of a split may have failed.
                outcome = predict_round(head, views, part, part.rounds[0])
                scores[role] = Scores(part, outcome, target)
            answers = scores[role].predictions() if role in scores else part.with_ids([])
            self._predictions[design.splits[role]] = PredictedRows(answers, design.dataset.classes)

        head.calibrate(y, mean_of_seeds(proba := scores["val"].outcome.val_proba))
        if target.prevalence:
            head.shift_prior(y.mean(), target.prevalence)
        self._validation = (
            y,
            calibrate(mean_of_seeds(proba), head.report.calibration),
            design.groups[rows.val],
        )
        self._training, self._scores = (rows, take(views.inputs, rows.train)), scores
        figures = self._by_role()
        self.warnings = [*self._find_warnings([*parts.values()][-1], figures)]
        self.threshold_error = None  # Why the requested threshold could not be met.
        try:
            self.warnings += target.find_warnings(*self._validation)
        except HeadError as error:
            self.threshold_error = str(error)
        shared = {
            "features": [*[RAW_TEXT] * head.needs.any_text, *map(str, extracted.features)],
            "classes": list(design.dataset.classes),
            "threshold": scores["val"].calibrations[0][1],
            "prevalence": target.prevalence,
        }
        self.record = {**record, **shared}  # `write_run` adds the format and the list of files.
        self.metrics = {"dataset": design.dataset.name, "head": record["head"], **shared}
        self.metrics |= self._describe() | figures

    def save(self, folder: Path, tasks: Mapping[str, "TrainedTask"]) -> None:
        """Write its files. Each split's predictions get further columns for each of the `tasks`."""
        for split, own in self._predictions.items():
            text = predictions_csv(own, {n: task._predictions[split] for n, task in tasks.items()})
            (folder / predictions_name(split)).write_bytes(text)
        self._head.save(folder)
        held_out = dict(zip(("y", "proba", "groups"), self._validation, strict=True))
        (folder / VALIDATION_FILE).write_bytes(save(held_out))
        design, (rows, inputs), stages = self._design, self._training, self._extracted.stages
        index, memes = design.index, [design.memes[row] for row in rows.train]
        pictures = [(p, kin.text is None) for p, kin in zip(index.pictures, index.kin, strict=True)]
        reference = Reference.of(memes, [pictures[row] for row in rows.train], inputs, stages)
        validation = [(pictures[row], kept_text(design.memes[row])) for row in rows.val]
        replace(reference, validation=validation).save(folder / REFERENCE_FILE)
        copy_models(stages, folder)

    def _describe(self) -> Metrics:
        head, flags, error = self._head, self._target.flags, self.threshold_error
        more = {
            "choices": head.report.choices,
            "feature_weights": head.report.feature_weights,
            "hate_prior": head.hate_prior,
            "memorised": head.memorised,
            "datasets": {name: self._by_role(name) for name in self._design.members},
        }
        return {
            "fusion": head.fusion,
            "threshold_by": flags[0] if flags and not error else None,
            "calibration": head.report.calibration,
            "grouped_by": self._design.grouped_by,
            "warnings": [*self.warnings, *filter(None, [error])],
            **{name: value for name, value in more.items() if value},
        }

    def _by_role(self, dataset: str | None = None) -> dict[str, Metrics]:
        """Each split's counts and figures, and those of the folds. Optionally of one dataset."""
        prefix = f"{dataset}/" if dataset else ""
        found = {role: self._count(split, prefix) for role, split in self._design.splits.items()}
        for role, scores in self._scores.items():
            design = scores.design
            rows = design.scored_by_dataset()[dataset] if dataset else np.arange(len(design.scored))
            own = found[role] = found.get(role, {}) | _figures(scores, rows)
            if len(left := np.intersect1d(rows, design.leakage.clean)) < len(rows):
                counts = {"used": len(left), "left_out": len(rows) - len(left)}
                own["without_duplicates"] = counts | _figures(scores, left)
        return found

    def _count(self, split: str, prefix: str) -> Metrics:
        """How many of a split's memes are used, and why the others are left out."""
        memes, failed = enumerate(self._design.dataset.memes), self._extracted.failures
        members = {row: m for row, m in memes if m.split == split and m.id.startswith(prefix)}
        failures = [{"id": m.id, "reason": failed[r]} for r, m in members.items() if r in failed]
        used = sum(meme.label is not None and row not in failed for row, meme in members.items())
        return {
            "split": split,
            "memes": len(members),
            "used": used,
            "left_out": len(members) - used,
            "failed": len(failures),
            "unlabelled": len(members) - used - len(failures),
            "failures": failures,
        }

    def _find_warnings(self, held_out: Design, figures: Metrics) -> Iterator[str]:
        target, cv = self._target, self._scores.get("cv")
        designs = [held_out, cv.design] if cv else [held_out]
        yield from dict.fromkeys(each for d in designs for each in find_design_warnings(d))
        for role, scores in self._scores.items():
            clean = figures[role].get("without_duplicates")
            if interval := (clean or figures[role]).get("auroc_interval"):
                if interval[0] <= 0.5:
                    where = scores.design.scored_on + " without duplicates" * bool(clean)
                    yield (
                        f"The model is not shown to be better than chance: in {where}, its AUROC "
                        f"is from {interval[0]:.2f} to {interval[1]:.2f}."
                    )
                break
        yield from find_head_warnings(self._head, self._scores["val"].outcome)
        if target.prevalence and figures["val"]["queue"]["at_threshold"]["precision"] is None:
            yield (
                f"The {len(self._validation[0])} validation memes are too few to say what "
                f"precision the threshold gives at a prevalence of {target.prevalence:g}."
            )
        if cv and target.flags:
            default = replace(cv, target=ThresholdTarget(prevalence=target.prevalence)).calibrations
            if missed := sum(a == b for a, b in zip(cv.calibrations, default, strict=True)):
                yield f"Folds with the default threshold in place of {target.flags[0]}: {missed}."


def _figures(scores: Scores, rows: Integers) -> Metrics:
    """The figures of some scored memes, as `metrics.json` stores them."""
    if not len(rows):
        return {}
    design = scores.design
    truth, model = design.truth.take(rows), scores.calibrated.take(rows)
    auroc = compare_scores("auroc", [{"": scores}], "", rows)[0][""]
    figures = {
        **all_metrics(truth, model),
        "too_few": unsound_metrics(truth, len(design.dataset.classes)),
        "brier": brier(truth.y, model.proba[0]),
        "auroc_interval": None if auroc.low is None else [auroc.low, auroc.high],
        "auroc_seeds": [None if np.isnan(s) else s for s in scores.seeds("auroc", rows).tolist()],
        "sd": {metric: scores.sd(metric, rows) for metric in METRICS},
        "queue": queue_figures(truth, model, scores.target.prevalence),
    }
    if (count := len(design.rounds)) == 1:
        return figures
    return figures | {
        "auroc_folds": [scores.figure("auroc", rows[truth.folds == n]) for n in range(count)],
        "folds": count,
        "used": len(truth.y),
        "groups": len(np.unique(truth.groups)),
        "grouped_by": design.grouped_by,
    }


def write_tasks(
    folder: Path, tasks: Mapping[str, TrainedTask], paths: Sequence[str | Path]
) -> Metrics:
    """Write the first task's run, a run in a subfolder for each other task, and one model card.

    `paths` are the user's files and folders, which the card must not reveal.
    """
    (first_name, first), *others = tasks.items()
    places = task_folders(name for name, _ in others)
    metrics, record, named = first.metrics, first.record, {} if UNNAMED in tasks else tasks
    if named:
        metrics = {**metrics, "tasks": {name: task.metrics for name, task in tasks.items()}}
        record = {**record, "tasks": {first_name: ".", **places}}
    with write_run(folder, record, metrics) as draft:
        first.save(draft, named)
        write_card(draft, render_card({n: (t.record, t.metrics) for n, t in tasks.items()}, paths))
        for name, task in others:
            with write_run(draft / places[name], task.record, task.metrics) as inner:
                task.save(inner, {})
    return metrics
