"""Reading Parquet, as pandas, `datasets` and img2dataset write it. Pictures stay in the file."""

import errno
import re
import threading
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memefuse.pipeline.data.formats import columnar
from memefuse.pipeline.data.formats.limits import LARGEST_DOCUMENT, MB, check_shape
from memefuse.pipeline.data.media.source import MAX_BYTES, Packed, Source, file_of, version_of
from memefuse.pipeline.data.table import PictureCell, Table

if TYPE_CHECKING:
    import pyarrow
    from pyarrow.parquet import ParquetFile

ROWS_AT_ONCE = 16  # Few, since one dictionary-encoded value may be expanded for every row.
PICTURES_AT_ONCE = 8


def read_table(path: Path, source: Source) -> Table:
    with columnar.reading(path, "Parquet"), open_parquet(source) as file:
        check_shape(path, file.metadata.num_rows, file.metadata.num_columns)
        leaves = [file.schema.column(index).path for index in range(file.metadata.num_columns)]
        pictures = _find_picture_leaves(file, leaves)
        others = {i: leaf for i, leaf in enumerate(leaves) if i not in pictures.values()}
        rows = _read_other_columns(path, file, others)
        for name, leaf in pictures.items():
            cells = zip(rows, _find_pictures(file, leaf), strict=True)
            for number, (row, (group, index, size)) in enumerate(cells, 1):
                held = row.get(name) or {}
                held = (held[0] if isinstance(held, list) else held) or {}
                given = row[name] = held.get("path")
                if size is not None:
                    where = columnar.address(path, number, name), columnar.file_name(given)
                    cell = ParquetCell(source, leaves[leaf], group, index, *where, size)
                    row[name] = PictureCell(given or "", cell)
        return columnar.class_table(path, rows, columnar.features_of(file.schema_arrow))


def read_features(path: Path, source: Source) -> Mapping[str, Any]:
    with columnar.reading(path, "Parquet"), open_parquet(source) as file:
        return columnar.features_of(file.schema_arrow)


def _find_picture_leaves(file: "ParquetFile", leaves: list[str]) -> dict[str, int]:
    """The index of the bytes of each column that has at most one picture in a row."""
    groups = [*map(file.metadata.row_group, range(file.num_row_groups))]
    return {
        name: leaf
        for name in columnar.picture_columns(file.schema_arrow)
        for leaf, path in enumerate(leaves)
        if re.fullmatch(rf"{re.escape(name)}(\.list\.\w+)?(\.bytes)?", path)
        and all(group.column(leaf).num_values <= group.num_rows for group in groups)
    }


def _read_other_columns(
    path: Path, file: "ParquetFile", leaves: dict[int, str]
) -> list[dict[str, Any]]:
    if not leaves:
        return [{} for _ in range(file.metadata.num_rows)]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    stated = sum(group.column(leaf).total_uncompressed_size for group in groups for leaf in leaves)
    if stated > LARGEST_DOCUMENT:
        raise columnar.unpacks_too_large(path)
    rows: list[dict[str, Any]] = []
    size, batches = 0, range(file.num_row_groups)
    for batch in file.reader.iter_batches(ROWS_AT_ONCE, batches, list(leaves), use_threads=False):
        if (size := size + sum(map(columnar.unpacked_size, batch.columns))) > LARGEST_DOCUMENT:
            raise columnar.unpacks_too_large(path)
        rows += batch.to_pylist()
    return rows


def _find_pictures(file: "ParquetFile", leaf: int) -> Iterator[tuple[int, int, int | None]]:
    """Yield each row's row group, its index there, and the group's mean picture size.

    The size is None for a row with no picture.
    """
    for group in range(file.num_row_groups):
        chunk = file.metadata.row_group(group).column(leaf)
        count = file.metadata.row_group(group).num_rows
        size = chunk.total_uncompressed_size // max(count, 1)
        nulls = chunk.statistics.null_count if chunk.statistics else None
        if nulls in (0, count) or size > MAX_BYTES:
            present = [nulls != count] * count
        else:  # Only the column itself tells which rows lack them.
            cells = read_column(file, chunk.path_in_schema, group)
            present = [cell is not None and cell.is_valid for cell in cells]
        yield from ((group, index, size if has else None) for index, has in enumerate(present))


def open_parquet(source: Source) -> "ParquetFile":
    """Open with buffering, to hold one page at a time. A row group may be gigabytes."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(columnar.open_table(source), buffer_size=MB, pre_buffer=False)


def read_column(file: "ParquetFile", column: str, group: int) -> Iterator["pyarrow.Scalar | None"]:
    for batch in file.iter_batches(PICTURES_AT_ONCE, [group], [column], use_threads=False):
        yield from columnar.each_picture(
            batch.column(0), lambda own: columnar.picture_field(own, "bytes")
        )


class ParquetCell(Packed):
    is_streamed = True

    def __init__(
        self, table: Source, column: str, group: int, row: int, address: str, name: str, size: int
    ) -> None:
        super().__init__(file_of(table), address, name, size)
        self.table, self.column, self.group, self.row = table, column, group, row

    @property
    def position(self) -> str:
        return f"{getattr(self.table, 'position', '')}@{self.group}+{self.row}"

    def read_bytes(self) -> bytes:
        import pyarrow

        try:
            value = _CURSOR.move_to(self)
        except (pyarrow.ArrowException, OSError, StopIteration) as error:
            cause = " ".join(str(error).split())[:200] or "it has fewer rows than before"
            raise OSError(errno.EIO, f"the Parquet file is damaged or gone ({cause})") from error
        if value is None or not value.is_valid or value.as_buffer().size > MAX_BYTES:
            raise OSError(errno.EFBIG, f"it is empty, or larger than {MAX_BYTES // MB} MB")
        return bytes(value.as_py())


class _Cursor(threading.local):
    """Where a thread has got to in a column, since Parquet can only be read in order."""

    place: object = None  # The file's version, the column and the row group.
    file: "ParquetFile"
    values: Iterator["pyarrow.Scalar | None"]
    row = 0  # The next row to read.

    def move_to(self, cell: ParquetCell) -> "pyarrow.Scalar | None":
        version = version_of(cell.table)
        place, before, self.place = (version, cell.column, cell.group), self.place, None
        if place != before or cell.row < self.row:
            if not (isinstance(before, tuple) and before[0] == version):
                self.file = open_parquet(cell.table)
            self.values, self.row = read_column(self.file, cell.column, cell.group), 0
        value = next(islice(self.values, cell.row - self.row, None))
        self.place, self.row = place, cell.row + 1  # Only now, since a failure ends the iterator.
        return value


_CURSOR = _Cursor()
