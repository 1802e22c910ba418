"""Finding a head or an extractor by name: built in, or from a file, a module or an entry point.

`find_plugin` runs the code that a name points to, so no name from a run folder may reach it, unless
it is among the `installed` ones.
"""

import sys
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from importlib.metadata import entry_points
from inspect import isabstract, isclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pydantic import ValidationError

from memefuse.classifiers import HEADS, Head, HeadError
from memefuse.classifiers.kinds import new_head
from memefuse.features import EXTRACTORS, Extractor
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes.user_files import describe, digest_code, import_file

HEAD_GROUP, EXTRACTOR_GROUP = "memefuse.heads", "memefuse.extractors"


class Plugin(NamedTuple):
    value: Any  # A class, or an estimator.
    module: str
    digest: str  # It changes with the code.


def installed(group: str) -> dict[str, str]:
    """The names that installed packages declare, each with its MODULE:CLASS."""
    return {point.name: f"{point.module}:{point.attr or ''}" for point in entry_points(group=group)}


def normalise(name: str, base: Path, group: str) -> str:
    """A plugin's canonical name: with a colon, and any path relative to the working folder."""
    if name.endswith(".py"):
        raise InputError(f"{name} is a file. Name a class in it, as in {name}:MyClass.")
    if ":" not in name:
        is_dotted = "." in name and name not in installed(group)
        return ":".join(name.rsplit(".", 1)) if is_dotted else name
    place, _, attribute = name.rpartition(":")
    if not place.endswith(".py"):
        return name
    path, here = (base / expand(place)).resolve(), Path.cwd()
    return f"{path.relative_to(here) if path.is_relative_to(here) else path}:{attribute}"


def without_folder(name: str) -> str:
    """A plugin's name without its file's folder, so that it survives a move."""
    return Path(name).name


def class_name(name: str) -> str:
    return name.rpartition(":")[2]


def find_plugin(name: str, group: str) -> Plugin | None:
    """Import what a normalised name points to. None for a plain name that no package declares."""
    if not (target := name if ":" in name else installed(group).get(name)):
        return None
    place, _, attribute = target.rpartition(":")
    if (is_file := place.endswith(".py")) and not Path(place).is_file():
        raise InputError(f"there is no file {Path(place).resolve()}.")
    try:
        module, digest = import_file(Path(place).resolve()) if is_file else _from_package(place)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {place}: {describe(error)}") from error
    try:
        return Plugin(reduce(getattr, attribute.split("."), module), module.__name__, digest)
    except AttributeError:
        classes = [
            each
            for each, value in vars(module).items()
            if isinstance(value, type) and value.__module__.startswith(module.__name__)
        ]
        others = f"Its classes are {listing(classes)}." if classes else "It defines no class."
        raise InputError(f"{place} has no {attribute!r}. {others}") from None


def _from_package(name: str) -> tuple[ModuleType, str]:
    package = name.partition(".")[0]
    try:
        module = import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"there is no module {error.name!r}. Install it, or name a file, as in file.py:Class."
        ) from error
    if package == "sklearn":  # Reading its hundreds of files would take seconds.
        return module, f"scikit-learn {sys.modules[package].__version__}"
    if not (file := getattr(module, "__file__", None)):
        raise InputError(f"{name} has no file, so a change to it would go unseen. Put it in one.")
    path = Path(file).absolute()
    root = path.parents[name.count(".") + (path.stem == "__init__")]
    return module, digest_code(path, root, package)


def find_extractor(name: str, base: Path) -> tuple[str, type[Extractor], str | None]:
    """An extractor's name in cache keys, its class, and its code's digest if it is a plugin."""
    if name in EXTRACTORS:
        return name, EXTRACTORS[name], None
    name = normalise(name, base, EXTRACTOR_GROUP)
    if not (plugin := find_plugin(name, EXTRACTOR_GROUP)):
        problem = f"no extractor {name!r}" if name else "a new stage needs an `extractor`"
        known = listing([*EXTRACTORS, *installed(EXTRACTOR_GROUP)], 40)
        raise InputError(f"{problem}. Choose from {known}, or give file.py:Class.")
    if not (isclass(kind := plugin.value) and issubclass(kind, Extractor)):
        raise InputError(f"{name} is no subclass of memefuse.features.Extractor.")
    if isabstract(kind) or not isinstance(getattr(kind, "reads", None), tuple):
        raise InputError(f'{name} must define `load`, and `reads` as a tuple such as ("image",).')
    return without_folder(name), kind, plugin.digest


def head_name(name: str, fusion: object = None, base: Path = Path()) -> str:
    """The canonical name of a head. A file's path is taken relative to `base`."""
    if (name, fusion) == ("mlp", "coattention"):
        return "coattention"  # An MLP too, but over sequences, and with settings of its own.
    return name if name in HEADS else normalise(name, base, HEAD_GROUP)


def blank_head(name: str) -> Head:
    """A head without the user's settings, even required ones, only for asking what it needs."""
    if name in HEADS:
        return HEADS[name].model_construct()
    plugin = _find_head(name)
    if isclass(kind := plugin.value) and issubclass(kind, Head) and not isabstract(kind):
        head: Head = kind.model_construct()
        return head.set_source(name, plugin.digest)
    return build_head(name, {})


def _find_head(name: str) -> Plugin:
    with error_context(f"head {name}"):
        plugin = find_plugin(name, HEAD_GROUP)
    if not plugin:
        known = listing([*HEADS, *installed(HEAD_GROUP)], 40)
        raise InputError(f"no head {name!r}. Choose from {known}, or give file.py:Class.")
    return plugin


def build_head(name: str, settings: Mapping[str, Any]) -> Head:
    plugin = None if name in HEADS else _find_head(name)
    kind = plugin.value if plugin else HEADS[name]
    known = kind.model_fields if isclass(kind) and issubclass(kind, Head) else ()
    with error_context(f"head {name}", known):
        if plugin is None:
            return HEADS[name](**settings)
        return new_head(plugin.value, settings, plugin.module).set_source(name, plugin.digest)


@contextmanager
def error_context(place: str, settings: Collection[str] = ()) -> Iterator[None]:
    """Re-raise validation and parsing errors as an InputError that starts with `place`.

    The error for an unknown setting lists the known `settings`.
    """
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"][:1].lower() + first["msg"][1:]
        if first["type"] == "extra_forbidden":
            problem = "no such setting"
            if settings and len(first["loc"]) == 1:
                problem += f". Choose from {', '.join(sorted(settings))}"
        raise InputError(f"{place}: `{'.'.join(map(str, first['loc']))}`: {problem}.") from error
    except (InputError, HeadError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{place}: {error}") from error
