"""`copies`."""

import logging
import sys
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline import Options
from memefuse.pipeline.cli.flags import cache_flag, names_flag, takes_manifest, takes_options
from memefuse.pipeline.cli.output import print_json
from memefuse.pipeline.deduplicating.search import write_matches

log = logging.getLogger(__name__)


@click.command()
@cache_flag
@takes_options
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option(
    "--of", metavar="KNOWN", multiple=True, help="The known memes. [default: INPUT's earlier ones]"
)
@click.option("--out", metavar="FILE", help="A .csv or .jsonl file. [default: stdout]")
@click.option(
    "--json", "jsonl", is_flag=True, help="Print a line of JSON per match. With --out, the counts."
)
@names_flag("--split", "The splits of INPUT to search for. [default: all]")
@click.option("--pictures", is_flag=True, help="Take a folder's pictures, and ignore its tables.")
@takes_manifest
def copies(
    of: tuple[str, ...], out: str | None, jsonl: bool, options: Options, **arguments: Any
) -> None:
    """Find edited copies of known memes.

    An INPUT, like KNOWN, is a dataset, a manifest, a folder of pictures, or an image file.
    The same template with other words is not a copy.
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
