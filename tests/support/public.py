"""What programs can rely on, as data. Run as a script, it prints that for a release."""

import importlib
import inspect
import json
from dataclasses import fields, is_dataclass

import click

PACKAGES = ["cache", "classifiers", "features", "pipeline"]
DOCUMENTED_MODULES = ["classifiers.base", "features.base", "features.weights"]


def parameters(function):
    """Each one as `name`, `name=default`, or with `*` in front if it is keyword-only."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(each.kind.name, "")
        + each.name
        + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(function).parameters.values()
    ]


def members(kind):
    """A class's own public attributes, and those that it has from memefuse's other classes."""
    found = dict.fromkeys(field.name for field in fields(kind)) if is_dataclass(kind) else {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("memefuse"):
            for name, value in {**inspect.get_annotations(base), **vars(base)}.items():
                is_method = inspect.isfunction(value) or isinstance(value, classmethod)
                found[name] = parameters(getattr(kind, name)) if is_method else None
    return {name: value for name, value in found.items() if not name.startswith("_")}


def python_names():
    found = {}
    for path in [*PACKAGES, *DOCUMENTED_MODULES]:
        module = importlib.import_module(f"memefuse.{path}")
        names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
        for name in names:
            value = getattr(module, name)
            is_code = inspect.isfunction(value) or inspect.isclass(value)
            is_ours = is_code and value.__module__.startswith("memefuse")
            if inspect.ismodule(value) or (is_code and not is_ours) or name == "TYPE_CHECKING":
                continue
            if name in ("Any", "ClassVar", "Self", "NDArray"):
                continue
            is_builtin = inspect.isclass(value) and issubclass(value, Exception | dict)
            found[f"{path}.{name}"] = parameters(value) if is_ours and not is_builtin else None
            if is_ours and inspect.isclass(value):
                found |= {f"{path}.{name}.{own}": each for own, each in members(value).items()}
            elif isinstance(value, dict):  # HEADS and the like, with each one's settings.
                for key, kind in value.items():
                    is_class = inspect.isclass(kind)
                    found[f"{path}.{name}[{key}]"] = parameters(kind) if is_class else None
    return found


def flags(command=None, path="memefuse"):
    """Each command's arguments, and its flags with whether they take a value."""
    command = command or importlib.import_module("memefuse.pipeline.cli").memefuse
    found = {}
    for each in command.params:
        for name in (*each.opts, *each.secondary_opts):
            is_option = isinstance(each, click.Option)
            takes = "nothing" if is_option and each.is_flag else each.type.name
            found[f"{path} {name}"] = takes + "..." * (each.multiple or each.nargs < 0)
    for name, child in getattr(command, "commands", {}).items():
        found |= flags(child, f"{path} {name}")
    return found


if __name__ == "__main__":
    parts = {"python": python_names(), "flags": flags()}
    lines = {
        part: ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in own.items())
        for part, own in parts.items()
    }
    listed = ", ".join(f'"{part}": {{\n{text}\n}}' for part, text in lines.items())
    print(f"{{{listed}}}")
