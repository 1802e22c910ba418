"""An ablation's `report.html`."""

import shlex
from collections.abc import Sequence

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.report import plots
from memefuse.pipeline.report.html import render
from memefuse.pipeline.report.tables import Record, score_table, transfer_table

MATRICES = 3  # The transfer matrices that are drawn, of the first variants in rank.


def render_report(record: Record, rows: Sequence[Record], details: Record) -> str:
    """`details` has what the page shows beyond the record and the rows of results."""
    title = METRIC_TITLES[record["metric"]]
    context = {
        **details,
        **_comparison(record, rows, rows),
        "curves": plots.curves(details["y"], details["shown"]),
        "importance": {
            n: plots.importance(each, title) for n, each in details["importance"].items()
        },
    }
    return render("report.html", context)


def render_suite(record: Record, rows: Sequence[Record], cells: Sequence[Record]) -> str:
    """The page for several datasets. `cells` are the rows of `transfer.csv`, if there is one."""
    means = [row for row in rows if row["dataset"] not in record["datasets"]]
    variants = [*dict.fromkeys(cell["variant"] for cell in cells)]
    drawn = [name for name in variants if name in (*variants[: MATRICES - 1], record["baseline"])]
    title = METRIC_TITLES[record["metric"]]
    context = {
        **_comparison(record, rows, means),
        "transfer": transfer_table(record, cells) if cells else None,
        "matrices": {
            name: plots.transfer([cell for cell in cells if cell["variant"] == name], title)
            for name in drawn
        },
    }
    return render("suite.html", context)


def _comparison(record: Record, rows: Sequence[Record], plotted: Sequence[Record]) -> Record:
    ran, title = [row for row in plotted if row["rank"]], METRIC_TITLES[record["metric"]]
    data = ["DATA..." if "datasets" in record else "DATA"]
    return {
        "record": record,
        "metric": title,
        "ran": ran,
        "table": score_table(record, rows),
        "command": shlex.join(["memefuse", "train", *data, *record["best"]["flags"]]),
        "forest": plots.forest(ran, f"mean {title}" if "datasets" in record else title),
    }
