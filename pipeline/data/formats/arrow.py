"""Reading Arrow streams, as Hugging Face's `save_to_disk` writes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from memefuse.pipeline.data.formats import columnar
from memefuse.pipeline.data.formats.limits import LARGEST_DOCUMENT, check_shape
from memefuse.pipeline.data.media.source import Source
from memefuse.pipeline.data.media.span import Span
from memefuse.pipeline.data.table import Table


def read_table(path: Path, source: Source, features: Mapping[str, Any] | None = None) -> Table:
    """Read the rows. The file is memory-mapped, so a picture's address gives its offset."""
    import pyarrow

    rows: list[dict[str, Any]] = []
    with columnar.reading(path, "Arrow"), columnar.open_table(source, mapped=True) as file:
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
            size += sum(map(columnar.unpacked_size, batch.columns))
            if size > whole.size + LARGEST_DOCUMENT:
                raise columnar.unpacks_too_large(path)
            rows += columnar.read_batch(batch, path, len(rows) + 1, wrap)
        features = features if columnar.class_names_in(features) else None
        return columnar.class_table(path, rows, features or columnar.features_of(stream.schema))
