"""What a spreadsheet does to a table: mended where that can be done, and else told of."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace

from memefuse.pipeline.data.tables import Table

log = logging.getLogger(__name__)

_WHOLE = re.compile(r"\s*(\d+)[.,]0\s*")
_ROUNDED = re.compile(r"\s*\d[.,]\d+E\+\d\d\s*", re.IGNORECASE)
EXACT_DIGITS = 15  # Of a number in a cell.
_LOST_LETTERS = re.compile(r"\?{2,} \?{2,} \?{2,}")
LOST_SHARE = 0.05


def mend_table(table: Table, columns: Mapping[str, str]) -> Table:
    for name in {columns[role] for role in ("id", "image") if role in columns}:
        table = _mend_numbers(table, name)
    if "text" in columns:
        texts = ((line, cells.get(columns["text"])) for line, cells in table.rows)
        lost = [
            line for line, text in texts if isinstance(text, str) and _LOST_LETTERS.search(text)
        ]
        if len(lost) > LOST_SHARE * len(table.rows):
            log.warning(
                "%s: words are rows of question marks, here and in %d texts in all. If they were "
                "Bengali, they were lost in saving. Save the original as CSV UTF-8, or as xlsx.",
                *(table.place(lost[0]), len(lost)),
            )
    return table


def _mend_numbers(table: Table, name: str) -> Table:
    """A column of names in which every 8291 has become 8291.0."""
    values = [(line, cells[name]) for line, cells in table.rows if cells.get(name)]
    if (line := next((line for line, value in values if _is_rounded(value)), None)) is not None:
        log.warning(
            "%s: %r has been rounded as a number, and has lost digits. Store the column as text.",
            *(table.place(line), name),
        )
    if not values or not all(isinstance(v, str) and _WHOLE.fullmatch(v) for _, v in values):
        return table
    whole = {line: _WHOLE.fullmatch(value) for line, value in values}
    rows = [
        (line, {**cells, name: found[1]} if (found := whole.get(line)) else cells)
        for line, cells in table.rows
    ]
    return replace(table, rows=rows)


def _is_rounded(value: object) -> bool:
    if isinstance(value, float):
        return abs(value) >= 10.0**EXACT_DIGITS
    return isinstance(value, str) and bool(_ROUNDED.fullmatch(value))
