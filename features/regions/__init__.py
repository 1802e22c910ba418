"""Object detectors with a common output: a picture's best boxes, and a feature vector for each."""

from memefuse.features.regions.base import Regions, RegionSource, region_columns
from memefuse.features.regions.detr import Detr
from memefuse.features.regions.faster_rcnn import Detectron2, TorchvisionRcnn
from memefuse.features.regions.imported import Imported

__all__ = [
    "Detectron2",
    "Detr",
    "Imported",
    "RegionSource",
    "Regions",
    "TorchvisionRcnn",
    "region_columns",
]
