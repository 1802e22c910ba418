"""Removing the user's folder names from reports and model cards, which may be shared."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# The folders of an absolute, ~/ or ../ path. A space ends the match, so known paths go first.
_FOLDERS = r"(?<![\w.:/<])(?:~\w*|\.\.)?/(?:[^\s/]+/)+"
_KEPT_KEYS = ("variant", "dataset", "folders")  # Their values are names, even with a slash.


def without_folders(value: Any, known: Iterable[str | Path]) -> Any:
    """A copy of `value` in whose strings `known` paths and absolute ones are cut to base names."""
    names = {str(path): Path(path).name for path in known if len(Path(path).parts) > 1}
    paths = re.compile(
        "|".join([*(rf"{re.escape(n)}(?!\w)" for n in sorted(names, key=len)[::-1]), _FOLDERS])
    )

    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: each if key in _KEPT_KEYS else shorten(each) for key, each in value.items()
            }
        if isinstance(value, list):
            return [shorten(each) for each in value]
        return paths.sub(lambda m: names.get(m[0], ""), value) if isinstance(value, str) else value

    return shorten(value)
