"""Finding rows that have lost or gained a cell, so that their label is under another header."""

from collections import Counter
from collections.abc import Sequence

from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.data.table import Table, as_text, is_given


def find_shifted(table: Table, label: str) -> list[int]:
    """The lines of the rows whose cells fit their neighbours' columns, and not their own.

    A row with gaps proves nothing by that alone, since the last columns may be optional.
    """
    at = table.header.index(label)
    later = [_cells(table, name) for name in table.header[at:]]
    sides = {cell: meaning(fold_label(cell)) for cell in set(later[0]) if cell}
    has_both = {0, 1} <= {*sides.values()}
    strays = {cell for cell in sides if has_both and sides[cell] is None and not _is_number(cell)}
    if not (shifts := _find_suspects(later, strays)):
        return []
    grid = _Grid([*(_cells(table, name) for name in table.header[:at]), *later], at, {*shifts})
    return [
        table.rows[row][0]
        for row, own in shifts.items()
        if any(grid.has_moved(row, by) for by in own)
        or (later[0][row] in strays and grid.has_lost_its_label(row))
    ]


def _find_suspects(later: list[list[str]], strays: set[str]) -> dict[int, Sequence[int]]:
    """The rows that are odd from their label on, each with how far left it may have moved."""
    are_filled = [2 * sum(map(bool, cells)) > len(cells) for cells in later]
    shifts: dict[int, Sequence[int]] = {}
    for row, cells in enumerate(zip(*later, strict=True)):
        if cells[0] in strays or [*map(bool, cells)] != are_filled:
            gaps = sum(usual and not cell for usual, cell in zip(are_filled, cells, strict=True))
            shifts[row] = range(1, gaps + 1) or ((-1, 1) if cells[0] in strays else (-1,))
    return shifts


class _Grid:
    """A table's columns, and the values that each has in the rows that are not suspect."""

    def __init__(self, columns: list[list[str]], label: int, suspects: set[int]) -> None:
        self.columns, self.label = columns, label
        self.every = [Counter(cells) for cells in columns]
        self.sound = [
            Counter(cell for row, cell in enumerate(cells) if cell and row not in suspects)
            for cells in columns
        ]
        self.is_numeric = [all(map(_is_number, values)) for values in self.sound]

    def has_moved(self, row: int, by: int) -> bool:
        """Whether a label stands `by` columns to the left, and some cell is out of its place."""
        return self._count(row, self.label - by, self.label) > 0 and any(
            self._belongs(row, column, column + by) or self._displaces(row, column, by)
            for column in range(self.label + 1)
            if self._is_foreign(row, column)
        )

    def has_lost_its_label(self, row: int) -> bool:
        """Whether the next column's value stands in the label's place, and not in its own."""
        after = self.label + 1
        return self._belongs(row, self.label, after) and not self._count(row, after, after)

    def _belongs(self, row: int, column: int, other: int) -> bool:
        """Whether a cell's value is far more common in another column than in its own."""
        return self._count(row, column, other) >= 2 * self.every[column][self.columns[column][row]]

    def _displaces(self, row: int, column: int, by: int) -> bool:
        """Whether a value that no other row has stands where its neighbour belongs."""
        is_unique = self.every[column][self.columns[column][row]] == 1
        is_moved = self._count(row, column - by, column) > 1
        # Two columns may share their values, as two annotators' do.
        return is_unique and is_moved and not self._count(row, column - by, column - by)

    def _count(self, row: int, column: int, within: int) -> int:
        """How many sound rows have the row's cell of `column` in the column `within`."""
        is_inside = min(column, within) >= 0 and max(column, within) < len(self.columns)
        return self.sound[within][self.columns[column][row]] if is_inside else 0

    def _is_foreign(self, row: int, column: int) -> bool:
        cell = self.columns[column][row]
        if not cell or cell in self.sound[column] or (self.is_numeric[column] and _is_number(cell)):
            return False
        return column != self.label or meaning(fold_label(cell)) is None


def _cells(table: Table, name: str) -> list[str]:
    given = (row.get(name) for _, row in table.rows)
    return [x if type(x) is str else as_text(x) if is_given(x) else "" for x in given]


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-").replace(".", "", 1).isdecimal()
