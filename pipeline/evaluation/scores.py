"""A variant's metrics with bootstrap intervals, and warnings about how reliable they are.

The metrics are those of the model that `train` saves: the calibrated mean of the seeds.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from memefuse.classifiers import Head, HeadError
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.calibration import (
    Calibration,
    calibrate,
    calibrate_threshold,
    fit_calibration,
    shift_prior,
)
from memefuse.classifiers.head import mean_of_seeds
from memefuse.classifiers.metrics import GroundTruth, Predictions, decide, mean_metric, measure
from memefuse.classifiers.statistics import (
    FEWEST_GROUPS,
    Estimate,
    Scored,
    compare_means,
    has_enough_groups,
)
from memefuse.classifiers.thresholds import ThresholdTarget
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.outcome import Outcome

FEWEST_PER_CLASS = 50  # A class with fewer training memes gets a warning.


@dataclass(frozen=True)
class Scores:
    """The metrics of one outcome. `rows` arguments select among the design's scored memes."""

    design: Design
    outcome: Outcome
    target: ThresholdTarget = field(default_factory=ThresholdTarget)

    @cached_property
    def calibrations(self) -> list[tuple[Calibration | None, float | None]]:
        """Each round's calibration and threshold: the requested one, or else the default."""
        design, target = self.design, self.target
        found, val, start = [], mean_of_seeds(self.outcome.val_proba), 0
        for each in design.rounds:
            y, (raw, val) = design.y[each.val], np.split(val, [len(each.val)])
            calibration, cut = fit_calibration(y, raw), float(self.outcome.thresholds[0, start])
            threshold = calibrate_threshold(None if np.isnan(cut) else cut, calibration)
            if target.prevalence:
                calibration = shift_prior(calibration, y.mean(), target.prevalence)
                threshold = target.default(y, calibrate(raw, calibration))
            if target.flags:
                groups = design.groups[each.val]
                with suppress(HeadError):
                    threshold = target.choose(y, calibrate(raw, calibration), groups)
            found.append((calibration, threshold))
            start += len(each.target)
        return found

    @cached_property
    def _targets(self) -> Predictions:
        ends = np.cumsum([len(each.target) for each in self.design.rounds])
        raw, proba, predicted = np.split(mean_of_seeds(self.outcome.proba), ends[:-1]), [], []
        for part, (calibration, threshold) in zip(raw, self.calibrations, strict=True):
            proba.append(calibrate(part, calibration))
            predicted.append(decide(proba[-1], threshold))
        return Predictions(np.concatenate(proba)[None], np.concatenate(predicted)[None])

    @cached_property
    def for_ranking(self) -> "Scores":
        """The scores that may choose a variant: those of the folds, or else of validation."""
        (rows, *others), own = self.design.rounds, self.outcome
        if others:
            return self
        return Scores(
            replace(self.design, rounds=(replace(rows, target=rows.val),)),
            replace(own, proba=own.val_proba, predicted=own.val_predicted),
        )

    @cached_property
    def calibrated(self) -> Predictions:
        """The predictions for the scored memes, by the calibrated mean of the seeds."""
        return self._targets.take(self.design.labelled)

    def figure(self, metric: str, rows: Any = slice(None)) -> float | None:
        """The value of one metric, or None where it is undefined."""
        return mean_metric(metric, self.design.truth.take(rows), self.calibrated.take(rows))

    def is_sound(self, metric: str, rows: Any = slice(None)) -> bool:
        """Whether the metric rests on enough groups to be shown."""
        classes = len(self.design.dataset.classes)
        return has_enough_groups(metric, self.design.truth.take(rows), classes)

    def shown(self, metric: str, rows: Any = slice(None)) -> float | None:
        """The value of one metric, or None where it rests on too few groups."""
        return self.figure(metric, rows) if self.is_sound(metric, rows) else None

    def seeds(self, metric: str, rows: Any = slice(None)) -> Floats:
        """The metric for each seed by itself."""
        answers = Predictions(self.outcome.proba, self.outcome.predicted)
        answers = answers.take(self.design.labelled[rows])
        return measure(metric, self.design.truth.take(rows), answers).ravel()

    def sd(self, metric: str, rows: Any = slice(None)) -> float | None:
        """The metric's standard deviation over seeds."""
        seeds = self.seeds(metric, rows)
        return float(seeds.std(ddof=1)) if len(seeds) > 1 and np.isfinite(seeds).all() else None

    def predictions(self) -> list[tuple[str, tuple[Floats, int] | None]]:
        """Each meme's id, with its probabilities and its class unless it failed."""
        [proba], [predicted] = self._targets.proba, self._targets.predicted.tolist()
        return self.design.with_ids(zip(proba, predicted, strict=True))


def compare_scores(
    metric: str, datasets: Sequence[Mapping[str, Scores]], baseline: str, rows: Any = slice(None)
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """Each variant's mean over datasets, and its paired difference from the baseline."""
    scored = [
        Scored(
            scores[baseline].design.truth.take(rows),
            {name: each.calibrated.take(rows) for name, each in scores.items()},
            {name: each.seeds(metric, rows) for name, each in scores.items()},
        )
        for scores in datasets
    ]
    return compare_means(metric, scored, baseline)


def estimate(metric: str, scores: Mapping[str, Scores], rows: Any) -> dict[str, Estimate]:
    """Each variant's metric on some rows, with its interval. Empty if they are too few."""
    first = next(iter(scores), None)
    if first is None or not scores[first].is_sound(metric, rows):
        return {}
    return compare_scores(metric, [scores], first, rows)[0]


def find_design_warnings(design: Design) -> Iterator[str]:
    """Warnings that a model of this design may be poor, or its metrics optimistic or noisy."""
    classes, rows = design.dataset.classes, design.rounds[0]
    yield from design.warnings
    yield from design.input_warnings
    if (counts := np.bincount(design.y[rows.train])).min() < FEWEST_PER_CLASS:
        yield (
            f"The class {classes[counts.argmin()]!r} has under {FEWEST_PER_CLASS} memes to learn "
            "from. With so few, a model may be no better than chance."
        )
    if len(design.rounds) == 1:
        yield from design.split_warnings
        if design.scored_splits == (design.splits["val"],) or not len(design.scored):
            yield (
                "There is no test split to score. The validation split also stopped the training, "
                "so its scores are optimistic. Those of --folds are not."
            )
        elif few := _too_few(design.truth_of(rows.val), classes):
            yield f"In the {design.splits['val']} split, {few}, so what it chooses may be luck."
    if few := _too_few(design.truth, classes):
        advice = " Cross-validation, with --folds, scores more memes." * (len(design.rounds) == 1)
        yield f"In {design.scored_on}, {few}, so no figure that rests on it is shown.{advice}"


def _too_few(truth: GroundTruth, classes: Sequence[str]) -> str | None:
    """A phrase naming the class with too few independent groups for an interval, if any."""
    sizes = truth.groups_per_class(len(classes))
    if not sizes.any() or sizes.min() >= FEWEST_GROUPS:
        return None
    few = f"too few memes that are unlike each other ({sizes.min()}, of the {FEWEST_GROUPS} needed)"
    return f"the class {classes[int(sizes.argmin())]!r} has {few if sizes.all() else 'no meme'}"


def find_head_warnings(head: Head, outcome: Outcome) -> Iterator[str]:
    """The head's own warnings, and a warning if it has too few seeds for a good interval."""
    yield from head.report.warnings
    if head.seeds == 1:
        yield "With one seed, an interval leaves out the noise of training, and may be too narrow."
    if len(outcome.proba) == 2:
        yield "Two seeds say little of the noise of training, so an interval may be very wide."
