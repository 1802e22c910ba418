"""Reading one dataset once per label column, for multi-task training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.dataset import Dataset
from memefuse.pipeline.data.labels import split_labels
from memefuse.pipeline.data.reader import find_rows, make_dataset
from memefuse.pipeline.data.rows import labels_of
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError

TASK_CLASSES = ("no", "yes")  # A column such as `joy` does not say that a meme is hateful.


def read_tasks(path: str | Path, columns: Sequence[str], **given: Any) -> dict[str, Dataset]:
    """A dataset for each label column. `given` has the keywords of `read_dataset`.

    Each column uses those of the `hateful` labels that occur in it.
    """
    if "label_column" in given:
        raise InputError("--label-columns cannot go with --label-column. Give only one.")
    if len({*map(fold, columns)}) < len(columns):
        raise InputError(f"--label-columns names a column twice: {','.join(columns)}.")
    tasks, seen = {}, set[str]()
    for column in columns:
        found = find_rows(path, {**given, "label_column": column}, has_classes=True)
        labels = labels_of(found.rows)
        seen |= labels
        named = found.settings.get("hateful", ())
        hateful = sorted(labels & split_labels(labels, named))
        multiclass = found.settings.get("multiclass") and not hateful
        settings = {**found.settings, "hateful": hateful, "multiclass": multiclass}
        dataset = make_dataset(replace(found, settings=settings))
        is_binary = len(dataset.classes) == 2
        tasks[column] = replace(dataset, classes=TASK_CLASSES) if is_binary else dataset
    if absent := split_labels(seen, given.get("hateful", ())) - seen:
        raise InputError(f"--hateful names {min(absent)!r}, which none of those columns has.")
    return tasks
