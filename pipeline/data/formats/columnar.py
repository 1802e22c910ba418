"""Reading Arrow and Parquet, with Hugging Face's class names. Pictures stay in the file."""

import errno
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from memefuse.pipeline.data.formats.limits import (
    LARGEST_DOCUMENT,
    MB,
    check_member,
    check_shape,
    too_large,
)
from memefuse.pipeline.data.media.source import (
    MAX_BYTES,
    Packed,
    Source,
    Span,
    file_of,
    unpacked,
    version_of,
)
from memefuse.pipeline.data.table import PictureCell, Table, table_from_dicts
from memefuse.pipeline.errors import InputError, listing

if TYPE_CHECKING:
    import pyarrow
    from pyarrow.parquet import ParquetFile

ROWS_AT_ONCE = 16  # Few, since one dictionary-encoded value may be expanded for every row.
PICTURES_AT_ONCE = 8
# Makes a cell's picture from its bytes, its address for messages, and its file name.
Wrap = Callable[["pyarrow.Buffer", str, str], Packed]
Item = TypeVar("Item")
CLASS_NUMBER = re.compile(r"(-?\d{1,9})(\.0)?")
_WRAPPERS = ("dtype", "sequence", "list", "feature", "class_label")  # Of a feature's names.


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn pyarrow's errors into an InputError that names the file."""
    import pyarrow

    try:
        yield
    except pyarrow.ArrowMemoryError:
        raise unpacks_too_large(path) from None
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not readable {kind} ({cause}). Save it again.") from error


def unpacks_too_large(path: Path) -> InputError:
    return too_large(path, f"unpacks to over {LARGEST_DOCUMENT // MB} MB beside its pictures")


def open_table(source: Source, mapped: bool = False) -> "pyarrow.NativeFile":
    import pyarrow

    if isinstance(source, Packed):
        check_member(source)
        return pyarrow.BufferReader(unpacked(source))
    return pyarrow.memory_map(str(source)) if mapped else pyarrow.OSFile(str(source))


def _is_list(kind: "pyarrow.DataType") -> bool:
    from pyarrow import types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def picture_columns(schema: "pyarrow.Schema") -> list[str]:
    """The columns of bytes, or of Hugging Face's structs of `bytes` and `path`, also in lists."""
    from pyarrow import types

    def is_binary(kind: "pyarrow.DataType") -> bool:
        if types.is_struct(kind) and (index := kind.get_field_index("bytes")) >= 0:
            kind = kind.field(index).type
            return types.is_null(kind) or is_binary(kind)
        return bool(
            types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)
        )

    return [f.name for f in schema if is_binary(f.type.value_type if _is_list(f.type) else f.type)]


def _lengths(column: "pyarrow.Array") -> list[int]:
    """The number of items in each row of a column of lists. Empty for any other column."""
    from pyarrow.compute import list_value_length

    return list_value_length(column).fill_null(0).to_pylist() if _is_list(column.type) else []


def each_picture(
    column: "pyarrow.Array", read: Callable[["pyarrow.Array"], Iterable[Item]]
) -> Iterable[Item | None]:
    """What `read` gives for each row's picture, which may be the only item of a list."""
    if not (lengths := _lengths(column)):
        return read(column)
    items = iter(read(column.flatten()))
    return [next(items) if length else None for length in lengths]


def unpacked_size(column: "pyarrow.Array") -> int:
    """The size of a column once each row has its own copy of the values that rows share."""
    from pyarrow import compute, types

    kind = column.type
    if types.is_dictionary(kind) and re.search("string|binary", str(kind.value_type)):
        sizes = compute.binary_length(column.dictionary).take(column.indices)
        return int(compute.sum(sizes).as_py() or 0)
    if types.is_struct(kind):
        return sum(map(unpacked_size, column.flatten()))
    if types.is_nested(kind) and hasattr(column, "values"):
        return unpacked_size(column.values)
    if types.is_string_view(kind) or types.is_binary_view(kind):  # Each view starts with its size.
        return int(np.frombuffer(column.buffers()[1], np.uint32)[: 4 * len(column) : 4].sum())
    return int(column.nbytes)


def picture_field(column: "pyarrow.Array", part: str) -> "pyarrow.Array":
    """The `bytes` or the `path` of each picture, null where it has none."""
    import pyarrow

    if pyarrow.types.is_struct(column.type):
        parts = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    else:
        parts = {"bytes": column}
    return parts.get(part, pyarrow.nulls(len(column)))


def file_name(path: object) -> str:
    return PurePosixPath(str(path or "")).name


def address(path: Path, row: int, column: str) -> str:
    return f"{path}, row {row}, column {column}"


def read_batch(
    batch: "pyarrow.RecordBatch", path: Path, first: int, wrap: Wrap
) -> list[dict[str, Any]]:
    """A batch's rows, numbered from `first`. No picture's bytes are read."""
    pictures = picture_columns(batch.schema)
    rows: list[dict[str, Any]] = [{} for _ in range(len(batch))]
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name in pictures and max(_lengths(column), default=0) < 2:
            values = [*each_picture(column, lambda own: picture_field(own, "path").to_pylist())]
            for at, data in enumerate(each_picture(column, _buffers)):
                if data is not None:
                    picture = wrap(data, address(path, first + at, name), file_name(values[at]))
                    values[at] = PictureCell(values[at] or "", picture)
        else:
            values = column.to_pylist()
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows


def _buffers(pictures: "pyarrow.Array") -> Iterator["pyarrow.Buffer | None"]:
    """A zero-copy view of each picture's bytes. A pyarrow scalar would copy them."""
    import pyarrow

    column = picture_field(pictures, "bytes")
    if not pyarrow.types.is_binary(column.type):
        column = column.cast(pyarrow.large_binary())
    _, offsets, data = column.buffers()
    width = np.int32 if pyarrow.types.is_binary(column.type) else np.int64
    starts = np.frombuffer(offsets or b"", width)[column.offset :][: len(column) + 1].tolist()
    for is_there, start, end in zip(
        column.is_valid().to_pylist(), starts, starts[1:], strict=False
    ):
        yield data.slice(start, end - start) if is_there else None


def features_of(schema: "pyarrow.Schema") -> Mapping[str, Any]:
    """The `features` metadata that Hugging Face `datasets` stores, by column."""
    with suppress(KeyError, ValueError, TypeError, RecursionError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return {}


def class_names_in(features: Any) -> dict[str, list[str]]:
    """Each column's class names, from `features` as a table's metadata or a card has them."""
    if isinstance(features, list):  # A card lists them, each with its name.
        features = {str(each.get("name")): each for each in features if isinstance(each, dict)}
    found = {}
    for column, feature in features.items() if isinstance(features, Mapping) else ():
        with suppress(LookupError, TypeError, ValueError, StopIteration):
            for _ in range(len(_WRAPPERS)):
                feature = feature[0] if isinstance(feature, list) else feature
                if "names" not in feature:
                    feature = feature[next(key for key in _WRAPPERS if key in feature)]
            names = feature["names"]
            order = sorted(names, key=int) if isinstance(names, dict) else range(len(names))
            found[column] = [str(names[number]) for number in order]
    return found


def class_table(path: Path, rows: list[dict[str, Any]], features: Any) -> Table:
    """A table with names in place of class numbers, since `datasets` may number hateful as 0."""
    class_names = {column: own for column, own in class_names_in(features).items() if own}
    for column, names in class_names.items():
        for number, row in enumerate(rows, 1):
            if column in row:
                row[column] = name_of_class(row[column], names, address(path, number, column))
    return replace(table_from_dicts(path, enumerate(rows, 1), "row"), class_names=class_names)


def name_of_class(cell: Any, names: Sequence[str], place: str) -> Any:
    """The name for a class number, or the names for a list of them. -1 is no class."""
    if isinstance(cell, list):
        return [name_of_class(item, names, place) for item in cell]
    if not (found := CLASS_NUMBER.fullmatch(str(cell))):
        return cell
    if (number := int(found[1])) >= len(names):
        raise InputError(
            f"{place}: class {number} has no name. The dataset names {listing(names)}, "
            "counted from 0. Mend the label or the names."
        )
    return names[number] if number >= 0 else None


def read_arrow(path: Path, source: Source, features: Mapping[str, Any] | None = None) -> Table:
    """Read a stream of `save_to_disk`. It is memory-mapped, so addresses give the offsets."""
    import pyarrow

    rows: list[dict[str, Any]] = []
    with reading(path, "Arrow"), open_table(source, mapped=True) as file:
        whole = file.read_buffer()

        def wrap(data: pyarrow.Buffer, address: str, name: str) -> Span:
            offset = data.address - whole.address if data.size else 0
            if not 0 <= offset <= whole.size - data.size:
                raise ValueError("its pictures are compressed")
            return Span(source, offset, data.size, address, name)

        stream, size = pyarrow.ipc.open_stream(whole), 0
        for batch in stream:
            check_shape(path, len(rows) + len(batch), batch.num_columns)
            batch.validate(full=True)  # Arrow trusts a file's offsets, and bad ones would crash it.
            size += sum(map(unpacked_size, batch.columns))
            if size > whole.size + LARGEST_DOCUMENT:
                raise unpacks_too_large(path)
            rows += read_batch(batch, path, len(rows) + 1, wrap)
        features = features if class_names_in(features) else None
        return class_table(path, rows, features or features_of(stream.schema))


def read_parquet(path: Path, source: Source) -> Table:
    with reading(path, "Parquet"), open_parquet(source) as file:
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
                    where = address(path, number, name), file_name(given)
                    cell = ParquetCell(source, leaves[leaf], group, index, *where, size)
                    row[name] = PictureCell(given or "", cell)
        return class_table(path, rows, features_of(file.schema_arrow))


def read_parquet_features(path: Path, source: Source) -> Mapping[str, Any]:
    with reading(path, "Parquet"), open_parquet(source) as file:
        return features_of(file.schema_arrow)


def _find_picture_leaves(file: "ParquetFile", leaves: list[str]) -> dict[str, int]:
    """The index of the bytes of each column that has at most one picture in a row."""
    groups = [*map(file.metadata.row_group, range(file.num_row_groups))]
    return {
        name: leaf
        for name in picture_columns(file.schema_arrow)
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
        raise unpacks_too_large(path)
    rows: list[dict[str, Any]] = []
    size, batches = 0, range(file.num_row_groups)
    for batch in file.reader.iter_batches(ROWS_AT_ONCE, batches, list(leaves), use_threads=False):
        if (size := size + sum(map(unpacked_size, batch.columns))) > LARGEST_DOCUMENT:
            raise unpacks_too_large(path)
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
