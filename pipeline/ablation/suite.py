"""An ablation's results across several datasets: each variant's mean, and where it gains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from memefuse.classifiers.statistics import METRICS, compare_means
from memefuse.pipeline.ablation.study import Study, as_columns, in_rank_order, summarise
from memefuse.pipeline.ablation.variants import MAJORITY
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.pooling import MEAN
from memefuse.pipeline.evaluation.scores import as_scored
from memefuse.pipeline.runs.ablation_folder import COLUMNS

Row = dict[str, Any]
AVERAGED = ("ranked_by", "without_duplicates", *METRICS)


@dataclass(frozen=True)
class MultiDatasetStudy:
    """The studies of several datasets, on a common metric and baseline."""

    studies: dict[str, Study]  # By dataset. All have one metric and one baseline.
    variants: list[str]  # Those that ran on every dataset.

    @classmethod
    def of(cls, studies: Sequence[Study]) -> Self:
        """Combine the studies. If their metrics or baselines differ, all get a common one."""
        variants = [name for name in studies[0].scores if all(name in s.scores for s in studies)]
        if variants == [MAJORITY]:
            raise InputError("no variant ran on all the datasets. Their own reports say why.")
        metrics, baselines = {s.metric for s in studies}, {s.baseline for s in studies}
        metric = metrics.pop() if len(metrics) == 1 else "f1_weighted"
        baseline = baselines.pop() if len(baselines) == 1 else variants[0]
        alike = (
            study
            if (study.metric, study.baseline) == (metric, baseline)
            else replace(study, metric=metric, baseline=baseline)
            for study in studies
        )
        return cls({study.design.dataset.name: study for study in alike}, variants)

    @property
    def first(self) -> Study:
        return next(iter(self.studies.values()))

    @property
    def scored_on(self) -> str:
        places = {study.scored_on for study in self.studies.values()}
        return places.pop() if len(places) == 1 else "each dataset's held-out split"

    @cached_property
    def means(self) -> list[Row]:
        """Each variant's mean over datasets, in rank order. Only those that ran on all have one."""
        metric, studies = self.first.metric, self.studies.values()
        scored = [as_scored(metric, {n: s.scores[n] for n in self.variants}) for s in studies]
        scores, gaps = compare_means(metric, scored, self.first.baseline)
        rows = []
        for name in dict.fromkeys(trial.name for study in studies for trial in study.trials):
            own = self.rows_of(name)
            row: Row = {**dict.fromkeys(COLUMNS), "variant": name, "dataset": MEAN}
            for column in ("status", "features", "fusion", "head", "swaps"):
                row[column] = "; ".join(dict.fromkeys(r[column] for r in own.values() if r[column]))
            if name in scores:
                row |= {column: _mean([r[column] for r in own.values()]) for column in AVERAGED}
                row |= as_columns(scores[name], gaps.get(name)) | {"metric": metric}
                few = (column for each in own.values() for column in each["too_few"].split(","))
                row["too_few"] = ",".join(dict.fromkeys(filter(None, few)))
                row["seeds"] = min(each["seeds"] for each in own.values())
                row["seconds"] = sum(each["seconds"] for each in own.values())
            else:
                lacking = next(d for d, study in self.studies.items() if name not in study.scores)
                why = own[lacking]["status"] if lacking in own else "it lacks that part of a meme."
                row["status"] = f"on {lacking}: {why}"
            rows.append(row)
        return in_rank_order(rows)

    @property
    def rows(self) -> list[Row]:
        return [*self.means, *(row for study in self.studies.values() for row in study.rows)]

    @property
    def best(self) -> Row:
        return next(row for row in self.means if row["variant"] != MAJORITY)

    @property
    def summary(self) -> str:
        where = f"{self.scored_on}, as the mean of {len(self.studies)} datasets"
        has_duplicates = any(study.has_duplicates for study in self.studies.values())
        return summarise(self.means, where, self.first.modalities, has_duplicates)

    def rows_of(self, variant: str) -> dict[str, Row]:
        """The variant's row in each dataset's study, by dataset."""
        pairs = ((name, row) for name, study in self.studies.items() for row in study.rows)
        return {name: row for name, row in pairs if row["variant"] == variant}

    def single_dataset_gains(self) -> Iterator[str]:
        """A note for each variant that beats the baseline on only one dataset."""
        for variant in (row["variant"] for row in self.means if row["rank"]):
            own = self.rows_of(variant)
            better, worse = (
                [n for n in own if own[n]["verdict"] == v] for v in ("better", "worse")
            )
            if len(better) == 1:
                loss = f", and loses to it on {' and '.join(worse)}" if worse else ""
                yield f"“{variant}” beats the baseline only on {better[0]}{loss}."


def _mean(values: Sequence[Any]) -> float | None:
    return None if None in values else float(np.mean(values))
