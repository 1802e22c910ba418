"""The flags that several commands share, gathered into the objects that the API takes."""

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
val_flag = click.option("--val", metavar="SPLIT", help="The split to validate on.")
test_flag = click.option("--test", metavar="SPLIT", help="The split to test on.")
group_flag = click.option(
    "--group-column", metavar="NAME", help="Memes that share its value stay in one fold or split."
)
policy_flag = click.option(
    "--policy", metavar="FILE", help="Your own rules, as plain sentences, to rank memes by."
)
shuffle_flag = click.option(
    "--shuffle", is_flag=True, help="Put a random sample on the page. Its labels teach more."
)
prevalence_flag = click.option(
    "--prevalence",
    type=float,
    metavar="SHARE",
    help="Score for a queue in which this share is hateful, such as 0.01.",
)
images_flag = click.option(
    "--images", metavar="DIR", help="The folder, or the archive, that holds the pictures."
)
cache_flag = click.option(
    "--cache", metavar="DIR", help="The cache. [default: $MEMEFUSE_CACHE, or your cache folder]"
)

DATASET_FLAGS = {
    "images": images_flag,
    **{
        f"{role}_column": click.option(
            f"--{role}-column", metavar="NAME", help=f"The column that holds the {role}."
        )
        for role in KNOWN_NAMES
    },
    "hateful": click.option(
        "--hateful", metavar="A,B", multiple=True, help="The labels that count as hateful."
    ),
    "multiclass": click.option("--multiclass", is_flag=True, help="Keep each label as a class."),
}
_MODEL_FLAGS = {
    "recipe": click.option(
        "--recipe", metavar="NAME|FILE", default="default", help="A built-in recipe or a TOML file."
    ),
    "detector": click.option(
        "--detector",
        metavar="KIND[:MODEL]",
        help=f"What gives the regions: {', '.join(DETECTORS)}. [default: the recipe's]",
    ),
    "ocr": click.option(
        "--ocr",
        metavar="KIND[:MODEL]",
        help="What reads memes that have no text: auto (by script), rapidocr, tesseract or none.",
    ),
    "device": click.option(
        "--device", metavar="NAME", default="auto", help="auto, cpu, mps, cuda or cuda:N."
    ),
    "precision": click.option(
        "--precision", metavar="NAME", default="exact", help="exact, or int8: faster on a CPU."
    ),
    "batch_size": click.option(
        "--batch-size", type=int, metavar="N", help="Memes per batch. [default: by device]"
    ),
    "workers": click.option(
        "--workers", type=int, metavar="N", help="Spread the work over N processes, with Ray."
    ),
    "ray": click.option(
        "--ray", metavar="ADDRESS", help="Spread it over a Ray cluster that shares the cache."
    ),
}


def names_flag(flag: str, help: str, *aliases: str) -> Callable[[Command], Command]:
    """A comma-separated list, or None when the flag is not given."""

    def split(_context: object, _flag: object, values: tuple[str, ...]) -> list[str] | None:
        names = [name.strip() for name in ",".join(values).split(",") if name.strip()]
        if values and not names:
            raise InputError(f"{flag} is empty. Give names separated by commas.")
        return names or None

    return click.option(flag, *aliases, metavar="A,B", multiple=True, callback=split, help=help)


def _read_settings(_context: object, _flag: object, pairs: tuple[str, ...]) -> dict[str, Any]:
    """Each value as a recipe would read it. A word needs no quotes."""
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
    help="A setting of the head, in place of the recipe's. It can be repeated.",
)


def shard_flag(what: str) -> Callable[[Command], Command]:
    def split(_context: object, _flag: object, value: str | None) -> tuple[int, int] | None:
        if value is None:
            return None
        if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", value)):
            raise InputError(f"--shard {value}: give a part and the number of parts, as in 3/8.")
        return int(match[1]), int(match[2])

    help = f"Do only part I of N of the {what}, counting from 0 or from 1."
    return click.option("--shard", metavar="I/N", callback=split, help=help)


def takes_options(command: Command) -> Command:
    """Adds the flags for running models. It stands below what adds `--cache`. Gives `options`."""

    @wraps(command)
    def wrapper(cache: str | None, **values: Any) -> None:
        options = Options(cache=cache, **{name: values.pop(name) for name in _MODEL_FLAGS})
        command(options=options, **values)

    return decorate(wrapper, *_MODEL_FLAGS.values())


def takes_manifest(command: Command) -> Command:
    """Adds those of DATA's flags that are not about labels."""
    roles = (f"{role}_column" for role in KNOWN_NAMES if role != "label")
    for name in reversed(["images", *roles]):
        command = DATASET_FLAGS[name](command)
    return command


def takes_threshold(command: Command) -> Command:
    helps = {
        "--threshold": "Call a meme hateful from this probability up.",
        "--min-recall": "Choose the threshold that catches this share on validation.",
        "--min-precision": "Choose the threshold that is this precise on validation.",
    }
    for flag, help in helps.items():
        command = click.option(flag, type=float, metavar="SHARE", help=help)(command)
    return command


def decorate(command: Command, *flags: Callable[[Command], Command]) -> Command:
    # click lists flags from the last applied to the first; a command's own should lead.
    own = vars(command).pop("__click_params__", [])
    for flag in reversed(flags):
        command = flag(command)
    # Its own arguments, though, follow DATA.
    vars(command)["__click_params__"][:0] = [p for p in own if isinstance(p, click.Argument)]
    vars(command)["__click_params__"] += [p for p in own if not isinstance(p, click.Argument)]
    return command
