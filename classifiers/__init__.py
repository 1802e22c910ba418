"""Heads, fusion and metrics. Knows named input blocks, and no dataset or cache.

torch, scikit-learn and LightGBM are imported only by the functions that use them.
"""

import json
from pathlib import Path

from memefuse.classifiers.auto.head import AutoHead
from memefuse.classifiers.base import MODEL_FILE, Head, Validation
from memefuse.classifiers.blocks import Block, Inputs, Sequences, Texts, Vectors, take
from memefuse.classifiers.boosting import LightGbmHead
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.linear import LinearHead
from memefuse.classifiers.memory.neighbours import NeighboursHead
from memefuse.classifiers.memory.ridge import RidgeHead
from memefuse.classifiers.memory.svm import SvmHead
from memefuse.classifiers.mlp import MlpHead, RgclHead
from memefuse.classifiers.neural.bilstm import BiLstmAttentionHead, BiLstmCnnHead
from memefuse.classifiers.neural.coattention import CoAttentionHead
from memefuse.classifiers.neural.sides import FineTuneHead, MuteHead
from memefuse.classifiers.neural.visualbert import VisualBertHead
from memefuse.classifiers.ngram import NgramHead

HEADS: dict[str, type[Head]] = {
    "mlp": MlpHead,
    "lightgbm": LightGbmHead,
    "linear": LinearHead,
    "auto": AutoHead,
    "svm": SvmHead,
    "ridge": RidgeHead,
    "knn": NeighboursHead,
    "rgcl": RgclHead,
    "coattention": CoAttentionHead,
    "mute": MuteHead,
    "ngram": NgramHead,
    "bilstm-cnn": BiLstmCnnHead,
    "bilstm-attention": BiLstmAttentionHead,
    "finetune": FineTuneHead,
    "visualbert": VisualBertHead,
}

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
    "load_head",
    "take",
]


def load_head(folder: Path) -> Head:
    """The head that was saved in a folder, of whichever kind."""
    try:
        name = json.loads((folder / MODEL_FILE).read_bytes())["head"]
        return HEADS[name].load(folder)
    except (OSError, ValueError, KeyError) as error:
        raise HeadError(f"cannot read the model in {folder} ({error}). Train it again.") from error
