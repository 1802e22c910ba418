"""The `predict` command."""

import logging
from dataclasses import asdict
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline import Options
from memefuse.pipeline.cli.flags import (
    cache_flag,
    decisions_flag,
    names_flag,
    pictures_flag,
    prevalence_flag,
    report_flag,
    saved_head_flag,
    shuffle_flag,
    takes_manifest,
    takes_options,
    takes_threshold,
    text_flag,
    trust_flag,
)
from memefuse.pipeline.cli.output import print_json

log = logging.getLogger(__name__)


@click.command()
@cache_flag
@takes_options
@click.argument("run")
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option(
    "--out",
    metavar="FILE",
    help="The .csv or .jsonl file to write the scores to. [default: stdout]",
)
@click.option(
    "--json",
    "jsonl",
    is_flag=True,
    help="Write a line of JSON per meme instead of CSV, unless --out ends in .csv. With "
    "--out, also print the counts as JSON.",
)
@click.option(
    "--explain",
    is_flag=True,
    help="Write JSON lines that also explain each score, with each stage's contribution and "
    "the nearest training memes.",
)
@report_flag
@shuffle_flag
@decisions_flag
@text_flag
@names_flag(
    "--split", "The splits to score, when INPUT is a dataset. [default: all]", "--test", "split"
)
@pictures_flag
@saved_head_flag
@trust_flag
@takes_threshold
@prevalence_flag
@takes_manifest
def predict(
    run: str,
    options: Options,
    threshold: float | None,
    min_precision: float | None,
    min_recall: float | None,
    prevalence: float | None,
    head: str | None,
    trust: list[str] | None,
    **arguments: Any,
) -> None:
    """Score new memes with a trained run.

    It writes a row for each meme, in the order of the input, with the columns id, proba and label.
    A meme that fails keeps its row, with no score.

    RUN is a folder that `memefuse train` wrote. Each INPUT is a dataset, a manifest, a folder of
    pictures or an image file. Labels in it are ignored.
    """
    model = pipeline.load_model(
        run,
        threshold=threshold,
        min_precision=min_precision,
        min_recall=min_recall,
        prevalence=prevalence,
        head=head,
        trust=trust,
        options=options,
    )
    if description := model.describe_threshold():
        log.info("%s", description)
    tally = pipeline.predict(model, **arguments)
    if arguments["jsonl"] and arguments["out"] not in (None, "-"):
        print_json(asdict(tally))
    for note, count in model.notes.items():
        log.info("%s: %d", note, count)
    counts = ", ".join(f"{count} {name}" for name, count in reversed(tally.labels.items()))
    log.info(
        "Scored: %d (%s). Failed: %d. Read by OCR: %d.",
        *(tally.scored, counts, tally.failed, tally.read_by_ocr),
    )
    if warning := model.drift_warning():
        log.warning("%s", warning)
