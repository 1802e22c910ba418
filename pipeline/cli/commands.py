"""`inspect`, `features`, `transcribe`, `train` and `runs`."""

from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline import Dataset, Options
from memefuse.pipeline.cli.datasets import takes_dataset, takes_datasets
from memefuse.pipeline.cli.flags import (
    HEAD_CHOICES,
    group_flag,
    json_flag,
    names_flag,
    policy_flag,
    prevalence_flag,
    settings_flag,
    shard_flag,
    takes_options,
    takes_threshold,
    test_flag,
    val_flag,
)
from memefuse.pipeline.cli.output import (
    print_json,
    print_metrics,
    print_readable_json,
    print_summary,
    print_table,
    say,
)
from memefuse.pipeline.stages.work import STEPS


@click.command()
@takes_dataset
@click.option("--rows", is_flag=True, help="Print each meme as a line of JSON.")
@names_flag("--kappa", "Two columns of labels, to give their agreement.")
@json_flag
def inspect(
    dataset: Dataset, rows: bool, kappa: list[str] | None, as_json: bool, cache: str | None
) -> None:
    """Show a dataset's statistics and problems."""
    if rows and kappa:
        raise pipeline.InputError("--kappa belongs to the statistics. Give it without --rows.")
    if not rows:
        (print_json if as_json else print_summary)(pipeline.inspect(dataset, kappa=kappa))
        return
    for meme in dataset.memes:
        image = meme.image and str(meme.image)
        print_readable_json(
            {
                "id": meme.id,
                "split": meme.split,
                "image": image,
                "text": meme.text,
                "label": meme.label,
                "script": meme.script,
                **({"votes": meme.votes} if meme.votes else {}),
            }
        )


@click.command()
@takes_dataset
@takes_options
@names_flag("--features", "The stages to run. [default: the recipe's features]", "--stages")
@click.option("--retry-failed", is_flag=True, help="Try again the images that did not decode.")
@shard_flag("memes")
@json_flag
def features(as_json: bool, **arguments: Any) -> None:
    """Compute the features that the cache lacks."""
    results = pipeline.extract(**arguments)
    seconds = {name: result.seconds for name, result in results.items() if result.seconds}
    counts = {
        name: {"computed": result.computed, "cached": result.cached, "failed": result.failed}
        for name, result in results.items()
    }
    if as_json:
        failures = [
            {"stage": name, "id": meme.id, "split": meme.split, "reason": reason}
            for name, result in results.items()
            for meme, reason in result.failures
        ]
        print_json({"stages": counts, "failures": failures, "seconds": seconds})
    else:
        steps = STEPS if seconds else ()
        rows = (
            [name, *numbers.values(), *(results[name].seconds.get(s) for s in steps)]
            for name, numbers in counts.items()
        )
        print_table(["stage", "computed", "cached", "failed", *(f"{s} s" for s in steps)], rows, 1)


@click.command()
@takes_dataset
@takes_options
@click.option("--out", metavar="FILE", default="texts.csv", help="[default: texts.csv]")
@json_flag
def transcribe(dataset: Dataset, options: Options, out: str, as_json: bool) -> None:
    """Write OCR's texts as a table, to correct and to use as DATA."""
    read, count = pipeline.transcribe(dataset, out, options=options), len(dataset.memes)
    if as_json:
        print_json({"out": out, "memes": count, "read_by_ocr": read})
    else:
        say(f"Wrote {count} memes to {out}, {read} of them with OCR's text.")
        flag = ", with --multiclass" if dataset.classes[2:] else ""
        say(f"Correct its column `text`, and then give that file as DATA{flag}.")


@click.command()
@takes_datasets
@takes_options
@names_flag("--label-columns", "Several labels of the same memes. Each gets a model of its own.")
@click.option("--head", metavar="NAME", help=f"{HEAD_CHOICES}. [default: the recipe's, or mlp]")
@names_flag(
    "--features",
    "STAGE or STAGE.COLUMN. [default: the recipe's, or none for a head that reads text]",
)
@settings_flag
@click.option("--fusion", metavar="NAME", help="How features are joined. [default: concat]")
@click.option("--folds", type=int, metavar="K", help="Also cross-validate, in K grouped folds.")
@click.option(
    "--seeds",
    type=int,
    metavar="N",
    help="The models to average. [default: 5, or 1 when fine-tuning]",
)
@click.option("--seed", type=int, metavar="N", help="The first seed. [default: 0]")
@val_flag
@test_flag
@group_flag
@takes_threshold
@prevalence_flag
@policy_flag
@click.option("--out", metavar="DIR", help="The run folder. [default: a new one in runs/]")
@json_flag
def train(as_json: bool, **arguments: Any) -> None:
    """Train a head on cached features, and write a run folder.

    Several DATA give one model, in which each of them weighs the same.
    """
    run = pipeline.train(**arguments)
    if as_json:
        print_json({"run": str(run.folder), **run.metrics})
    else:
        print_metrics(run.metrics)
        say(f"Saved in {run.folder}")


@click.command()
@click.argument("folder", metavar="[DIR]", default="runs")
@json_flag
def runs(folder: str, as_json: bool) -> None:
    """List the runs and ablations under DIR, which is `runs` by default."""
    found = pipeline.list_runs(folder)
    if as_json:
        print_json(found)
    elif found:
        rows = ([*{**entry, "date": str(entry["date"])[:10]}.values()] for entry in found)
        print_table([name.replace("_", " ") for name in found[0]], rows)
    else:
        say(f"No runs or ablations under {folder}.")
