"""Resolving the name of a head or an extractor, built in or a plugin, to its class or instance."""

from collections.abc import Mapping
from inspect import isabstract, isclass
from pathlib import Path
from typing import Any

from memefuse.classifiers import HEADS, Head
from memefuse.classifiers.kinds import new_head
from memefuse.features import EXTRACTORS, Extractor
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.recipes.errors import error_context
from memefuse.pipeline.recipes.plugins import (
    EXTRACTOR_GROUP,
    HEAD_GROUP,
    Plugin,
    find_plugin,
    installed,
    normalise,
    without_folder,
)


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
    with error_context(f"head {name}"):
        if plugin is None:
            return HEADS[name](**settings)
        return new_head(plugin.value, settings, plugin.module).set_source(name, plugin.digest)
