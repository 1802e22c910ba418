"""`rank`."""

import logging
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline.cli.flags import (
    cache_flag,
    names_flag,
    policy_flag,
    shuffle_flag,
    takes_manifest,
    takes_options,
)
from memefuse.pipeline.cli.output import print_json

log = logging.getLogger(__name__)


@click.command()
@cache_flag
@takes_options
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@policy_flag
@click.option("--out", metavar="FILE", default="-", help="A .csv or .jsonl file. [default: stdout]")
@click.option(
    "--json", "jsonl", is_flag=True, help="Print a line of JSON per meme. With --out, the counts."
)
@click.option("--report", metavar="FILE", help="Also write a page on which to label them.")
@shuffle_flag
@click.option("--text", metavar="TEXT", help="The text of one image. [default: read by OCR]")
@names_flag("--split", "A dataset's splits to rank. [default: all]")
@click.option("--pictures", is_flag=True, help="Rank a folder's pictures, and ignore its tables.")
@takes_manifest
def rank(**arguments: Any) -> None:
    """Order memes for review, with no labels and no run.

    An INPUT is a dataset, a manifest, a folder of pictures, or an image file. A higher score is
    worse. It is an order for review, and not a probability.
    """
    ranked = pipeline.rank(**arguments)
    failed = sum(each.score is None for each in ranked)
    if arguments["jsonl"] and arguments["out"] != "-":
        print_json({"scored": len(ranked) - failed, "failed": failed})
    log.info(
        "Ranked: %d. Failed: %d. A score is an order for review, and not a probability.",
        *(len(ranked) - failed, failed),
    )
