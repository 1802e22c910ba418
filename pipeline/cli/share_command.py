"""The `share` command."""

import click

from memefuse.pipeline.cli.flags import json_flag


@click.command()
@click.argument("run", metavar="RUN")
@click.option("--out", metavar="DIR", required=True, help="The folder to write.")
@json_flag
def share(run: str, out: str, as_json: bool) -> None:
    """Write a run's model and card alone, to hand to others."""
    raise NotImplementedError
