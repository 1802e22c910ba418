"""Reading JSON manifests: JSON lines, or one document with arrays of objects."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.formats.limits import DEEPEST
from memefuse.pipeline.errors import InputError

_LINES = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")

Objects = list[tuple[int, dict[str, Any]]]  # Each with its line number or its array position.


class NoArray(InputError):
    """Valid JSON that holds no array of objects, such as a settings file."""


def read_lines(path: Path, lines: Iterable[tuple[int, str]]) -> Objects:
    rows = []
    for line, source in lines:
        row = parse(source, path, line)
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {line}: not a JSON object. Put one on each line.")
        rows.append((line, row))
    return rows


def read_arrays(path: Path, text: str) -> dict[str | None, Objects] | None:
    """The document's array, or the arrays of objects under its keys. None if it is JSON lines."""
    if _LINES.match(text):
        return None
    document = parse(text.rstrip("\x1a"), path, None)
    arrays = {None: document}
    if isinstance(document, dict):
        arrays = {name: items for name, items in document.items() if _has_objects(items)}
    for items in arrays.values() or [None]:
        if not isinstance(items, list) or not items:
            raise NoArray(f"{path} holds no array of memes. Save them as a list of objects.")
        for number, item in enumerate(items, 1):
            if not isinstance(item, dict):
                kind = InputError if _has_objects(items) else NoArray
                raise kind(f"{path}, item {number}: not a JSON object. Make each meme one.")
    return {name: list(enumerate(items, 1)) for name, items in arrays.items()}


def _has_objects(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def parse(source: str, path: Path, line: int | None = None) -> Any:
    try:
        value = json.loads(source, strict=False)
        if source.count("[") + source.count("{") > DEEPEST and _is_too_deep(value):
            raise RecursionError
    except (ValueError, RecursionError) as error:
        is_deep = isinstance(error, RecursionError)
        cause = f"nested over {DEEPEST} deep" if is_deep else getattr(error, "msg", "a long number")
        advice = "Put one object on each line" if line else "Mend it, or save it again"
        line = line or getattr(error, "lineno", None)
        place = f"{path}, line {line}" if line else path
        raise InputError(f"{place}: not valid JSON ({cause}). {advice}.") from error
    return value


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [value]
    for _ in range(DEEPEST):
        level = [
            item
            for parent in level
            if isinstance(parent, dict | list)
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
    return bool(level)
