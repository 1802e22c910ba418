"""Streaming a TSV of region features: a line for each picture, with its arrays in base64."""

import binascii
import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memefuse.features.regions import Regions
from memefuse.pipeline.importing.entry import MAX_BYTES, TOO_LARGE, Entry, checked, damaged

Row = Mapping[str, bytes]


class Layout(NamedTuple):
    """One tool's columns. The id is first, and `num_boxes`, `boxes` and `features` are last."""

    tool: str
    fields: tuple[str, ...]
    read: Callable[[Row], Regions]


def read_entries(path: Path, layouts: Sequence[Layout]) -> Iterator[Entry]:
    """The files have no header, so a line's number of fields tells its layout."""
    headers = {layout.fields[0] for layout in layouts}
    with path.open("rb") as file:
        for number, line in enumerate(_lines(file), start=1):
            place = f"{path}, line {number}"
            if len(line) > MAX_BYTES:
                yield damaged(place, TOO_LARGE)
                continue
            cells = line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")
            fields = [cell.strip(b' "') for cell in cells]
            name = fields[0].decode(errors="replace")
            if any(fields) and name not in headers:
                read = partial(_read_fields, fields, layouts)
                yield Entry(name if len(fields) >= 4 else None, place, read)


def read_array(row: Row, name: str, dtype: str) -> NDArray[Any]:
    field = row[name]
    if field.startswith(b"b'"):  # The original scripts, run in Python 3, write b'...'.
        field = field[2:].removesuffix(b"'")
    try:
        return np.frombuffer(binascii.a2b_base64(field, strict_mode=True), dtype)
    except ValueError:
        raise ValueError(
            f"its {name} are not base64 of {np.dtype(dtype).name}, or are cut short"
        ) from None


def read_boxes(row: Row, counts: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The features (count, width) and the boxes (count, 4), for one of the allowed `counts`."""
    boxes, features = read_array(row, "boxes", "<f4"), read_array(row, "features", "<f4")
    count = len(boxes) // 4 if len(boxes) // 4 in counts else counts[0]
    width = len(features) // max(count, 1)
    if (len(boxes), len(features)) != (count * 4, count * width):
        # Vilio drops a box of no area and keeps its features, which shifts the rows after it.
        if count and len(boxes) == count * 4 and len(features) % (count + 1) == 0:
            raise ValueError(f"it has features for {count + 1} boxes, and only {count} boxes")
        raise ValueError(f"its boxes or features do not make {count} rows")
    return features.reshape(count, width), boxes.reshape(count, 4)


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Each line, truncated to one byte past the limit."""
    while line := (rest := file.readline(MAX_BYTES + 1)):
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(MAX_BYTES)
        yield line


def _read_fields(fields: list[bytes], layouts: Sequence[Layout]) -> Regions:
    # With no boxes the last two fields are empty, and were stripped with the line's end.
    whole = [*fields, b"", b""] if fields[-1] == b"0" else fields
    for layout in layouts:
        if len(whole) == len(layout.fields):
            return checked(layout.read(dict(zip(layout.fields, whole, strict=True))))
    known = " and ".join(f"{layout.tool} writes {len(layout.fields)}" for layout in layouts)
    raise ValueError(f"it has {len(fields)} fields, where {known}")
