"""The flags that several commands share, and decorators that add them to a command."""

import re
import tomllib
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from memefuse.classifiers import HEADS
from memefuse.features import DETECTORS
from memefuse.pipeline.data.columns import KNOWN_NAMES
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options

Command = Callable[..., None]

HEAD_CHOICES = f"{', '.join(HEADS)}, or a class as file.py:Class or package.module:Class"

json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
val_flag = click.option(
    "--val",
    metavar="SPLIT",
    help="The split for early stopping, calibration and the threshold. [default: the one "
    "named val, dev or the like, or else one held out of training]",
)
test_flag = click.option(
    "--test",
    metavar="SPLIT",
    help="The split to report test scores on. [default: the one named test, or one held out "
    "if there is only a training split]",
)
group_flag = click.option(
    "--group-column",
    metavar="NAME",
    help="A manifest column, such as the author. Memes with the same value in it stay on one "
    "side of each fold, and of each split that memefuse holds out.",
)
policy_flag = click.option(
    "--policy",
    metavar="FILE",
    help="A text file of your own rules, as plain sentences, by which the `rank` stage "
    "scores memes. A sentence may also allow something. [default: the recipe's sentences]",
)
shuffle_flag = click.option(
    "--shuffle",
    is_flag=True,
    help="With --report, show a random sample instead of the highest scores. A model learns "
    "more from the labels of such a sample.",
)
decisions_flag = click.option(
    "--decisions",
    metavar="PATH",
    multiple=True,
    help="With --report, files that review pages saved, or their folder. The page shows their "
    "decisions, and --shuffle prefers memes that have no label in them.",
)
prevalence_flag = click.option(
    "--prevalence",
    type=float,
    metavar="SHARE",
    help="The share of hateful memes where the model is used, such as 0.01. Probabilities "
    "and the threshold are adjusted to it. [default: what a trained run was given, or "
    "else the validation split's share]",
)
images_flag = click.option(
    "--images",
    metavar="DIR",
    help="The folder or archive that holds the pictures. [default: searched for near the manifest]",
)
cache_flag = click.option(
    "--cache",
    metavar="DIR",
    help="The folder of the feature cache. [default: $MEMEFUSE_CACHE, or memefuse in your "
    "user cache folder]",
)
device_flag = click.option(
    "--device",
    metavar="NAME",
    default="auto",
    help="Where models run: auto (a GPU if there is one), cpu, mps, cuda or cuda:N. "
    "[default: auto]",
)
saved_head_flag = click.option(
    "--head",
    metavar="FILE.py:CLASS",
    help="Your own head class, if the run was trained with one. For safety, code that a run "
    "folder names is not imported unless you name it too.",
)
report_flag = click.option(
    "--report",
    metavar="FILE",
    help="Also write an HTML review page, on which the memes can be viewed and labelled.",
)
text_flag = click.option(
    "--text",
    metavar="TEXT",
    help="The meme's text, when INPUT is one image. [default: read by OCR]",
)
pictures_flag = click.option(
    "--pictures",
    is_flag=True,
    help="Use every picture in an INPUT folder, and ignore its manifests and text files.",
)
seeds_flag = click.option(
    "--seeds",
    type=int,
    metavar="N",
    help="How many models to train with different seeds. Their probabilities are averaged. "
    "[default: 5, or 1 when fine-tuning]",
)
seed_flag = click.option(
    "--seed",
    type=int,
    metavar="N",
    help="The first random seed. Splits and folds do not depend on it. [default: 0]",
)

DATASET_FLAGS = {
    "images": images_flag,
    **{
        f"{role}_column": click.option(
            f"--{role}-column",
            metavar="NAME",
            help=f"The manifest column that holds each meme's {role}. [default: found by its name]",
        )
        for role in KNOWN_NAMES
    },
    "hateful": click.option(
        "--hateful",
        metavar="A,B",
        multiple=True,
        help="The labels that count as hateful. All others count as not hateful. [default: "
        "recognised from names such as 1, yes or hateful]",
    ),
    "multiclass": click.option(
        "--multiclass",
        is_flag=True,
        help="Keep each label as its own class, instead of merging them into hateful and not "
        "hateful.",
    ),
}
_MODEL_FLAGS = {
    "recipe": click.option(
        "--recipe",
        metavar="NAME|FILE",
        default="default",
        help="The recipe, which defines the stages, their models and the heads' settings: a "
        "built-in name or a TOML file. [default: default]",
    ),
    "detector": click.option(
        "--detector",
        metavar="KIND[:MODEL]",
        help=f"The object detector of the `regions` stage: {', '.join(DETECTORS)}. [default: the "
        "recipe's]",
    ),
    "ocr": click.option(
        "--ocr",
        metavar="KIND[:MODEL]",
        help="The OCR engine for memes that have no text: auto (chosen by each picture's "
        "script), rapidocr, tesseract or none. [default: the recipe's, or for a trained run "
        "its own]",
    ),
    "device": device_flag,
    "precision": click.option(
        "--precision",
        metavar="NAME",
        default="exact",
        help="The numeric precision of the feature models: exact, or int8, which is quantised "
        "and faster on a CPU. [default: exact]",
    ),
    "batch_size": click.option(
        "--batch-size",
        type=int,
        metavar="N",
        help="Memes per batch when extracting features. [default: chosen for the device]",
    ),
    "workers": click.option(
        "--workers",
        type=int,
        metavar="N",
        help="Spread the work over N processes, with Ray. [default: 1, or with --ray as many as "
        "fit]",
    ),
    "ray": click.option(
        "--ray",
        metavar="ADDRESS",
        help="Spread the work over a running Ray cluster, at HOST:PORT or auto. Its nodes must "
        "share the cache folder.",
    ),
}


def names_flag(flag: str, help: str, *aliases: str) -> Callable[[Command], Command]:
    """A flag that takes a comma-separated list. Its value is None when it is not given."""

    def split(_context: object, _flag: object, values: tuple[str, ...]) -> list[str] | None:
        names = [name.strip() for name in ",".join(values).split(",") if name.strip()]
        if values and not names:
            raise InputError(f"{flag} is empty. Give names separated by commas.")
        return names or None

    return click.option(flag, *aliases, metavar="A,B", multiple=True, callback=split, help=help)


trust_flag = names_flag(
    "--trust",
    "Further Python types to allow when loading the run's scikit-learn estimator. The "
    "error that refuses a run lists them.",
)


def _read_settings(_context: object, _flag: object, pairs: tuple[str, ...]) -> dict[str, Any]:
    """Parse each NAME=VALUE, with the value as TOML. A bare word needs no quotes."""
    settings = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InputError(f"--set {pair}: give a setting and its value, as in --set epochs=2.")
        try:
            settings[name] = tomllib.loads(f"value = {value}")["value"]
        except (ValueError, RecursionError):
            settings[name] = value
    return settings


settings_flag = click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_read_settings,
    help="Set a hyperparameter of the head, as in --set dropout=0.3. It can be repeated. "
    "[default: the recipe's value, or else the head's]",
)


def shard_flag(what: str) -> Callable[[Command], Command]:
    def split(_context: object, _flag: object, value: str | None) -> tuple[int, int] | None:
        if value is None:
            return None
        if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", value)):
            raise InputError(f"--shard {value}: give a part and the number of parts, as in 3/8.")
        return int(match[1]), int(match[2])

    help = (
        f"Divide the {what} into N parts and do only part I, as in a job array. "
        "I may count from 0 or from 1. [default: all of them]"
    )
    return click.option("--shard", metavar="I/N", callback=split, help=help)


def takes_options(command: Command) -> Command:
    """Add the flags for running models, and pass them to the command as `options`.

    Put it below the decorator that adds `--cache`.
    """

    @wraps(command)
    def wrapper(cache: str | None, **values: Any) -> None:
        options = Options(cache=cache, **{name: values.pop(name) for name in _MODEL_FLAGS})
        command(options=options, **values)

    return decorate(wrapper, *_MODEL_FLAGS.values())


def takes_manifest(command: Command) -> Command:
    """Add the flags for reading a manifest, except those about labels."""
    roles = (f"{role}_column" for role in KNOWN_NAMES if role != "label")
    for name in reversed(["images", *roles]):
        command = DATASET_FLAGS[name](command)
    return command


def takes_threshold(command: Command) -> Command:
    """Add `--threshold`, `--min-recall` and `--min-precision`."""
    helps = {
        "--threshold": (
            "Label a meme hateful if its probability is at least this. [default: a trained "
            "run's own; in training, the threshold with the best macro F1 on validation]"
        ),
        "--min-recall": (
            "Use the highest threshold with at least this recall on the validation split, such "
            "as 0.9."
        ),
        "--min-precision": (
            "Use the threshold with the highest recall that has at least this precision on the "
            "validation split, such as 0.9."
        ),
    }
    for flag, help in helps.items():
        command = click.option(flag, type=float, metavar="SHARE", help=help)(command)
    return command


def decorate(command: Command, *flags: Callable[[Command], Command]) -> Command:
    """Add these flags to a command. In the help, they come after the command's own flags."""
    # click lists parameters from the last applied to the first.
    own = vars(command).pop("__click_params__", [])
    for flag in reversed(flags):
        command = flag(command)
    # The command's own arguments must still follow DATA.
    vars(command)["__click_params__"][:0] = [p for p in own if isinstance(p, click.Argument)]
    vars(command)["__click_params__"] += [p for p in own if not isinstance(p, click.Argument)]
    return command
