"""The `fit` commands: one for each kind of model that memefuse ships."""

import json
from collections.abc import Mapping
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline import Run
from memefuse.pipeline.cli.flags import FOLDER, command
from memefuse.pipeline.cli.output import print_json, print_table, say
from memefuse.pipeline.fitting.job import (
    AdapterSettings,
    CaptionerSettings,
    HateAdapterSettings,
)

SCORE_TITLES = {**{f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}, "cider": "CIDEr"}
HATE_TITLES = {"auroc": "AUROC", "accuracy": "accuracy"}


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


@command(pipeline.fit_captioner, CaptionerSettings, out=FOLDER)
def captioner(as_json: bool, **arguments: Any) -> None:
    """Train a caption stage's decoder on cached image features.

    It saves the captioner in a folder, and prints its BLEU and CIDEr scores and the recipe lines
    that use it. After an interruption, the same command resumes.

    CORPUS is a folder in the Flickr8k layout, or captions in COCO's or Karpathy's JSON format.
    """
    _report(pipeline.fit_captioner(**arguments), as_json, "pictures", SCORE_TITLES, decimals=1)


@command(pipeline.fit_hate_text, HateAdapterSettings, out=FOLDER)
def hate_text(as_json: bool, **arguments: Any) -> None:
    """Train a LoRA adapter for the hate-text stage.

    It saves the adapter in a folder, and prints its AUROC and the recipe lines that use it. After
    an interruption, the same command resumes.

    CORPUS is a dataset of texts that are labelled hateful or not.
    """
    _report(pipeline.fit_hate_text(**arguments), as_json, "texts", HATE_TITLES, decimals=3)


@command(pipeline.fit_bengali_hate, out=FOLDER)
def bengali_hate(as_json: bool, **arguments: Any) -> None:
    """Train a probe on character n-grams for the bengali-hate stage.

    It saves the probe in a folder, and prints its AUROC and the recipe lines that use it.

    CORPUS is a dataset of Bengali texts that are labelled hateful or not.
    """
    _report(pipeline.fit_bengali_hate(**arguments), as_json, "texts", HATE_TITLES, decimals=3)


@command(pipeline.fit_text_sentiment, AdapterSettings, out=FOLDER)
def text_sentiment(as_json: bool, **arguments: Any) -> None:
    """Train a LoRA adapter for the text-sentiment stage.

    It saves the adapter in a folder, and prints its accuracy and the recipe lines that use it.
    After an interruption, the same command resumes.

    CORPUS is a folder of SST's stsa files, or a manifest of texts and their sentiment.
    """
    _report(pipeline.fit_text_sentiment(**arguments), as_json, "texts", {"accuracy": "accuracy"}, 3)


@command(pipeline.fit_image_sentiment, out=FOLDER)
def image_sentiment(as_json: bool, **arguments: Any) -> None:
    """Train a linear probe for the image-sentiment stage.

    The probe reads a backbone's cached embeddings. It is saved in a folder, and the command prints
    its cross-validated scores and the recipe lines that use it.

    CORPUS is a manifest of pictures with a sentiment or a rating, or a folder with a subfolder for
    each sentiment, such as negative and positive.
    """
    titles = {"r": "r", "accuracy": "accuracy"}
    _report(pipeline.fit_image_sentiment(**arguments), as_json, "pictures", titles, decimals=3)


fit = click.Group(
    "fit",
    [captioner, hate_text, bengali_hate, text_sentiment, image_sentiment],
    help="Train a captioner, a hate model or a sentiment model for a stage to use.",
)
