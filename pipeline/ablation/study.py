"""An ablation's results on one dataset: a row of metrics per variant, and a summary sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.classifiers.statistics import METRICS, Estimate
from memefuse.pipeline.ablation.trial import Trial
from memefuse.pipeline.ablation.variants import MAJORITY
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.scores import Scores, compare_scores
from memefuse.pipeline.report.tables import shown
from memefuse.pipeline.runs.ablation_folder import COLUMNS

VERDICTS: dict[int | None, str] = {1: "better", 0: "within noise", -1: "worse"}
NAMES_IN_SENTENCE = 5


@dataclass(frozen=True)
class Study:
    """The trained variants of one dataset, compared with the baseline."""

    design: Design
    trials: list[Trial]
    metric: str
    baseline: str
    modalities: list[str]  # The names of the unimodal variants.
    scored_on: str  # What was scored, in words.

    @property
    def ranked_on(self) -> str:
        return "cross-validation" if len(self.design.rounds) > 1 else "the validation split"

    @property
    def has_duplicates(self) -> bool:
        return len(self.design.leakage.clean) < len(self.design.scored)

    @cached_property
    def scores(self) -> dict[str, Scores]:
        return {t.name: Scores(self.design, t.outcome) for t in self.trials if t.outcome}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of `results.csv`, in rank order. Variants that did not run come last."""
        scores, gaps = compare_scores(self.metric, self.scores, self.baseline)
        clean, left = scores, self.design.leakage.clean
        if not self.scores[self.baseline].is_sound(self.metric, left):
            clean = {}
        elif self.has_duplicates:
            clean = compare_scores(self.metric, self.scores, self.baseline, left)[0]
        blank: dict[str, Any] = {**dict.fromkeys(COLUMNS), "dataset": self.design.dataset.name}
        rows = [blank | _describe(trial) for trial in self.trials]
        for row in (row for row in rows if row["variant"] in scores):
            name = row["variant"]
            row |= self._figures(self.scores[name], scores[name], gaps.get(name))
            if own := clean.get(name):
                row["without_duplicates"] = own.value
                row["without_duplicates_low"], row["without_duplicates_high"] = own.low, own.high
        return in_rank_order(rows)

    @property
    def best(self) -> Trial:
        """The top-ranked variant, other than the majority class."""
        name = next(row["variant"] for row in self.rows if row["variant"] != MAJORITY)
        return next(trial for trial in self.trials if trial.name == name)

    @cached_property
    def summary(self) -> str:
        return summarise(self.rows, self.scored_on, self.modalities, self.has_duplicates)

    def _figures(self, own: Scores, score: Estimate, gap: Estimate | None) -> dict[str, Any]:
        ranking = own
        if len(self.design.rounds) == 1:  # Rank on validation, never on the test split.
            [rows] = self.design.rounds
            held = replace(self.design, rounds=(replace(rows, target=rows.val),))
            ranking = Scores(held, own.outcome.on_validation)
        sources = {"ranked_by": ranking, "mean": own}
        return {
            "too_few": ",".join(n for n, s in sources.items() if not s.is_sound(self.metric)),
            "seeds": len(own.outcome.proba),
            "metric": self.metric,
            "ranked_by": ranking.figure(self.metric),
            "sd": own.sd(self.metric),
            **as_columns(score, gap),
            **{metric: own.figure(metric) for metric in METRICS},
            "seconds": float(own.outcome.seconds.sum()),
        }


def as_columns(score: Estimate, gap: Estimate | None) -> dict[str, Any]:
    """A score and its `gap` from the baseline, as columns. The baseline itself has no gap."""
    return {
        "mean": score.value,
        "low": score.low,
        "high": score.high,
        "difference": gap and gap.value,
        "difference_low": gap and gap.low,
        "difference_high": gap and gap.high,
        "verdict": VERDICTS.get(gap.sign) if gap else "baseline",
    }


def in_rank_order(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows sorted and given their `rank`. Variants that did not run come last."""
    ran = sorted((row for row in rows if row["mean"] is not None), key=lambda r: -r["ranked_by"])
    ranked = [row | {"rank": rank} for rank, row in enumerate(ran, 1)]
    return [*ranked, *(row for row in rows if row["mean"] is None)]


def summarise(
    rows: Sequence[dict[str, Any]], scored_on: str, modalities: Sequence[str], has_duplicates: bool
) -> str:
    """Say which variants are better than the baseline, within noise of it, or worse."""
    [baseline], better, same, worse = (
        [row for row in rows if row["verdict"] == verdict]
        for verdict in ("baseline", *VERDICTS.values())
    )
    title = METRIC_TITLES[baseline["metric"]]
    if shown(baseline, "mean") is None:
        return f"The memes are too few to give any variant's {title} on {scored_on}."
    start = f"“{baseline['variant']}” has {title} {baseline['mean']:.3f} on {scored_on}"
    if has_duplicates:
        clean = baseline["without_duplicates"]
        figure = "too few memes are left" if clean is None else f"{clean:.3f}"
        start += f" ({figure} without the duplicates of training memes)"
    if baseline["low"] is None:
        return f"{start}. The memes are too few to say whether any variant differs from it."
    omitted = {MAJORITY}  # Beating it is not worth a mention.
    if len(modalities) == 2 and {*modalities} <= {row["variant"] for row in worse}:
        start += ", and beats both the picture alone and the text alone"
        omitted |= {*modalities}
    worse = [row for row in worse if row["variant"] not in omitted]
    return " ".join(
        [
            f"{start}.",
            f"It is beaten by {_name(better)}." if better else "Nothing beats it beyond noise.",
            *([f"Within noise: {_name(same, figures=False)}."] if same else []),
            *([f"Worse: {_name(worse)}."] if worse else []),
        ]
    )


def _describe(trial: Trial) -> dict[str, Any]:
    head, has_model = trial.head, trial.name != MAJORITY
    text = [RAW_TEXT] if head and head.gets_text else []
    return {
        "variant": trial.name,
        "status": trial.status,
        "features": ",".join([*text, *trial.names]),
        "fusion": head.fusion if head else trial.variant.fusion,
        "head": head.full_name if head else trial.variant.head if has_model else None,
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
