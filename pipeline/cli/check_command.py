"""The `check` command, and printing its report."""

import sys
from collections.abc import Mapping
from typing import Any

from memefuse import pipeline
from memefuse.pipeline.cli.flags import command
from memefuse.pipeline.cli.output import print_json, print_table, say


@command(pipeline.check)
def check(device: str, as_json: bool) -> None:
    """Check that models run correctly here, and how fast.

    It prints the libraries' versions, how well each extractor's output on the device agrees with
    the CPU's, and the throughput. The exit status is 1 if the check fails.

    It takes about a minute, with seeded random weights. It downloads nothing, and neither reads nor
    writes the cache.
    """
    report = pipeline.check(device)
    (print_json if as_json else _print_report)(report)
    if not report["passed"]:
        sys.exit(1)


def _print_report(report: Mapping[str, Any]) -> None:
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
