"""The `ablate` command."""

import shlex
from typing import Any

import click

from memefuse import pipeline
from memefuse.classifiers.fusion import FUSIONS
from memefuse.classifiers.statistics import METRICS
from memefuse.pipeline.cli.datasets import read_other_dataset, takes_datasets
from memefuse.pipeline.cli.flags import (
    HEAD_CHOICES,
    group_flag,
    json_flag,
    names_flag,
    seed_flag,
    seeds_flag,
    settings_flag,
    shard_flag,
    takes_options,
    test_flag,
    val_flag,
)
from memefuse.pipeline.cli.output import print_json, print_table, say
from memefuse.pipeline.report.tables import score_table, transfer_table


@click.command()
@takes_datasets
@takes_options
@click.option(
    "--features",
    metavar="A,B",
    multiple=True,
    help="One set of features to compare. Repeat the flag for each set. [default: the "
    "recipe's features]",
)
@names_flag(
    "--fusions",
    f"The fusions to compare, out of {', '.join(FUSIONS)}. [default: each head's own]",
    "--fusion",
)
@names_flag("--heads", f"The heads to compare, out of {HEAD_CHOICES}. [default: mlp]", "--head")
@settings_flag
@click.option(
    "--leave-one-out",
    is_flag=True,
    help="Compare the whole feature set with that set minus each feature in turn.",
)
@click.option(
    "--baseline",
    metavar="NAME",
    help="The variant that the others are compared with, by its name in the table. [default: "
    "the first]",
)
@click.option(
    "--metric",
    metavar="NAME",
    help=f"The metric to rank and compare by: {', '.join(METRICS)}. [default: the recipe's, "
    "or auroc]",
)
@click.option(
    "--folds",
    type=int,
    metavar="K",
    help="Score by cross-validation instead of on the test split, in K folds that keep "
    "duplicates together. Use this to choose a variant.",
)
@click.option(
    "--test-on",
    metavar="DATA",
    help="Score on another dataset's test split, or on all of that dataset if it has none. "
    "Memes that resemble training ones are left out.",
)
@click.option(
    "--transfer",
    is_flag=True,
    help="With several datasets, also test each one's models on the others, and write "
    "transfer.csv.",
)
@seeds_flag
@seed_flag
@val_flag
@test_flag
@group_flag
@click.option(
    "--memes/--no-memes",
    default=True,
    help="Whether the report shows the memes' pictures and texts. Use --no-memes for a "
    "report to share. [default: --memes]",
)
@click.option(
    "--out",
    metavar="DIR",
    help="The folder to write. [default: runs/DATA-ablation, with a suffix for --folds or "
    "--test-on]",
)
@shard_flag("variants")
@json_flag
def ablate(as_json: bool, test_on: str | None, **arguments: Any) -> None:
    """Compare features, fusions and heads on the same memes.

    A variant is a set of features, a fusion and a head. The variants are every combination of
    --features, --fusions and --heads, or without those flags the recipe's. The majority class and
    each single modality are always added. A value of --set goes to each variant whose head has that
    setting.

    It prints a table with confidence intervals, and writes a folder with report.html, results.csv
    and each variant's predictions, but no model. Finished variants are kept, so a second run trains
    only new ones.

    DATA is a dataset folder, a manifest, an archive or a .toml file. Without it, the synthetic demo
    is used. With several datasets, the table has a column for each, and their mean.
    """
    done = pipeline.ablate(
        test_on=None if test_on is None else read_other_dataset(test_on), **arguments
    )
    record = done.record
    if as_json:
        print_json({"folder": str(done.folder), **record, "results": done.results})
        return
    if arguments["shard"]:
        say(f"Variants trained into {done.folder}: {len(record['trained'])}.")
        say("Once every part has ended, run this again without --shard for the report.")
        return
    table, data = score_table(record, done.results), "DATA..." if "datasets" in record else "DATA"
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
        + shlex.join(["memefuse", "train", data, *record["best"]["flags"]]),
        f"Report: {done.report}",
    ):
        say()
        say(line)
