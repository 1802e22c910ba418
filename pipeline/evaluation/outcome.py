"""Training one variant in each round, and its held-out (or out-of-fold) predictions."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from memefuse.cache import digest_bytes, digest_json, write_atomically
from memefuse.classifiers import Head, Inputs, Sequences, Vectors, take
from memefuse.classifiers.blocks import Floats, Integers, without
from memefuse.classifiers.calibration import fit_calibration
from memefuse.classifiers.hate_prior import HATE_TEXT, HateClasses, fit_prior
from memefuse.classifiers.head import mean_of_seeds, pool_views, predict_memes, predict_with_prior
from memefuse.classifiers.metrics import choose_threshold, decide
from memefuse.classifiers.projection import Modalities, project
from memefuse.classifiers.state import Arrays, pack_json
from memefuse.classifiers.views import Views
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.columns import has_column
from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.evaluation.design import Design, Round
from memefuse.pipeline.workers import progress_bar

SHUFFLES = 3
# The validation memes that the additive projection swaps parts with. Fewer where each pass is slow.
PARTNERS, FEWER_PARTNERS = 16, 8
DIGEST = "digest"


@dataclass(frozen=True)
class Outcome:
    """One variant's uncalibrated predictions for a design's targets and validation rows."""

    proba: Floats  # (seeds, targets, classes)
    predicted: Integers  # (seeds, targets). Each seed uses its own threshold.
    val_proba: Floats
    val_predicted: Integers
    thresholds: Floats  # (1, targets), for the mean of the seeds. NaN with more than two classes.
    # For permutation importance: (features * SHUFFLES, targets, classes), the mean of the seeds
    # with one feature's rows shuffled.
    shuffled: Floats
    seconds: Floats = field(default_factory=lambda: np.zeros((1, 1)))  # (1, rounds)
    # (features, rounds), NaN where the head learned none.
    feature_weights: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    # The additive projection's `proba`. Empty if it was not asked for.
    additive: Floats = field(default_factory=lambda: np.zeros((0, 1)))

    def write(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        with write_atomically(path) as temporary:
            temporary.write_bytes(save({**arrays, DIGEST: _digest(arrays)}))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the file is absent or damaged, since the variant can be trained again."""
        try:
            arrays = load_file(path)
            stored = arrays.pop(DIGEST, None)  # Not every release wrote one.
            return cls(**arrays) if stored is None or (stored == _digest(arrays)).all() else None
        except (OSError, SafetensorError, TypeError, ValueError):
            return None


def _digest(arrays: Arrays) -> Integers:
    parts = {n: [a.shape, a.dtype.str, digest_bytes(a.tobytes())] for n, a in arrays.items()}
    return pack_json(digest_json(parts))


def train_variant(
    head: Head,
    views: Views,
    design: Design,
    shuffled: Sequence[str] = (),
    modalities: Modalities | None = None,
    show: bool = False,
) -> Outcome:
    """Train a copy of the head in each round, and predict that round's targets.

    `shuffled` names the features to measure permutation importance for. With `modalities`, the
    outcome has the additive projection too. `show` adds a progress bar.
    """
    outcomes, count = [], len(design.rounds)
    for rows in progress_bar("folds", count, "fold", iterable=design.rounds, disable=not show):
        start = time.perf_counter()
        fit_round(model := head.model_copy(), views, design, rows)
        outcome = predict_round(model, views, design, rows, shuffled)
        outcome = replace(outcome, seconds=np.array([[time.perf_counter() - start]]))
        if modalities and head.fusion == "late":  # A sum already, but of probabilities.
            outcome = replace(outcome, additive=outcome.proba)
        elif modalities:
            outcome = replace(outcome, additive=_project(model, views, design, rows, modalities))
        outcomes.append(outcome)
    return _join(outcomes)


def _project(head: Head, views: Views, design: Design, rows: Round, parts: Modalities) -> Floats:
    """Each view is projected before they are pooled, or the pooling would pass for fusion."""
    count = FEWER_PARTNERS if head.needs.fine_tunes else PARTNERS
    val = np.random.default_rng(0).permutation(rows.val)
    # Evenly through the classes, so that so few stand for them all.
    val = val[np.argsort(design.y[val], kind="stable")]
    partners = val[np.unique(np.linspace(0, len(val) - 1, count).round().astype(int))]
    target, predict = views.take(rows.target), partial(predict_with_prior, head)
    seeds = project(predict, target.inputs, take(views.inputs, partners), parts)
    return pool_views(head, seeds, target, harmless_classes(design.dataset.classes))[0]


def fit_round(head: Head, views: Views, design: Design, rows: Round) -> None:
    """Fit the head on the round's training rows. It validates on others, and sees no target."""
    inputs = views.for_training(design.y, rows.train, harmless_classes(design.dataset.classes))
    others = without(inputs, HATE_TEXT)
    classes = _hate_classes(design.dataset) if HATE_TEXT in inputs and others else None
    parts = map(design.oversample, (rows.train, rows.val))
    head.fit_rows(others if classes else inputs, design.y, design.groups, *parts)
    if classes:
        proba = mean_of_seeds(head.predict_seeds(take(others, rows.val)))
        head.hate_prior = fit_prior(take(inputs, rows.train), design.y[rows.train], classes, proba)
    if views.has_further:
        proba = mean_of_seeds(predict_with_prior(head, take(inputs, rows.val)))
        calibration = fit_calibration(design.y[rows.val], proba)
        head.view_scale = calibration["scale"] if calibration else 1.0


def harmless_classes(classes: Sequence[str]) -> list[bool]:
    """For each class, whether it is the harmless one. Among topics, none is."""
    return [True, False] if len(classes) == 2 else [meaning(fold_label(n)) == 0 for n in classes]


def _hate_classes(dataset: Dataset) -> HateClasses | None:
    """None if the names of the classes do not tell which are hateful, as for topics."""
    meanings = [meaning(fold_label(name)) for name in dataset.classes]
    if {*meanings} != {0, 1}:
        return None
    # A column such as `joy`, of ones and zeros, does not say that its ones are hateful.
    column, hateful = (dataset.reading.get(key) for key in ("label_column", "hateful"))
    is_bare = column and hateful and {*hateful} <= {"1", "true", "yes"}
    presumed = not is_bare or has_column([str(column)], "label")
    return HateClasses([*map(bool, meanings)], presumed)


def predict_round(
    head: Head, views: Views, design: Design, rows: Round, shuffled: Sequence[str] = ()
) -> Outcome:
    """Choose a fitted head's thresholds on validation, then predict the round's targets."""

    def predict(some: Views) -> Floats:
        return predict_memes(head, some, harmless_classes(design.dataset.classes))[0]

    y, val = design.y[rows.val], predict(views.take(rows.val))
    cuts, cut = [choose_threshold(y, each) for each in val], choose_threshold(y, mean_of_seeds(val))

    # Only now, with the models and their thresholds fixed, are the targets read.
    target, count, random = views.take(rows.target), len(rows.target), np.random.default_rng(0)
    proba, inputs = val if np.array_equal(rows.target, rows.val) else predict(target), target.inputs
    permuted = [
        mean_of_seeds(predict(replace(target, inputs={**inputs, name: inputs[name].take(order)})))
        for name in shuffled
        for order in (random.permutation(len(target.owners)) for _ in range(SHUFFLES))
    ]
    weights = head.report.feature_weights or {}
    numeric = [name for name, block in inputs.items() if isinstance(block, Vectors | Sequences)]
    return Outcome(
        proba=proba,
        predicted=np.array([decide(*pair) for pair in zip(proba, cuts, strict=True)]),
        val_proba=val,
        val_predicted=np.array([decide(*pair) for pair in zip(val, cuts, strict=True)]),
        thresholds=np.full((1, count), np.nan if cut is None else cut),
        shuffled=np.array(permuted).reshape(-1, *proba.shape[1:]),
        feature_weights=np.array([weights.get(name, np.nan) for name in numeric]).reshape(-1, 1),
    )


def majority_baseline(design: Design) -> Outcome:
    """The majority-class baseline. Its probabilities are the classes' shares in training."""
    classes, outcomes = len(design.dataset.classes), []
    # Just above a half, so that a tie goes to the first class, as it does for `argmax`.
    cut = np.nextafter(0.5, 1) if classes == 2 else np.nan
    for rows in design.rounds:
        shares = np.bincount(design.y[rows.train], minlength=classes) / len(rows.train)
        proba, val = (np.tile(shares, (1, len(part), 1)) for part in (rows.target, rows.val))
        cuts = np.full(proba.shape[:2], cut)
        outcomes.append(Outcome(proba, proba.argmax(2), val, val.argmax(2), cuts, proba[:0]))
    return _join(outcomes)


def shuffled_features(head: Head, inputs: Inputs) -> list[str]:
    """The features to get a permutation importance. Sequences and fine-tuning cost too much."""
    names = [name for name, block in inputs.items() if isinstance(block, Vectors)]
    return names if len(names) > 1 and not head.needs.any_text and not head.needs.sequences else []


def _join(rounds: list[Outcome]) -> Outcome:
    names = [each.name for each in fields(Outcome)]
    return Outcome(**{n: np.concatenate([getattr(r, n) for r in rounds], 1) for n in names})
