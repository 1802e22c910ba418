"""Every public function documents its arguments and its result, for the generated reference."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module

import public

MODULES = [*public.PACKAGES, *public.DOCUMENTED_MODULES]


def public_functions():
    for name in public.python_names():
        if "[" in name:
            continue
        module = max((m for m in MODULES if name.startswith(f"{m}.")), key=len)
        value = import_module(f"memefuse.{module}")
        for part in name.removeprefix(f"{module}.").split("."):
            value = getattr(value, part, None)
        if inspect.isroutine(value) and (value.__module__ or "").startswith("memefuse"):
            yield name, value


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
    assert len(functions) > 100
    assert {name: gaps for name, each in functions.items() if (gaps := undocumented(each))} == {}
