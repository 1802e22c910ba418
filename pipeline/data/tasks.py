"""One dataset read once for each of several label columns."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.columns import KNOWN_NAMES
from memefuse.pipeline.data.dataset import Dataset
from memefuse.pipeline.data.dataset_file import is_dataset_file, read_dataset_file
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.data.reader import NO_LABELS, read_dataset, read_unlabelled
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError

TASK_CLASSES = ("no", "yes")  # A column such as `joy` does not say that a meme is hateful.


def read_tasks(path: str | Path, columns: Sequence[str], **given: Any) -> dict[str, Dataset]:
    """The dataset with each column as its label. `given` are the keywords of `read_dataset`.

    Each column takes those of the `hateful` labels that it has.
    """
    if "label_column" in given:
        raise InputError("--label-columns cannot go with --label-column. Give only one.")
    if len({*map(fold, columns)}) < len(columns):
        raise InputError(f"--label-columns names a column twice: {','.join(columns)}.")
    settings: dict[str, Any] = read_dataset_file(path) if is_dataset_file(path) else {"path": path}
    settings |= given
    named = [label for value in settings.pop("hateful", ()) for label in _parts(value)]
    roles = {role: settings.get(f"{role}_column") for role in KNOWN_NAMES} | {"label": NO_LABELS}
    plain = read_unlabelled(path, settings.get("images"), **roles)
    tasks, unused = {}, {*named} if "hateful" in given else set()
    for column in columns:
        plain.require_column(column, "--label-columns")
        values = {fold_label(v) for m in plain.memes if (v := m.origin and m.origin.label(column))}
        hateful = [label for label in named if label in values]
        unused -= {*hateful}
        settings["label_column"] = column
        dataset = read_dataset(**settings, hateful=hateful)
        classes = TASK_CLASSES if len(dataset.classes) == 2 else dataset.classes
        tasks[column] = replace(dataset, name=plain.name, classes=classes)
    if unused:
        raise InputError(f"--hateful names {min(unused)!r}, which none of those columns has.")
    return tasks


def _parts(value: str) -> Collection[str]:
    return [fold_label(part) for part in value.split(",")]
