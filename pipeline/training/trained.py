"""Turning a trained head and its evaluation into the files of a run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from memefuse.classifiers import Head
from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.final_model import Evaluation
from memefuse.pipeline.evaluation.tasks import UNNAMED
from memefuse.pipeline.report.model_card import render_card
from memefuse.pipeline.runs.card_file import write_card
from memefuse.pipeline.runs.predictions import Table, TaskColumns
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.runs.run_folder import (
    REFERENCE_FILE,
    VALIDATION_FILE,
    task_folders,
    write_run,
)
from memefuse.pipeline.runs.stage_records import copy_models
from memefuse.pipeline.stages.cached import CachedFeatures

Metrics = dict[str, Any]


@dataclass(frozen=True)
class TrainedModel:
    """One task's fitted head, with everything that its run folder records."""

    head: Head
    design: Design
    cached: CachedFeatures
    evaluation: Evaluation
    threshold_target: ThresholdTarget
    facts: Mapping[str, Any]  # `head`, and the entries of `run.json` that are not in the metrics.

    @cached_property
    def metrics(self) -> Metrics:
        """The content of `metrics.json`."""
        head, design, evaluation = self.head, self.design, self.evaluation
        text = [RAW_TEXT] if head.gets_text else []
        metrics = {
            "dataset": design.dataset.name,
            "head": self.facts["head"],
            "fusion": head.fusion,
            "features": [*text, *map(str, self.cached.features)],
            "classes": list(design.dataset.classes),
            "threshold": evaluation.threshold,
            "threshold_by": self.threshold_target.flags[0]
            if self.threshold_target.flags and not evaluation.threshold_error
            else None,
            "prevalence": self.threshold_target.prevalence,
            "calibration": head.calibration,
            "grouped_by": design.grouped_by,
            "warnings": [*evaluation.warnings, *filter(None, [evaluation.threshold_error])],
            **self._by_role(evaluation.figures),
        }
        more = {
            "choices": head.choices,
            "feature_weights": head.feature_weights,
            "hate_prior": head.hate_prior,
            "memorised": head.memorised,
            "datasets": {
                n: self._by_role(own, f"{n}/") for n, own in evaluation.by_dataset.items()
            },
        }
        return metrics | {name: value for name, value in more.items() if value}

    @property
    def record(self) -> dict[str, Any]:
        """The content of `run.json`, before `write_run` adds the format and the list of files."""
        shared = ("features", "classes", "threshold", "prevalence")
        return {**self.facts, **{name: self.metrics[name] for name in shared}}

    def tables(self, tasks: Mapping[str, "TrainedModel"]) -> dict[str, Table]:
        """Each split's predictions, with further columns for each of the `tasks`."""
        return {
            split: Table(
                rows,
                self.design.dataset.classes,
                [
                    TaskColumns(
                        name, task.evaluation.predictions[split], task.design.dataset.classes
                    )
                    for name, task in tasks.items()
                ],
            )
            for split, rows in self.evaluation.predictions.items()
        }

    def write(self, folder: Path) -> None:
        write_run(folder, self.record, self.metrics, self.tables({}), self.add_files)

    def add_files(self, folder: Path) -> None:
        held_out = dict(zip(("y", "proba", "groups"), self.evaluation.held_out, strict=True))
        self.head.save(folder)
        (folder / VALIDATION_FILE).write_bytes(save(held_out))
        design, (rows, inputs) = self.design, self.evaluation.training_data
        pictures = [(design.pictures[row], design.kin[row].text is None) for row in rows]
        memes = [design.memes[row] for row in rows]
        Reference.of(memes, pictures, inputs, self.cached.stages).save(folder / REFERENCE_FILE)
        copy_models(self.cached.stages, folder)

    def _by_role(self, figures: Mapping[str, Metrics], prefix: str = "") -> dict[str, Metrics]:
        """Each split's counts and metrics, for the memes whose ids start with `prefix`."""
        counts = {role: self._count(split, prefix) for role, split in self.design.splits.items()}
        return counts | {role: counts.get(role, {}) | own for role, own in figures.items()}

    def _count(self, split: str, prefix: str) -> Metrics:
        """How many of a split's memes are used, and why the others are left out."""
        memes, failed = enumerate(self.design.dataset.memes), self.cached.failures
        members = {row: m for row, m in memes if m.split == split and m.id.startswith(prefix)}
        failures = [
            {"id": m.id, "reason": failed[row]} for row, m in members.items() if row in failed
        ]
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


def write_tasks(
    folder: Path, tasks: Mapping[str, TrainedModel], paths: Sequence[str | Path]
) -> Metrics:
    """Write the first task's run, a run in a subfolder for each other task, and one model card.

    `paths` are the user's files and folders, which the card must not reveal.
    """
    (first_name, first), *others = tasks.items()
    places = task_folders(name for name, _ in others)

    def add_files(draft: Path) -> None:
        first.add_files(draft)
        write_card(draft, render_card({n: (t.record, t.metrics) for n, t in tasks.items()}, paths))
        for name, task in others:
            task.write(draft / places[name])

    metrics, record, named = first.metrics, first.record, {} if UNNAMED in tasks else tasks
    if named:
        metrics = {**metrics, "tasks": {name: task.metrics for name, task in tasks.items()}}
        record = {**record, "tasks": {first_name: ".", **places}}
    write_run(folder, record, metrics, first.tables(named), add_files)
    return metrics
