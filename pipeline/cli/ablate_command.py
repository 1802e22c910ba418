"""`ablate`."""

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
    "--features", metavar="A,B", multiple=True, help="One set of features. Repeat it for more."
)
@names_flag("--fusions", f"Of {', '.join(FUSIONS)}.", "--fusion")
@names_flag("--heads", f"Of {HEAD_CHOICES}.", "--head")
@settings_flag
@click.option("--leave-one-out", is_flag=True, help="Compare all the features with each left out.")
@click.option(
    "--baseline", metavar="NAME", help="The variant to compare with. [default: the first]"
)
@click.option("--metric", metavar="NAME", help=f"{', '.join(METRICS)}. [default: the recipe's]")
@click.option(
    "--folds", type=int, metavar="K", help="Score by K grouped folds, and not on the test split."
)
@click.option("--test-on", metavar="DATA", help="Score on another dataset.")
@click.option("--transfer", is_flag=True, help="Also test each DATA's models on the others.")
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
@click.option(
    "--memes/--no-memes", default=True, help="Whether the report shows pictures and texts."
)
@click.option("--out", metavar="DIR", help="The folder. [default: runs/DATA-ablation]")
@shard_flag("variants")
@json_flag
def ablate(as_json: bool, test_on: str | None, **arguments: Any) -> None:
    """Compare variants on the same memes, and write a report. Finished variants are kept.

    The variants are the recipe's, or every combination of --features, --fusions and --heads.
    A setting of --set goes to each variant whose head has it. With several DATA, the table has a
    column for each, and their mean.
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
        f"To keep the first by {record['ranked_on']}, with DATA and its flags as here: "
        + shlex.join(["memefuse", "train", data, *record["best"]["flags"]]),
        f"Report: {done.report}",
    ):
        say()
        say(line)
