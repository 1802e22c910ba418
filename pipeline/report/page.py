"""An ablation's `report.html`, with its plots."""

import shlex
from collections.abc import Collection, Mapping, Sequence

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.report import plots
from memefuse.pipeline.report.html import render
from memefuse.pipeline.report.plot_files import Plot, plot_stems
from memefuse.pipeline.report.tables import Record, score_table, shown, transfer_table
from memefuse.pipeline.runs.ablation_folder import Report
from memefuse.pipeline.runs.plot_folder import PLOTS

MOST_MATRICES = 3  # Transfer matrices: those of the top-ranked variants, and the baseline's.


def make_report(record: Record, rows: Sequence[Record], details: Record) -> Report:
    """The report on one dataset. `details` has what it shows beyond the record and the results."""
    metric = METRIC_TITLES[record["metric"]]
    stems = plot_stems("importance", details["importance"])
    drawn = plots.curves(details["y"], details["shown"]) if details["has_curves"] else {}
    for name, losses in details["importance"].items():
        drawn[stems[name]] = plots.importance(losses, metric)
    context = {**details, "curves": [*plots.CURVES], "importance": stems}
    return _report("report.html", record, rows, context, drawn)


def make_joint_report(record: Record, rows: Sequence[Record], cells: Sequence[Record]) -> Report:
    """The report on several datasets. `cells` are the rows of `transfer.csv`, if there is one."""
    metric = METRIC_TITLES[record["metric"]]
    variants = [*dict.fromkeys(cell["variant"] for cell in cells)]
    chosen = (*variants[: MOST_MATRICES - 1], record["baseline"])
    stems = plot_stems("transfer", (name for name in variants if name in chosen))
    drawn = {
        stem: plots.transfer([cell for cell in cells if cell["variant"] == name], metric)
        for name, stem in stems.items()
    }
    context = {"transfer": transfer_table(record, cells) if cells else None, "matrices": stems}
    return _report("suite.html", record, rows, context, drawn)


def _report(
    template: str,
    record: Record,
    rows: Sequence[Record],
    context: Record,
    drawn: Mapping[str, Plot],
) -> Report:
    """Add the comparison with which both kinds of report open. `drawn` has plots by file stem."""
    datasets, metric = record.get("datasets", []), METRIC_TITLES[record["metric"]]
    ran = [row for row in rows if row["rank"] and row["dataset"] not in datasets]
    plotted, data = (f"mean {metric}", "DATA...") if datasets else (metric, "DATA")
    svgs = {stem: plot.svg for stem, plot in drawn.items()}
    if shown(ran[0], "mean") is not None:
        drawn = {"differences": plots.differences(ran, plotted), **drawn}
        svgs["differences"] = plots.wide_differences(ran, plotted)
    context = {
        **context,
        "record": record,
        "metric": metric,
        "ran": ran,
        "table": score_table(record, rows),
        "command": shlex.join(["memefuse", "train", data, *record["best"]["flags"]]),
        "svgs": svgs,
        "shown_figure": shown,
        "plots_folder": PLOTS,
    }

    def render_page(saved: Collection[str]) -> str:
        return render(template, {**context, "saved": saved})

    files = {
        f"{stem}.{suffix}": content
        for stem, plot in drawn.items()
        for suffix, content in plot.files().items()
    }
    return Report(files, render_page)
