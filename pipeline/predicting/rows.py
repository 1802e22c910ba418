"""Writing the rows of `predict` and `rank`, as CSV or as JSON lines."""

import csv
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import chain, islice
from typing import Any, TextIO

from memefuse.pipeline.data.text import printable
from memefuse.pipeline.predicting.model import Model, chunk_sizes
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.runs.predictions import Answer, as_cell, csv_header, csv_row

SELDOM = ("post", "view", "unread")  # A JSON line has these keys only if they have a value.


def write_rows(
    file: TextIO,
    model: Model,
    predictions: Iterable[Prediction],
    jsonl: bool,
    is_shown: bool,
    has_unread: bool = False,
) -> None:
    """Write each row as it comes. `is_shown` says that they may reach a terminal.

    A CSV gets the column `unread` if `has_unread`, or if a meme of the first chunk is.
    """
    # Wait for that chunk, so that a model that fails to load leaves no output.
    first = list(islice(others := iter(predictions), next(chunk_sizes())))
    has_unread = has_unread or any(own.unread for own in first)
    writer, as_shown = csv.writer(file, lineterminator="\n"), printable if is_shown else str
    if not jsonl:
        header = ["id", "score"] if model.is_ranking else csv_header(model.classes, model.tasks)
        writer.writerow(map(as_shown, header + ["unread"] * has_unread))
    for prediction in chain(first, others):
        if jsonl:
            file.write(json.dumps(json_record(model, prediction), default=str) + "\n")
        else:
            writer.writerow(_cells(model, prediction, as_shown(prediction.id), has_unread))
        if is_shown:
            file.flush()


def json_record(model: Model, own: Prediction) -> dict[str, Any]:
    record = asdict(own)
    seldom = {key: value for key in SELDOM if (value := record.pop(key)) is not None}
    if model.is_ranking:
        seldom |= {"words": own.explanation.words} if own.explanation else {}
        return {"id": own.id, "score": own.proba, "text": own.text, "error": own.error, **seldom}
    record |= record.pop("explanation") or {}
    if not model.tasks:
        del record["tasks"]
    return record | seldom


def _cells(model: Model, own: Prediction, name: str, has_unread: bool) -> list[object]:
    mark = [own.unread] * has_unread
    if model.is_ranking:  # With no label to withhold, a bare low score would pass as harmless.
        return [as_cell(name), None if own.unread and not mark else own.proba, *mark]
    more = [(_answer((own.tasks or {}).get(n, {})), classes) for n, classes in model.tasks.items()]
    return [*csv_row(name, _answer(vars(own)), model.classes, more), *mark]


def _answer(fields: Mapping[str, Any]) -> Answer:
    return ([*own.values()], fields["label"]) if (own := fields.get("probabilities")) else None
