"""The `demo` command."""

import shlex
from pathlib import Path

import click

from memefuse import pipeline
from memefuse.pipeline.cli.flags import json_flag
from memefuse.pipeline.cli.output import print_json, say


@click.command()
@click.argument("folder", default="demo")
@json_flag
def demo(folder: str, as_json: bool) -> None:
    """Write harmless sample memes to try the other commands on.

    FOLDER, which is `demo` by default, gets labelled memes in memes/ and unlabelled pictures in
    inbox/. Label 1 means "complaint", and stands in for hateful. Nothing is downloaded, and files
    that you have changed or added stay.
    """
    done = pipeline.write_demo(folder)
    if as_json:
        paths = {"memes": str(done.memes), "inbox": str(done.inbox)}
        print_json({**vars(done), **paths, "kept": [*map(str, done.kept)]})
        return
    say(f'{done.memes}: {done.labelled} labelled memes. "Complaint" stands in for hateful.')
    say(f"{done.inbox}: {done.unlabelled} pictures with no labels.")
    say(f"Next: memefuse ablate {_as_argument(done.memes)} --recipe demo --folds 5")


def _as_argument(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
