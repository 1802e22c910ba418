"""A trained model's metrics and record, and writing them as a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from memefuse.classifiers import Head
from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.thresholds import Wish
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.kept_model import Evaluation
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
class Trained:
    head: Head
    design: Design
    cached: CachedFeatures
    done: Evaluation
    wish: Wish
    facts: Mapping[str, Any]  # The keys of `run.json` that the metrics do not have, and `head`.

    @cached_property
    def metrics(self) -> Metrics:
        head, design, done = self.head, self.design, self.done
        text = [RAW_TEXT] if head.gets_text else []
        metrics = {
            "dataset": design.dataset.name,
            "head": self.facts["head"],
            "fusion": head.fusion,
            "features": [*text, *map(str, self.cached.features)],
            "classes": list(design.dataset.classes),
            "threshold": done.threshold,
            "threshold_by": self.wish.flags[0] if self.wish.flags and not done.unmet else None,
            "prevalence": self.wish.prevalence,
            "calibration": head.calibration,
            "grouped_by": design.grouped_by,
            "warnings": [*done.warnings, *filter(None, [done.unmet])],
            **self._by_role(done.figures),
        }
        more = {
            "choices": head.choices,
            "feature_weights": head.feature_weights,
            "datasets": {n: self._by_role(own, f"{n}/") for n, own in done.by_dataset.items()},
        }
        return metrics | {name: value for name, value in more.items() if value}

    @property
    def record(self) -> dict[str, Any]:
        shared = ("features", "classes", "threshold", "prevalence")
        return {**self.facts, **{name: self.metrics[name] for name in shared}}

    def tables(self, tasks: Mapping[str, "Trained"]) -> dict[str, Table]:
        """Each split's predictions, with further columns for each of the `tasks`."""
        return {
            split: Table(
                rows,
                self.design.dataset.classes,
                [
                    TaskColumns(name, task.done.predictions[split], task.design.dataset.classes)
                    for name, task in tasks.items()
                ],
            )
            for split, rows in self.done.predictions.items()
        }

    def write(self, folder: Path) -> None:
        write_run(folder, self.record, self.metrics, self.tables({}), self.add_files)

    def add_files(self, folder: Path) -> None:
        held_out = dict(zip(("y", "proba", "groups"), self.done.held_out, strict=True))
        self.head.save(folder)
        (folder / VALIDATION_FILE).write_bytes(save(held_out))
        Reference.of(*self.done.taught, self.cached.stages).save(folder / REFERENCE_FILE)
        copy_models(self.cached.stages, folder)

    def _by_role(self, figures: Mapping[str, Metrics], prefix: str = "") -> dict[str, Metrics]:
        """The counts and the figures of the memes whose ids start so."""
        counts = {role: self._count(split, prefix) for role, split in self.design.splits.items()}
        return counts | {role: counts.get(role, {}) | own for role, own in figures.items()}

    def _count(self, split: str, prefix: str) -> Metrics:
        """How many of a split's memes count, and why the others are left out."""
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


def write_tasks(folder: Path, tasks: Mapping[str, Trained], paths: Sequence[str | Path]) -> Metrics:
    """The first task's run, which holds a whole run for each of the others, and a card for all.

    `paths` are the user's files and folders, which the card must not give away.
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
