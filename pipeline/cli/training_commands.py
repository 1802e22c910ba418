"""The commands `train` and `ablate`, and those that list and share what they wrote."""

from collections.abc import Mapping
from typing import Any

import click

from memefuse import pipeline
from memefuse.classifiers import HEADS
from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.cli.datasets import read_other_dataset, takes_datasets
from memefuse.pipeline.cli.flags import FOLDER, TO_LIST_SETTINGS, command, names_flag, read_values
from memefuse.pipeline.cli.output import print_json, print_table, say
from memefuse.pipeline.report.summary import train_command
from memefuse.pipeline.report.tables import score_table, transfer_table
from memefuse.pipeline.runs.figures import (
    as_shown,
    describe_queue,
    format_threshold,
    percent,
    queue_lines,
)


@command(
    pipeline.train, reads=takes_datasets, head={"metavar": "NAME", "built_in": HEADS}, out=FOLDER
)
@names_flag(
    "--label-columns",
    help="Several label columns of the same memes. The run then has a model for each.",
)
def train(as_json: bool, **arguments: Any) -> None:
    """Train and evaluate a classifier, and save it in a run folder.

    Features that the cache lacks are extracted first. The metrics are printed, and the run folder
    gets the model, its metrics, its predictions and a model card. Give that folder to `memefuse
    predict` to score new memes. Several datasets give one model, in which each has the same weight.
    """
    run = pipeline.train(**arguments)
    if as_json:
        print_json({"run": str(run.folder), **run.metrics})
    else:
        _print_metrics(run.metrics)
        say(f"Saved in {run.folder}")


def _print_metrics(metrics: Mapping[str, Any]) -> None:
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


@command(
    pipeline.ablate,
    reads=takes_datasets,
    features={
        "metavar": "A,B",
        "multiple": True,
        "help": "One set of features to compare. By default, the recipe's features.",
    },
    heads={"built_in": HEADS},
    settings={
        "callback": read_values,
        "help": "Set a hyperparameter of each head that has it. Give it several times to compare "
        f"values, as in --set dropout=0.1 --set dropout=0.3. {TO_LIST_SETTINGS} By default, the "
        "recipe's value, or else the head's.",
    },
    axes=None,
    memes={"help": "Whether the report shows the memes. Use --no-memes for a report to share."},
    test_on={"metavar": "DATA"},
    out=FOLDER,
)
def ablate(
    as_json: bool, test_on: str | None, settings: Mapping[str, list[Any]], **arguments: Any
) -> None:
    """Compare features, fusions and heads on the same memes.

    A variant is a set of features, a fusion and a head. The variants are every combination of
    --features, --fusions and --heads, or without those flags the recipe's. The majority class and
    each single modality are always added. A value of --set goes to each variant whose head has that
    setting, and several values make a variant each. With only such values, it compares them on
    image and text, or on the features or variants of another --recipe.

    It prints a table with confidence intervals, and writes a folder with report.html, results.csv
    and each variant's predictions, but no model. Finished variants are kept, so a second run trains
    only new ones. With several datasets, the table has a column for each, and their mean.
    """
    done = pipeline.ablate(
        settings={name: values[0] for name, values in settings.items() if len(values) == 1},
        axes={name: values for name, values in settings.items() if len(values) > 1},
        test_on=None if test_on is None else read_other_dataset(test_on),
        **arguments,
    )
    record = done.record
    if as_json:
        print_json({"folder": str(done.folder), **record, "results": done.results})
        return
    if arguments["shard"]:
        say(f"Variants trained into {done.folder}: {len(record['trained'])}.")
        say("Once every part has ended, run this again without --shard for the report.")
        return
    table = score_table(record, done.results)
    print_table(table.header, table.body)
    notes = table.notes
    if cells := record.get("transfer"):
        matrix = transfer_table(record, cells)
        notes = [*notes, *matrix.notes]
        say()
        print_table(matrix.header, matrix.body)
    leaks = record["leakage"]
    for line in (
        record["summary"],
        *(note for note in notes if note not in record["warnings"]),
        f"Training memes' duplicates among the {record['scored']} scored: {leaks['exact']} exact, "
        f"{leaks['near']} near.",
        f"To train the best variant by {record['ranked_on']}, put your dataset for DATA in: "
        + train_command(record),
        f"Report: {done.report}",
    ):
        say()
        say(line)


@command()
@click.argument("folder", metavar="[DIR]", default="runs")
def runs(folder: str, as_json: bool) -> None:
    """List the runs and ablations in a folder.

    It prints each one's dataset, label column, variant, score and date, oldest first. DIR is the
    folder to search, with its subfolders. By default it is `runs`.
    """
    found = pipeline.list_runs(folder)
    if as_json:
        print_json(found)
    elif found:
        rows = ([*{**entry, "date": str(entry["date"])[:10]}.values()] for entry in found)
        print_table([name.replace("_", " ") for name in found[0]], rows)
    else:
        say(f"No runs or ablations under {folder}.")


@command(pipeline.share, out=FOLDER)
def share(as_json: bool, **arguments: Any) -> None:
    """Write a run's model and its card alone, to hand to others.

    The new folder scores as RUN does. It holds no meme's text, id, label, score or features, no
    name of a dataset, and no path or date. A head that is a memory of its training memes, such as
    knn, is refused.
    """
    shared = pipeline.share(**arguments)
    if as_json:
        print_json({"run": str(shared.folder), **shared.metrics})
    else:
        say(f"Saved in {shared.folder}. Its README.md says what it holds.")
