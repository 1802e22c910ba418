"""The commands that take new memes: `predict`, `rank`, `serve` and `copies`."""

import logging
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from memefuse import pipeline
from memefuse.pipeline.cli.flags import NO_LABEL_FLAGS, command, flags
from memefuse.pipeline.cli.output import print_json
from memefuse.pipeline.deduplicating import write_matches
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting.rank import Ranker

log = logging.getLogger(__name__)

ROWS = {"help": "The .csv or .jsonl file to write the rows to. By default, stdout."}
SCORING: dict[str, Any] = {**NO_LABEL_FLAGS, "write_cache": None, "each": None, "out": ROWS}


@command(pipeline.load_model, pipeline.predict, pipeline.read_dataset, **SCORING)
def predict(**arguments: Any) -> None:
    """Score new memes with a trained run.

    It writes a row for each meme, in the order of the input, with the columns id, proba and label.
    A meme that fails keeps its row, with no score.

    RUN is a folder that `memefuse train` wrote. Each INPUT is a dataset, a manifest, a folder of
    pictures or an image file. Labels in it are ignored.
    """
    names = (*flags(pipeline.load_model, write_cache=None), "options")
    model = pipeline.load_model(**{name: arguments.pop(name) for name in names}, write_cache=True)
    if description := model.describe_threshold():
        log.info("%s", description)
    tally = pipeline.predict(model, **arguments)
    if arguments["jsonl"] and arguments["out"] not in (None, "-"):
        print_json(asdict(tally))
    for note, count in model.notes.items():
        log.info("%s: %d", note, count)
    counts = ", ".join(f"{count} {name}" for name, count in reversed(tally.labels.items()))
    counts += f"; {tally.unread} unread" * bool(tally.unread)
    log.info(
        "Scored: %d (%s). Failed: %d. Read by OCR: %d.",
        *(tally.scored, counts, tally.failed, tally.read_by_ocr),
    )
    if warning := model.drift_warning():
        log.warning("%s", warning)


@command(pipeline.rank, pipeline.predict, pipeline.read_dataset, **SCORING, explain=None, head=None)
def rank(policy: str | None, options: Options, **arguments: Any) -> None:
    """Score memes for review, with no labels and no trained run.

    The scores are zero-shot. It writes a row for each meme, in the order of the input, with the
    columns id and score. A higher score means more likely to be hateful. It orders memes for
    review, and is not a probability.

    Each INPUT is a dataset, a manifest, a folder of pictures or an image file.
    """
    # The function `rank` would keep every meme's result, to return it.
    tally = pipeline.predict(model := Ranker(policy, options, write_cache=True), **arguments)
    if arguments["jsonl"] and arguments["out"] not in (None, "-"):
        print_json({"scored": tally.scored, "failed": tally.failed})
    for note, count in model.notes.items():
        log.info("%s: %d", note, count)
    log.info(
        "Ranked: %d%s. Failed: %d. A score is an order for review, and not a probability.",
        *(tally.scored, f" ({tally.unread} unread)" * bool(tally.unread), tally.failed),
    )


@command(
    pipeline.serve,
    pipeline.load_model,
    run={"required": False},
    write_cache=None,
    workers=None,
    ray=None,
)
def serve(**arguments: Any) -> None:
    """Score uploads over HTTP, for a site's backend.

    POST /score takes a picture, and answers as `predict --json` does. POST /v1/moderations has the
    shape of OpenAI's endpoint. GET /docs describes both, and /health and /metrics.

    RUN is a folder that `memefuse train` or `memefuse share` wrote. Without it, the scores are
    those of `memefuse rank`.
    """
    with suppress(KeyboardInterrupt):  # Ctrl-C is how a server is stopped.
        pipeline.serve(**arguments)


@command(pipeline.copies, pipeline.read_dataset, **NO_LABEL_FLAGS, out=ROWS)
def copies(of: tuple[str, ...], out: str | None, jsonl: bool, **arguments: Any) -> None:
    """Find edited copies of known memes.

    A copy may be cropped, mirrored or a screenshot. The same template with other words is not a
    copy. It writes one row for each copy, against the first of its group of reposts, with the
    columns id, copy_of and similarity.

    Each INPUT, like KNOWN, is a dataset, a manifest, a folder of pictures or an image file.
    """
    out = None if out == "-" else out
    found = pipeline.copies(of=of or None, out=out, jsonl=jsonl, **arguments)
    counts = {"searched": found.searched, "copies": found.copies, "matches": len(found.matches)}
    if out is None:
        write_matches(sys.stdout, found.matches, jsonl, is_shown=True)
    elif jsonl:
        print_json({**counts, "failed": len(found.failed)})
    log.info(
        "Searched: %d. Copies: %d. Matches: %d. Failed: %d.", *counts.values(), len(found.failed)
    )
