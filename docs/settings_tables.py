"""The `settings` directive: a table of settings for each head or extractor in a registry."""

import inspect
import re
from pkgutil import resolve_name
from typing import Any

from docutils import nodes
from pydantic import BaseModel
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

ATTRIBUTE = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)


def meanings(kind: type[BaseModel]) -> dict[str, str]:
    """Each attribute's description, from the nearest class whose docstring has one."""
    docstrings = (inspect.cleandoc(base.__doc__ or "") for base in reversed(kind.__mro__))
    found = (pair for docstring in docstrings for pair in ATTRIBUTE.findall(docstring))
    return {name: " ".join(meaning.split()) for name, meaning in found}


def as_markdown(names: list[str], kind: type[BaseModel]) -> str:
    summary = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0]
    lines = [f"### {', '.join(names)}", summary, "", "|Setting|Default|Meaning|", "|-|-|-|"]
    meaning = meanings(kind)
    for name, field in kind.model_fields.items():
        default = "required" if field.is_required() else f"`{field.default!r}`"
        lines.append(f"|`{name}`|{default}|{meaning[name]}|")
    return "\n".join(lines)


class Settings(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        names: dict[type[BaseModel], list[str]] = {}
        for name, kind in resolve_name(self.arguments[0]).items():
            names.setdefault(kind, []).append(name)
        text = "\n\n".join(as_markdown(own, kind) for kind, own in names.items())
        return self.parse_text_to_nodes(text, allow_section_headings=True)


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("settings", Settings)
    return {"parallel_read_safe": True}
