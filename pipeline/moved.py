"""Modules that have moved since a release. Each can still be imported by its old path."""

import sys
from importlib import import_module

MOVED = {
    "ablation.design": "evaluation.design",
    "ablation.folder": "runs.ablation_folder",
    "ablation.leakage": "evaluation.leakage",
    "ablation.outcome": "evaluation.outcome",
    "data.decoders": "data.media.decoders",
    "data.images": "data.media.loader",
    "data.wording": "data.word_statistics",
    "predicting.saved_run": "runs.saved_run",
    "predicting.sources": "data.sources",
    "report.slices": "evaluation.slices",
    "stages.runner": "stages.scheduler",
    "training.groups": "evaluation.groups",
    "training.inputs": "evaluation.inputs",
    "training.nearby": "evaluation.nearby",
    "training.reference": "runs.reference",
    "training.run_folder": "runs.run_folder",
    "training.splits": "evaluation.splits",
    "training.stage_records": "runs.stage_records",
}


def keep_old_paths() -> None:
    for old, new in MOVED.items():
        module = sys.modules[f"{__package__}.{old}"] = import_module(f"{__package__}.{new}")
        parent, _, name = old.rpartition(".")
        setattr(import_module(f"{__package__}.{parent}"), name, module)
