"""A run's queue figures and its threshold, in sentences."""

from collections.abc import Iterator

from memefuse.pipeline.report.tables import Record


def percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share < 0.999 else f"{100 * share:g}%"


def describe_queue(queue: Record) -> str:
    """Which queue the figures are for."""
    return f"a queue of {queue['memes']:,} memes, {percent(queue['prevalence'])} hateful"


def queue_lines(queue: Record) -> Iterator[tuple[str, str]]:
    """The title of each figure of a `queue` in `metrics.json`, and the figure or why it is none."""
    for rate, figure in queue["recall_at_fpr"].items():
        yield f"recall at {percent(float(rate))} false positives", _figure(figure)
    for first, figure in queue["precision_at_k"].items():
        yield f"precision among the first {first}", _figure(figure)
    if found := queue.get("at_threshold"):
        yield "precision at the threshold", _precision(found)


def describe_threshold(threshold: float, held: Record | None, dataset: str | None) -> str:
    """`held` is `Model.validation`, and `dataset` the name of the one that the run learned from."""
    start = f"Threshold: {format_threshold(threshold)}."
    if not held or held["auroc"] is None:
        return f"{start} The run has no validation memes of both classes to say what it gives."
    whose = f"{held['used']} validation memes of {dataset or 'the training dataset'}"
    share = percent(sum(held["confusion"][1]) / held["used"])
    if not (found := held.get("at_prevalence")):
        return (
            f"{start} On {whose}, {share} of them hateful, it gave precision "
            f"{held['precision']:.3f} and recall {held['recall']:.3f}. These are not figures of "
            "the new memes: where hate is rarer, the precision is lower."
        )
    return (
        f"{start} On {whose}, reweighted from {share} hateful to {percent(found['prevalence'])}, "
        f"it gave recall {found['recall']:.3f}. Precision: {_precision(found)}. These are not "
        "figures of the new memes, and hold only for memes like those."
    )


def format_threshold(threshold: float) -> str:
    """At a low prevalence, three decimals may all be 0."""
    return f"{threshold:.3g}" if 0 < threshold < 0.01 else f"{threshold:.3f}"


def _figure(figure: Record) -> str:
    if figure["value"] is None:
        return f"too few memes to say: {figure['too_few']}"
    return "{:.3f} (95% interval {:.3f} to {:.3f})".format(figure["value"], *figure["interval"])


def _precision(found: Record) -> str:
    if not found["recall"] and not found["false_positive_rate"]:
        return "none, since no meme was flagged"
    if found["precision"] is None:
        return "too few memes to say, anywhere from {:.3f} to {:.3f}".format(
            *found["precision_interval"]
        )
    return _figure({"value": found["precision"], "interval": found["precision_interval"]})
