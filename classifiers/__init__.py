"""Classifier heads, feature fusion and metrics, over named input blocks.

This package knows nothing of datasets or the cache. torch, scikit-learn and LightGBM are imported
only by the functions that use them.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from memefuse.classifiers.auto.head import AutoHead
from memefuse.classifiers.base import MODEL_FILE, Head, Validation
from memefuse.classifiers.blocks import Block, Inputs, Sequences, Texts, Vectors, take
from memefuse.classifiers.boosting import LightGbmHead
from memefuse.classifiers.contract import check_head
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.estimator import EstimatorHead
from memefuse.classifiers.kinds import restore_head
from memefuse.classifiers.linear import LinearHead
from memefuse.classifiers.memory.few import FewLabelsHead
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
    "few": FewLabelsHead,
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
    "check_head",
    "load_head",
    "take",
]


def load_head(folder: Path, kind: Any = None, trust: Collection[str] = ()) -> Head:
    """Load a saved head. No module that the folder names is imported.

    Args:
        folder: The folder that `Head.save` wrote, such as a run folder.
        kind: The class of a head that is not in `HEADS`, or an estimator that is not part of
            scikit-learn.
        trust: The full names of any further types that a saved estimator may hold.

    Returns:
        The trained head.

    Raises:
        HeadError: If the files are missing or damaged, if `kind` is needed, or if an estimator
            holds a type that is not trusted.
    """
    try:
        if kind is not None:
            return restore_head(folder, kind, trust)
        record = json.loads((folder / MODEL_FILE).read_bytes())
        if "saved_with" in record:
            return EstimatorHead.load(folder, trust=trust)
        if "source_digest" in record and record["head"] not in HEADS:
            raise HeadError(f"{folder} holds the head {record['head']}. Give its class as `kind`.")
        return HEADS[record["head"]].load(folder)
    except (OSError, ValueError, KeyError) as error:
        raise HeadError(f"cannot read the model in {folder} ({error}). Train it again.") from error
