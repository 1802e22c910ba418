"""Reading pictures from a Parquet column. Access is sequential, so each thread keeps a cursor."""

import errno
import threading
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from memefuse.pipeline.data.formats.columnar import each_picture, open_table, picture_field
from memefuse.pipeline.data.formats.limits import MB
from memefuse.pipeline.data.media.source import MAX_BYTES, Packed, Source, file_of
from memefuse.pipeline.data.media.span import version_of

if TYPE_CHECKING:
    import pyarrow
    from pyarrow.parquet import ParquetFile

PICTURES_AT_ONCE = 8


def open_parquet(source: Source) -> "ParquetFile":
    """Open with buffering, to hold one page at a time. A row group may be gigabytes."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(open_table(source), buffer_size=MB, pre_buffer=False)


def read_column(file: "ParquetFile", column: str, group: int) -> Iterator["pyarrow.Scalar | None"]:
    for batch in file.iter_batches(PICTURES_AT_ONCE, [group], [column], use_threads=False):
        yield from each_picture(batch.column(0), lambda own: picture_field(own, "bytes"))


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
