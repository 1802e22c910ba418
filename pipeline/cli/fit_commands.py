"""The `fit` commands: `captioner`, `hate-text`, `text-sentiment` and `image-sentiment`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import click
from pydantic import BaseModel

from memefuse import pipeline
from memefuse.pipeline import Run
from memefuse.pipeline.cli.flags import (
    DATASET_FLAGS,
    Command,
    cache_flag,
    images_flag,
    json_flag,
    takes_options,
)
from memefuse.pipeline.cli.output import print_json, print_table, say
from memefuse.pipeline.fitting.settings import (
    AdapterSettings,
    CaptionerSettings,
    HateAdapterSettings,
)

SCORE_TITLES = {**{f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}, "cider": "CIDEr"}

dev_only_flag = click.option(
    "--dev-only", is_flag=True, help="Do not score the test split. Use this while tuning."
)
scale_flag = click.option(
    "--scale",
    type=(float, float),
    metavar="LOW HIGH",
    help="For numeric labels, the most negative and the most positive rating. [default: "
    "inferred from the ratings]",
)
base_flag = click.option(
    "--base",
    metavar="STAGE",
    default="roberta",
    help="The recipe's stage whose text encoder is adapted. [default: roberta]",
)
label_flag = click.option(
    "--label-column",
    metavar="NAME",
    help="The manifest column that holds the sentiment or rating. [default: found by its name]",
)


@click.group()
def fit() -> None:
    """Train a captioner, a hate model or a sentiment model for a stage to use."""


def _settings_flags(settings: type[BaseModel]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for name, field in reversed(settings.model_fields.items()):
            flag = f"--{name.replace('_', '-')}"
            options = {"default": field.default, "help": field.description, "show_default": True}
            command = click.option(flag, metavar="N", **options)(command)
        return command

    return add


def _report(run: Run, as_json: bool, count: str, titles: Mapping[str, str], decimals: int) -> None:
    """Print each split's scores, and the recipe lines that make a stage use the model."""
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
    "--stage",
    metavar="NAME",
    default="caption-sat",
    help="The caption stage to train: caption-sat (Show, Attend and Tell) or caption-butd "
    "(Bottom-Up Top-Down). [default: caption-sat]",
)
@click.option(
    "--out", metavar="DIR", help="The folder to save the captioner in. [default: models/STAGE]"
)
@images_flag
@dev_only_flag
@_settings_flags(CaptionerSettings)
@json_flag
def captioner(as_json: bool, **arguments: Any) -> None:
    """Train a caption stage's decoder on cached image features.

    It saves the captioner in a folder, and prints its BLEU and CIDEr scores and the recipe lines
    that use it. After an interruption, the same command resumes.

    CORPUS is a folder in the Flickr8k layout, or captions in COCO's or Karpathy's JSON format.
    """
    _report(pipeline.fit_captioner(**arguments), as_json, "pictures", SCORE_TITLES, decimals=1)


@fit.command("hate-text")
@click.argument("corpus")
@cache_flag
@takes_options
@base_flag
@click.option(
    "--out", metavar="DIR", help="The folder to save the adapter in. [default: models/hate-text]"
)
@click.option(
    "--exclude",
    metavar="FILE",
    help="A table for `audit --sentences`. Training texts that are in it are left out.",
)
@DATASET_FLAGS["text_column"]
@DATASET_FLAGS["label_column"]
@DATASET_FLAGS["hateful"]
@dev_only_flag
@_settings_flags(HateAdapterSettings)
@json_flag
def hate_text(as_json: bool, **arguments: Any) -> None:
    """Train a LoRA adapter for the hate-text stage.

    It saves the adapter in a folder, and prints its AUROC and the recipe lines that use it. After
    an interruption, the same command resumes.

    CORPUS is a dataset of texts that are labelled hateful or not.
    """
    titles = {"auroc": "AUROC", "accuracy": "accuracy"}
    _report(pipeline.fit_hate_text(**arguments), as_json, "texts", titles, decimals=3)


@fit.command("text-sentiment")
@click.argument("corpus")
@cache_flag
@takes_options
@base_flag
@click.option(
    "--out",
    metavar="DIR",
    help="The folder to save the adapter in. [default: models/text-sentiment]",
)
@DATASET_FLAGS["text_column"]
@label_flag
@scale_flag
@dev_only_flag
@_settings_flags(AdapterSettings)
@json_flag
def text_sentiment(as_json: bool, **arguments: Any) -> None:
    """Train a LoRA adapter for the text-sentiment stage.

    It saves the adapter in a folder, and prints its accuracy and the recipe lines that use it.
    After an interruption, the same command resumes.

    CORPUS is a folder of SST's stsa files, or a manifest of texts and their sentiment.
    """
    _report(pipeline.fit_text_sentiment(**arguments), as_json, "texts", {"accuracy": "accuracy"}, 3)


@fit.command("image-sentiment")
@click.argument("corpus")
@cache_flag
@takes_options
@click.option(
    "--backbone",
    metavar="STAGE",
    default="image",
    help="The recipe's stage whose image embeddings the probe reads. [default: image]",
)
@click.option(
    "--out",
    metavar="DIR",
    help="The folder to save the probe in. [default: models/image-sentiment]",
)
@images_flag
@click.option(
    "--image-column",
    metavar="NAME",
    help="The manifest column that holds the image. [default: found by its name]",
)
@label_flag
@click.option(
    "--group-column",
    metavar="NAME",
    help="Pictures with the same value in this column stay in one cross-validation fold. "
    "[default: theme or group, if there is one]",
)
@scale_flag
@dev_only_flag
@json_flag
def image_sentiment(as_json: bool, **arguments: Any) -> None:
    """Train a linear probe for the image-sentiment stage.

    The probe reads a backbone's cached embeddings. It is saved in a folder, and the command prints
    its cross-validated scores and the recipe lines that use it.

    CORPUS is a manifest of pictures with a sentiment or a rating, or a folder with a subfolder for
    each sentiment, such as negative and positive.
    """
    titles = {"r": "r", "accuracy": "accuracy"}
    _report(pipeline.fit_image_sentiment(**arguments), as_json, "pictures", titles, decimals=3)
