"""Predictions as CSV, in the one form that every command writes."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from memefuse.classifiers.blocks import Floats

# A meme's probabilities with its predicted class, or None if it failed.
Answer = tuple[Floats | Sequence[float], int] | None
Predictions = Iterable[tuple[str, Answer]]  # By id.


def write_predictions(path: Path, rows: Predictions, classes: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(csv_header(classes))
        writer.writerows(csv_row(name, answer, classes) for name, answer in rows)


def csv_header(classes: Sequence[str]) -> list[str]:
    return ["id", "proba", "label", *(f"proba_{name}" for name in classes if len(classes) > 2)]


def csv_row(name: str, answer: Answer, classes: Sequence[str]) -> list[object]:
    if answer is None:
        return [as_cell(name), *[""] * (len(csv_header(classes)) - 1)]
    proba, label = answer
    return [
        as_cell(name),
        *([proba[label], label, *proba] if len(proba) > 2 else [proba[1], label]),
    ]


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+", text)
    return f"'{text}" if is_formula else text
