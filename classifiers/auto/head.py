"""The `auto` head: an ensemble of other heads, weighted by cross-validation."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field

from memefuse.classifiers.auto.blend import fit_blend, to_logits
from memefuse.classifiers.auto.search import MEMBERS, Candidate, Search
from memefuse.classifiers.base import Head, Validation, select_prefix
from memefuse.classifiers.blocks import RAW_TEXT, Floats, Inputs, Integers, Vectors
from memefuse.classifiers.folds import most_folds
from memefuse.classifiers.fusion import as_vectors, check_widths
from memefuse.classifiers.memory.few import FEW_LABELS, RANKING, without_ranking
from memefuse.classifiers.metrics import GroundTruth, auroc
from memefuse.classifiers.statistics import has_enough_groups

log = logging.getLogger(__name__)

FOLDS = 3
BUDGET_PER_MEME = 0.02  # Enough for all candidates on `best`, at any size.
MIN_SHARE = 0.03  # A member with a smaller share is not worth its time and storage.

Member = tuple[Head, Sequence[str], float]  # A head, its features, and its weight.


class AutoHead(Head):
    """A weighted ensemble of linear, kernel ridge, MLP and n-gram heads.

    The weights start from fixed priors, and move as far as out-of-fold predictions justify. The
    ensemble counts as one model; each stochastic member averages `seeds` seeds. With two classes,
    under 300 training memes, and `rank.score` among several features, it uses the `few` head alone.

    Attributes:
        budget: The compute to spend, in estimated seconds on two fast cores. Unless you set it, it
            is at least 0.02 for each training meme. The linear head is always tried.
        ngrams: Whether it may use character n-grams of the raw text, when a feature also reads that
            text.
    """

    name = "auto"
    version = 6 + sum(kind.version - 1 for kind in MEMBERS.values())

    budget: float = Field(default=120.0, gt=0)
    ngrams: bool = True

    @classmethod
    def _why_not(cls, fusion: str) -> str:
        return "it chooses how to join features for itself"

    @property
    def gets_text(self) -> bool:
        return self.ngrams

    def forgo_text(self) -> None:
        self.ngrams = False

    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        classes = self._count_classes(y)
        groups = np.arange(len(y)) if groups is None else groups
        inputs, widths = self._blocks(inputs)
        common = self.model_dump(include={"seed", "seeds", "class_weights"})
        members: list[Member] = []
        bias: Floats = np.zeros(classes)
        facts: dict[str, Any] = {"widths": widths, "tried": []}
        if RANKING in widths and len(widths) > 1 and classes == 2 and len(y) < FEW_LABELS:
            log.info("auto: under %d memes, so the few head is used alone", FEW_LABELS)
            members = [(MEMBERS["few"](**common), [*widths], 1.0)]
        elif folds := most_folds(y, groups, FOLDS, self.seed):
            log.info("auto: trying heads on %d folds", len(folds))
            blocks = without_ranking(inputs) if len(widths) > 1 else inputs
            is_given = "budget" in self.model_fields_set
            budget = self.budget if is_given else max(self.budget, BUDGET_PER_MEME * len(y))
            search = Search(blocks, y, self._weigh(y), groups, folds, common, budget)
            search.run()
            members, bias, facts["tried"] = _blend(search)
            facts["out_of_time"] = search.out_of_time
        if not members:
            log.warning("auto: cross-validation tells nothing here, so the linear head is used")
            members, bias = [(MEMBERS["linear"](**common), [*widths], 1.0)], np.zeros(classes)
        if validation:
            validation = validation._replace(inputs=self._blocks(validation.inputs)[0])
        self._facts, self._arrays = {**facts, "members": []}, {"bias": bias}
        for number, (head, features, weight) in enumerate(members):
            stop = validation and validation._replace(inputs=_select(validation.inputs, features))
            record, values = head.fit(_select(inputs, features), y, stop, groups).state()
            self._facts["members"].append({"weight": weight, "features": features, "model": record})
            self._arrays |= {f"member{number}/{name}": array for name, array in values.items()}
            if head.feature_weights:
                self._facts.setdefault("feature_weights", head.feature_weights)
        return self

    def predict_seeds(self, inputs: Inputs) -> Floats:
        from scipy.special import softmax

        arrays = self._fitted_arrays()
        inputs, widths = self._blocks(inputs)
        check_widths(self._facts["widths"], widths)
        logits = arrays["bias"]
        for number, member in enumerate(self._facts["members"]):
            record = member["model"]
            head = MEMBERS[record["head"]].from_state(
                record, select_prefix(arrays, f"member{number}/")
            )
            proba = head.predict_proba({n: b for n, b in inputs.items() if n in member["features"]})
            logits = logits + member["weight"] * to_logits(proba)
        probabilities: Floats = softmax(logits, axis=1)
        return probabilities[None]

    @property
    def choices(self) -> dict[str, Any]:
        return {name: self._facts.get(name) for name in ("tried", "out_of_time")}

    def _blocks(self, inputs: Inputs) -> tuple[Inputs, dict[str, int]]:
        """The inputs with each sequence mean-pooled once, and each feature's width."""
        vectors = as_vectors({name: block for name, block in inputs.items() if name != RAW_TEXT})
        text = {RAW_TEXT: inputs[RAW_TEXT]} if self.ngrams and RAW_TEXT in inputs else {}
        widths = {name: values.shape[1] for name, values in vectors.items()}
        return {**text, **{name: Vectors(values) for name, values in vectors.items()}}, widths


def _select(inputs: Inputs, features: Sequence[str]) -> Inputs:
    return {name: inputs[name] for name in features}


def _blend(search: Search) -> tuple[list[Member], Floats, list[dict[str, Any]]]:
    """Fit the ensemble. Returns its members, its bias, and a record of each candidate."""
    found, shares = search.candidates, {}
    members = []
    bias: Floats = np.zeros(0)
    # A constant cannot be scaled to unit variance, and would get an enormous weight.
    kept = [index for index, each in enumerate(found) if each.proba.std(0).max() > 1e-6]
    while kept:
        logits = np.array([to_logits(found[index].proba) for index in kept])
        prior = np.array([found[index].prior_share for index in kept])
        blend = fit_blend(logits, search.y, search.weight, prior)
        if blend.shares.min() >= MIN_SHARE:
            weights = zip(kept, blend.weights.tolist(), strict=True)
            members = [(found[i].head, found[i].features, weight) for i, weight in weights]
            shares, bias = dict(zip(kept, blend.shares.tolist(), strict=True)), blend.bias
            break
        del kept[blend.shares.argmin()]
    return (
        members,
        bias,
        [_candidate_record(c, search, shares.get(i, 0.0)) for i, c in enumerate(found)],
    )


def _candidate_record(candidate: Candidate, search: Search, share: float) -> dict[str, Any]:
    fused = ["fusion"] if candidate.head.fusion != "concat" else []
    settings = candidate.head.model_dump(
        include={"gamma", "penalty", "components", *fused}, exclude_none=True
    )
    truth = GroundTruth.of(search.y, search.groups)
    is_sound = has_enough_groups("auroc", truth, candidate.proba.shape[1])
    return {
        "head": candidate.head.name,
        "settings": settings,
        "features": candidate.features,
        "auroc": auroc(search.y, candidate.proba) if is_sound else None,
        "share": share,
    }
