"""Reading in-memory tables. pandas and `datasets` objects are duck-typed, and never imported."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from memefuse.pipeline.data.formats import columnar
from memefuse.pipeline.data.layout import split_name
from memefuse.pipeline.data.media.loader import encode_image
from memefuse.pipeline.data.media.source import ImageError, InMemory
from memefuse.pipeline.data.roles import find_roles
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.table import PictureCell, Table
from memefuse.pipeline.data.table_files import TableFiles, digest_rows
from memefuse.pipeline.errors import InputError

if TYPE_CHECKING:
    import pyarrow

BATCH = 256


def read(data: object, files: TableFiles) -> list[Row]:
    """Read a table, or a mapping of splits to tables such as a `DatasetDict`."""
    parts = data if isinstance(data, Mapping) else {"train": data}
    rows: list[Row] = []
    for split, part in parts.items():
        path = Path(f"<{type(part).__name__}{f' {split}' if parts is data else ''}>")
        table = _read_table(part, path)
        files.digests[str(path)] = digest_rows(table)
        if table.rows:
            rows += read_rows(find_roles(table, files.chosen), split_name(str(split)), files.chosen)
    return rows


def _read_table(data: Any, path: Path) -> Table:
    features = None
    if hasattr(data, "with_format") and hasattr(data, "num_rows"):  # Its pictures stay encoded.
        tables = data.with_format("arrow").iter(BATCH)
        rows = _read_batches((batch for table in tables for batch in table.to_batches()), path)
    elif hasattr(data, "to_batches"):
        rows = _read_batches(data.to_batches(), path)
        features = columnar.features_of(data.schema)
    elif hasattr(data, "to_dict") and hasattr(data, "columns"):
        levels = [name for name in data.index.names if name not in (None, *data.columns)]
        frame = data.reset_index(levels) if levels else data
        records = frame.astype(object).where(frame.notna(), None).to_dict("records")
        return columnar.class_table(path, list(_read_dicts(records, path)), None)
    else:  # A streamed dataset would decode its pictures, and so lose their bytes.
        is_streamed = hasattr(data, "decode") and getattr(data, "features", None)
        rows = list(_read_dicts(data.decode(False) if is_streamed else data, path))
    own = getattr(data, "features", None)
    return columnar.class_table(path, rows, own.to_dict() if own else features)


def _read_batches(batches: Iterable["pyarrow.RecordBatch"], path: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for batch in batches:
        rows += columnar.read_batch(batch, path, len(rows) + 1, InMemory)
    return rows


def _read_dicts(data: Any, path: Path) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(data if isinstance(data, Iterable) else [data], 1):
        if not isinstance(row, Mapping):
            raise InputError(
                f"{path}, row {number} is {repr(row)[:80]}. Give a path, a DataFrame, a Hugging "
                "Face dataset, or a list with a dict for each meme."
            )
        yield {str(k): _as_cell(v, columnar.address(path, number, k)) for k, v in row.items()}


def _as_cell(value: Any, address: str) -> object:
    name = ""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0] if isinstance(value[0], Image.Image | os.PathLike) else value
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' own missing values.
        return None
    if isinstance(value, Mapping) and "bytes" in value:
        name = value.get("path") or ""
        value = value["bytes"] or name or None
    elif isinstance(value, Image.Image):
        try:
            value = encode_image(value)
        except ImageError as error:
            raise InputError(f"{address}: {error}. Give its path or its bytes.") from error
    if isinstance(value, bytes | bytearray | memoryview):
        return PictureCell(name, InMemory(bytes(value), address, columnar.file_name(name)))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value
