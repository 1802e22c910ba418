"""The CSV format of predictions, which `train`, `ablate` and `predict` share."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from memefuse.classifiers.blocks import Floats

# A meme's probabilities with its predicted class if it has one, or None if it failed.
Answer = tuple[Floats | Sequence[float], int | None] | None


class PredictedRows(NamedTuple):
    rows: Sequence[tuple[str, Answer]]  # Each meme's id and answer.
    classes: Sequence[str]


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def predictions_csv(own: PredictedRows, tasks: Mapping[str, PredictedRows]) -> bytes:
    """A file of predictions. In a run with several labels, `tasks` has each one's."""
    lines: list[Sequence[object]] = [csv_header(own.classes, {n: tasks[n].classes for n in tasks})]
    for index, (name, answer) in enumerate(own.rows):
        more = [(task.rows[index][1], task.classes) for task in tasks.values()]
        lines.append(csv_row(name, answer, own.classes, more))
    return csv_text(lines).encode()


def csv_header(classes: Sequence[str], tasks: Mapping[str, Sequence[str]]) -> list[str]:
    """The header. With tasks, per-class columns appear only under their task, to be unique."""
    more = [name for task, own in tasks.items() for name in _header(own, f"_{task}")]
    return ["id", *_header(classes)[: 2 if tasks else None], *more]


def csv_row(
    name: str, answer: Answer, classes: Sequence[str], tasks: Sequence[tuple[Answer, Sequence[str]]]
) -> list[object]:
    more = [cell for own in tasks for cell in _cells(*own)]
    return [as_cell(name), *_cells(answer, classes)[: 2 if tasks else None], *more]


def _header(classes: Sequence[str], ending: str = "") -> list[str]:
    each = [f"proba{ending}_{name}" for name in classes if len(classes) > 2]
    return [f"proba{ending}", f"label{ending}", *each]


def _cells(answer: Answer, classes: Sequence[str]) -> list[object]:
    if answer is None:
        return [""] * len(_header(classes))
    proba, label = answer
    if len(proba) == 2:
        return [proba[1], label]
    return [max(proba) if label is None else proba[label], label, *proba]


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+", text)
    return f"'{text}" if is_formula else text
