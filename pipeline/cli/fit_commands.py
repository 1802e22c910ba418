"""`fit captioner`."""

import json
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline.cli.flags import Command, cache_flag, json_flag, takes_options
from memefuse.pipeline.cli.output import print_json, print_table, say
from memefuse.pipeline.fitting.settings import CaptionerSettings

SCORE_TITLES = {**{f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}, "cider": "CIDEr"}


@click.group()
def fit() -> None:
    """Train a model for a stage to use."""


def _settings_flags(command: Command) -> Command:
    for name, field in reversed(CaptionerSettings.model_fields.items()):
        flag = f"--{name.replace('_', '-')}"
        options = {"default": field.default, "help": field.description, "show_default": True}
        command = click.option(flag, metavar="N", **options)(command)
    return command


@fit.command()
@click.argument("corpus")
@cache_flag
@takes_options
@click.option(
    "--stage", metavar="NAME", default="caption-sat", help="caption-sat (default) or caption-butd."
)
@click.option("--out", metavar="DIR", help="The captioner's folder. [default: models/STAGE]")
@click.option("--images", metavar="DIR", help="The folder that holds the pictures.")
@click.option("--dev-only", is_flag=True, help="Leave the test split unscored, while you tune.")
@_settings_flags
@json_flag
def captioner(as_json: bool, **arguments: Any) -> None:
    """Train a caption stage's decoder on cached features. Run it again to go on after a kill.

    CORPUS is a folder in the Flickr8k layout, or captions in COCO's or Karpathy's JSON.
    """
    run = pipeline.fit_captioner(**arguments)
    if as_json:
        print_json({"model": str(run.folder), **run.metrics})
        return
    splits = {name: run.metrics[name] for name in ("dev", "test") if name in run.metrics}
    print_table(
        ["split", "pictures", *SCORE_TITLES.values()],
        ([name, s["pictures"], *(s[key] for key in SCORE_TITLES)] for name, s in splits.items()),
        decimals=1,
    )
    say()
    say("To use it, put this in your recipe:")
    say()
    say(f"[stages.{run.metrics['stage']}]")
    say(f"model = {json.dumps(str(run.folder), ensure_ascii=False)}")
