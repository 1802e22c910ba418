"""Creating and loading a head from a `Head` subclass or from a scikit-learn classifier."""

from collections.abc import Collection, Mapping
from inspect import isabstract, isclass
from pathlib import Path
from typing import Any

from memefuse.classifiers.base import Head
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.estimator import EstimatorHead, is_estimator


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


def setting_names(head: Head) -> set[str]:
    """The settings that `new_head` takes for a head of this kind."""
    if isinstance(head, EstimatorHead):
        return {*Head.model_fields, *head._estimator.get_params()}
    return {*type(head).model_fields}


def restore_head(folder: Path, kind: Any, trust: Collection[str] = ()) -> Head:
    """Load a saved head. `kind` is its class, or an untrained instance of it."""
    if isclass(kind) and issubclass(kind, Head):
        loaded: Head = kind.load(folder)
        return loaded
    head = kind if isinstance(kind, Head) else new_head(kind, {})
    return head.load(folder, head, trust) if isinstance(head, EstimatorHead) else head.load(folder)
