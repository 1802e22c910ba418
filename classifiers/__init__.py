"""Classifier heads, feature fusion and metrics, over named input blocks.

This package knows nothing of datasets or the cache. torch, scikit-learn and LightGBM are imported
only by the functions that use them.
"""

from memefuse.classifiers.blocks import Block, Inputs, Sequences, Texts, Vectors, take
from memefuse.classifiers.contract import check_head
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.head import Head, Validation
from memefuse.classifiers.kinds import HEADS, load_head

__all__ = [
    "HEADS",
    "Block",
    "Head",
    "HeadError",
    "Inputs",
    "Sequences",
    "Texts",
    "Validation",
    "Vectors",
    "check_head",
    "load_head",
    "take",
]
