"""`predict`: score memes with a run, and stream the scores to a CSV or JSON Lines file."""

import csv
import json
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TextIO

from memefuse.features.ocr.engines import NO_WORDS
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.media.source import file_of
from memefuse.pipeline.data.sources import Source, gather
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, split_names
from memefuse.pipeline.ownership import REVIEW, SCORES
from memefuse.pipeline.predicting.model import Model, load_model
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.predicting.shortlist import MOST_REVIEWED, Shortlist, split_inputs
from memefuse.pipeline.report.earlier_decisions import EarlierDecisions
from memefuse.pipeline.runs.output_files import check_target, is_stream, open_target, wants_jsonl
from memefuse.pipeline.runs.predictions import Answer, csv_header, csv_row
from memefuse.pipeline.runs.run_folder import run_files
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)


@dataclass
class Tally:
    """The counts that `predict` returns.

    Attributes:
        scored: The number of memes that got a score.
        failed: The number that could not be scored.
        labels: The number of memes predicted as each class, by class name.
        read_by_ocr: The number of memes whose text OCR read.
        wordless: The number of those in which OCR found no text.
    """

    scored: int = 0
    failed: int = 0
    labels: dict[str, int] = field(default_factory=dict)
    read_by_ocr: int = 0
    wordless: int = 0


@as_input_errors()
def predict(
    model: Model | str | Path,
    inputs: Source | Sequence[Source] = (),
    *,
    out: str | Path | None = None,
    report: str | Path | None = None,
    shuffle: bool = False,
    decisions: str | Path | Sequence[str | Path] = (),
    text: str | None = None,
    split: Sequence[str] | None = None,
    pictures: bool = False,
    jsonl: bool = False,
    explain: bool = False,
    images: str | Path | None = None,
    id_column: str | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    split_column: str | None = None,
    head: str | None = None,
    options: Options | None = None,
) -> Tally:
    """Score memes, and write a row for each one to a file or to stdout.

    Rows are in the order of the input, and a meme that fails keeps its row, with no score. To get
    the predictions as objects, use `Model.predict_many`.

    Args:
        model: A `Model` from `load_model`, or a run folder.
        inputs: A `Dataset`, or the path of a dataset, a manifest, a folder of pictures or an image
            file, or a list of these. Labels are ignored.
        out: A `.csv` or `.jsonl` file to write. With None or "-", the rows go to stdout. The CSV
            has the columns `id`, `proba` and `label`.
        report: An HTML file to write the review page to, on which the memes can be labelled.
        shuffle: Put a random sample on the review page, instead of the highest scores.
        decisions: Files that review pages saved, or their folder. The page shows their decisions,
            and a random sample prefers memes that have no label in them.
        text: The meme's text, if the input is one image. With no input, this text alone is scored.
        split: The splits to score, of inputs that are datasets. By default, all.
        pictures: Score every picture in a folder, and ignore its manifests and text files.
        jsonl: Write JSON lines instead of CSV, unless `out` ends in `.csv`.
        explain: Write JSON lines that also have the fields of each meme's `Explanation`.
        images: The folder or archive that holds a manifest's pictures.
        id_column: The manifest's column of ids. By default, each column is found by its name.
        image_column: The manifest's column of pictures.
        text_column: The manifest's column of texts.
        split_column: The manifest's column of split names.
        head: As for `load_model`. Only if `model` is a folder.
        options: As for `load_model`. Only if `model` is a folder.

    Returns:
        How many memes were scored, failed, got each label and were read by OCR.

    Raises:
        InputError: If an input cannot be read, no meme can be scored, or `out` or `report` would
            replace a file that is not an earlier output.
    """
    if not isinstance(model, Model):
        model = load_model(model, head=head, options=options)
    elif head or options:
        raise InputError("the model is loaded already. Give `head` and `options` to `load_model`.")
    sources, saved = split_inputs(inputs, report, shuffle, decisions)
    roles = {"id": id_column, "image": image_column, "text": text_column, "split": split_column}
    memes, manifests = gather(sources, text, split_names(split), images, roles, pictures)
    files = (file_of(meme.image) for meme in memes if meme.image)
    protected = [*manifests, *run_files(model.folder), *filter(None, files)]
    target = check_target(None if out == "-" else out, "--out", protected, SCORES)
    page = check_target(report, "--report", [*protected, *filter(None, [target])], REVIEW)
    if explain and target and target.suffix.lower() == ".csv":
        raise InputError("--explain gives JSON lines. Give --out a name that ends in .jsonl.")
    jsonl = wants_jsonl(target, jsonl or explain)
    _check_parts(model, memes)

    tally = Tally(labels=dict.fromkeys(model.classes, 0))
    earlier = EarlierDecisions([*saved, *manifests] if page else [], model.question)
    shortlist = Shortlist(model.classes, shuffle, spare=len(earlier))
    failures: list[Prediction] = []
    is_shown = target is None or is_stream(target)  # A pipe may end on a terminal too.
    on_screen = target is None and sys.stdout.isatty()
    with (
        open_target(target) if target else nullcontext(sys.stdout) as file,
        progress_bar("scoring", len(memes), "meme", disable=on_screen or len(memes) == 1) as bar,
    ):
        for index, prediction in enumerate(model.predict_many(memes, explain=explain)):
            if index == 0:  # Not earlier, so that a model that fails to load leaves no output.
                write = _json_writer(file, model) if jsonl else _csv_writer(file, model, is_shown)
            write(prediction)
            file.flush()
            bar.update()
            tally.read_by_ocr += prediction.text_source == "ocr"
            tally.wordless += (prediction.text_source, prediction.text) == ("ocr", "")
            if prediction.proba is None or prediction.label_name is None:
                log.warning("meme %s failed: %s", prediction.id, prediction.error)
                tally.failed += 1
                failures += [prediction] if len(failures) < MOST_REVIEWED else []
                continue
            tally.scored += 1
            tally.labels[prediction.label_name] += 1
            if page:
                shortlist.add(index, prediction)
        if not tally.scored:
            raise InputError(
                f"no meme could be scored. The first, {failures[0].id}: {failures[0].error}."
            )
    if 2 * tally.wordless > tally.read_by_ocr:
        log.warning("%s", NO_WORDS.format(tally.wordless, tally.read_by_ocr))
    if page:
        from memefuse.pipeline.predicting.review import write_run_page

        write_run_page(page, model, memes, shortlist, failures, asdict(tally), earlier)
    return tally


def _check_parts(model: Model, memes: Sequence[Meme]) -> None:
    """Refuse inputs with no pictures if the run needs them, and report empty texts."""
    if "image" in model.reads and not any(meme.image for meme in memes):
        raise InputError(
            "the run reads each meme's picture, and no input has one. "
            "Point to them with --images or --image-column."
        )
    if "text" in model.reads and (empty := sum(meme.text == "" for meme in memes)):
        log.info("memes whose text is empty, which OCR does not replace: %d", empty)


def _csv_writer(file: TextIO, model: Model, is_shown: bool) -> Callable[[Prediction], object]:
    writer = csv.writer(file, lineterminator="\n")
    as_shown = printable if is_shown else str
    tasks = model.tasks
    writer.writerow(map(as_shown, csv_header(model.classes, tasks)))

    def answer(fields: Mapping[str, Any]) -> Answer:
        return ([*own.values()], fields["label"]) if (own := fields.get("probabilities")) else None

    def write(prediction: Prediction) -> None:
        more = [(answer((prediction.tasks or {}).get(n, {})), own) for n, own in tasks.items()]
        name = as_shown(prediction.id)
        writer.writerow(csv_row(name, answer(vars(prediction)), model.classes, more))

    return write


def _json_writer(file: TextIO, model: Model) -> Callable[[Prediction], object]:
    def write(prediction: Prediction) -> None:
        record: dict[str, Any] = asdict(prediction)
        record |= record.pop("explanation") or {}
        if not model.tasks:
            del record["tasks"]
        file.write(json.dumps(record, default=str) + "\n")

    return write
