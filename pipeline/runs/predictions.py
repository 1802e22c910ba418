"""Predictions as CSV, in the one form that every command writes."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from memefuse.classifiers.blocks import Floats

# A meme's probabilities with its predicted class, or None if it failed.
Answer = tuple[Floats | Sequence[float], int] | None
Predictions = Sequence[tuple[str, Answer]]  # By id.


class TaskColumns(NamedTuple):
    name: str
    rows: Predictions
    classes: Sequence[str]


class Table(NamedTuple):
    rows: Predictions
    classes: Sequence[str]
    tasks: Sequence[TaskColumns] = ()  # Of the same memes, in a run with several labels.

    def write(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            more = (name for task in self.tasks for name in answer_header(task.classes, task.name))
            writer.writerow(["id", *answer_header(self.classes), *more])
            for index, (name, answer) in enumerate(self.rows):
                cells = (c for t in self.tasks for c in answer_cells(t.rows[index][1], t.classes))
                writer.writerow([as_cell(name), *answer_cells(answer, self.classes), *cells])


def answer_header(classes: Sequence[str], task: str | None = None) -> list[str]:
    ending = "" if task is None else f"_{task}"
    each = [f"proba{ending}_{name}" for name in classes if len(classes) > 2]
    return [f"proba{ending}", f"label{ending}", *each]


def answer_cells(answer: Answer, classes: Sequence[str]) -> list[object]:
    if answer is None:
        return [""] * len(answer_header(classes))
    proba, label = answer
    return [proba[label], label, *proba] if len(proba) > 2 else [proba[1], label]


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+", text)
    return f"'{text}" if is_formula else text
