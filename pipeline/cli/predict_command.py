"""`predict`."""

import logging
from dataclasses import asdict
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline import Options
from memefuse.pipeline.cli.flags import (
    cache_flag,
    names_flag,
    prevalence_flag,
    shuffle_flag,
    takes_manifest,
    takes_options,
    takes_threshold,
)
from memefuse.pipeline.cli.output import print_json

log = logging.getLogger(__name__)


@click.command()
@cache_flag
@takes_options
@click.argument("run")
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option("--out", metavar="FILE", help="A .csv or .jsonl file. [default: stdout]")
@click.option(
    "--json", "jsonl", is_flag=True, help="Print a line of JSON per meme. With --out, the counts."
)
@click.option("--explain", is_flag=True, help="JSON lines, with the reasons for each score.")
@click.option("--report", metavar="FILE", help="Also write a page on which to label them.")
@shuffle_flag
@click.option("--text", metavar="TEXT", help="The text of one image. [default: read by OCR]")
@names_flag("--split", "A dataset's splits to score. [default: all]", "--test", "split")
@click.option("--pictures", is_flag=True, help="Score a folder's pictures, and ignore its tables.")
@click.option("--head", metavar="FILE.py:CLASS", help="The run's head, if it is your own.")
@names_flag("--trust", "Further types that a saved scikit-learn estimator may hold.")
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
    """Score memes with a run folder.

    An INPUT is a dataset, a manifest, a folder of pictures, or an image file.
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
    if told := model.describe_threshold():
        log.info("%s", told)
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
