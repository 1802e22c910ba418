"""Parquet, as pandas and Hugging Face's `datasets` write it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.formats.json_rows import Objects
from memefuse.pipeline.data.formats.limits import (
    LARGEST_DOCUMENT,
    MB,
    MOST_CELLS,
    MOST_ROWS,
    too_large,
)
from memefuse.pipeline.errors import InputError

ROWS_AT_ONCE = 16  # Few, since one stored value may be unpacked for every row.


def read_rows(path: Path, data: bytes) -> Objects:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    rows: list[dict[str, Any]] = []
    too_much = too_large(path, f"unpacks to over {LARGEST_DOCUMENT // MB} MB")
    try:
        file = ParquetFile(pyarrow.BufferReader(data))
        facts, size = file.metadata, 0
        if facts.num_rows * facts.num_columns > MOST_CELLS or facts.num_rows > MOST_ROWS:
            raise too_large(path, f"has over {MOST_ROWS:,} rows or {MOST_CELLS:,} cells")
        groups = map(facts.row_group, range(facts.num_row_groups))
        if sum(group.total_byte_size for group in groups) > LARGEST_DOCUMENT:
            raise too_much
        for batch in file.iter_batches(ROWS_AT_ONCE, use_threads=False):
            if (size := size + batch.nbytes) > LARGEST_DOCUMENT:
                raise too_much
            rows += batch.to_pylist()
    except pyarrow.ArrowMemoryError:
        raise too_much from None
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not readable Parquet ({cause}). Save it again.") from error
    classes = _class_names(file.schema_arrow.metadata or {})
    for row in rows:
        for column, value in row.items():
            if column in classes and isinstance(value, int):
                row[column] = dict(enumerate(classes[column])).get(value)
            elif isinstance(value, dict) and value.keys() == {"bytes", "path"}:
                row[column] = value["bytes"] or value["path"]
    return list(enumerate(rows, 1))


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """`datasets` numbers classes in any order, so its 0 may well be the hateful one."""
    with suppress(KeyError, ValueError, TypeError, AttributeError, RecursionError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: list(feature["names"])
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}
