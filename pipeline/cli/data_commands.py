"""The commands that come before training: those about a dataset and its features, and `check`."""

import logging
import shlex
import sys
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import click

from memefuse import pipeline
from memefuse.pipeline import Dataset, Options
from memefuse.pipeline.cli.datasets import takes_dataset
from memefuse.pipeline.cli.flags import command
from memefuse.pipeline.cli.output import print_json, print_readable_json, print_table, say
from memefuse.pipeline.predicting.review import write_disputes_page
from memefuse.pipeline.stages.job import STEPS

log = logging.getLogger(__name__)

EXAMPLES_SHOWN = 5
WORD_TITLES = {
    "texts": "texts",
    "code_mixed": "code-mixed",
    "words": "words",
    "unique_words": "unique words",
    "longest": "longest text",
    "mean_length": "mean length",
}


@command()
@click.argument("folder", default="demo")
def demo(folder: str, as_json: bool) -> None:
    """Write harmless sample memes to try the other commands on.

    FOLDER, which is `demo` by default, gets labelled memes in memes/ and unlabelled pictures in
    inbox/. Label 1 means "complaint", and stands in for hateful. Nothing is downloaded, and files
    that you have changed or added stay.
    """
    done = pipeline.write_demo(folder)
    if as_json:
        paths = {"memes": str(done.memes), "inbox": str(done.inbox)}
        print_json({**vars(done), **paths, "kept": [*map(str, done.kept)]})
        return
    say(f'{done.memes}: {done.labelled} labelled memes. "Complaint" stands in for hateful.')
    say(f"{done.inbox}: {done.unlabelled} pictures with no labels.")
    data = f"./{done.memes}" if str(done.memes).startswith("-") else str(done.memes)
    say(f"Next: memefuse ablate {shlex.quote(data)} --recipe demo --folds 5")


@command(pipeline.inspect, reads=partial(takes_dataset, joins_decisions=True))
@click.option(
    "--rows",
    is_flag=True,
    help="Instead of the statistics, print each meme as it was read, as a line of JSON.",
)
@click.option(
    "--report",
    metavar="FILE",
    help="If DATA is decision files, also write a review page of the memes on which their "
    "moderators disagree.",
)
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
    copies across splits. Use it to check that a dataset is read as you meant. Several decision
    files are read as one dataset.
    """
    if rows and kappa:
        raise pipeline.InputError("--kappa belongs to the statistics. Give it without --rows.")
    if report is not None:
        log.info("%s shows the disputed memes: %d", report, write_disputes_page(report, dataset))
    if not rows:
        (print_json if as_json else _print_summary)(pipeline.inspect(dataset, kappa=kappa))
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
                **({"post": meme.post} if meme.post else {}),
                **({"votes": meme.votes} if meme.votes else {}),
            }
        )


def _print_summary(summary: Mapping[str, Any]) -> None:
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


@command(pipeline.extract, reads=takes_dataset)
def features(as_json: bool, **arguments: Any) -> None:
    """Extract a dataset's features into the cache.

    Features come from stages: the feature extractors that the recipe names, such as image and text.
    Only what the cache lacks is computed, so an interrupted run resumes. It prints how many memes
    each stage computed, found cached and failed on. Other commands extract what they need by
    themselves; use this one to do that beforehand, for example on a GPU machine.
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


@command(pipeline.transcribe, reads=takes_dataset, out={"default": "texts.csv"})
def transcribe(dataset: Dataset, options: Options, out: str, as_json: bool) -> None:
    """Read the memes' texts by OCR, into a CSV file to correct.

    The file is a manifest of the whole dataset, with OCR's text for each meme that had none.
    Correct its column `text`, and then give the file as DATA to other commands.
    """
    read, count = pipeline.transcribe(dataset, out, options=options), len(dataset.memes)
    if as_json:
        print_json({"out": out, "memes": count, "read_by_ocr": read})
    else:
        say(f"Wrote {count} memes to {out}, {read} of them with OCR's text.")
        flag = ", with --multiclass" if dataset.classes[2:] else ""
        say(f"Correct its column `text`, and then give that file as DATA{flag}.")


@command(pipeline.check)
def check(device: str, as_json: bool) -> None:
    """Check that models run correctly here, and how fast.

    It prints the libraries' versions, how well each extractor's output on the device agrees with
    the CPU's, and the throughput. The exit status is 1 if the check fails.

    It takes about a minute, with seeded random weights. It downloads nothing, and neither reads nor
    writes the cache.
    """
    report = pipeline.check(device)
    (print_json if as_json else _print_check)(report)
    if not report["passed"]:
        sys.exit(1)


def _print_check(report: Mapping[str, Any]) -> None:
    versions = (f"{name} {version}" for name, version in report["versions"].items() if version)
    say(f"Versions: {', '.join(versions)}")
    say("Device: {device}, in {compute}".format_map(report["device"]))
    say(f"Weights: {report['weights']}")
    say()
    keys: tuple[str, ...] = ("extractor", "compared", "cosine", "needed")
    rows = ([*map(e.get, keys), "ok" if e["passed"] else "FAILED"] for e in report["extractors"])
    print_table(["extractor", "compared", "least cosine", "needed", "result"], rows, 6)
    say()
    print_table(["not run", "reason"], report["not_run"].items())
    say()
    if report["rates"]:
        keys = ("memes", "seconds", "memes_per_second")
        rows = ([name, *map(rate.get, keys)] for name, rate in report["rates"].items())
        print_table(["image stage", "memes", "seconds", "memes/s"], rows, 1)
        say()
    errors = {each["extractor"]: each["error"] for each in report["extractors"]}
    for name, error in {**errors, "rates": report["rates_error"]}.items():
        if error:
            say(f"{name}: {error}")
    say("The check passed." if report["passed"] else "The check FAILED.")
