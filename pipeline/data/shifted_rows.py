"""Finding rows that have lost or gained a cell, so that their label is under another header."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from statistics import mode

from memefuse.pipeline.data.labels import NO_VALUE, fold_label, meaning
from memefuse.pipeline.data.table import Table, as_text, is_given


def find_shifted(table: Table, label: str) -> list[int]:
    """The lines of the rows whose cells fit their neighbours' columns, and not their own.

    A row that ends early proves nothing by that alone, since the last columns may be optional.
    """
    header, at, rows = table.header, table.header.index(label), [row for _, row in table.rows]
    ends = [_end(header, row) for row in rows]
    usual = mode(ends or [0])

    @cache
    def cells(column: int) -> list[str]:
        given = (row.get(header[column]) if 0 <= column < len(header) else None for row in rows)
        return [x if type(x) is str else as_text(x) if is_given(x) else "" for x in given]

    @cache
    def every(column: int) -> Counter[str]:
        return Counter(filter(None, cells(column)))

    @cache
    def sound(column: int) -> Counter[str]:
        """The column's values in the rows that end where most do."""
        return Counter(x for x, end in zip(cells(column), ends, strict=True) if x and end == usual)

    is_numeric = cache(lambda column: all(map(_is_number, sound(column))))

    def is_foreign(cell: str, column: int) -> bool:
        if not cell or cell in sound(column) or (_is_number(cell) and is_numeric(column)):
            return False
        return column != at or meaning(fold_label(cell)) is None

    def fits_moved(row: int, by: int) -> bool:
        return cells(at - by)[row] in sound(at) and any(
            sound(i + by)[cell] > 1 or (every(i)[cell] == 1 and sound(i)[cells(i - by)[row]] > 1)
            for i in range(at + 1)
            if is_foreign(cell := cells(i)[row], i)
        )

    def has_anothers_value(row: int, cell: str) -> bool:
        """Whether its label is a usual value of a column in which the row has none such."""
        others = ((every(i), cells(i)[row]) for i in range(len(header)))
        return any(counts[cell] > every(at)[cell] >= counts[own] for counts, own in others)

    shifted = {n for n, end in enumerate(ends) if end != usual and fits_moved(n, usual - end)}
    labels = {cell for row in rows if isinstance(cell := row.get(label), str)}
    sides = {cell: meaning(fold_label(cell)) for cell in labels}
    if {0, 1, None} == {*sides.values()}:
        odd = {x for x in sides if sides[x] is None and not _is_number(x)}
        odd = {x for x in odd if x and fold_label(x) not in NO_VALUE}
        shifted |= {n for n, x in enumerate(cells(at)) if x in odd and has_anothers_value(n, x)}
    return [table.rows[n][0] for n in sorted(shifted)]


def _end(header: Sequence[str], row: dict[str, object]) -> int:
    end = len(header)
    while end and ((cell := row.get(header[end - 1])) == "" or not is_given(cell)):
        end -= 1
    return end


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-").replace(".", "", 1).isdecimal()
