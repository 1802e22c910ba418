"""The `rank` command."""

import logging
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline.cli.flags import (
    cache_flag,
    decisions_flag,
    names_flag,
    pictures_flag,
    policy_flag,
    report_flag,
    shuffle_flag,
    takes_manifest,
    takes_options,
    text_flag,
)
from memefuse.pipeline.cli.output import print_json

log = logging.getLogger(__name__)


@click.command()
@cache_flag
@takes_options
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@policy_flag
@click.option(
    "--out",
    metavar="FILE",
    default="-",
    help="The .csv or .jsonl file to write the scores to. [default: stdout]",
)
@click.option(
    "--json",
    "jsonl",
    is_flag=True,
    help="Write a line of JSON per meme instead of CSV, unless --out ends in .csv. With "
    "--out, also print the counts as JSON.",
)
@report_flag
@shuffle_flag
@decisions_flag
@text_flag
@names_flag("--split", "The splits to rank, when INPUT is a dataset. [default: all]")
@pictures_flag
@takes_manifest
def rank(**arguments: Any) -> None:
    """Score memes for review, with no labels and no trained run.

    The scores are zero-shot. It writes a row for each meme, in the order of the input, with the
    columns id and score. A higher score means more likely to be hateful. It orders memes for
    review, and is not a probability.

    Each INPUT is a dataset, a manifest, a folder of pictures or an image file.
    """
    ranked = pipeline.rank(**arguments)
    failed = sum(each.score is None for each in ranked)
    if arguments["jsonl"] and arguments["out"] != "-":
        print_json({"scored": len(ranked) - failed, "failed": failed})
    log.info(
        "Ranked: %d. Failed: %d. A score is an order for review, and not a probability.",
        *(len(ranked) - failed, failed),
    )
