"""The commands `inspect`, `features`, `transcribe`, `train` and `runs`."""

import logging
from functools import partial
from typing import Any

import click

from memefuse import pipeline
from memefuse.classifiers.fusion import FUSIONS
from memefuse.pipeline import Dataset, Options
from memefuse.pipeline.cli.datasets import takes_dataset, takes_datasets
from memefuse.pipeline.cli.flags import (
    HEAD_CHOICES,
    group_flag,
    json_flag,
    names_flag,
    policy_flag,
    prevalence_flag,
    seed_flag,
    seeds_flag,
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

log = logging.getLogger(__name__)


@click.command()
@partial(takes_dataset, joins_decisions=True)
@click.option(
    "--rows",
    is_flag=True,
    help="Instead of the statistics, print each meme as it was read, as a line of JSON.",
)
@names_flag(
    "--kappa", "Two label columns, such as two annotators'. Adds their agreement and Cohen's kappa."
)
@click.option(
    "--report",
    metavar="FILE",
    help="If DATA is decision files, also write a review page of the memes on which their "
    "moderators disagree.",
)
@json_flag
def inspect(
    dataset: Dataset,
    rows: bool,
    kappa: list[str] | None,
    report: str | None,
    as_json: bool,
    cache: str | None,
) -> None:
    """Show a dataset's statistics and problems.

    It prints the counts per split and class, word statistics, and problems such as broken images or
    copies across splits. Use it to check that a dataset is read as you meant.

    DATA is a dataset folder, a manifest, an archive or a .toml file. Without it, the synthetic demo
    is used. Several decision files are read as one dataset.
    """
    if rows and kappa:
        raise pipeline.InputError("--kappa belongs to the statistics. Give it without --rows.")
    if report is not None:
        from memefuse.pipeline.predicting.review import write_disputes_page

        log.info("%s shows the disputed memes: %d", report, write_disputes_page(report, dataset))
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
@names_flag(
    "--features",
    "The features to extract, each as STAGE or STAGE.COLUMN. [default: the recipe's features]",
    "--stages",
)
@click.option(
    "--retry-failed",
    is_flag=True,
    help="Try again on pictures that failed to decode in an earlier run.",
)
@shard_flag("memes")
@json_flag
def features(as_json: bool, **arguments: Any) -> None:
    """Extract a dataset's features into the cache.

    Features come from stages: the feature extractors that the recipe names, such as image and text.
    Only what the cache lacks is computed, so an interrupted run resumes. It prints how many memes
    each stage computed, found cached and failed on. Other commands extract what they need by
    themselves; use this one to do that beforehand, for example on a GPU machine.

    DATA is a dataset folder, a manifest, an archive or a .toml file. Without it, the synthetic demo
    is used.
    """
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
@click.option(
    "--out",
    metavar="FILE",
    default="texts.csv",
    help="The CSV file to write. It must not exist yet. [default: texts.csv]",
)
@json_flag
def transcribe(dataset: Dataset, options: Options, out: str, as_json: bool) -> None:
    """Read the memes' texts by OCR, into a CSV file to correct.

    The file is a manifest of the whole dataset, with OCR's text for each meme that had none.
    Correct its column `text`, and then give the file as DATA to other commands.

    DATA is a dataset folder, a manifest, an archive or a .toml file. Without it, the synthetic demo
    is used.
    """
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
@names_flag(
    "--label-columns", "Several label columns of the same memes. The run then has a model for each."
)
@click.option(
    "--head",
    metavar="NAME",
    help=f"The head, which is the classifier on top of the features: {HEAD_CHOICES}. "
    "[default: the recipe's, or mlp]",
)
@names_flag(
    "--features",
    "The features to train on, each as STAGE or STAGE.COLUMN. [default: the recipe's, "
    "or none for a head that reads the raw text]",
)
@settings_flag
@click.option(
    "--fusion",
    metavar="NAME",
    help=f"How the features are combined: {', '.join(FUSIONS)}. [default: the head's own, "
    "usually concat]",
)
@click.option(
    "--folds",
    type=int,
    metavar="K",
    help="Also cross-validate on the training and validation memes, in K folds that keep "
    "duplicates together.",
)
@seeds_flag
@seed_flag
@val_flag
@test_flag
@group_flag
@takes_threshold
@prevalence_flag
@policy_flag
@click.option(
    "--out",
    metavar="DIR",
    help="The run folder to write. An earlier run in it is replaced. [default: a new one in runs/]",
)
@json_flag
def train(as_json: bool, **arguments: Any) -> None:
    """Train and evaluate a classifier, and save it in a run folder.

    Features that the cache lacks are extracted first. The metrics are printed, and the run folder
    gets the model, its metrics, its predictions and a model card. Give that folder to `memefuse
    predict` to score new memes.

    DATA is a dataset folder, a manifest, an archive or a .toml file. Without it, the synthetic demo
    is used. Several datasets give one model, in which each of them has the same weight.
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
