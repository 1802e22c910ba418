"""What an ablation found: a row of figures for each variant, and a sentence on them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.classifiers.statistics import METRICS, Answers, Estimate, Truth, compare, measure
from memefuse.pipeline.ablation.design import Design
from memefuse.pipeline.ablation.leakage import Leakage
from memefuse.pipeline.ablation.outcome import Outcome
from memefuse.pipeline.ablation.trial import Trial
from memefuse.pipeline.ablation.variants import MAJORITY

VERDICTS = {1: "better", 0: "within noise", -1: "worse"}
NAMES_IN_SENTENCE = 5
COLUMNS = [
    *("rank", "variant", "status", "features", "fusion", "head", "seeds", "metric", "ranked_by"),
    *("mean", "sd", "low", "high", "difference", "difference_low", "difference_high", "verdict"),
    *("without_duplicates", *METRICS, "seconds", "swaps"),
    *("without_duplicates_low", "without_duplicates_high"),
]


@dataclass(frozen=True)
class Study:
    design: Design
    trials: list[Trial]
    leakage: Leakage
    metric: str
    baseline: str
    modalities: list[str]  # The variants that read one part of a meme.
    scored_on: str  # In words.
    notes: list[str]

    @property
    def title(self) -> str:
        return METRIC_TITLES[self.metric]

    @property
    def ranked_on(self) -> str:
        return "cross-validation" if len(self.design.rounds) > 1 else "the validation split"

    @cached_property
    def outcomes(self) -> dict[str, Outcome]:
        return {trial.name: trial.outcome for trial in self.trials if trial.outcome}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """In the order of rank, with those that did not run last."""
        design = self.design
        answers = {name: o.answers.take(design.labelled) for name, o in self.outcomes.items()}
        scores, gaps = compare(self.metric, design.truth, answers, self.baseline)
        clean = self._without_duplicates(answers, scores)
        blank: dict[str, Any] = dict.fromkeys(COLUMNS)
        rows = [blank | _describe(trial) for trial in self.trials]
        ran = [row for row in rows if row["variant"] in answers]
        for row in ran:
            name = row["variant"]
            row |= self._figures(name, answers[name], scores[name], gaps.get(name))
            if own := clean.get(name):
                row["without_duplicates"] = own.value
                row["without_duplicates_low"], row["without_duplicates_high"] = own.low, own.high
        ran.sort(key=lambda row: -row["ranked_by"])
        for rank, row in enumerate(ran, 1):
            row["rank"] = rank
        return [*ran, *(row for row in rows if row["rank"] is None)]

    @property
    def best(self) -> Trial:
        """The first in rank that has a model."""
        name = next(row["variant"] for row in self.rows if row["variant"] != MAJORITY)
        return next(trial for trial in self.trials if trial.name == name)

    @cached_property
    def summary(self) -> str:
        [baseline], better, same, worse = (
            [row for row in self.rows if row["verdict"] == verdict]
            for verdict in ("baseline", *VERDICTS.values())
        )
        start = f"“{self.baseline}” has {self.title} {baseline['mean']:.3f} on {self.scored_on}"
        told = {MAJORITY}  # That a model beats it is no news.
        if len(self.modalities) == 2 and {*self.modalities} <= {row["variant"] for row in worse}:
            start += ", and beats both the picture alone and the text alone"
            told |= {*self.modalities}
        worse = [row for row in worse if row["variant"] not in told]
        return " ".join(
            [
                f"{start}.",
                f"It is beaten by {_name(better)}." if better else "Nothing beats it beyond noise.",
                *([f"Within noise: {_name(same, figures=False)}."] if same else []),
                *([f"Worse: {_name(worse)}."] if worse else []),
            ]
        )

    def score(self, answers: Answers, rows: Any = slice(None), metric: str = "") -> float | None:
        """The mean over seeds on some of the scored memes. None where it is not defined."""
        truth = self.design.truth.take(rows)
        value = measure(metric or self.metric, truth, answers.take(rows)).mean()
        return float(value) if np.isfinite(value) else None

    def _without_duplicates(
        self, answers: dict[str, Answers], scores: dict[str, Estimate]
    ) -> dict[str, Estimate]:
        """Empty where the memes that are left have no score."""
        rows = self.leakage.clean
        if len(rows) == len(self.design.scored):
            return scores
        if self.score(answers[self.baseline], rows) is None:
            return {}
        left = {name: each.take(rows) for name, each in answers.items()}
        return compare(self.metric, self.design.truth.take(rows), left, self.baseline)[0]

    def _figures(
        self, name: str, answers: Answers, score: Estimate, gap: Estimate | None
    ) -> dict[str, Any]:
        design, outcome = self.design, self.outcomes[name]
        each_seed = measure(self.metric, design.truth, answers)
        ranked_by = score.value
        if len(design.rounds) == 1:  # Then the scores are the test split's, which must not rank.
            val = design.rounds[0].val
            truth = Truth(design.y[val], design.groups[val], 0 * val)
            answered = Answers(outcome.val_proba, outcome.val_predicted)
            ranked_by = float(measure(self.metric, truth, answered).mean())
        return {
            "seeds": len(each_seed),
            "metric": self.metric,
            "ranked_by": ranked_by,
            "mean": score.value,
            "sd": float(each_seed.std(ddof=1)) if len(each_seed) > 1 else None,
            "low": score.low,
            "high": score.high,
            "difference": gap and gap.value,
            "difference_low": gap and gap.low,
            "difference_high": gap and gap.high,
            "verdict": VERDICTS[gap.sign] if gap else "baseline",
            **{metric: self.score(answers, metric=metric) for metric in METRICS},
            "seconds": float(outcome.seconds.sum()),
        }


def _describe(trial: Trial) -> dict[str, Any]:
    head, has_model = trial.head, trial.name != MAJORITY
    text = [RAW_TEXT] if head and head.gets_text else []
    return {
        "variant": trial.name,
        "status": trial.status,
        "features": ",".join([*text, *trial.names]),
        "fusion": head.fusion if head else trial.variant.fusion,
        "head": head.name if head else trial.variant.head if has_model else None,
        "swaps": "; ".join(trial.swaps),
    }


def _name(rows: Sequence[dict[str, Any]], figures: bool = True) -> str:
    if len(rows) > NAMES_IN_SENTENCE and not figures:
        return f"{len(rows)} variants"
    names = [
        f"“{row['variant']}”" + (f" ({row['difference']:+.3f})" if figures else "")
        for row in rows[:NAMES_IN_SENTENCE]
    ]
    if len(rows) > NAMES_IN_SENTENCE:
        names.append(f"{len(rows) - NAMES_IN_SENTENCE} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
