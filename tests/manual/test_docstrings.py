"""Every public function documents its arguments and its result, for the generated reference."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pkgutil import resolve_name

from helpers import ROOT

DIRECTIVE = re.compile(r"^\.\. auto(\w+):: (\S+)(?:\n +:members: (.*))?", re.MULTILINE)


def public_names():
    for kind, path, members in DIRECTIVE.findall((ROOT / "docs/reference/api.md").read_text()):
        if kind == "module":
            names = members.split(", ") if members else import_module(path).__all__
            yield from (f"{path}.{name}" for name in names)
        else:
            yield path


def is_ours(function):
    return (getattr(function, "__module__", None) or "").startswith("memefuse")


def is_method(member):
    return inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)


def public_functions():
    for name in public_names():
        value = resolve_name(name)
        members = inspect.getmembers_static(value, is_method) if inspect.isclass(value) else ()
        own = {f"{name}.{each}": getattr(value, each) for each, _ in members if each[0] != "_"}
        for key, each in {name: value, **own}.items():
            if inspect.isroutine(each) and is_ours(each):
                yield key, each


def undocumented(function):
    text, signature = inspect.getdoc(function) or "", inspect.signature(function)
    names = [name for name in signature.parameters if name != "self"]
    missing = [name for name in names if not re.search(rf"^    \**{name}:", text, re.MULTILINE)]
    gives = signature.return_annotation not in (None, "None", Iterator[None])
    return missing + ["result"] * (
        gives and not re.search("^(Returns|Yields):", text, re.MULTILINE)
    )


def test_a_gap_is_found():
    def area(width, height) -> float:
        """The area.

        Args:
            width: In pixels.
        """

    assert undocumented(area) == ["height", "result"]


def test_public_functions_document_their_arguments_and_results():
    functions = dict(public_functions())
    assert len(functions) > 50
    assert {name: gaps for name, each in functions.items() if (gaps := undocumented(each))} == {}
