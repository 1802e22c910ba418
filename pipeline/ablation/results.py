"""An ablation's results: a row for each variant and dataset, their means, and the best."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from memefuse.classifiers.statistics import METRICS, Estimate
from memefuse.pipeline.ablation.interaction import measure_interaction, with_interval
from memefuse.pipeline.ablation.trials import MAJORITY, Trial
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.evaluation.confounders import KINDS, Pairs, find_confounders
from memefuse.pipeline.evaluation.design import Design
from memefuse.pipeline.evaluation.pooling import MEAN
from memefuse.pipeline.evaluation.scores import Scores, compare_scores, estimate
from memefuse.pipeline.ownership import version_and_date
from memefuse.pipeline.report.summary import summarise
from memefuse.pipeline.report.tables import VERDICTS, estimate_of, shown
from memefuse.pipeline.runs.ablation_folder import COLUMNS
from memefuse.pipeline.stages.extraction import Extraction

Result = dict[str, Any]  # A row of `results.csv`.

AVERAGED = ("ranked_by", "without_duplicates", *METRICS)


@dataclass
class Study:
    """The variants of one dataset. Read its properties only once they are trained."""

    design: Design
    extracted: Extraction
    trials: dict[str, Trial]
    metric: str
    baseline: str
    modalities: list[str]  # The names of the unimodal variants.
    scored_on: str  # What was scored, in words.
    notes: list[str]  # Facts that the report should state.
    warnings: list[str]

    @cached_property
    def scores(self) -> dict[str, Scores]:
        return {n: Scores(self.design, t.outcome) for n, t in self.trials.items() if t.outcome}

    @cached_property
    def _estimates(self) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
        return compare_scores(self.metric, [self.scores], self.baseline)

    @cached_property
    def without_duplicates(self) -> dict[str, Estimate]:
        """Each variant's score without the duplicates of training memes, if enough are left."""
        left = self.design.leakage.clean
        if len(left) == len(self.design.scored) and self.scores[MAJORITY].is_sound(self.metric):
            return self._estimates[0]
        return estimate(self.metric, self.scores, left)

    @cached_property
    def confounders(self) -> dict[str, Pairs]:
        return find_confounders(self.design)

    @cached_property
    def results(self) -> dict[str, Result]:
        """Each variant's row, in rank order. Variants that did not run come last."""
        design, metric, (scores, gaps) = self.design, self.metric, self._estimates
        blank: Result = {**dict.fromkeys(COLUMNS), "dataset": design.dataset.name}
        rows = {name: blank | trial.describe() for name, trial in self.trials.items()}
        interaction = measure_interaction([self.scores], [self.confounders])
        for name, own in self.scores.items():
            sources = {"ranked_by": own.for_ranking, "mean": own}
            rows[name] |= {
                "too_few": ",".join(n for n, each in sources.items() if not each.is_sound(metric)),
                "seeds": len(own.outcome.proba),
                "ranked_by": own.for_ranking.figure(metric),
                "sd": own.sd(metric),
                **_as_columns(metric, scores[name], gaps.get(name)),
                **with_interval("without_duplicates", self.without_duplicates.get(name)),
                **{each: own.figure(each) for each in METRICS},
                "seconds": float(own.outcome.seconds.sum()),
                **interaction[name],
            }
        return _in_rank_order(rows)


class Comparison:
    """The studies of one dataset or more. If their metrics or baselines differ, all get one."""

    def __init__(self, studies: Sequence[Study]) -> None:
        self._ran = [name for name in studies[0].scores if all(name in s.scores for s in studies)]
        if self._ran == [MAJORITY]:
            raise InputError("no variant ran on all the datasets. Their own reports say why.")
        metrics, baselines = {s.metric for s in studies}, {s.baseline for s in studies}
        self.metric = metrics.pop() if len(metrics) == 1 else "f1_weighted"
        self.baseline = baselines.pop() if len(baselines) == 1 else self._ran[0]
        self.studies = {
            study.design.dataset.name: study
            if (study.metric, study.baseline) == (self.metric, self.baseline)
            else replace(study, metric=self.metric, baseline=self.baseline)
            for study in studies
        }
        self.first, *others = self.studies.values()
        self._shared = [{n: study.scores[n] for n in self._ran} for study in self.studies.values()]
        # The rows that rank the variants: those of the only dataset, or else of the mean.
        self.ranking = self._means() if others else self.first.results
        self.rows = [*self.ranking.values()]
        self.rows += [row for s in self.studies.values() if others for row in s.results.values()]
        self.best = next(name for name in self.ranking if name != MAJORITY)

    def rows_of(self, variant: str) -> dict[str, Result]:
        """The variant's row for each dataset."""
        return {n: s.results[variant] for n, s in self.studies.items() if variant in s.results}

    def record(
        self, flags: Mapping[str, object], overall: str | None = None, **more: Any
    ) -> dict[str, Any]:
        """`ablation.json`: the findings and `more`. `train` needs the `flags` for any variant.

        For one of several datasets, `overall` is the variant that is first over all of them.
        """
        first, best, studies = self.first, self.ranking[self.best], self.studies.values()
        places, leaks = {s.scored_on for s in studies}, [s.design.leakage.counts() for s in studies]
        leakage = {kind: sum(each[kind] for each in leaks) for kind in leaks[0]}
        notes, warnings = (self._gather(name) for name in ("notes", "warnings"))
        own: dict[str, Any] = {"datasets": [*self.studies]}
        if len(studies) > 1:
            notes = [*self._single_dataset_gains(), *notes]
        else:
            memes, trials = first.design.dataset.memes, first.trials.values()
            failed, outputs = first.extracted.failures, first.extracted.outputs
            own = {
                "grouped_by": first.design.grouped_by,
                "failures": [{"id": memes[r].id, "reason": why} for r, why in failed.items()],
                "stages": {name: first.extracted.stages[name].record() for name in outputs},
                "heads": {t.name: t.head.model_dump() for t in trials if t.head and t.outcome},
            }
        standing = self._standing()
        record = {
            "metric": self.metric,
            "baseline": self.baseline,
            "ranked_on": "cross-validation" if first.design.rounds[1:] else "the validation split",
            "scored_on": places.pop() if len(places) == 1 else "each dataset's held-out split",
            "scored": sum(len(study.design.scored) for study in studies),
            "best": {
                "variant": self.best,
                "score": shown(best, "mean"),
                "without_duplicates": best["without_duplicates"],
                "flags": first.trials[self.best].train_flags(flags),
                **standing,
                "over_additive": _over_additive(best),
            },
            "any_beats_majority": standing["beats_majority"] or self._any_beats_majority(),
            "overall": overall,
            "leakage": leakage,
            "confounders": {k: sum(len(s.confounders[k]) for s in studies) for k in KINDS},
            "joint_features": sorted({f for t in first.trials.values() for f in t.joint_features}),
            "sees_printed_words": any(
                stage.extractor.reads_own("image") and stage.extractor.vectors
                for stage in first.extracted.stages.values()
            ),
            "trained": list_trained([*studies]),
            "notes": notes + warnings,
            "warnings": warnings,
            **(own | more),
        }
        return {**version_and_date(), "summary": str(summarise(record)), **record}

    def _standing(self) -> dict[str, Any]:
        """How the best variant compares with the others, on the scored memes."""
        rivals = [n for n, row in self.ranking.items() if row["rank"] and n != self.best]
        leads, modalities = self._leads(rivals), self.first.modalities
        models = [name for name in rivals if name != MAJORITY]
        roles = {name: ["runner-up"] for name in models[:1]}
        if self.baseline != self.best:
            roles.setdefault(self.baseline, []).append("baseline")
        beaten = {name for name, lead in leads.items() if lead.sign == 1}
        designs = (study.design for study in self.studies.values())
        reused = any(d.rounds[1:] or d.scored_splits == (d.splits["val"],) for d in designs)
        is_shown = shown(self.ranking[self.best], "mean") is not None
        return {
            "among": len(models) + 1,
            "is_optimistic": reused and bool(models),
            "leads": [self._lead(n, own, leads[n]) for n, own in roles.items() if is_shown],
            "beaten_by": [name for name, lead in leads.items() if lead.sign == -1],
            "beats_majority": None if leads[MAJORITY].sign is None else MAJORITY in beaten,
            "beats_each_modality": len(modalities) == 2 and {*modalities} <= beaten,
        }

    def _lead(self, rival: str, roles: list[str], lead: Estimate) -> dict[str, Any]:
        row = self.ranking[rival]
        return {
            "variant": rival,
            "roles": roles,
            "score": row["mean"],
            "without_duplicates": row["without_duplicates"],
            "difference": lead.value,
            "low": lead.low,
            "high": lead.high,
            "verdict": VERDICTS.get(lead.sign),
        }

    def _leads(self, rivals: Sequence[str]) -> dict[str, Estimate]:
        """The best variant's lead over each rival.

        The intervals hold for all rivals at once, since the runner-up was picked among them. An
        interval for that pair alone would be too narrow.
        """
        best = self.ranking[self.best]
        if self.best == self.baseline:
            return {n: _negated(estimate_of(self.ranking[n], "difference")) for n in rivals}
        gaps = compare_scores(self.metric, self._shared, self.best)[1]
        # The table's interval already holds for whichever variant came first.
        leads = {name: _negated(gaps[name]) for name in rivals}
        return leads | {self.baseline: estimate_of(best, "difference")}

    def _any_beats_majority(self) -> bool | None:
        gaps = compare_scores(self.metric, self._shared, MAJORITY)[1]
        signs = {gap.sign for gap in gaps.values()}
        return None if None in signs else 1 in signs

    def _means(self) -> dict[str, Result]:
        """Each variant's mean over datasets, in rank order. Only those that ran on all have one."""
        studies, rows = self.studies.values(), {}
        scores, gaps = compare_scores(self.metric, self._shared, self.baseline)
        interaction = measure_interaction(self._shared, [study.confounders for study in studies])
        for name in dict.fromkeys(name for study in studies for name in study.trials):
            own = self.rows_of(name)
            row: Result = dict.fromkeys(COLUMNS) | {"dataset": MEAN}
            for column in ("variant", "status", "features", "fusion", "head", "swaps"):
                row[column] = "; ".join(dict.fromkeys(r[column] for r in own.values() if r[column]))
            if name in scores:
                columns = {column: [each[column] for each in own.values()] for column in COLUMNS}
                row |= {c: float(np.mean(columns[c])) for c in AVERAGED if None not in columns[c]}
                row |= _as_columns(self.metric, scores[name], gaps.get(name)) | interaction[name]
                few = ",".join(columns["too_few"]).split(",")
                row["too_few"] = ",".join(dict.fromkeys(filter(None, few)))
                row["seeds"], row["seconds"] = min(columns["seeds"]), sum(columns["seconds"])
            else:
                lacking = next(d for d, study in self.studies.items() if name not in study.scores)
                why = own[lacking]["status"] if lacking in own else "it lacks that part of a meme."
                row["status"] = f"on {lacking}: {why}"
            rows[name] = row
        return _in_rank_order(rows)

    def _gather(self, kind: str) -> list[str]:
        """Lines that all datasets share appear once, and the others with their dataset's name."""
        lines = {name: getattr(study, kind) for name, study in self.studies.items()}
        common = set.intersection(*map(set, lines.values()))
        named = (each if each in common else f"{n}: {each}" for n in lines for each in lines[n])
        return [*dict.fromkeys(named)]

    def _single_dataset_gains(self) -> Iterator[str]:
        """A note for each variant that beats the baseline on only one dataset."""
        for variant in (name for name, row in self.ranking.items() if row["rank"]):
            verdicts = {name: row["verdict"] for name, row in self.rows_of(variant).items()}
            better, worse = ([n for n in verdicts if verdicts[n] == v] for v in ("better", "worse"))
            if len(better) == 1:
                loss = f", and loses to it on {' and '.join(worse)}" if worse else ""
                yield f"“{variant}” beats the baseline only on {better[0]}{loss}."


def list_trained(studies: Sequence[Study]) -> list[str]:
    """The variants that were trained just now, after their dataset's name if there are several."""
    return [
        f"{study.design.dataset.name}: {name}" if studies[1:] else name
        for study in studies
        for name, trial in study.trials.items()
        if trial.is_new
    ]


def _as_columns(metric: str, score: Estimate, gap: Estimate | None) -> Result:
    """A score and its `gap` from the baseline, as columns. The baseline itself has no gap."""
    verdict = VERDICTS.get(gap.sign) if gap else "baseline"
    own = {"metric": metric, "mean": score.value, "low": score.low, "high": score.high}
    return own | with_interval("difference", gap) | {"verdict": verdict}


def _over_additive(row: Result) -> dict[str, Any] | None:
    """A variant's lead over its additive projection, if that has an interval."""
    if (gap := estimate_of(row, "interaction")).sign is None:
        return None
    ends = {"low": gap.low, "high": gap.high, "verdict": VERDICTS[gap.sign]}
    return {"score": row["additive"], "difference": gap.value, **ends}


def _negated(gap: Estimate) -> Estimate:
    return Estimate(-gap.value, gap.high and -gap.high, gap.low and -gap.low)


def _in_rank_order(rows: dict[str, Result]) -> dict[str, Result]:
    """The rows sorted and given their `rank`. Variants that did not run come last."""
    ran = [name for name, row in rows.items() if row["mean"] is not None]
    ran.sort(key=lambda name: -rows[name]["ranked_by"])
    ranked = {name: rows[name] | {"rank": rank} for rank, name in enumerate(ran, 1)}
    return ranked | {name: row for name, row in rows.items() if name not in ranked}
