"""A run's figures as people are shown them: its splits, its threshold and a queue's metrics."""

from collections.abc import Iterator, Mapping
from typing import Any

from memefuse.classifiers.metrics import METRIC_TITLES

CLEAN = "without_duplicates"

Figures = Mapping[str, Any]


def as_shown(part: Figures) -> list[Figures]:
    """The figures of a split or of the folds, and then those without duplicates, if it has any.

    Each is named by `split`. A metric that is absent, or rests on too few groups, is None.
    """
    name = f"{part['folds']} folds" if "folds" in part else part["split"]
    named = {name: part}
    if CLEAN in part:
        named[f"{name} without duplicates"] = part[CLEAN]
    return [
        {**dict.fromkeys([*METRIC_TITLES, "auroc_interval", "queue"]), **own, "split": title}
        | dict.fromkeys(own.get("too_few", ()))
        for title, own in named.items()
    ]


def percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share < 0.999 else f"{100 * share:g}%"


def describe_queue(queue: Figures) -> str:
    """The size and the prevalence that the metrics assume."""
    return f"a queue of {queue['memes']:,} memes, {percent(queue['prevalence'])} hateful"


def queue_lines(queue: Figures) -> Iterator[tuple[str, str]]:
    """Each metric of a `queue` in `metrics.json`: its title, and its value or why it has none."""
    for rate, figure in queue["recall_at_fpr"].items():
        yield f"recall at {percent(float(rate))} false positives", _figure(figure)
    for first, figure in queue["precision_at_k"].items():
        yield f"precision among the first {first}", _figure(figure)
    if found := queue.get("at_threshold"):
        yield "precision at the threshold", _precision(found)


def describe_threshold(threshold: float, validation: Figures | None, dataset: str | None) -> str:
    """The threshold, with its precision and recall on `validation`, which is `Model.validation`.

    `dataset` is the name of the training dataset.
    """
    start = f"Threshold: {format_threshold(threshold)}."
    if not validation or validation["auroc"] is None:
        return f"{start} The run has no validation memes of both classes to say what it gives."
    source = f"“{dataset}”" if dataset else "the training dataset"
    memes = f"{validation['used']} validation memes of {source}"
    if "recall" in validation["too_few"]:
        return f"{start} The {memes} are too few to say what it gives."
    share = percent(sum(validation["confusion"][1]) / validation["used"])
    if not (found := validation.get("at_prevalence")):
        return (
            f"{start} On {memes}, {share} of them hateful, it gave precision "
            f"{validation['precision']:.3f} and recall {validation['recall']:.3f}. These are not "
            "figures of the new memes: where hate is rarer, the precision is lower."
        )
    return (
        f"{start} On {memes}, reweighted from {share} hateful to {percent(found['prevalence'])}, "
        f"it gave recall {found['recall']:.3f}. Precision: {_precision(found)}. These are not "
        "figures of the new memes, and hold only for memes like those."
    )


def format_threshold(threshold: float) -> str:
    """Three significant digits below 0.01, since a low prevalence gives tiny thresholds."""
    return f"{threshold:.3g}" if 0 < threshold < 0.01 else f"{threshold:.3f}"


def _figure(figure: Figures) -> str:
    if figure["value"] is None:
        return f"too few memes to say: {figure['too_few']}"
    return "{:.3f} (95% interval {:.3f} to {:.3f})".format(figure["value"], *figure["interval"])


def _precision(found: Figures) -> str:
    if not found["recall"] and not found["false_positive_rate"]:
        return "none, since no meme was flagged"
    if found["precision"] is None:
        return "too few memes to say, anywhere from {:.3f} to {:.3f}".format(
            *found["precision_interval"]
        )
    return _figure({"value": found["precision"], "interval": found["precision_interval"]})
