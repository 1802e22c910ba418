"""The columns of LXMERT's TSV, which Vilio writes too. The attributes are not read."""

import numpy as np

from memefuse.features.regions import Regions
from memefuse.pipeline.importing.entry import UNKNOWN, whole_number
from memefuse.pipeline.importing.tsv import Layout, Row, read_array, read_boxes

FIELDS = (
    "img_id",
    "img_h",
    "img_w",
    "objects_id",
    "objects_conf",
    "attrs_id",
    "attrs_conf",
    "num_boxes",
    "boxes",
    "features",
)


def _read_row(row: Row) -> Regions:
    width, height, stated = (whole_number(n, row[n]) for n in ("img_w", "img_h", "num_boxes"))
    # A rare row has one box more than it says. Vilio's own loader keeps that box.
    features, boxes = read_boxes(row, [stated, stated + 1])
    classes, scores = read_array(row, "objects_id", "<i8"), read_array(row, "objects_conf", "<f4")
    if {len(classes), len(scores)} - {stated, len(boxes)}:
        raise ValueError(f"its objects_id or objects_conf do not make {len(boxes)} rows")
    if (classes != classes.astype(np.int32)).any():
        raise ValueError("its objects_id are too large to be classes")
    # If only the boxes have an extra row, nothing tells which box has no class.
    unknown = np.full(len(boxes), UNKNOWN)
    classes, scores = (each if len(each) == len(boxes) else unknown for each in (classes, scores))
    return Regions(features, boxes, classes, scores, (width, height))


LAYOUT = Layout("LXMERT", FIELDS, _read_row)
