"""The plots of an ablation's report, sized for one column of a two-column paper."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.pipeline.report.plot_files import Plot, as_plot, as_svg, plot_style
from memefuse.pipeline.report.tables import Record, one_line

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#222222", "#e69f00", "#cc79a7"]
DASHES = ["-", "--", "-.", ":"]  # For a page that is printed in grey.
VERDICT_COLOURS = {"better": "#009e73", "worse": "#d55e00", "within noise": "#667085"}
GUIDE: dict[str, Any] = {"color": "#98a2b3", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
COLUMN_WIDTH, PAGE_WIDTH, LINE_HEIGHT = 3.3, 7.6, 0.135  # Inches.
# The characters in a line of a name: beside an axis, where it has a whole line, and in all.
SHORT_LINE, LONG_LINE, LONGEST_NAME = 22, 44, 120
CURVES = {
    "roc": ("ROC", "false positive rate", "true positive rate"),
    "precision-recall": ("Precision-recall", "recall", "precision"),
    "calibration": ("Calibration", "predicted probability", "observed frequency"),
}
CALIBRATION_BINS = 10


def differences(rows: Sequence[Record], metric: str) -> Plot:
    """A forest plot: each variant's difference from the baseline, with its interval."""
    names = [_wrap(row["variant"], SHORT_LINE) for row in rows]
    with plot_style(names):
        return as_plot(_forest(rows, names, f"{metric}:\ndifference from baseline", COLUMN_WIDTH))


def wide_differences(rows: Sequence[Record], metric: str) -> str:
    """The same plot as SVG, as wide as the table that it stands beside in the page."""
    names = [_wrap(row["variant"], LONG_LINE) for row in rows]
    with plot_style(names):
        return as_svg(_forest(rows, names, f"{metric}: difference from baseline", PAGE_WIDTH))


def curves(y: Integers, probabilities: Mapping[str, Floats]) -> dict[str, Plot]:
    """Each of `CURVES`, with a line per variant. More than two classes are micro-averaged."""
    names = [_wrap(name, LONG_LINE) for name in probabilities]
    with plot_style(names):
        figures = {kind: _unit_square(*titles, names) for kind, titles in CURVES.items()}
        roc, precision_recall, calibration = (figure.axes[0] for figure in figures.values())
        for colour, dashes, proba in zip(COLOURS, DASHES, probabilities.values(), strict=False):
            line: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 1.2}
            columns = [1] if proba.shape[1] == 2 else list(range(proba.shape[1]))
            truth, scores = (y[:, None] == columns).ravel(), proba[:, columns].ravel().clip(0, 1)
            roc.plot(*roc_curve(truth, scores)[:2], **line)
            precision, recall, _ = precision_recall_curve(truth, scores)
            precision_recall.step(recall, precision, where="post", **line)
            bins = int(np.clip(len(truth) // 20, 2, CALIBRATION_BINS))
            observed, predicted = calibration_curve(truth, scores, n_bins=bins, strategy="quantile")
            calibration.plot(predicted, observed, marker="o", markersize=3, **line)
        for figure in figures.values():
            figure.legend(figure.axes[0].lines, names, loc="lower center", frameon=False)
        precision_recall.axhline(truth.mean(), **GUIDE)
        for axes in (roc, calibration):
            axes.plot([0, 1], [0, 1], **GUIDE)
        return {kind: as_plot(figure) for kind, figure in figures.items()}


def importance(losses: Mapping[str, float], metric: str) -> Plot:
    """Permutation importance: a bar for each feature's loss, with the largest on top."""
    ranked = sorted(losses, key=losses.__getitem__, reverse=True)
    names = [_wrap(name, SHORT_LINE) for name in ranked]
    with plot_style(names):
        figure, axes, places = _named_rows(names, f"{metric} lost\nwhen shuffled", COLUMN_WIDTH)
        values = [losses[name] for name in ranked]
        axes.barh(places, values, LINE_HEIGHT, color=COLOURS[0])
        for place, value in zip(places, values, strict=True):
            # To the right of a negative bar too, so that it does not run into the names.
            axes.annotate(
                f"{value:z.3f}",
                (max(value, 0), place),
                (3, 0),
                "data",
                "offset points",
                va="center",
            )
        return as_plot(figure)


def transfer(cells: Sequence[Record], metric: str) -> Plot:
    """One variant's transfer matrix, from its cells row by row, on a fixed scale of colours."""
    datasets = [*dict.fromkeys(cell["trained_on"] for cell in cells)]
    count, names = len(datasets), [_wrap(name, SHORT_LINE // 2) for name in datasets]
    means = np.array([cell["mean"] for cell in cells], float).reshape(count, -1)
    lines = max(map(_lines, names))
    # Above three datasets, the cells' figures need more than a column's width.
    width = max(COLUMN_WIDTH, 1.05 + 0.75 * count)
    height = 0.55 + LINE_HEIGHT * (lines + count * (max(lines, 2) + 1.2))
    with plot_style(names):
        figure = Figure((width, height), layout="constrained")
        axes = figure.subplots()
        axes.pcolormesh(means, cmap="Blues", vmin=0.5, vmax=1, edgecolors="white")
        for cell, (row, column) in zip(cells, np.ndindex(means.shape), strict=True):
            colour = "white" if means[row, column] > 0.8 else COLOURS[1]
            style: dict[str, Any] = {"ha": "center", "color": colour, "in_layout": False}
            centre = column + 0.5, row + 0.5
            mean = "too few" if cell["mean"] is None else f"{cell['mean']:.3f}"
            axes.text(*centre, mean, va="center" if cell["low"] is None else "bottom", **style)
            if cell["low"] is not None:
                interval = f"{cell['low']:.2f} to {cell['high']:.2f}"
                axes.annotate(
                    interval, centre, (0, -2), "data", "offset points", va="top", size=7, **style
                )
        axes.set_xticks(np.arange(count) + 0.5, names)
        axes.set_yticks(np.arange(count) + 0.5, names)
        axes.set(title=metric, xlabel="tested on", ylabel="trained on", ylim=(count, 0))
        axes.set_frame_on(False)
        axes.tick_params(length=0)
        return as_plot(figure)


def _forest(rows: Sequence[Record], names: Sequence[str], label: str, width: float) -> Figure:
    figure, axes, places = _named_rows(names, label, width)
    for place, row in zip(places, rows, strict=True):
        if row["difference"] is None:
            axes.plot(0, place, "D", color=COLOURS[1], markersize=4)
        elif row["verdict"] is None:
            axes.plot(row["difference"], place, "o", color=COLOURS[1], markersize=4, mfc="none")
        else:
            colour = VERDICT_COLOURS[row["verdict"]]
            axes.plot([row["difference_low"], row["difference_high"]], [place] * 2, color=colour)
            axes.plot(row["difference"], place, "o", color=colour, markersize=4)
    axes.grid(axis="y", color="#eef0f3")
    return figure


def _named_rows(names: Sequence[str], label: str, width: float) -> tuple[Figure, Axes, Floats]:
    """Empty axes with a row for each name, from the top down, and the rows' y coordinates."""
    heights = LINE_HEIGHT * (np.array([_lines(name) for name in names]) + 0.45)
    places, total = heights.cumsum() - heights / 2, heights.sum()
    figure = Figure((width, total + 0.35 + LINE_HEIGHT * _lines(label)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(places, names)
    axes.set(ylim=(total, 0), xlabel=label)
    axes.locator_params("x", nbins=4 if width == COLUMN_WIDTH else 9, steps=[1, 2, 5, 10])
    axes.axvline(0, **GUIDE)
    return figure, axes, places


def _unit_square(title: str, xlabel: str, ylabel: str, legend: Sequence[str]) -> Figure:
    """Axes from 0 to 1 above room for the legend. Fixed margins save the time of a layout."""
    left, side, top = 0.55, 2.5, 0.28
    bottom = 0.55 + LINE_HEIGHT * sum(_lines(name) + 0.3 for name in legend)
    height, limits = bottom + side + top, (-0.02, 1.02)
    figure = Figure((COLUMN_WIDTH, height))
    axes = figure.add_axes(
        (left / COLUMN_WIDTH, bottom / height, side / COLUMN_WIDTH, side / height)
    )
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=limits, ylim=limits)
    axes.set_title(title, y=1)
    axes.xaxis.set_label_coords(0.5, -0.11)
    axes.yaxis.set_label_coords(-0.14, 0.5)
    return figure


def _wrap(name: str, width: int) -> str:
    name = one_line(name)
    return textwrap.fill(name[:LONGEST_NAME] + "…" * (len(name) > LONGEST_NAME), width)


def _lines(text: str) -> int:
    return text.count("\n") + 1
