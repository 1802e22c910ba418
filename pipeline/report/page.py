"""An ablation's `report.html`."""

import shlex
from collections.abc import Sequence

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.report import plots
from memefuse.pipeline.report.html import render
from memefuse.pipeline.report.tables import Record, caption, footnotes, score_table


def render_report(record: Record, rows: Sequence[Record], details: Record) -> str:
    """`details` has what the page shows beyond the record and the rows of results."""
    ran, title = [row for row in rows if row["rank"]], METRIC_TITLES[record["metric"]]
    context = {
        **details,
        "record": record,
        "metric": title,
        "ran": ran,
        "table": score_table(rows, record["ranked_on"]),
        "caption": caption(record, rows),
        "footnotes": footnotes(rows),
        "command": shlex.join(["memefuse", "train", "DATA", *record["best"]["flags"]]),
        "forest": plots.forest(ran, title),
        "curves": plots.curves(details["y"], details["shown"]),
        "importance": {
            n: plots.importance(each, title) for n, each in details["importance"].items()
        },
    }
    return render("report.html", context)
