"""Decision thresholds: choosing one for a target precision or recall, and its figures.

Figures at a prevalence other than the labelled data's assume label shift: each class looks the same
in deployment as in the labelled data, and only the class proportions differ.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.metrics import GroundTruth, choose_threshold
from memefuse.classifiers.statistics import LEVEL, wilson

FEWEST_FLAGGED = 5  # Precision on fewer flagged memes is mostly luck.
SLACK = 0.1  # Warn if the interval reaches further than this below the target.
TARGETS = ("threshold", "min_precision", "min_recall")
# The lowest prevalence of either class. Below it, probabilities round to 0 or 1.
MIN_PREVALENCE = 1e-6
# A precision that needs this many times the validation memes counts as unreachable.
MAX_SAMPLE_FACTOR = 1e5
WIDEST_INTERVAL = 0.5  # With a wider interval, precision gets no point estimate.


@dataclass(frozen=True)
class ThresholdTarget:
    """How the user wants the threshold chosen. At most one of the first three fields may be set."""

    threshold: float | None = None
    min_precision: float | None = None
    min_recall: float | None = None
    prevalence: float | None = None  # The hateful share of the queue that the threshold is for.

    def or_flag(self, flag: str | None) -> Self:
        """Fall back to the target in `flag`, a saved item of `flags`, if none is set here."""
        if self.flags or not flag:
            return self
        name, value = flag.removeprefix("--").split()
        return replace(self, **{name.replace("-", "_"): float(value)})

    @property
    def flags(self) -> list[str]:
        """The command-line flags that set the threshold, as they would be typed."""
        return [f"--{name.replace('_', '-')} {value:g}" for name, value in self._targets.items()]

    @property
    def _targets(self) -> dict[str, float]:
        return {name: value for name in TARGETS if (value := getattr(self, name)) is not None}

    def check(self, classes: int) -> None:
        """Raise HeadError if the fields conflict, are out of range, or do not suit `classes`."""
        if len(self.flags) > 1:
            raise HeadError(f"{' and '.join(self.flags)} each set the threshold. Give only one.")
        if any(not 0 <= value <= 1 for value in self._targets.values()):
            raise HeadError(f"{self.flags[0]}: give a share from 0 to 1, such as 0.9.")
        if self.flags and classes > 2:
            raise HeadError(f"{self.flags[0]}: with {classes} classes there is no threshold.")
        if self.prevalence is None:
            return
        flag = f"--prevalence {self.prevalence:g}"
        if not MIN_PREVALENCE <= self.prevalence <= 1 - MIN_PREVALENCE:
            raise HeadError(
                f"{flag}: give the share of the queue that is hateful, from {MIN_PREVALENCE:f} to "
                f"{1 - MIN_PREVALENCE:f}. For 5%, that is 0.05."
            )
        if classes > 2:
            raise HeadError(
                f"{flag} is for two classes, and there are {classes}. "
                "Leave it out, or train with --hateful in place of --multiclass."
            )

    def check_validation(self, y: Integers) -> None:
        """Raise HeadError if a prevalence is set and the validation labels have only one class."""
        if self.prevalence is not None and len(np.unique(y)) < 2:
            raise HeadError(
                f"--prevalence {self.prevalence:g} needs a validation split with both classes. "
                "Label more memes, or train with another --val."
            )

    def default(self, y: Integers, proba: Floats) -> float | None:
        """The threshold with the best macro F1, at the prevalence if there is one."""
        weight = 1 if self.prevalence is None else harmless_weight(y, self.prevalence)
        return choose_threshold(y, proba, weight)

    def choose(self, y: Integers, proba: Floats, groups: Integers | None = None) -> float:
        """The threshold with the best recall at `min_precision`, or the highest at `min_recall`.

        At a prevalence, a few false positives decide the precision, so the lower end of its
        interval must reach the target. For that interval, memes that share one of `groups` count as
        one.
        """
        if self.threshold is not None:
            return self.threshold
        if len(np.unique(y)) < 2:
            raise HeadError(f"{self.flags[0]} needs a validation split with both classes.")
        scores = np.unique(proba[:, 1])[::-1]
        flagged = np.searchsorted(np.sort(-proba[:, 1]), -scores, "right")
        caught = np.searchsorted(np.sort(-proba[y == 1, 1]), -scores, "right")
        precision: Floats = caught / flagged
        recall = caught / caught[-1]
        if self.prevalence and self.min_precision:
            counts = GroundTruth.of(y, groups), caught, flagged - caught
            precision = _precision_lower_bounds(self.prevalence, self.min_precision, *counts)
        precision[flagged < (FEWEST_FLAGGED if self.min_precision else 0)] = 0
        meets = (precision >= (self.min_precision or 0)) & (recall >= (self.min_recall or 0))
        if not meets.any():
            raise HeadError(
                f"{self.flags[0]}: no threshold gives that on validation. Where {FEWEST_FLAGGED} "
                "or more memes are flagged, the best precision is "
                f"{np.floor(1000 * precision.max()) / 1000}. Ask for less, or label more memes."
            )
        best = (meets if self.min_precision is None else meets * caught).argmax()
        # Half way to the next score, so that rounding moves no meme across it.
        return float(np.append(scores, 0)[best : best + 2].mean())

    def find_warnings(
        self, y: Integers, proba: Floats, groups: Integers | None = None
    ) -> Iterator[str]:
        """Yield a warning if too few validation memes support the target precision or recall."""
        if (wanted := self.min_precision or self.min_recall) is None:
            return
        flagged = proba[:, 1] >= self.choose(y, proba, groups)
        if self.prevalence and self.min_precision:  # The lower bound already meets the target.
            return
        hits = y[flagged] == 1 if self.min_precision else flagged[y == 1]
        if (low := wilson(hits.mean(), len(hits))[0]) < wanted - SLACK:
            yield (
                f"{self.flags[0]} rests on only {len(hits)} validation memes. On new ones, the "
                f"{'precision' if self.min_precision else 'recall'} may be as low as {low:.2f}."
            )


def harmless_weight(y: Integers, prevalence: float) -> float:
    """The weight on each harmless meme that makes the hateful share equal `prevalence`."""
    return float(y.mean() / (1 - y.mean()) * (1 - prevalence) / prevalence)


def precision_at(
    prevalence: float, truth: GroundTruth, caught: Any, false_alarms: Any, times: float = 1
) -> tuple[Floats, Floats, Floats]:
    """The precision at a prevalence, and both ends of its 95% interval.

    `caught` and `false_alarms` count the true and false positives in `truth`, at one threshold or
    at many. `times` scales the sample size, keeping the same rates.

    The Clopper-Pearson interval for precision holds even with no false positives, and a change of
    prevalence only multiplies its odds. Each class's sample size is its number of groups.
    """
    from scipy.special import betaincinv

    harmless, hateful = times * truth.groups_per_class(2)
    hits = np.asarray(caught) * hateful / (truth.y == 1).sum()
    misses = np.asarray(false_alarms) * harmless / (truth.y == 0).sum()
    tail, weight = (1 - LEVEL) / 2, hateful / harmless * (1 - prevalence) / prevalence
    with np.errstate(invalid="ignore"):
        low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0)
        high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1)
        value, low, high = (s / (s + (1 - s) * weight) for s in (hits / (hits + misses), low, high))
    return value, low, high


def threshold_figures(prevalence: float, truth: GroundTruth, predicted: Integers) -> dict[str, Any]:
    """Precision, recall and FPR of `predicted` at a prevalence. `truth` has both classes.

    `precision` is None if `precision_interval` is too wide for a point estimate.
    """
    false_alarms, caught = np.bincount(truth.y[predicted == 1], minlength=2).tolist()
    harmless, hateful = np.bincount(truth.y).tolist()
    value, low, high = map(float, precision_at(prevalence, truth, caught, false_alarms))
    return {
        "precision": value if high - low <= WIDEST_INTERVAL else None,
        "precision_interval": [low, high],
        "recall": caught / hateful,
        "false_positive_rate": false_alarms / harmless,
    }


def _precision_lower_bounds(
    prevalence: float, wanted: float, truth: GroundTruth, caught: Integers, false_alarms: Integers
) -> Floats:
    """Each threshold's lower confidence bound on precision.

    If none reaches `wanted`, the HeadError says how many validation memes would be needed.
    """
    # Skip dominated thresholds: no new true positive, or more to gain with no false positive.
    ahead = np.diff(false_alarms, append=false_alarms[-1] + 1) > 0
    gains = np.diff(caught, prepend=0) > 0
    rows = np.flatnonzero(ahead & gains & (caught + false_alarms >= FEWEST_FLAGGED))
    bounds = np.zeros(len(caught))
    estimate, bounds[rows], _ = precision_at(prevalence, truth, caught[rows], false_alarms[rows])
    if bounds.max() >= wanted:
        return bounds
    hopeful, harmless = rows[estimate > wanted], int(false_alarms[-1])
    cause, need = "no threshold gives that on the validation memes", ""
    for who, counts in (
        ("this model", (caught[hopeful], false_alarms[hopeful])),
        ("even a flawless model", (caught[-1:], np.zeros(1, int))),
    ):
        if times := _sample_size_factor(prevalence, wanted, truth, *counts):
            cause = "the validation memes are too few to say"
            need = (
                f" For that precision, {who} would need at least {np.ceil(times * harmless):,.0f} "
                f"harmless ones in place of {harmless:,}, and hateful ones in proportion."
            )
            break
    raise HeadError(
        f"--min-precision {wanted:g} at a prevalence of {prevalence:g}: {cause}. The most that "
        f"they can promise is {np.floor(1000 * bounds.max()) / 1000}.{need} Ask for less, use "
        "--min-recall, or label more memes."
    )


def _sample_size_factor(
    prevalence: float, wanted: float, truth: GroundTruth, caught: Integers, false_alarms: Integers
) -> float | None:
    """The factor on the sample size at which the lower bound reaches `wanted`, if any does."""
    from scipy.optimize import brentq

    def margin(log_times: float) -> float:
        lows = precision_at(prevalence, truth, caught, false_alarms, np.exp(log_times))[1]
        return float(lows.max(initial=0)) - wanted

    most = np.log(MAX_SAMPLE_FACTOR)
    return float(np.exp(brentq(margin, 0, most))) if margin(0) < 0 <= margin(most) else None
