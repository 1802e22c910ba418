"""A variant's figures, which are those of the model that `train` saves, and how far they hold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from memefuse.classifiers import Head
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.metrics import Answers, Truth, brier, figure, figures, measure
from memefuse.classifiers.statistics import FEWEST_GROUPS, METRICS, Estimate, Scored, compare_means
from memefuse.classifiers.thresholds import Wish
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.outcome import Outcome

FEW_TO_LEARN = 50  # Training memes of one class.


@dataclass(frozen=True)
class Scores:
    design: Design
    outcome: Outcome
    wish: Wish | None = None

    @cached_property
    def _targets(self) -> Answers:
        return self.outcome.calibrated(self.design, self.wish)

    @cached_property
    def model(self) -> Answers:
        """What the calibrated mean of the seeds says of the scored memes."""
        return self._targets.take(self.design.labelled)

    def figure(self, metric: str, rows: Any = slice(None)) -> float | None:
        return figure(metric, self.design.truth.take(rows), self.model.take(rows))

    def seeds(self, metric: str, rows: Any = slice(None)) -> Floats:
        """Each seed's own figure."""
        answers = self.outcome.answers.take(self.design.labelled[rows])
        return measure(metric, self.design.truth.take(rows), answers).ravel()

    def sd(self, metric: str, rows: Any = slice(None)) -> float | None:
        seeds = self.seeds(metric, rows)
        return float(seeds.std(ddof=1)) if len(seeds) > 1 and np.isfinite(seeds).all() else None

    def record(self, rows: Any = slice(None)) -> dict[str, Any]:
        """As `metrics.json` has them, for some of the scored memes. Empty if there are none."""
        truth, model = self.design.truth.take(rows), self.model.take(rows)
        if not len(truth.y):
            return {}
        auroc, seeds = (
            compare_scores("auroc", {"": self}, "", rows)[0][""],
            self.seeds("auroc", rows),
        )
        return {
            **figures(truth, model),
            "brier": brier(truth.y, model.proba[0]),
            "auroc_interval": None if auroc.low is None else [auroc.low, auroc.high],
            "auroc_seeds": [None if np.isnan(seed) else seed for seed in seeds.tolist()],
            "sd": {metric: self.sd(metric, rows) for metric in METRICS},
        }

    def predictions(self) -> list[tuple[str, tuple[Floats, int] | None]]:
        """Each meme's id, with its probabilities and its class unless it failed."""
        [proba], [predicted] = self._targets.proba, self._targets.predicted.tolist()
        return self.design.with_ids(zip(proba, predicted, strict=True))


def compare_scores(
    metric: str, scores: Mapping[str, Scores], baseline: str, rows: Integers | slice = slice(None)
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """Each variant's figure, and its difference from the baseline's, on some scored memes."""
    return compare_means(metric, [as_scored(metric, scores, rows)], baseline)


def as_scored(
    metric: str, scores: Mapping[str, Scores], rows: Integers | slice = slice(None)
) -> Scored:
    """Variants of one design, as the bootstrap takes them."""
    return Scored(
        next(iter(scores.values())).design.truth.take(rows),
        {name: each.model.take(rows) for name, each in scores.items()},
        {name: each.seeds(metric, rows) for name, each in scores.items()},
    )


def find_cautions(design: Design) -> Iterator[str]:
    """Why a model of this design may be poor, and its figures too high or far off."""
    classes, rows = design.dataset.classes, design.rounds[0]
    yield from design.warnings
    if (taught := np.bincount(design.y[rows.train])).min() < FEW_TO_LEARN:
        yield (
            f"The class {classes[taught.argmin()]!r} has under {FEW_TO_LEARN} memes to learn "
            "from. With so few, a model may be no better than chance."
        )
    if len(design.rounds) == 1:
        yield from design.flaws
        if design.scored_splits == (design.splits["val"],) or not len(design.scored):
            yield (
                "There is no test split to score. The validation split also stopped the training, "
                "so its scores are optimistic. Those of --folds are not."
            )
        elif few := _too_few(design.truth_of(rows.val), classes):
            yield f"In the {design.splits['val']} split, {few}, so what it chooses may be luck."
    if few := _too_few(design.truth, classes):
        lacking = (
            "interval or verdict" if len({*design.truth.y}) == len(classes) else "mean over classes"
        )
        yield f"In {design.scored_on}, {few}, so no {lacking} is given, and figures may be far off."


def _too_few(truth: Truth, classes: Sequence[str]) -> str | None:
    sizes = truth.groups_per_class(len(classes))
    if not sizes.any() or sizes.min() >= FEWEST_GROUPS:
        return None
    few = f"too few memes that are unlike each other ({sizes.min()}, of the {FEWEST_GROUPS} needed)"
    return f"the class {classes[int(sizes.argmin())]!r} has {few if sizes.all() else 'no meme'}"


def find_head_cautions(head: Head, outcome: Outcome) -> Iterator[str]:
    yield from head.cautions
    if head.seeds == 1:
        yield "With one seed, an interval leaves out the noise of training, and may be too narrow."
    if len(outcome.proba) == 2:
        yield "Two seeds say little of the noise of training, so an interval may be very wide."
