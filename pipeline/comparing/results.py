"""Several runs' scores on the same memes, their paired differences, and those in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.metrics import METRIC_TITLES, GroundTruth, Predictions
from memefuse.classifiers.statistics import FEWEST_GROUPS, Estimate, compare, has_enough_groups
from memefuse.pipeline.data import Meme
from memefuse.pipeline.evaluation.duplicates import Flags
from memefuse.pipeline.predicting.labelled import LabelledRun
from memefuse.pipeline.predicting.prediction import Prediction
from memefuse.pipeline.report.tables import VERDICTS, Record

CLAUSES = {"better": "better than", "within noise": "within noise of", "worse": "worse than"}


@dataclass(frozen=True)
class Paired:
    """Each run's predictions for the same memes, by its name. The first run is the baseline."""

    runs: Mapping[str, LabelledRun]
    memes: Sequence[Meme]
    truth: GroundTruth
    answers: Mapping[str, Predictions]

    @classmethod
    def of(
        cls,
        runs: Mapping[str, LabelledRun],
        memes: Sequence[Meme],
        groups: Integers,
        predictions: Mapping[str, Sequence[Prediction]],
    ) -> Self:
        answers = {
            name: Predictions(
                np.array([[[*(each.probabilities or {}).values()] for each in own]]),
                np.array([[each.label for each in own]]),
            )
            for name, own in predictions.items()
        }
        return cls(runs, memes, GroundTruth.of(np.array([m.label for m in memes]), groups), answers)

    @property
    def baseline(self) -> str:
        return next(iter(self.runs))

    def is_right(self, name: str) -> Flags:
        return np.asarray(self.answers[name].predicted[0] == self.truth.y)

    def flips(self, name: str) -> Flags:
        """Where a run decides otherwise than the baseline."""
        return np.asarray(
            self.answers[name].predicted[0] != self.answers[self.baseline].predicted[0]
        )

    def results(self, metric: str) -> list[Record]:
        scores, gaps = dict[str, Estimate](), dict[str, Estimate]()
        if has_enough_groups(metric, self.truth, len(self.runs[self.baseline].model.classes)):
            scores, gaps = compare(metric, self.truth, self.answers, self.baseline)
        verdicts = {name: VERDICTS.get(gap.sign) for name, gap in gaps.items()}
        return [
            {
                "run": name,
                "threshold": run.model.threshold,
                **_columns("score", scores.get(name)),
                **_columns("difference", gaps.get(name)),
                "verdict": "baseline" if name == self.baseline else verdicts.get(name),
                "flips": int(self.flips(name).sum()),
                "fixed": int((self.flips(name) & self.is_right(name)).sum()),
                "broken": int((self.flips(name) & self.is_right(self.baseline)).sum()),
            }
            for name, run in self.runs.items()
        ]


def _columns(name: str, own: Estimate | None) -> dict[str, Any]:
    interval = None if own is None or own.low is None else [own.low, own.high]
    return {name: own and own.value, f"{name}_interval": interval}


def summarise(record: Record) -> str:
    (first, *others), title = record["results"], METRIC_TITLES[record["metric"]]
    memes = f"{record['scored']:,} memes of “{record['dataset']}”"
    if others[0]["verdict"] is None:
        return (
            f"The {memes} that are left are too few to compare by {title}: each class needs "
            f"{FEWEST_GROUPS} that are unlike each other."
        )
    clauses = (
        f"“{row['run']}” is {CLAUSES[row['verdict']]} “{first['run']}” ({row['difference']:+.3f})"
        for row in others
    )
    return f"By {title} on {memes}, {', and '.join(clauses)}."


def describe_left_out(record: Record) -> str:
    """How many memes are left out, and why."""
    counts = record["left_out"]
    each = ", ".join(f"{name}: {count:,}" for name, count in record["learned"].items())
    reasons = {
        "learned": f"that a run trained or validated on, or their duplicates ({each})",
        "trained_on": "more that --trained-on has, or their duplicates",
        "unlabelled": "with no label",
        "failed": "that a run failed on or could not read",
    }
    found = "; ".join(f"{counts[key]:,} {why}" for key, why in reasons.items() if counts[key])
    return f"Left out, of {record['memes']:,} memes: {found or 'none'}."


def as_table(record: Record) -> tuple[list[str], list[list[str]]]:
    """The header and the rows that both the terminal and the page show."""

    def cells(row: Record, key: str, form: str) -> list[str]:
        ends = " to ".join(format(end, form) for end in row[f"{key}_interval"] or ())
        return ["" if row[key] is None else format(row[key], form), ends]

    header = ["run", METRIC_TITLES[record["metric"]], "95% interval", "difference", "95% interval"]
    return [*header, "fixed", "broken", "verdict"], [
        [
            *(row["run"], *cells(row, "score", ".3f"), *cells(row, "difference", "+.3f")),
            *("" if row["verdict"] == "baseline" else str(row[k]) for k in ("fixed", "broken")),
            row["verdict"] or "too few memes",
        ]
        for row in record["results"]
    ]
