"""Making a command, with flags from the signature and the docstring of the function that it calls.

A keyword `min_recall: float | None` is the flag `--min-recall`, and its entry under `Args:` is the
help. Only what the command line needs beyond that is stated here, or by the command.
"""

import inspect
import json
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, get_args, get_origin

import click

from memefuse import pipeline
from memefuse.classifiers.fusion import FUSIONS
from memefuse.features import DETECTORS
from memefuse.pipeline import InputError, Options
from memefuse.pipeline.docstrings import entries_of

Command = Callable[..., None]
Function = Callable[..., Any]
Particulars = Mapping[str, Any] | None

_DEFAULT = re.compile(r" By default,? (?:it is |they are )?(.*?)\.(?= |$)")


def _split_names(_context: object, flag: click.Parameter, values: Collection[str]) -> Any:
    """The names in a flag's comma-separated lists, or None if it was not given."""
    names = [name.strip() for name in ",".join(values).split(",") if name.strip()]
    if values and not names:
        raise InputError(f"{flag.opts[0]} is empty. Give names separated by commas.")
    return names or None


def read_values(_context: object, _flag: object, pairs: Collection[str]) -> dict[str, list[Any]]:
    """The distinct values that each NAME is given in NAME=VALUE."""
    found: dict[str, dict[str, Any]] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InputError(f"--set {pair}: give a setting and its value, as in --set epochs=2.")
        parsed = _read_value(value)
        # Not by equality, since 1 and 1.0 are a count and a share to scikit-learn.
        found.setdefault(name, {})[repr(parsed)] = parsed
    return {name: [*values.values()] for name, values in found.items()}


def _read_value(text: str) -> Any:
    """A value in TOML, or in JSON as `ablate` prints it. A bare word needs no quotes."""
    with suppress(ValueError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _read_settings(context: object, flag: object, pairs: Collection[str]) -> dict[str, Any]:
    settings = {}
    for name, (value, *others) in read_values(context, flag, pairs).items():
        if others:
            raise InputError(
                f"--set {name} is given with different values. Give one, or compare them with "
                "`memefuse ablate`."
            )
        settings[name] = value
    return settings


def _read_shard(_context: object, _flag: object, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", value)):
        raise InputError(f"--shard {value}: give a part and the number of parts, as in 3/8.")
    return int(match[1]), int(match[2])


FOLDER = {"metavar": "DIR"}
TO_LIST_SETTINGS = "To list a head's settings, give one that it lacks, as in --set x=0."

# A command makes these itself, from its arguments or from other flags.
_NO_FLAGS = {"dataset", "path", "model", "file", "options"}
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "corpus": {},
    "data": {"required": False},
    "files": {"nargs": -1},
    "inputs": {"metavar": "INPUT...", "nargs": -1},
    "run": {},
}
# What a keyword's type does not tell, for every command. See `flag` for the keys.
_PARTICULARS: dict[str, dict[str, Any]] = {
    **{name: {"metavar": "DIR"} for name in ("cache", "images", "photos")},
    **{name: {"metavar": "SPLIT"} for name in ("val", "test")},
    **{name: {"metavar": "STAGE"} for name in ("base", "backbone")},
    "add_groups": {"spelling": "--add-group", "metavar": "NAME,WORD", "multiple": True},
    "by": {"metavar": "COLUMN"},
    "decisions": {"metavar": "PATH", "multiple": True},
    "detector": {"metavar": "KIND[:MODEL]", "built_in": DETECTORS},
    "folds": {"metavar": "K"},
    "fusion": {"built_in": FUSIONS},
    "fusions": {"built_in": FUSIONS},
    "hateful": {"metavar": "A,B", "multiple": True},
    "head": {"metavar": "FILE.py:CLASS"},
    "jsonl": {
        "spelling": "--json",
        "help": "Write JSON lines instead of CSV, unless --out ends in .csv. With --out, also "
        "print the counts as JSON.",
    },
    "host": {"metavar": "ADDRESS"},
    "known": {"metavar": "DATA"},
    "learning_rate": {"metavar": "N"},
    "match": {"metavar": "id|image"},
    "ocr": {"metavar": "KIND[:MODEL]"},
    "of": {"metavar": "KNOWN", "multiple": True},
    "ray": {"metavar": "ADDRESS"},
    "recipe": {"metavar": "NAME|FILE"},
    "scale": {"metavar": "LOW HIGH", "type": (float, float)},
    "settings": {
        "spelling": "--set",
        "metavar": "NAME=VALUE",
        "multiple": True,
        "callback": _read_settings,
        "help": "Set a hyperparameter of the head, as in --set dropout=0.3. "
        f"{TO_LIST_SETTINGS} By default, the recipe's value, or else the head's.",
    },
    "shard": {"metavar": "I/N", "type": str, "callback": _read_shard},
    "text": {"metavar": "TEXT"},
    "text_is": {"metavar": "transcript|post"},
}


def flag(function: Function, name: str, **particulars: Any) -> click.Parameter:
    """The flag or the argument for one parameter of a function, or for one field of a class.

    The particulars are keywords of `click.Option`, which replace those that would be derived. Two
    more are `spelling`, the flag's name, and `built_in`, names that the help lists.
    """
    if name in _ARGUMENTS:
        return click.Argument([name], **_ARGUMENTS[name] | particulars)
    parameter = _parameters(function)[name]
    own = {**_PARTICULARS.get(name, {}), **particulars}
    spelling = own.pop("spelling", _spell(name))
    if parameter.default is True:
        spelling += f"/--no-{spelling[2:]}"
    help = own.pop("help", None) or _help(function, name)
    help += " It can be repeated." if own.get("multiple") else ""
    if names := own.pop("built_in", None):
        help += f" Built in: {', '.join(names)}."
    if stated := _DEFAULT.search(help):
        help = f"{help.replace(stated[0], '')} [default: {stated[1].replace('`', '')}]"
    derived = {} if own.keys() & {"multiple", "type"} else _by_type(parameter.annotation)
    if parameter.default is parameter.empty:
        derived["required"] = "default" not in own
    elif parameter.default not in (None, ()):
        derived["default"] = parameter.default
    shows_default = not stated and (derived | own).get("default", False) is not False
    return click.Option([spelling, name], help=help, show_default=shows_default, **derived | own)


@cache
def _parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, eval_str=True).parameters


def _spell(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _by_type(annotation: Any) -> dict[str, Any]:
    kinds = [get_origin(each) or each for each in (annotation, *get_args(annotation))]
    if any(isinstance(k, type) and issubclass(k, Collection) and k is not str for k in kinds):
        return {"metavar": "A,B", "multiple": True, "callback": _split_names}
    if bool in kinds:
        return {"is_flag": True}
    for kind, metavar in {int: "N", float: "SHARE"}.items():
        if kind in kinds:
            return {"type": kind, "metavar": metavar}
    return {"metavar": "FILE" if Path in kinds else "NAME"}


def _help(function: Function, name: str) -> str:
    """A parameter's description, in which the other parameters are named as on the command line."""
    if fields := getattr(function, "model_fields", None):
        return str(fields[name].description)
    text = entries_of(function).get(name, "")
    if same := re.match(r"As for `(\w+)`\.", text):
        return _help(getattr(pipeline, same[1]), name)
    for other in _parameters(function):
        shown = other.upper() if other in _ARGUMENTS else _spell(other)
        text = text.replace(f"`{other}`", {"dataset": "DATA", "inputs": "INPUT"}.get(other, shown))
    return re.sub(r'"(\S+)"', r"\1", text)  # A shell needs no quotes around one word.


def flags(function: Function, **particulars: Particulars) -> dict[str, click.Parameter]:
    """The flags for a function's parameters, by name. One whose particulars are None gets none."""
    return {
        name: flag(function, name, **own)
        for name, parameter in _parameters(function).items()
        if name not in _NO_FLAGS and parameter.kind is not parameter.VAR_KEYWORD
        if (own := particulars.get(name, {})) is not None
    }


def command(
    *functions: Function,
    reads: Callable[[click.Command], None] | None = None,
    **particulars: Particulars,
) -> Callable[[Command], click.Command]:
    """Make a command that has the `flags` of some functions, the first of which takes precedence.

    If that one has the parameter `options`, the command gets it too, from the flags of `Options`.
    A command's own parameters `as_json` and `cache` give it --json and --cache.

    Args:
        *functions: The functions that the command calls.
        reads: A function that adds DATA, its flags and --cache, such as `takes_dataset`.
        **particulars: For some of the parameters, the keywords for `flag`, or None for no flag.
    """
    found: dict[str, click.Parameter] = {}
    taken = [name for name, own in particulars.items() if own is None] + ["cache"] * bool(reads)
    for function in functions:
        found |= flags(function, **particulars | dict.fromkeys([*taken, *found]))
    shared = {name: each for name, each in _SHARED_FLAGS.items() if name not in (*taken, *found)}
    has_options = bool(functions) and "options" in _parameters(functions[0])

    def make(body: Command) -> click.Command:
        @wraps(body)
        def run(**values: Any) -> None:
            if has_options:
                given = _OPTION_FLAGS.keys() & values.keys()
                values["options"] = Options(**{name: values.pop(name) for name in given})
            body(**values)

        made = click.command(params=[*found.values()])(run)
        wanted = {*_parameters(body), *(_OPTION_FLAGS if has_options else ())}
        made.params += [shared[name] for name in shared if name in wanted]
        if reads:
            reads(made)
        return made

    return make


_OPTION_FLAGS = flags(Options)
_SHARED_FLAGS = {
    "as_json": click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."),
    **_OPTION_FLAGS,
}
DATASET_FLAGS = flags(pipeline.read_dataset)
# For a command that takes the flags of `read_dataset`, and ignores labels.
NO_LABEL_FLAGS: dict[str, Any] = dict.fromkeys(["label_column", "hateful", "multiclass"])
CACHE_FLAG = _OPTION_FLAGS["cache"]
names_flag = partial(click.option, metavar="A,B", multiple=True, callback=_split_names)
