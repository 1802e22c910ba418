"""`predict`: stream any number of memes through a model, into a file and a review page."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from memefuse.features.ocr.engines import NO_WORDS
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.sources import Input, find_memes
from memefuse.pipeline.errors import InputError, as_input_errors
from memefuse.pipeline.options import Options, shard_rows
from memefuse.pipeline.ownership import RANKING, REVIEW, SCORES
from memefuse.pipeline.predicting.journal import Chunk, Journal, open_journal
from memefuse.pipeline.predicting.model import Model, chunk_sizes
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.predicting.review import (
    MOST_REVIEWED,
    Shortlist,
    split_inputs,
    write_model_page,
)
from memefuse.pipeline.predicting.rows import write_rows
from memefuse.pipeline.predicting.trained import load_model
from memefuse.pipeline.report.review import EarlierDecisions
from memefuse.pipeline.runs.output_files import check_target, is_stream, open_target, wants_jsonl
from memefuse.pipeline.stages.distribute import open_compute
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

CHUNKS_FOR_WORKERS = 256  # So many go to Ray at once, since each stage waits for its last worker.


@dataclass
class Tally:
    """The counts that `predict` returns.

    Attributes:
        scored: The number of memes that got a score.
        failed: The number that could not be scored.
        labels: The number of memes predicted as each class, by class name.
        read_by_ocr: The number of memes whose text OCR read.
        wordless: The number of those in which OCR found no text.
        unread: The number of scored memes with words that could not be read.
    """

    scored: int = 0
    failed: int = 0
    labels: dict[str, int] = field(default_factory=dict)
    read_by_ocr: int = 0
    wordless: int = 0
    unread: int = 0

    def _add(self, prediction: Prediction) -> None:
        self.scored += prediction.error is None
        self.failed += prediction.error is not None
        self.read_by_ocr += prediction.text_source == "ocr"
        is_wordless = (prediction.text_source, prediction.text) == ("ocr", "")
        self.wordless += is_wordless and not prediction.unread
        self.unread += prediction.error is None and prediction.unread is not None
        if prediction.label_name is not None:
            self.labels[prediction.label_name] += 1


@as_input_errors()
def predict(
    model: Model | str | Path,
    inputs: Input | Sequence[Input] = (),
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
    shard: tuple[int, int] | None = None,
    each: Callable[[Prediction], object] | None = None,
    head: str | None = None,
    options: Options | None = None,
    **reading: Any,
) -> Tally:
    """Score memes, and write a row for each one to a file or to stdout.

    Rows are in the order of the input, and a meme that fails keeps its row, with no score. A file
    appears only when it is whole. If the call is killed, the same call goes on from the rows that
    it had scored.

    Args:
        model: A `Model` from `load_model`, or a run folder. With a folder, new memes' features are
            added to the cache.
        inputs: A `Dataset`, or the path of a dataset, a manifest, a folder of pictures or an image
            file, or a list of these. Labels are ignored.
        out: A `.csv` or `.jsonl` file to write. With None or "-", the rows go to stdout. The CSV
            has the columns `id`, `proba` and `label`, and `unread` if some meme is.
        report: Also write this HTML review page, on which the memes can be labelled.
        shuffle: With `report`, show a random sample instead of the highest scores. A model learns
            more from the labels of such a sample.
        decisions: With `report`, files that review pages saved, or their folder. The page shows
            their decisions, and `shuffle` prefers memes that have no label in them.
        text: The meme's text, if the input is one image. With no input, this text alone is scored.
            By default it is read by OCR.
        split: The splits to score, of inputs that are datasets. By default, all.
        pictures: Score every picture in a folder, and ignore its manifests and text files.
        jsonl: Write JSON lines instead of CSV, unless `out` ends in `.csv`.
        explain: Write JSON lines that also explain each score, with each stage's contribution and
            the nearest training memes.
        shard: Score only every Nth meme from the Ith, as in a job array. I counts from 0 or 1.
        each: A function to call with each meme's prediction, in order.
        head: As for `load_model`. Only if `model` is a folder.
        options: As for `load_model`. Only if `model` is a folder.
        **reading: `images`, `text_is` and the columns' names, as for `read_dataset`.

    Returns:
        How many memes were scored, failed, got each label and were read by OCR.

    Raises:
        InputError: If an input cannot be read, no meme can be scored, or `out` or `report` would
            replace a file that is not an earlier output.
    """
    if not isinstance(model, Model):
        model = load_model(model, head=head, write_cache=True, options=options)
    elif head or options:
        raise InputError("the model is loaded already. Give `head` and `options` to `load_model`.")
    sources, saved = split_inputs(inputs, report, shuffle, decisions)
    memes, manifests = find_memes(sources, text, split, pictures, **reading)
    own_rows = range(len(memes))[shard_rows(shard)]
    protected, kind = [*manifests, *model._files()], RANKING if model.is_ranking else SCORES
    target = check_target(None if out == "-" else out, "--out", protected, kind)
    page = check_target(report, "--report", [*protected, *filter(None, [target])], REVIEW)
    if explain and target and target.suffix.lower() == ".csv":
        raise InputError("--explain gives JSON lines. Give --out a name that ends in .jsonl.")
    jsonl = wants_jsonl(target, jsonl or explain)
    if "image" in model.reads and not any(meme.image for meme in memes):
        raise InputError(
            "the model reads each meme's picture, and no input has one. "
            "Point to them with --images or --image-column."
        )

    tally = Tally(labels=dict.fromkeys(model.classes, 0))
    earlier = EarlierDecisions([*saved, *manifests] if page else [], model.question)
    shortlist = Shortlist(model.classes, shuffle, spare=len(earlier))
    failures: list[Prediction] = []

    def score(journal: Journal | None) -> Iterator[Prediction]:
        is_quiet = len(own_rows) <= 1 or (target is None and sys.stdout.isatty())
        own_memes = map(model._with_post, islice(memes, own_rows.start, None, own_rows.step))
        with (
            progress_bar("scoring", len(own_rows), "meme", disable=is_quiet) as bar,
            closing(_score_chunks(model, own_memes, explain, journal, bar.update)) as scored,
        ):
            for row, (meme, prediction) in enumerate(scored):
                tally._add(prediction)
                if prediction.error is not None:
                    log.warning("meme %s failed: %s", prediction.id, prediction.error)
                    failures.extend([prediction] if len(failures) < MOST_REVIEWED else [])
                elif page:
                    shortlist.add(row, meme, prediction)
                if prediction.unread and prediction.error is None:
                    log.warning("meme %s is unread: %s", prediction.id, prediction.unread)
                if each:
                    each(prediction)
                yield prediction

    if target is None or is_stream(target):  # A pipe may end on a terminal too.
        with open_target(target) if target else nullcontext(sys.stdout) as file:
            write_rows(file, model, score(None), jsonl, is_shown=True)
    else:
        job, needs_texts = [model._identity(), explain], bool(jsonl or page or each)
        with open_journal(target.resolve(), job, needs_texts) as journal:
            deque(score(journal), maxlen=0)
            if tally.scored or not failures:
                with open_target(target) as file:
                    rows, has_unread = journal.predictions(), tally.unread > 0
                    write_rows(file, model, rows, jsonl, is_shown=False, has_unread=has_unread)
    if failures and not tally.scored:
        first = failures[0]
        raise InputError(f"no meme could be scored. The first, {first.id}: {first.error}.")
    if 2 * tally.wordless > tally.read_by_ocr:
        log.warning("%s", NO_WORDS.format(tally.wordless, tally.read_by_ocr))
    if page:
        write_model_page(page, model, shortlist, failures, asdict(tally), earlier)
    return tally


def _score_chunks(
    model: Model,
    memes: Iterator[Meme],
    explain: bool,
    journal: Journal | None,
    advance: Callable[[int], object],
) -> Generator[tuple[Meme, Prediction], None, None]:
    """Each meme with its prediction, which is the journal's if it has one."""
    on_ray = model.options.uses_ray and model.write_cache
    if model.options.uses_ray and not on_ray:
        log.warning("scoring runs in one process, since workers need `write_cache`.")
    drift = model.drift
    parts = takewhile(len, (list(islice(memes, size)) for size in chunk_sizes()))
    chunks = (Chunk(part, [None] * len(part)) for part in parts)
    waiting = map(journal.recall, chunks) if journal else chunks
    with open_compute(model._computing, keep_models=True) as compute:
        while group := list(islice(waiting, CHUNKS_FOR_WORKERS if on_ray else 1)):
            if on_ray:
                model._prefetch([meme for chunk in group for meme in chunk.unscored], compute)
            for chunk in group:
                before = drift.sums if drift else 0
                if drift and chunk.drift:
                    drift.sums = drift.sums + chunk.drift
                new = iter(model.score(chunk.unscored, explain=explain))
                predictions = [known or next(new) for known in chunk.known]
                if journal:
                    added = (drift.sums - before).tolist() if drift else []
                    journal.add(chunk.digest, added, predictions)
                advance(len(predictions))
                yield from zip(chunk.memes, predictions, strict=True)
