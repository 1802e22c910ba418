"""Reading a docstring's entries, so that flags and the HTTP API need not be described again."""

import inspect
import re

_ENTRY = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)


def entries_of(described: object) -> dict[str, str]:
    """The text of each entry under `Args:` or `Attributes:`, on one line."""
    found = _ENTRY.findall(inspect.getdoc(described) or "")
    return {name: " ".join(text.split()) for name, text in found}
