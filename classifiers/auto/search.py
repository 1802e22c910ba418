"""Trying heads on the same grouped folds, the likeliest first, until the budget is spent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from memefuse.classifiers.auto.blend import fit_blend, to_logits
from memefuse.classifiers.base import Head
from memefuse.classifiers.blocks import RAW_TEXT, Floats, Inputs, Integers, Texts, Vectors, take
from memefuse.classifiers.boosting import LightGbmHead
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.folds import Fold
from memefuse.classifiers.linear import LinearHead
from memefuse.classifiers.memory.kernel import MOST_MEMES
from memefuse.classifiers.memory.neighbours import NeighboursHead
from memefuse.classifiers.memory.ridge import RidgeHead
from memefuse.classifiers.mlp import MlpHead
from memefuse.classifiers.ngram import NgramHead

MEMBERS: dict[str, type[Head]] = {
    kind.name: kind
    for kind in (LinearHead, RidgeHead, MlpHead, NgramHead, NeighboursHead, LightGbmHead)
}
# On easy memes their losses would go on falling, and use up the time for no gain in rank.
LIMITS: dict[str, dict[str, Any]] = {"mlp": {"max_checks": 30}, "lightgbm": {"max_rounds": 200}}
ENOUGH_HELD_OUT = 4000  # More folds would take time from candidates, and tell little.
FEW_ENOUGH_FOR_KERNELS = 5000  # Their time is cubic, so with more memes networks go first.
SEEDS_TRIED = 2  # In a fold. A member gets all of the head's.
FINAL_FIT = 1.5  # The work of training on all rows, in folds.
# Beside the ridge head's defaults: for labels that are clean, and for labels that are noisy.
OTHER_RIDGES = [{"gamma": gamma, "penalty": p} for gamma in (0.2, 1.0) for p in (0.2, 3.0)]


@dataclass(frozen=True)
class Candidate:
    head: Head
    features: Sequence[str]
    proba: Floats  # Out of fold, for the search's `rows`.
    loss: float


class Search:
    """`common` has the settings that every candidate gets."""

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
        self.y, self.weight = y[rows], weight[rows]
        self.candidates: list[Candidate] = []
        self.out_of_time = False

    def run(self) -> None:
        every = [name for name in self._inputs if name != RAW_TEXT]
        # The kernel finds what only two features show together, and is the quickest that does.
        probe = "ridge" if len(self._y) <= MOST_MEMES else "linear"
        self._try("linear", every)
        if len(self._y) > FEW_ENOUGH_FOR_KERNELS:
            self._try_networks(every)
        for name in ("ridge", "knn") if probe == "ridge" else ():
            self._try(name, every)
        if RAW_TEXT in self._inputs:
            self._try("ngram", [RAW_TEXT])
        chosen = self._choose_features(probe, every)
        for settings in OTHER_RIDGES if probe == "ridge" else ():
            self._try(probe, chosen, **settings)
        self._try("linear", chosen)
        self._try_networks(every)
        for name in ("knn", "mlp", "lightgbm"):
            self._try(name, chosen)

    def _try_networks(self, features: list[str]) -> None:
        for fusion in ("gated", "product", "concat"):
            self._try("mlp", features, fusion=fusion)

    def _choose_features(self, probe: str, every: list[str]) -> list[str]:
        """Add features, the best alone first, for as long as each one helps."""

        def loss(features: Sequence[str]) -> float:
            found = self._try(probe, [name for name in every if name in features])
            return found.loss if found else np.inf

        ranked, count = sorted(every, key=lambda name: loss([name])), 1
        while count < len(every) and loss(ranked[: count + 1]) < loss(ranked[:count]):
            count += 1
        chosen = min(every, ranked[:count], key=loss)
        return [name for name in every if name in chosen]

    def _try(self, name: str, features: list[str], **settings: Any) -> Candidate | None:
        head = MEMBERS[name](**self._common, **LIMITS.get(name, {}), **settings)
        for known in self.candidates:
            if (known.head, known.features) == (head, features):
                return known
        inputs = {feature: self._inputs[feature] for feature in features}
        quick = head.model_copy(update={"seeds": min(head.seeds, SEEDS_TRIED)})
        rows = len(self._folds[0][0])
        work = len(self._folds) * _work(quick, inputs, rows) + FINAL_FIT * _work(head, inputs, rows)
        if self.candidates and work > self._budget:
            self.out_of_time = True
            return None
        parts: list[Floats] = []
        for kept, held in self._folds:
            try:
                fitted = quick.model_copy().fit(
                    take(inputs, kept), self._y[kept], groups=self._groups[kept]
                )
            except HeadError:  # Too few memes to hold some out, no words, or nothing to fuse.
                return None
            parts.append(fitted.predict_proba(take(inputs, held)))
            if "c" in (found := fitted.state()[1]):  # With it, the other folds are far quicker.
                quick = quick.model_copy(update={"c": found["c"].item()})
        self._budget -= work
        proba = np.concatenate(parts)
        loss = fit_blend(to_logits(proba)[None], self.y, self.weight).loss
        self.candidates.append(Candidate(head, features, proba, loss))
        return self.candidates[-1]


def _work(head: Head, inputs: Inputs, rows: int) -> float:
    """About the seconds that two fast cores take to train and score a head on so many rows.

    It comes from sizes and never from a clock, so that every machine tries the same heads.
    """
    width = sum(b.values.shape[1] for b in inputs.values() if isinstance(b, Vectors))
    letters = sum(np.mean([*map(len, b.values)]) for b in inputs.values() if isinstance(b, Texts))
    fusion = {"gated": 2, "product": 1.4}.get(head.fusion, 1)
    seconds = {
        "linear": 3e-8 * rows * width,
        "ridge": rows**2 * (4e-11 * width + 8e-12 * rows),
        "knn": 1e-11 * rows**2 * width,
        "ngram": 4e-6 * rows * float(letters),
        "mlp": head.seeds * fusion * (0.25 + 1e-4 * width) * max(1, rows / 2500),
        "lightgbm": head.seeds * (0.1 + rows * (8e-5 + 1e-7 * width)),
    }
    return 0.01 + seconds[head.name]
