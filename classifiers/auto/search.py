"""Cross-validation of candidate heads for `auto`, the most promising first, within a budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from memefuse.classifiers.base import Head
from memefuse.classifiers.blocks import RAW_TEXT, Floats, Inputs, Integers, Texts, Vectors, take
from memefuse.classifiers.boosting import LightGbmHead
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.folds import Fold
from memefuse.classifiers.linear import LinearHead
from memefuse.classifiers.memory.few import FewLabelsHead
from memefuse.classifiers.memory.neighbours import NeighboursHead
from memefuse.classifiers.memory.ridge import RidgeHead
from memefuse.classifiers.mlp import MlpHead
from memefuse.classifiers.ngram import NgramHead

# The heads that a saved ensemble may hold. Only those of earlier releases hold k-NN or trees.
MEMBERS: dict[str, type[Head]] = {
    kind.name: kind
    for kind in (
        LinearHead,
        RidgeHead,
        MlpHead,
        NgramHead,
        NeighboursHead,
        LightGbmHead,
        FewLabelsHead,
    )
}
# On easy data the MLP's loss keeps falling, which takes time and does not improve the ranking.
LIMITS: dict[str, dict[str, Any]] = {"mlp": {"max_checks": 30}}
ENOUGH_HELD_OUT = 4000  # More folds would take time from candidates, and tell little.
SEEDS_TRIED = 2  # Seeds per fold. The final member gets the head's full number.
FINAL_FIT = 3  # The cost of the final fit on all rows, in fits of one fold.


class HeadSpec(NamedTuple):
    """A head to try, with its settings."""

    name: str
    settings: dict[str, Any]
    prior_share: float  # Its prior share of the ensemble, which the data can move.
    first_only: bool = False  # Whether it reads only the first feature, of several.


# A narrow kernel in few dimensions follows the nearest memes, as k-NN would, and keeps none.
LOCAL = {"gamma": 2.0, "penalty": 2.0, "components": 32, "frequencies": 2048}
# These make different errors, so their ensemble beats each one on small and large datasets.
CANDIDATES = [
    HeadSpec("linear", {}, 0.1),
    HeadSpec("ridge", {"gamma": 0.7, "penalty": 1.5}, 0.3),
    HeadSpec("ridge", LOCAL, 0.15),
    HeadSpec("ridge", LOCAL, 0.25, first_only=True),
    HeadSpec("mlp", {}, 0.25),
    HeadSpec("ngram", {"c": 1.0}, 0.2),
]
# For memes whose picture and text are each harmless alone. It needs a lot of data.
PRODUCT, MEMES_FOR_PRODUCT = HeadSpec("mlp", {"fusion": "product"}, 0.05), 1000


@dataclass(frozen=True)
class Candidate:
    """A head that was cross-validated, with its out-of-fold predictions."""

    head: Head
    features: Sequence[str]
    proba: Floats  # (memes, classes), in the order of `Search.y`.
    prior_share: float


class Search:
    """Cross-validates candidates on shared folds. `common` holds the settings that all get."""

    def __init__(
        self,
        inputs: Inputs,
        y: Integers,
        weight: Floats,
        groups: Integers,
        folds: list[Fold],
        common: dict[str, Any],
        budget: float,
    ) -> None:
        self._inputs, self._y, self._groups = inputs, y, groups
        self._common, self._budget = common, budget
        self._folds = folds[: 1 + ENOUGH_HELD_OUT * len(folds) // len(y)]
        rows = np.concatenate([held for _, held in self._folds])
        self.y, self.weight, self.groups = y[rows], weight[rows], groups[rows]
        self.candidates: list[Candidate] = []
        self.out_of_time = False

    def run(self) -> None:
        for entry in (*CANDIDATES, *[PRODUCT] * (len(self._y) >= MEMES_FOR_PRODUCT)):
            self._try(entry)

    def _try(self, entry: HeadSpec) -> None:
        head = MEMBERS[entry.name](**self._common, **entry.settings | LIMITS.get(entry.name, {}))
        features = [name for name in self._inputs if (name == RAW_TEXT) == head.reads_text]
        if entry.first_only:
            features = features[:1] if len(features) > 1 else []
        if not features:
            return
        inputs = {feature: self._inputs[feature] for feature in features}
        quick = head.model_copy(update={"seeds": min(head.seeds, SEEDS_TRIED)})
        rows = len(self._folds[0][0])
        cost = len(self._folds) * _estimate_seconds(quick, inputs, rows)
        cost += FINAL_FIT * _estimate_seconds(head, inputs, rows)
        if self.candidates and cost > self._budget:
            self.out_of_time = True
            return
        parts: list[Floats] = []
        for kept, held in self._folds:
            try:
                fitted = quick.model_copy().fit(
                    take(inputs, kept), self._y[kept], groups=self._groups[kept]
                )
            except HeadError:  # Too few memes to hold some out, no words, or nothing to fuse.
                return
            parts.append(fitted.predict_proba(take(inputs, held)))
            if "c" in (found := fitted.state()[1]):  # Reusing this C speeds up the other folds.
                quick = quick.model_copy(update={"c": found["c"].item()})
        self._budget -= cost
        proba = np.concatenate(parts)
        self.candidates.append(Candidate(head, features, proba, entry.prior_share))


def _estimate_seconds(head: Head, inputs: Inputs, rows: int) -> float:
    """Estimate the seconds that two fast cores need to train and score a head on `rows` rows.

    It depends on sizes and never on a clock, so that every machine tries the same heads.
    """
    width = sum(b.values.shape[1] for b in inputs.values() if isinstance(b, Vectors))
    letters = sum(np.mean([*map(len, b.values)]) for b in inputs.values() if isinstance(b, Texts))
    if isinstance(head, RidgeHead):
        width = head.components or width
        features = width + 2 * head.frequencies
        side = min(rows, features)  # Of the system that is solved.
        return 0.01 + 5e-12 * (rows * (2 * width * head.frequencies + features * side) + side**3)
    fusion = 1.4 if head.fusion == "product" else 1
    seconds = {
        "linear": 3e-8 * rows * width,
        "ngram": 6e-6 * rows * float(letters),
        "mlp": head.seeds * fusion * (0.25 + 1e-4 * width) * max(1, rows / 2500),
    }
    return 0.01 + seconds[head.name]
