"""`check_head`: a conformance check for heads that needs no test framework."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers.base import Head, take
from memefuse.classifiers.blocks import (
    RAW_TEXT,
    Floats,
    Inputs,
    Integers,
    Sequences,
    Texts,
    Vectors,
)
from memefuse.classifiers.errors import HeadError, UntrustedTypes
from memefuse.classifiers.kinds import load_head, new_head
from memefuse.classifiers.metrics import auroc

MEMES = 120
WORDS = ("cloud", "flower", "river")


def check_head(
    head: Any,
    make_data: Callable[..., tuple[Inputs, Integers]] | None = None,
    min_auroc: float = 0.8,
) -> None:
    """Train a head on easy synthetic data, and check that it behaves as every head must.

    It must learn two and three classes, return valid probabilities, leave its inputs unchanged, be
    reproducible from its seed, and predict the same after saving and loading.

    Args:
        head: An untrained `Head` or scikit-learn classifier, or the class of one. It is not
            modified.
        make_data: Replaces the synthetic data. It is called as `make_data(classes=..., seed=...)`,
            and returns the inputs and labels of at least 8 memes.
        min_auroc: The AUROC that the head must reach on unseen memes.

    Raises:
        AssertionError: At the first rule that the head breaks.
    """
    untrained = head if isinstance(head, Head) else new_head(head, {"seeds": 2})
    make_data = make_data or partial(_synthetic_data, untrained)
    name = (
        untrained.name if isinstance(head, Head) else getattr(head, "__name__", type(head).__name__)
    )

    def require(holds: object, fault: str) -> None:
        if not holds:
            raise AssertionError(f"{name} {fault}")

    for classes in (2, 3):
        (inputs, y), (unseen, truth) = (make_data(classes=classes, seed=seed) for seed in (0, 1))
        before = [_values(inputs), y.tolist(), _values(unseen)]
        fitted = untrained.model_copy()
        require(fitted.fit(inputs, y) is fitted, "must return itself from `fit`")
        shape, wanted = np.shape(fitted.predict_seeds(unseen)), (len(truth), classes)
        require(
            shape[1:] == wanted,
            f"predicts the shape {shape}, and not (seeds, {len(truth)} memes, {classes} classes)",
        )
        proba = fitted.predict_proba(unseen)
        require(
            (proba >= 0).all() and np.allclose(proba.sum(1), 1, rtol=0, atol=1e-5),
            "must give probabilities: none negative or NaN, and each meme's adding up to 1",
        )
        require(before == [_values(inputs), y.tolist(), _values(unseen)], "changes its inputs")
        score = auroc(truth, proba) or 0
        require(
            score >= min_auroc,
            f"does not learn {classes} easy classes: its AUROC is {score:.2f}, under {min_auroc}",
        )
        alone = take(unseen, np.array([7]))
        require(
            np.allclose(fitted.predict_proba(alone), proba[7], atol=1e-5),
            "gives a meme different scores alone and among others, or from one call to the next",
        )
        reordered = dict(reversed([*alone.items()]))
        require(
            np.allclose(fitted.predict_proba(reordered), proba[7], atol=1e-5),
            "must find its blocks by their names, and not by their order",
        )
        require(
            np.array_equal(_reloaded(fitted, untrained).predict_proba(unseen), proba),
            "predicts differently once it is saved and loaded. Keep what it learns in its arrays",
        )
    require(
        np.array_equal(untrained.model_copy().fit(inputs, y).predict_proba(unseen), proba),
        "gives another model for the same seed. Draw all that is random from its seed",
    )
    require(_refuses(untrained.predict_proba, unseen), "must raise HeadError until it is trained")
    require(
        _refuses(untrained.model_copy().fit, inputs, 0 * y),
        "must raise HeadError if a class has no training meme",
    )


def _synthetic_data(head: Head, classes: int, seed: int) -> tuple[Inputs, Integers]:
    random, y = np.random.default_rng(seed), np.arange(MEMES) % classes

    def rows(labels: Integers) -> Floats:
        return (random.normal(size=(len(labels), 6)) + 4 * np.eye(6)[labels]).astype(np.float32)

    def sequences() -> Sequences:
        return Sequences.of([rows(np.full(random.integers(1, 4), label)) for label in y])

    inputs: dict[str, Any] = {name: sequences() for name in head.needs.always}
    if head.needs.any_text:
        inputs[RAW_TEXT] = Texts([f"{WORDS[k]} {'la ' * random.integers(12)}{WORDS[k]}" for k in y])
    if not head.needs.text:
        for name in ("image.embedding", "text.embedding"):
            inputs[name] = sequences() if head.needs.sequences else Vectors(rows(y))
    return inputs, y


def _values(inputs: Inputs) -> dict[str, list[Any]]:
    rows = {n: b.items() if isinstance(b, Sequences) else b.values for n, b in inputs.items()}
    return {name: [np.asarray(row).tolist() for row in each] for name, each in rows.items()}


def _reloaded(fitted: Head, untrained: Head) -> Head:
    with tempfile.TemporaryDirectory() as name:
        fitted.save(Path(name))
        try:
            return load_head(Path(name), untrained)
        except UntrustedTypes as error:  # This check wrote the file, so its types are safe.
            return load_head(Path(name), untrained, error.names)


def _refuses(call: Callable[..., object], *arguments: object) -> bool:
    try:
        call(*arguments)
    except Exception as error:
        return isinstance(error, HeadError)
    return False
