"""The `share` command."""

from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline.cli.flags import json_flag, saved_head_flag, trust_flag
from memefuse.pipeline.cli.output import print_json, say


@click.command()
@click.argument("run")
@click.option(
    "--out",
    metavar="DIR",
    required=True,
    help="The folder to write. It must be new or empty, or hold only an earlier shared run.",
)
@saved_head_flag
@trust_flag
@json_flag
def share(as_json: bool, **arguments: Any) -> None:
    """Write a run's model and its card alone, to hand to others.

    The new folder scores as RUN does. It holds no meme's text, id, label, score or features, no
    name of a dataset, and no path or date. A head that is a memory of its training memes, such as
    knn, is refused.
    """
    shared = pipeline.share(**arguments)
    if as_json:
        print_json({"run": str(shared.folder), **shared.metrics})
    else:
        say(f"Saved in {shared.folder}. Its README.md says what it holds.")
