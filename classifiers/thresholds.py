"""The threshold that a user asks for: a number, or a precision or a recall on validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.metrics import Truth, choose_threshold
from memefuse.classifiers.prevalence import harmless_weight, precision_at
from memefuse.classifiers.statistics import wilson

FEWEST_FLAGGED = 5  # A precision that fewer memes show is luck.
SLACK = 0.1  # A figure that may be further than this below the wanted one gets a warning.
TARGETS = ("threshold", "min_precision", "min_recall")
RAREST = 1e-6  # Of either class. Beyond it, probabilities would round to 0 or 1.
MOST_TIMES = 1e5  # A precision that so many times the memes would not show is out of reach.


@dataclass(frozen=True)
class Wish:
    threshold: float | None = None
    min_precision: float | None = None
    min_recall: float | None = None
    prevalence: float | None = None  # The hateful share of the queue that the threshold is for.

    def or_flag(self, flag: str | None) -> Self:
        """With the target that `flags` once gave as `flag`, unless it has one of its own."""
        if self.flags or not flag:
            return self
        name, value = flag.removeprefix("--").split()
        return replace(self, **{name.replace("-", "_"): float(value)})

    @property
    def flags(self) -> list[str]:
        """Those that set the threshold, as they would be typed."""
        return [f"--{name.replace('_', '-')} {value:g}" for name, value in self._targets.items()]

    @property
    def _targets(self) -> dict[str, float]:
        return {name: value for name in TARGETS if (value := getattr(self, name)) is not None}

    def check(self, classes: int) -> None:
        if len(self.flags) > 1:
            raise HeadError(f"{' and '.join(self.flags)} each set the threshold. Give only one.")
        if any(not 0 <= value <= 1 for value in self._targets.values()):
            raise HeadError(f"{self.flags[0]}: give a share from 0 to 1, such as 0.9.")
        if self.flags and classes > 2:
            raise HeadError(f"{self.flags[0]}: with {classes} classes there is no threshold.")
        if self.prevalence is None:
            return
        flag = f"--prevalence {self.prevalence:g}"
        if not RAREST <= self.prevalence <= 1 - RAREST:
            raise HeadError(
                f"{flag}: give the share of the queue that is hateful, from {RAREST:f} to "
                f"{1 - RAREST:f}. For 5%, that is 0.05."
            )
        if classes > 2:
            raise HeadError(
                f"{flag} is for two classes, and there are {classes}. "
                "Leave it out, or train with --hateful in place of --multiclass."
            )

    def check_validation(self, y: Integers) -> None:
        """Refuse a prevalence if these validation labels leave nothing to reweight."""
        if self.prevalence is not None and len(np.unique(y)) < 2:
            raise HeadError(
                f"--prevalence {self.prevalence:g} needs a validation split with both classes. "
                "Label more memes, or train with another --val."
            )

    def default(self, y: Integers, proba: Floats) -> float | None:
        """The threshold with the best macro F1, at the prevalence if there is one."""
        weight = 1 if self.prevalence is None else harmless_weight(y, self.prevalence)
        return choose_threshold(y, proba, weight)

    def grant(self, y: Integers, proba: Floats, groups: Integers | None = None) -> float:
        """The most recall at the wanted precision, or the highest cut with the wanted recall.

        At a prevalence, a few false alarms decide the precision, so the lower end of its interval
        must reach the wanted one. There, memes that share one of `groups` count as one.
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
            counts = Truth.of(y, groups), caught, flagged - caught
            precision = _sure_precision(self.prevalence, self.min_precision, *counts)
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

    def cautions(self, y: Integers, proba: Floats, groups: Integers | None = None) -> Iterator[str]:
        """A warning, if too few validation memes stand behind the wanted precision or recall."""
        if (wanted := self.min_precision or self.min_recall) is None:
            return
        flagged = proba[:, 1] >= self.grant(y, proba, groups)
        if self.prevalence and self.min_precision:  # It was chosen by its lower end.
            return
        hits = y[flagged] == 1 if self.min_precision else flagged[y == 1]
        if (low := wilson(hits.mean(), len(hits))[0]) < wanted - SLACK:
            yield (
                f"{self.flags[0]} rests on only {len(hits)} validation memes. On new ones, the "
                f"{'precision' if self.min_precision else 'recall'} may be as low as {low:.2f}."
            )


def _sure_precision(
    prevalence: float, wanted: float, truth: Truth, caught: Integers, false_alarms: Integers
) -> Floats:
    """Each threshold's lowest plausible precision. If none is enough, it says what would be."""
    # One that catches no more than the one before, or could catch more for free, is never best.
    ahead = np.diff(false_alarms, append=false_alarms[-1] + 1) > 0
    gains = np.diff(caught, prepend=0) > 0
    rows = np.flatnonzero(ahead & gains & (caught + false_alarms >= FEWEST_FLAGGED))
    sure = np.zeros(len(caught))
    estimate, sure[rows], _ = precision_at(prevalence, truth, caught[rows], false_alarms[rows])
    if sure.max() >= wanted:
        return sure
    hopeful, harmless = rows[estimate > wanted], int(false_alarms[-1])
    cause, need = "no threshold gives that on the validation memes", ""
    for who, counts in (
        ("this model", (caught[hopeful], false_alarms[hopeful])),
        ("even a flawless model", (caught[-1:], np.zeros(1, int))),
    ):
        if times := _times_as_many(prevalence, wanted, truth, *counts):
            cause = "the validation memes are too few to say"
            need = (
                f" For that precision, {who} would need at least {np.ceil(times * harmless):,.0f} "
                f"harmless ones in place of {harmless:,}, and hateful ones in proportion."
            )
            break
    raise HeadError(
        f"--min-precision {wanted:g} at a prevalence of {prevalence:g}: {cause}. The most that "
        f"they can promise is {np.floor(1000 * sure.max()) / 1000}.{need} Ask for less, use "
        "--min-recall, or label more memes."
    )


def _times_as_many(
    prevalence: float, wanted: float, truth: Truth, caught: Integers, false_alarms: Integers
) -> float | None:
    """The factor on the memes at which a threshold would be sure. None unless more would help."""
    from scipy.optimize import brentq

    def margin(log_times: float) -> float:
        lows = precision_at(prevalence, truth, caught, false_alarms, np.exp(log_times))[1]
        return float(lows.max(initial=0)) - wanted

    most = np.log(MOST_TIMES)
    return float(np.exp(brentq(margin, 0, most))) if margin(0) < 0 <= margin(most) else None
