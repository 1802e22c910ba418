"""Helpers for Parquet and Arrow tables: picture columns and Hugging Face class labels."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np

from memefuse.pipeline.data.formats.limits import LARGEST_DOCUMENT, MB, check_member, too_large
from memefuse.pipeline.data.media.source import Packed, Source
from memefuse.pipeline.data.media.span import unpacked
from memefuse.pipeline.data.table import PictureCell
from memefuse.pipeline.errors import InputError

if TYPE_CHECKING:
    import pyarrow

# Makes a cell's picture from its bytes, its address for messages, and its file name.
Wrap = Callable[["pyarrow.Buffer", str, str], Packed]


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


def picture_columns(schema: "pyarrow.Schema") -> list[str]:
    """The columns of plain bytes, or of Hugging Face's structs of `bytes` and `path`."""
    from pyarrow import types

    def is_binary(kind: "pyarrow.DataType") -> bool:
        if types.is_struct(kind) and (index := kind.get_field_index("bytes")) >= 0:
            kind = kind.field(index).type
            return types.is_null(kind) or is_binary(kind)
        return bool(
            types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)
        )

    return [field.name for field in schema if is_binary(field.type)]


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
        values = (picture_field(column, "path") if name in pictures else column).to_pylist()
        for index, data in enumerate(_buffers(column) if name in pictures else ()):
            if data is not None:
                picture = wrap(data, address(path, first + index, name), file_name(values[index]))
                values[index] = PictureCell(values[index] or "", picture)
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


def decode_class_labels(rows: list[dict[str, Any]], features: Mapping[str, Any]) -> None:
    """Replace class numbers with their names, since `datasets` may number hateful as 0."""
    for column, feature in features.items():
        if names := _class_names(feature):
            for row in (row for row in rows if column in row):
                if isinstance(value := row[column], list):
                    row[column] = [names.get(v) if isinstance(v, int) else v for v in value]
                elif isinstance(value, int):
                    row[column] = names.get(value)


def _class_names(feature: Any) -> dict[int, str]:
    """The names by number of a `ClassLabel` feature, or of a list of them."""
    with suppress(LookupError, TypeError, AttributeError):
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if feature["_type"] == "ClassLabel":
            return dict(enumerate(feature["names"]))
    return {}
