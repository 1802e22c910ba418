"""Parsing mmf's record of one picture's regions, as its `.npy` files and its LMDB hold it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.features.regions import Regions
from memefuse.pipeline.importing.entry import UNKNOWN, checked, whole_number

REQUIRED = ("features", "bbox", "image_width", "image_height")


@np.errstate(over="ignore", invalid="ignore")  # What overflows is then refused as not finite.
def read_record(record: Mapping[str, Any], holder: str) -> Regions:
    """Parse a record, dropping rows past `num_boxes`. `holder` names the record in messages."""
    # mmf's converter to LMDB writes None for whatever a picture's files lacked.
    record = {name: value for name, value in record.items() if value is not None}
    if absent := [name for name in REQUIRED if name not in record]:
        raise ValueError(f"{holder} has no {absent[0]!r}")
    try:
        features, boxes = (np.asarray(record[name], np.float32) for name in ("features", "bbox"))
        count = whole_number("num_boxes", record.get("num_boxes", len(boxes)))
        if features.ndim != 2 or count > min(len(features), len(boxes)):
            raise ValueError(f"its features {features.shape} or boxes lack {count} rows")
        width, height = (whole_number(n, record[n]) for n in ("image_width", "image_height"))
        classes, scores = _labels(record, len(boxes))
        boxes = boxes[:count] if len(boxes) else np.empty((0, 4), np.float32)
        return checked(
            Regions(features[:count], boxes, classes[:count], scores[:count], (width, height))
        )
    except (TypeError, IndexError, OverflowError) as error:
        raise ValueError(f"it is not in mmf's layout: {error}") from None


def _labels(record: Mapping[str, Any], rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each box's class, and that class's probability."""
    objects, chances = (np.asarray(record.get(n), np.float32) for n in ("objects", "cls_prob"))
    # One common form of mmf's script drops the first box's class, and so shifts all the others.
    if objects.shape != (rows,):
        has_chances = chances.ndim == 2 and len(chances) == rows
        objects = chances.argmax(1) if has_chances else np.full(rows, UNKNOWN)
    classes = objects.astype(np.int32)
    if chances.shape[:1] != (rows,):
        return classes, np.full(rows, UNKNOWN)
    return classes, chances[np.arange(rows), classes] if chances.ndim == 2 else chances
