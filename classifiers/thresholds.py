"""The threshold that a user asks for: a number, or a precision or a recall on validation."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.statistics import wilson

FEWEST_FLAGGED = 5  # A precision that fewer memes show is luck.
SLACK = 0.1  # A figure that may be further than this below the wanted one gets a warning.


@dataclass(frozen=True)
class Wish:
    threshold: float | None = None
    min_precision: float | None = None
    min_recall: float | None = None

    @property
    def flags(self) -> list[str]:
        """As they would be typed."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return [f"--{name.replace('_', '-')} {value:g}" for name, value in given.items()]

    def check(self, classes: int) -> None:
        if len(self.flags) > 1:
            raise HeadError(f"{' and '.join(self.flags)} each set the threshold. Give only one.")
        if any(not 0 <= value <= 1 for value in asdict(self).values() if value is not None):
            raise HeadError(f"{self.flags[0]}: give a share from 0 to 1, such as 0.9.")
        if self.flags and classes > 2:
            raise HeadError(f"{self.flags[0]}: with {classes} classes there is no threshold.")

    def grant(self, y: Integers, proba: Floats) -> float:
        """The most recall at the wanted precision, or the highest cut with the wanted recall."""
        if self.threshold is not None:
            return self.threshold
        if len(np.unique(y)) < 2:
            raise HeadError(f"{self.flags[0]} needs a validation split with both classes.")
        scores = np.unique(proba[:, 1])[::-1]
        flagged = np.searchsorted(np.sort(-proba[:, 1]), -scores, "right")
        caught = np.searchsorted(np.sort(-proba[y == 1, 1]), -scores, "right")
        precision, recall = caught / flagged, caught / caught[-1]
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

    def cautions(self, y: Integers, proba: Floats) -> Iterator[str]:
        """A warning, if too few validation memes stand behind the wanted precision or recall."""
        if (wanted := self.min_precision or self.min_recall) is None:
            return
        flagged = proba[:, 1] >= self.grant(y, proba)
        hits = y[flagged] == 1 if self.min_precision else flagged[y == 1]
        if (low := wilson(hits.mean(), len(hits))[0]) < wanted - SLACK:
            yield (
                f"{self.flags[0]} rests on only {len(hits)} validation memes. On new ones, the "
                f"{'precision' if self.min_precision else 'recall'} may be as low as {low:.2f}."
            )
