"""Printing lines and tables for people, and JSON for programs."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence

import click

from memefuse.pipeline.data.text import printable

WIDTH = 100
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def say(line: str = "") -> None:
    click.echo(printable(line))


def say_paragraph(text: str) -> None:
    for line in textwrap.wrap(text, WIDTH, break_long_words=False, break_on_hyphens=False):
        say(line)
    say()


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_readable_json(value: object) -> None:
    """Print JSON with non-ASCII letters as they are. Terminal control characters stay escaped."""
    line = json.dumps(value, ensure_ascii=False)
    click.echo(_UNPRINTABLE.sub(lambda found: json.dumps(found[0])[1:-1], line))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], decimals: int = 3) -> None:
    """Print text aligned left and numbers aligned right, with a dash for None."""
    body = list(rows)
    lines = [list(header), *([_cell(value, decimals) for value in row] for row in body)]
    for column in range(len(header)):
        width = max(len(line[column]) for line in lines)
        align = str.ljust if any(isinstance(row[column], str) for row in body) else str.rjust
        for line in lines:
            line[column] = align(line[column], width)
    for line in lines:
        say("  ".join(line).rstrip())


def _cell(value: object, decimals: int) -> str:
    if isinstance(value, float):
        return f"{value:.{decimals}f}"
    return "-" if value is None else str(value)
