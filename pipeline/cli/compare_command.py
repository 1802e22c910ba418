"""The `compare` command."""

from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline.cli.flags import FOLDER, command
from memefuse.pipeline.cli.output import print_json, print_table, say, say_paragraph
from memefuse.pipeline.comparing.results import as_table, describe_left_out


@command(
    pipeline.compare,
    pipeline.read_dataset,
    runs=None,
    data=None,
    trained_on={"metavar": "DATA", "multiple": True},
    memes={"help": "Whether the page shows the memes. Use --no-memes for a page to share."},
    out=FOLDER,
)
@click.argument("runs", metavar="RUN RUN...", nargs=-1)
@click.argument("data")
def compare(as_json: bool, **arguments: Any) -> None:
    """Compare saved runs on the memes that none of them learned from.

    It prints each run's score and its paired difference from the first, with 95% intervals. "fixed"
    counts the first run's mistakes that a run gets right, and "broken" the reverse. It writes those
    decisions to a folder, as report.html and flips.csv.

    Each RUN is a folder that `memefuse train` wrote. DATA is a labelled dataset: a folder, a
    manifest, an archive or a .toml file.
    """
    result = pipeline.compare(**arguments)
    if as_json:
        print_json(result)
        return
    print_table(*as_table(result))
    say()
    say_paragraph(result["summary"])
    say_paragraph(describe_left_out(result))
    say(f"Decisions that flip: {result['report']}")
