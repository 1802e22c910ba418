"""The columns of bottom-up-attention's TSV files of region features."""

import numpy as np

from memefuse.features.regions import Regions
from memefuse.pipeline.importing.entry import UNKNOWN, whole_number
from memefuse.pipeline.importing.tsv import Layout, Row, read_boxes

FIELDS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")


def _read_row(row: Row) -> Regions:
    width, height, count = (whole_number(n, row[n]) for n in ("image_w", "image_h", "num_boxes"))
    features, boxes = read_boxes(row, [count])
    unknown = np.full(count, UNKNOWN)
    return Regions(features, boxes, unknown, unknown, (width, height))


LAYOUT = Layout("bottom-up-attention", FIELDS, _read_row)
