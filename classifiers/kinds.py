"""The built-in heads by name, and creating and loading those or the user's own."""

import json
from collections.abc import Collection, Mapping
from inspect import isabstract, isclass
from pathlib import Path
from typing import Any

from memefuse.classifiers.auto import AutoHead
from memefuse.classifiers.base import Head, HeadError
from memefuse.classifiers.boosting import LightGbmHead
from memefuse.classifiers.estimator import EstimatorHead, is_estimator
from memefuse.classifiers.kernel_heads import FewLabelsHead, RidgeHead, SvmHead
from memefuse.classifiers.linear import LinearHead, NgramHead
from memefuse.classifiers.mlp import MlpHead, RgclHead
from memefuse.classifiers.neighbours import NeighboursHead
from memefuse.classifiers.neural.from_scratch import (
    BiLstmAttentionHead,
    BiLstmCnnHead,
    CoAttentionHead,
    MuteHead,
)
from memefuse.classifiers.neural.tuning import FineTuneHead, VisualBertHead
from memefuse.classifiers.state import MODEL_FILE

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


def new_head(kind: Any, settings: Mapping[str, Any], module: str | None = None) -> Head:
    """An untrained head. `module` is where the user defined an estimator instance, if known."""
    if isclass(kind) and issubclass(kind, Head):
        if isabstract(kind):
            raise HeadError(f"it must define {' and '.join(sorted(kind.__abstractmethods__))}.")
        head: Head = kind(**settings)
        return head
    if not is_estimator(kind):
        raise HeadError(
            "it is neither a subclass of memefuse.classifiers.Head nor a scikit-learn classifier."
        )
    return EstimatorHead.of(kind, settings, module)


def setting_names(head: Head) -> list[str]:
    """The settings that `new_head` takes for a head of this kind."""
    if isinstance(head, EstimatorHead):
        return sorted({*Head.model_fields, *head._estimator.get_params()})
    return sorted(type(head).model_fields)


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
        if isclass(kind) and issubclass(kind, Head):
            return kind.load(folder)
        if kind is not None:
            named = kind if isinstance(kind, Head) else new_head(kind, {})
            return (
                named.load(folder, named, trust)
                if isinstance(named, EstimatorHead)
                else named.load(folder)
            )
        record = json.loads((folder / MODEL_FILE).read_bytes())
        if "saved_with" in record:
            return EstimatorHead.load(folder, trust=trust)
        if "source_digest" in record and record["head"] not in HEADS:
            raise HeadError(f"{folder} holds the head {record['head']}. Give its class as `kind`.")
        return HEADS[record["head"]].load(folder)
    except (OSError, ValueError, KeyError) as error:
        raise HeadError(f"cannot read the model in {folder} ({error}). Train it again.") from error
