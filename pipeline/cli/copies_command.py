"""The `copies` command."""

import logging
import sys
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline import Options
from memefuse.pipeline.cli.flags import (
    cache_flag,
    names_flag,
    pictures_flag,
    takes_manifest,
    takes_options,
)
from memefuse.pipeline.cli.output import print_json
from memefuse.pipeline.deduplicating.search import write_matches

log = logging.getLogger(__name__)


@click.command()
@cache_flag
@takes_options
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option(
    "--of",
    metavar="KNOWN",
    multiple=True,
    help="The known memes to search among. It can be repeated. [default: each meme of INPUT "
    "is compared with those before it]",
)
@click.option(
    "--out",
    metavar="FILE",
    help="The .csv or .jsonl file to write the matches to. [default: stdout]",
)
@click.option(
    "--json",
    "jsonl",
    is_flag=True,
    help="Write a line of JSON per match instead of CSV, unless --out ends in .csv. With "
    "--out, also print the counts as JSON.",
)
@names_flag("--split", "The splits to check for copies, when INPUT is a dataset. [default: all]")
@pictures_flag
@takes_manifest
def copies(
    of: tuple[str, ...], out: str | None, jsonl: bool, options: Options, **arguments: Any
) -> None:
    """Find edited copies of known memes.

    A copy may be cropped, mirrored or a screenshot. The same template with other words is not a
    copy. It writes one row for each copy, against the first of its group of reposts, with the
    columns id, copy_of and similarity.

    Each INPUT, like KNOWN, is a dataset, a manifest, a folder of pictures or an image file.
    """
    out = None if out == "-" else out
    found = pipeline.copies(of=of or None, out=out, jsonl=jsonl, options=options, **arguments)
    counts = {"searched": found.searched, "copies": found.copies, "matches": len(found.matches)}
    if out is None:
        write_matches(sys.stdout, found.matches, jsonl, is_shown=True)
    elif jsonl:
        print_json({**counts, "failed": len(found.failed)})
    log.info(
        "Searched: %d. Copies: %d. Matches: %d. Failed: %d.", *counts.values(), len(found.failed)
    )
