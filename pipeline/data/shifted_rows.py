"""Finding rows that have lost or gained a cell, so that their label is under another header."""

from collections import Counter
from collections.abc import Sequence

from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.data.table import Table, as_text, is_given


def find_shifted(table: Table, label: str) -> list[int]:
    """The lines of the rows that end before or after most rows, and fit once moved by as much.

    The end alone proves nothing, since the last columns may be optional.
    """
    header, at = table.header, table.header.index(label)
    ends = [_end(header, row) for _, row in table.rows]
    if len(counts := Counter(ends)) < 2:
        return []
    usual = counts.most_common(1)[0][0]
    texts = [
        [as_text(cell) if is_given(cell) else "" for cell in map(row.get, header)]
        for _, row in table.rows
    ]
    every = [Counter(filter(None, cells)) for cells in zip(*texts, strict=True)]
    whole = (cells for cells, end in zip(texts, ends, strict=True) if end == usual)
    sound = [Counter(filter(None, cells)) for cells in zip(*whole, strict=True)]
    is_numeric = [all(map(_is_number, values)) for values in sound]
    are_known = {meaning(fold_label(value)) for value in sound[at]} == {0, 1}

    def count(cells: Sequence[str], index: int, column: int) -> int:
        """How many sound rows have that cell's value in a column."""
        is_inside = 0 <= index < len(header) and 0 <= column < len(header)
        return sound[column][cells[index]] if is_inside else 0

    def is_foreign(cell: str, column: int) -> bool:
        if not cell or cell in sound[column] or (is_numeric[column] and _is_number(cell)):
            return False
        return column != at or meaning(fold_label(cell)) is None

    def is_shifted(cells: Sequence[str], by: int) -> bool:
        if not count(cells, at - by, at):  # The lost cell may be the label itself.
            return are_known and is_foreign(cells[at], at) and count(cells, at, at + by) > 1
        return any(
            count(cells, i, i + by) > 1 or (every[i][cell] == 1 and count(cells, i - by, i) > 1)
            for i, cell in enumerate(cells[: at + 1])
            if is_foreign(cell, i)
        )

    rows = zip(table.rows, texts, ends, strict=True)
    return [n for (n, _), cells, end in rows if end != usual and is_shifted(cells, usual - end)]


def _end(header: Sequence[str], row: dict[str, object]) -> int:
    end = len(header)
    while end and ((cell := row.get(header[end - 1])) == "" or not is_given(cell)):
        end -= 1
    return end


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-").replace(".", "", 1).isdecimal()
