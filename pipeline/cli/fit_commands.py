"""`fit captioner`, `fit text-sentiment` and `fit image-sentiment`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import click
from pydantic import BaseModel

from memefuse import pipeline
from memefuse.pipeline import Run
from memefuse.pipeline.cli.flags import Command, cache_flag, images_flag, json_flag, takes_options
from memefuse.pipeline.cli.output import print_json, print_table, say
from memefuse.pipeline.fitting.sentiment.settings import AdapterSettings
from memefuse.pipeline.fitting.settings import CaptionerSettings

SCORE_TITLES = {**{f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}, "cider": "CIDEr"}

dev_only_flag = click.option(
    "--dev-only", is_flag=True, help="Leave the test split unscored, while you tune."
)
scale_flag = click.option(
    "--scale", type=(float, float), metavar="LOW HIGH", help="The ends of the ratings."
)
label_flag = click.option("--label-column", metavar="NAME", help="The column of the sentiment.")


@click.group()
def fit() -> None:
    """Train a model for a stage to use."""


def _settings_flags(settings: type[BaseModel]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for name, field in reversed(settings.model_fields.items()):
            flag = f"--{name.replace('_', '-')}"
            options = {"default": field.default, "help": field.description, "show_default": True}
            command = click.option(flag, metavar="N", **options)(command)
        return command

    return add


def _report(run: Run, as_json: bool, count: str, titles: Mapping[str, str], decimals: int) -> None:
    """Each split's scores, and the lines of a recipe that use the model."""
    if as_json:
        print_json({"model": str(run.folder), **run.metrics})
        return
    splits = {name: run.metrics[name] for name in ("cv", "dev", "test") if name in run.metrics}
    print_table(
        ["split", count, *titles.values()],
        ([name, scores[count], *map(scores.get, titles)] for name, scores in splits.items()),
        decimals,
    )
    say()
    say("To use it, put this in your recipe:")
    say()
    say(f"[stages.{run.metrics['stage']}]")
    for name, value in {**run.metrics.get("settings", {}), "model": str(run.folder)}.items():
        say(f"{name} = {json.dumps(value, ensure_ascii=False)}")


@fit.command()
@click.argument("corpus")
@cache_flag
@takes_options
@click.option(
    "--stage", metavar="NAME", default="caption-sat", help="caption-sat (default) or caption-butd."
)
@click.option("--out", metavar="DIR", help="The captioner's folder. [default: models/STAGE]")
@images_flag
@dev_only_flag
@_settings_flags(CaptionerSettings)
@json_flag
def captioner(as_json: bool, **arguments: Any) -> None:
    """Train a caption stage's decoder on cached features. Run it again to go on after a kill.

    CORPUS is a folder in the Flickr8k layout, or captions in COCO's or Karpathy's JSON.
    """
    _report(pipeline.fit_captioner(**arguments), as_json, "pictures", SCORE_TITLES, decimals=1)


@fit.command("text-sentiment")
@click.argument("corpus")
@cache_flag
@takes_options
@click.option(
    "--base", metavar="STAGE", default="roberta", help="The encoder to adapt. [default: roberta]"
)
@click.option("--out", metavar="DIR", help="The adapter's folder. [default: models/text-sentiment]")
@click.option("--text-column", metavar="NAME", help="The column that holds the text.")
@label_flag
@scale_flag
@dev_only_flag
@_settings_flags(AdapterSettings)
@json_flag
def text_sentiment(as_json: bool, **arguments: Any) -> None:
    """Train a LoRA adapter for the text-sentiment stage. Run it again to go on after a kill.

    CORPUS is a folder of SST's stsa files, or a manifest of texts and their sentiment.
    """
    _report(pipeline.fit_text_sentiment(**arguments), as_json, "texts", {"accuracy": "accuracy"}, 3)


@fit.command("image-sentiment")
@click.argument("corpus")
@cache_flag
@takes_options
@click.option(
    "--backbone", metavar="STAGE", default="image", help="What embeds pictures. [default: image]"
)
@click.option("--out", metavar="DIR", help="The probe's folder. [default: models/image-sentiment]")
@images_flag
@click.option("--image-column", metavar="NAME", help="The column that holds the image.")
@label_flag
@click.option(
    "--group-column", metavar="NAME", help="Pictures that are alike. [default: theme, or group]"
)
@scale_flag
@dev_only_flag
@json_flag
def image_sentiment(as_json: bool, **arguments: Any) -> None:
    """Train a probe for the image-sentiment stage, on a backbone's cached embeddings.

    CORPUS is a manifest of pictures with a sentiment or a rating, or a folder for each sentiment.
    """
    titles = {"r": "r", "accuracy": "accuracy"}
    _report(pipeline.fit_image_sentiment(**arguments), as_json, "pictures", titles, decimals=3)
