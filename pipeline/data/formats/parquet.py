"""Reading Parquet, as pandas, `datasets` and img2dataset write it. Pictures stay in the file."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memefuse.pipeline.data.formats import columnar
from memefuse.pipeline.data.formats.limits import LARGEST_DOCUMENT, check_shape
from memefuse.pipeline.data.formats.parquet_cells import ParquetCell, open_parquet, read_column
from memefuse.pipeline.data.media.source import MAX_BYTES, Source
from memefuse.pipeline.data.table import PictureCell, Table

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

ROWS_AT_ONCE = 16  # Few, since one dictionary-encoded value may be expanded for every row.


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
                given = row[name] = ((held[0] if isinstance(held, list) else held) or {}).get(
                    "path"
                )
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
