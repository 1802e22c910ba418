"""Results as text for people, or as JSON for programs."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.report.queue_wording import (
    describe_queue,
    format_threshold,
    percent,
    queue_lines,
)
from memefuse.pipeline.runs.figures import as_shown

EXAMPLES_SHOWN = 5
WORD_TITLES = {
    "texts": "texts",
    "code_mixed": "code-mixed",
    "words": "words",
    "unique_words": "unique words",
    "longest": "longest text",
    "mean_length": "mean length",
}
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def say(line: str = "") -> None:
    click.echo(printable(line))


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_readable_json(value: object) -> None:
    """Print JSON with non-ASCII letters as they are. Terminal control characters stay escaped."""
    line = json.dumps(value, ensure_ascii=False)
    line = _UNPRINTABLE.sub(lambda found: json.dumps(found[0])[1:-1], line)
    click.echo(line.encode())  # JSON is UTF-8, whatever the locale.


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], decimals: int = 3) -> None:
    """Print text aligned left and numbers aligned right, with a dash for None."""
    body = list(rows)
    lines = [list(header), *([_cell(value, decimals) for value in row] for row in body)]
    for column in range(len(header)):
        width = max(len(line[column]) for line in lines)
        align = str.ljust if any(isinstance(row[column], str) for row in body) else str.rjust
        for line in lines:
            line[column] = align(line[column], width)
    for line in lines:
        say("  ".join(line).rstrip())


def print_summary(summary: Mapping[str, Any]) -> None:
    say(f"{summary['dataset']}: {summary['memes']} memes, from {', '.join(summary['manifests'])}")
    say()
    print_table(
        ["split", "memes", "with image", "with text", *summary["classes"], "unlabelled"],
        (
            [split, n["memes"], n["with_image"], n["with_text"], *n["per_class"], n["unlabelled"]]
            for split, n in summary["splits"].items()
        ),
    )
    _print_wording(summary)
    kinds = defaultdict(list)
    for problem in summary["problems"]:
        kinds[problem["problem"]].append(problem)
    for kind, problems in kinds.items():
        say()
        say(f"{kind}: {len(problems)}")
        for problem in problems[:EXAMPLES_SHOWN]:
            say(f"  {problem['id']} ({problem['split']}): {problem['detail']}")
        if len(problems) > EXAMPLES_SHOWN:
            say("  ... --json lists all")
    if not kinds:
        say()
        say("No problems found.")
    counts = summary["splits"].values()
    if not any(n["with_text"] for n in counts):
        say("No meme has a text. If a column holds them, name it with --text-column.")
    if all(n["unlabelled"] == n["memes"] for n in counts):
        say("No meme has a label, so nothing can be trained. To use a column, give --label-column.")


def _print_wording(summary: Mapping[str, Any]) -> None:
    splits = summary["splits"]
    if worded := [split for split, counts in splits.items() if counts["with_text"]]:
        say()
        scripts = splits[worded[0]]["scripts"]
        print_table(["script", *scripts], ([s, *n["scripts"].values()] for s, n in splits.items()))
        split = "train" if "train" in worded else worded[0]
        counts = splits[split]
        parts = [*zip(summary["classes"], counts["words_per_class"], strict=True)]
        say()
        print_table(
            [f"words in {split}", *WORD_TITLES.values()],
            ([name, *map(n.get, WORD_TITLES)] for name, n in [*parts, ("all", counts["words"])]),
            decimals=2,
        )
        if pairs := [pair for pair in counts["jaccard"] if pair["index"] is not None]:
            say()
            rows = ([" / ".join(pair["classes"]), pair["index"]] for pair in pairs)
            print_table([f"shared words in {split}", "Jaccard index"], rows)
            if left_out := counts["jaccard_left_out"]:
                say(f"Only the {len(summary['classes']) - left_out} largest classes are paired.")
    if found := summary.get("votes"):
        say()
        titles = ["memes with votes", "votes", "unanimous", "tied", "Krippendorff's alpha"]
        print_table(titles, [list(found.values())])
    if found := summary.get("kappa"):
        say()
        row = [" / ".join(found["columns"]), found["memes"], found["agreement"], found["kappa"]]
        print_table(["labels", "memes", "agreement", "Cohen's kappa"], [row])


def print_metrics(metrics: Mapping[str, Any]) -> None:
    parts = [metrics[role] for role in ("train", "val", "test") if role in metrics]
    say(f"{metrics['head']} on {metrics['dataset']}, from {', '.join(metrics['features'])}")
    if tasks := metrics.get("tasks"):
        say(f"Figures that name no task are for the first, {next(iter(tasks))}.")
    say()
    cv = [metrics["cv"]] if "cv" in metrics else []
    print_table(
        ["split", "used", "left out", *METRIC_TITLES.values()],
        (
            [*map(shown.get, ["split", "used", "left_out", *METRIC_TITLES])]
            for part in parts + cv
            for shown in as_shown(part)
        ),
    )
    last = next(part for part in reversed(parts) if "confusion" in part)
    for kind in ("dataset", "task"):
        if each := metrics.get(f"{kind}s"):
            say()
            _print_each(kind, each)
    say()
    print_table(
        [f"{last['split']}: true \\ predicted", *metrics["classes"]],
        ([name, *row] for name, row in zip(metrics["classes"], last["confusion"], strict=True)),
    )
    say()
    if choices := metrics.get("choices"):
        _print_choices(choices)
    if weights := metrics.get("feature_weights"):
        shares = sorted(weights.items(), key=lambda pair: -pair[1])
        print_table(["feature", "learned weight"], shares)
        say()
    if (prior := metrics.get("hate_prior")) and prior["trust"] < 1:
        say(f"hate-text has {prior['trust']:.0%} of its weight, since this label may not be hate.")
        say()
    if metrics["threshold"] is not None:
        val = metrics["val"]
        source = "the default" if val["auroc"] is None else f"chosen on {val['split']}"
        source = f"by {metrics['threshold_by']}" if metrics.get("threshold_by") else source
        if prevalence := metrics.get("prevalence"):
            source += f", for {percent(prevalence)} hateful. The tables are not adjusted to that."
        say(f"Threshold: {format_threshold(metrics['threshold'])}, {source}")
    titled = [(f"AUROC on {part['split']}", part) for part in as_shown(last)]
    titled += [
        (f"Cross-validated AUROC{ending}", shown)
        for part in cv
        for ending, shown in zip(("", " without duplicates"), as_shown(part), strict=False)
    ]
    for title, part in titled:
        if part["auroc"] is None:
            say(f"{title}: too few memes to say")
            continue
        ends, sd = part["auroc_interval"], part["sd"]["auroc"]
        spread = "" if sd is None else f"; sd over seeds {sd:.3f}"
        say(f"{title}: {part['auroc']:.3f} (95% interval {ends[0]:.3f} to {ends[1]:.3f}{spread})")
    # Prefer cross-validation, which scores the most memes.
    for part in as_shown([last, *cv][-1]):
        if queue := part["queue"]:
            say()
            say(f"From {part['split']}, for {describe_queue(queue)}:")
            for title, figure in queue_lines(queue):
                say(f"  {title}: {figure}")
    say()


def _print_each(kind: str, named: Mapping[str, Any]) -> None:
    """Print the held-out metrics of each dataset or task of a run."""
    rows = []
    for name, own in named.items():
        role = "test" if "auroc" in own.get("test", {}) else "val"
        for part in (p for r in (role, "cv") if r in own for p in as_shown(own[r])):
            ends = part["auroc_interval"]
            figures = [part[key] for key in ("used", "auroc", "accuracy", "f1_macro")]
            figures.insert(2, ends and "{:.3f} to {:.3f}".format(*ends))
            rows.append([name, part["split"], *figures])
    print_table([kind, "split", "used", "AUROC", "95% interval", "accuracy", "macro F1"], rows)


def _print_choices(choices: Mapping[str, Any]) -> None:
    def title(tried: Mapping[str, Any]) -> str:
        settings = (f"{name}={value}" for name, value in tried["settings"].items())
        features = (name.removesuffix(".embedding") for name in tried["features"])
        return f"{' '.join([tried['head'], *settings])} on {', '.join(features)}"

    if members := [tried for tried in choices["tried"] if tried["share"]]:
        print_table(
            [f"blended, of {len(choices['tried'])} tried", "share", "out-of-fold AUROC"],
            ([title(each), each["share"], each["auroc"]] for each in members),
        )
        say()
    if choices["out_of_time"]:
        say("The budget ran out before all were tried. To allow more, add --set budget=SECONDS.")


def _cell(value: object, decimals: int) -> str:
    if isinstance(value, float):
        return f"{value:.{decimals}f}"
    return "-" if value is None else str(value)
