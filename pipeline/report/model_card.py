"""A run's model card in Hugging Face's format: YAML front matter, then Markdown."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.report.tables import (
    Record,
    escape,
    markdown_table,
    one_line,
    without_folders,
)
from memefuse.pipeline.runs.figures import (
    as_shown,
    describe_queue,
    format_threshold,
    percent,
    queue_lines,
)

# Each metric's name on the Hub.
HUB_METRICS = {
    "auroc": "roc_auc",
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1_macro": "f1",
}
LIMITS = """\
## Limits

- It orders memes for people to review. Do not remove a post or penalise a person on its score.
- It has learned which memes one group of people labelled so, and their biases with them. It may
  score a meme high for naming a group. `memefuse audit RUN` measures that.
- Only the feature hate-text tells hate from a mention, a quotation or a reply, and only in English.
- The figures hold for memes like those above, and not for other topics, languages or disguises.
  Where hate is rarer than the figures assume, probabilities and precision are too high."""
PRIVATE = """\
**Do not hand this folder on.** `memefuse share RUN --out DIR` writes one without the following.

- `training.safetensors`: each training meme's id, label, text, features and picture's digest,
  and each validation meme's text and picture's digest.
- `validation.safetensors`: each validation meme's label and score.
- `predictions-*.csv`: each validation and test meme's id, which may be a path, and its score.
- `run.json`, `metrics.json` and this card: names of datasets, files and columns, and the date.
  The first two may also have local paths, and the ids of memes that failed.
- `model-*/`, if there is one: every file of a local model's folder."""
SHARED = """\
`memefuse share` wrote this folder. It has the model's weights and settings, the names of its
classes, labels and stages, and the figures above. It holds no meme's text, id, label, score or
features, no name of a dataset, and no path or date. Training's warnings are left out too.

So it takes `--threshold`, but not `--min-precision`, `--min-recall` or another `--prevalence`. It
gives no contributions, nearest memes or drift warning."""
COPIES = "Each `model-*/` is a model that its owner supplied, with its vocabulary if it has one."
UNDISCLOSED = "undisclosed data"
USE = """\
## Use

With memefuse installed, and RUN for this folder:

```sh
memefuse predict RUN PICTURES --out scores.csv --report review.html
```"""


def render_card(
    labels: Mapping[str, tuple[Record, Record]], paths: Iterable[str | Path] = ()
) -> str:
    """The card's text. `labels` has each label's `run.json` and `metrics.json`, by its name.

    `paths` are the user's files and folders, of which the card shows only the base names.
    """
    labels = {n: (r, {"dataset": UNDISCLOSED, "warnings": [], **m}) for n, (r, m) in labels.items()}
    record, metrics = next(iter(labels.values()))
    stages = [*record["stages"].values(), *record.get("started_from", {}).values()]
    models = {stage["stage"]: stage["model"] for stage in stages}
    warnings = [own["warnings"] for _, own in labels.values()]
    known = [*paths, metrics["head"].rpartition(":")[0]]
    head, sources, shown_warnings = without_folders(
        [metrics["head"], [*models.values()], warnings], known
    )
    title, is_one = f"{head} on {metrics['dataset']}", len(labels) == 1
    day = f" on {record['date'][:10]}" if "date" in record else ""

    results = [r for n, (_, m) in labels.items() for r in _results(m, "" if is_one else n)]
    front = {
        "library_name": "memefuse",
        "tags": ["memes", "content-moderation"],
        "model-index": [{"name": one_line(title), "results": results}],
    }
    parts = [
        f"---\n{yaml.safe_dump(front, sort_keys=False, allow_unicode=True, width=math.inf)}---",
        f"# {escape(title)}",
        f"A meme classifier, trained with memefuse {escape(record['memefuse'])}{day}. "
        f"Its features: {escape(', '.join(metrics['features']))}.",
    ]
    if models:
        parts.append(markdown_table(["stage", "model"], zip(models, sources, strict=True)))
    for (name, (own_record, own)), lines in zip(labels.items(), shown_warnings, strict=True):
        parts += [] if is_one else [f"## Label: {escape(name)}"]
        sections = {
            "Data": [*_data(own_record.get("dataset", {}), own)],
            "Scores": [*_scores(own)],
            "Threshold and queue": [*_queue(own_record, own)],
            "Warnings": lines and [markdown_table(["warning"], ([line] for line in lines))],
        }
        for heading, blocks in sections.items():
            parts += [f"{'##' if is_one else '###'} {heading}", *blocks] if blocks else []
    return "\n\n".join([*parts, LIMITS, *_contents(record, labels.values()), USE]) + "\n"


def _contents(record: Record, labels: Iterable[tuple[Record, Record]]) -> Iterator[str]:
    yield "## What this folder holds"
    yield SHARED if record.get("shared") else PRIVATE
    if memorised := next(filter(None, (own.get("memorised") for _, own in labels)), None):
        yield f"`model.safetensors` holds {escape(memorised)}, so `share` refuses this run."
    stages, needs = record["stages"], record.get("needs", {})
    if any(stages[name]["model"].startswith("./model-") for name in stages.keys() - needs.keys()):
        yield COPIES
    asked = [record.get("question") or {}, *(s["identity"]["settings"] for s in stages.values())]
    if any(each.get("rules") or each.get("allowed") for each in asked):
        yield "It goes by a policy of its own, whose rules are in `run.json`."
    if needs:
        yield markdown_table(["part", "what you must supply"], needs.items())


def _data(dataset: Record, metrics: Record) -> Iterator[str]:
    column, hateful = (_quoted(dataset.get(key)) for key in ("label_column", "hateful"))
    yield escape(
        f"Its classes are {_quoted(metrics['classes'])}"
        + (f", from the column {column}" if column else "")
        + (f". These labels count as hateful: {hateful}." if hateful else ".")
    )
    roles = [role for role in ("train", "val", "test") if role in metrics]
    yield markdown_table(
        ["dataset", *(f"{role} memes" for role in roles)],
        (
            [name, *(f"{own[role]['used']:,}" for role in roles)]
            for name, own in (metrics.get("datasets") or {metrics["dataset"]: metrics}).items()
        ),
    )


def _scores(metrics: Record) -> Iterator[str]:
    titles, rows = [METRIC_TITLES[name] for name in HUB_METRICS], []
    for dataset, part in _scored_splits(metrics):
        auroc, *others = ("-" if part[n] is None else f"{part[n]:.3f}" for n in HUB_METRICS)
        ends = part["auroc_interval"]
        interval = "{:.3f} to {:.3f}".format(*ends) if ends else "too few memes"
        rows.append([dataset, part["split"], f"{part['used']:,}", auroc, interval, *others])
    yield markdown_table(
        ["dataset", "scored on", "memes", titles[0], "95% interval", *titles[1:]], rows
    )
    yield (
        "Memes count as they are in each split. The validation split also made the model's "
        "choices, so its scores are optimistic. A dash stands for too few memes."
    )


def _queue(record: Record, metrics: Record) -> Iterator[str]:
    if metrics["threshold"] is None:
        return
    default_rule = "the best macro F1 on validation" if metrics["val"].get("queue") else "default"
    rule = metrics["threshold_by"] or default_rule
    harmless, hateful = map(sum, metrics["val"]["confusion"])
    share = metrics["prevalence"] or hateful / (harmless + hateful)
    yield (
        f"A meme is flagged from a probability of {format_threshold(metrics['threshold'])}, set by "
        f"{rule}. Probabilities are for memes of which {percent(share)} are hateful."
        + ("" if record.get("shared") else " For another share, give `predict --prevalence`.")
    )
    # Cross-validation comes first, since it scores the most memes.
    roles = (role for role in ("cv", "test", "val") if metrics.get(role, {}).get("queue"))
    for part in as_shown(metrics[role]) if (role := next(roles, None)) else ():
        if queue := part["queue"]:
            yield escape(f"From {part['split']}, for {describe_queue(queue)}:")
            yield markdown_table(["figure", "value"], queue_lines(queue))


def _results(metrics: Record, label: str) -> Iterator[dict[str, Any]]:
    """The entries of `model-index`."""
    for dataset, part in _scored_splits(metrics):
        if all(part[name] is None for name in HUB_METRICS):
            continue
        yield {
            "task": {"type": "meme-classification"},
            "dataset": {
                "name": one_line(dataset),
                "type": re.sub(r"[^A-Za-z0-9_.-]+", "-", dataset).strip("-.") or "memes",
                **({"config": one_line(label)} if label else {}),
                "split": one_line(part["split"]),
            },
            "metrics": [
                {"type": kind, "name": METRIC_TITLES[name], "value": round(part[name], 4)}
                for name, kind in HUB_METRICS.items()
                if part[name] is not None
            ],
        }


def _scored_splits(metrics: Record) -> Iterator[tuple[str, Record]]:
    """The dataset's name and the figures of each split that was scored."""
    for dataset, own in [(metrics["dataset"], metrics), *metrics.get("datasets", {}).items()]:
        for part in (own.get(role, {}) for role in ("test", "cv", "val")):
            if "confusion" in part:
                yield from ((dataset, shown) for shown in as_shown(part))


def _quoted(value: Any) -> str:
    """A name or a list of names, quoted. A run of several datasets may have a list for each."""
    if not isinstance(value, list | tuple):
        return "" if value is None else f"“{value}”"
    return ", ".join(dict.fromkeys(filter(None, map(_quoted, value))))
