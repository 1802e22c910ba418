"""The flags that several commands share, gathered into the objects that the API takes."""

import tomllib
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from memefuse.features import DETECTORS
from memefuse.pipeline.data import demo_dataset, read_dataset
from memefuse.pipeline.data.columns import KNOWN_NAMES
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options

Command = Callable[..., None]

json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
images_flag = click.option("--images", metavar="DIR", help="The folder that holds the pictures.")
cache_flag = click.option(
    "--cache", metavar="DIR", help="The cache. [default: $MEMEFUSE_CACHE, or your cache folder]"
)

_DATASET_FLAGS = {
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
    "device": click.option(
        "--device", metavar="NAME", default="auto", help="auto, cpu, mps, cuda or cuda:N."
    ),
    "precision": click.option(
        "--precision", metavar="NAME", default="exact", help="exact: the weights as released."
    ),
    "batch_size": click.option(
        "--batch-size", type=int, metavar="N", help="Memes per batch. [default: by device]"
    ),
}


def names_flag(flag: str, help: str) -> Callable[[Command], Command]:
    """A comma-separated list, or None when the flag is not given."""

    def split(_context: object, _flag: object, values: tuple[str, ...]) -> list[str] | None:
        names = [name.strip() for name in ",".join(values).split(",") if name.strip()]
        if values and not names:
            raise InputError(f"{flag} is empty. Give names separated by commas.")
        return names or None

    return click.option(flag, metavar="A,B", multiple=True, callback=split, help=help)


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


def takes_dataset(command: Command) -> Command:
    """Adds DATA and its flags. The command gets `dataset`, and `cache` as it was given."""

    @wraps(command)
    def wrapper(data: str | None, **values: Any) -> None:
        overrides = {name: values.pop(name) for name in _DATASET_FLAGS}
        if data == "" or (data is None and any(overrides.values())):
            raise InputError("no DATA was given. Name a dataset folder or a manifest file.")
        dataset = read_dataset(data, **overrides) if data else demo_dataset(values["cache"])
        command(dataset=dataset, **values)

    return _decorate(
        wrapper, click.argument("data", required=False), *_DATASET_FLAGS.values(), cache_flag
    )


def takes_options(command: Command) -> Command:
    """Adds the flags for running models. It stands below what adds `--cache`. Gives `options`."""

    @wraps(command)
    def wrapper(cache: str | None, **values: Any) -> None:
        options = Options(cache=cache, **{name: values.pop(name) for name in _MODEL_FLAGS})
        command(options=options, **values)

    return _decorate(wrapper, *_MODEL_FLAGS.values())


def _decorate(command: Command, *flags: Callable[[Command], Command]) -> Command:
    # click lists flags from the last applied to the first; a command's own should lead.
    own = vars(command).pop("__click_params__", [])
    for flag in reversed(flags):
        command = flag(command)
    # Its own arguments, though, follow DATA.
    vars(command)["__click_params__"][:0] = [p for p in own if isinstance(p, click.Argument)]
    vars(command)["__click_params__"] += [p for p in own if not isinstance(p, click.Argument)]
    return command
