"""What is made for sharing names no folder of the user's."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# The folders of a whole path. It takes a space for the path's end, so known paths go first.
_FOLDERS = r"(?<![\w.:/<])(?:~\w*|\.\.)?/(?:[^\s/]+/)+"
_NAMES = ("variant", "dataset", "folders")  # Under these keys, a slash is the user's own text.


def without_folders(value: Any, known: Iterable[str | Path]) -> Any:
    """A record in whose texts the `known` paths, and any whole ones, are only their last names."""
    names = {str(path): Path(path).name for path in known if len(Path(path).parts) > 1}
    paths = re.compile(
        "|".join([*(rf"{re.escape(n)}(?!\w)" for n in sorted(names, key=len)[::-1]), _FOLDERS])
    )

    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each if key in _NAMES else shorten(each) for key, each in value.items()}
        if isinstance(value, list):
            return [shorten(each) for each in value]
        return paths.sub(lambda m: names.get(m[0], ""), value) if isinstance(value, str) else value

    return shorten(value)
