"""Extractors: pretrained models as functions from a batch to named columns.

This package knows no dataset paths, labels or HDF5, and imports torch only when a model loads.
"""

from memefuse.features.base import Encoder, Extractor, Inputs, ModelError
from memefuse.features.siglip import SiglipImage, SiglipText
from memefuse.features.text_encoder import TextEncoder
from memefuse.features.timm_model import TimmModel

EXTRACTORS: dict[str, type[Extractor]] = {
    "siglip-image": SiglipImage,
    "siglip-text": SiglipText,
    "text-encoder": TextEncoder,
    "timm": TimmModel,
}

__all__ = ["EXTRACTORS", "Encoder", "Extractor", "Inputs", "ModelError"]
