"""An ablation's recommendation in words, from its record: for the page, Markdown and terminal."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.report.tables import Record

MOST_NAMED = 3


class Claim(NamedTuple):
    """A lead in words, cut around the verdict so that a page can mark it."""

    start: str
    words: str
    end: str
    verdict: str


class Summary(NamedTuple):
    headline: str
    score: str
    leads: list[Claim]
    remarks: list[str]
    warnings: list[str]  # Reasons not to follow the headline.

    def __str__(self) -> str:
        leads = (each.start + each.words + each.end for each in self.leads)
        return " ".join([f"{self.headline}.", self.score, *self.warnings, *leads, *self.remarks])


def summarise(record: Record) -> Summary:
    best = record["best"]
    name, overall = f"“{best['variant']}”", record["overall"]
    headline = f"Use {name}"
    warnings = [*_warnings(record)]
    if overall not in (None, best["variant"]):
        headline = f"{name} ranks first on this dataset alone"
    elif warnings or best["beats_majority"] is None:
        headline = f"{name} ranks first"
    leads = [
        _claim(lead, f"the {' and '.join(lead['roles'])}, “{lead['variant']}”")
        for lead in best["leads"]
        if lead["verdict"]
    ]
    if (lead := best["over_additive"]) and lead["low"] == lead["high"] == 0:
        leads.append(Claim("It ", "only adds", " a score of the picture to one of the text.", ""))
    elif lead:
        other = f"an additive model of picture and text, with AUROC {lead['score']:.3f}"
        leads.append(_claim(lead, other))
    return Summary(headline, _score(record), leads, [*_remarks(record)], warnings)


def train_command(record: Record) -> str:
    data = "DATA..." if "datasets" in record else "DATA"
    return shlex.join(["memefuse", "train", data, *record["best"]["flags"]])


def _score(record: Record) -> str:
    best, title, where = record["best"], METRIC_TITLES[record["metric"]], record["scored_on"]
    if "datasets" in record:
        where += f", as the mean of {len(record['datasets'])} datasets"
    if best["score"] is None:
        return f"The memes are too few to give any variant's {title} on {where}."
    rank = f"first of {best['among']} by {record['ranked_on']}"
    rank = rank if best["among"] > 1 else "the only variant that ran"
    also = "the baseline and " * (best["variant"] == record["baseline"])
    said = f"It is {also}{rank}, with {title} {best['score']:.3f} on {where}"
    if not (record["leakage"]["exact"] or record["leakage"]["near"]):
        return f"{said}."
    said += f" {_without_duplicates(best)}."
    # A lead may come of remembering the duplicates.
    for lead in (lead for lead in best["leads"] if "baseline" in lead["roles"]):
        said += f" The baseline has {lead['score']:.3f} {_without_duplicates(lead)}."
    return said


def _without_duplicates(variant: Record) -> str:
    clean = variant["without_duplicates"]
    figure = "too few memes are left" if clean is None else f"{clean:.3f}"
    return f"({figure} without the duplicates of training memes)"


def _claim(lead: Record, other: str) -> Claim:
    figures = f": {lead['difference']:+z.3f} ({lead['low']:+z.3f} to {lead['high']:+z.3f})."
    if lead["verdict"] == "worse":
        return Claim("It is ", "worse", f" than {other}{figures}", "worse")
    words = "real" if lead["verdict"] == "better" else "within noise"
    kind = "lead over" if round(lead["difference"], 3) > 0 else "difference from"
    return Claim(f"Its {kind} {other}, is ", words, figures, lead["verdict"])


def _warnings(record: Record) -> Iterator[str]:
    best = record["best"]
    if best["beaten_by"]:
        yield (
            f"But the scores on {record['scored_on']} contradict that ranking: there it is worse "
            f"than {_listed(best['beaten_by'])}, beyond noise. Choosing by those scores would make "
            "them optimistic, so choose with --folds 5."
        )
    if best["beats_majority"] is False:
        who = "It does not beat" if record["any_beats_majority"] else "No variant beats"
        yield f"{who} the majority class beyond noise."


def _remarks(record: Record) -> Iterator[str]:
    best = record["best"]
    if best["score"] is None:
        return
    if best["beats_majority"] is None:
        yield "The memes are too few to say whether any variant differs from it."
    if best["beats_each_modality"]:
        yield "It beats both the picture alone and the text alone."
    if best["is_optimistic"]:
        yield (
            f"The same memes chose it and scored it, so the best of {best['among']} is an "
            "optimistic figure."
        )


def _listed(variants: Sequence[str]) -> str:
    names = [f"“{name}”" for name in variants[:MOST_NAMED]]
    names += [f"{len(variants) - MOST_NAMED} more"] * (len(variants) > MOST_NAMED)
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
