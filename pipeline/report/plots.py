"""The report's plots, as SVG whose words are text, so that the browser draws any script."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from memefuse.classifiers.blocks import Floats, Integers

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#222222", "#e69f00", "#cc79a7"]
VERDICT_COLOURS = {"better": "#009e73", "worse": "#d55e00", "within noise": "#667085"}
GUIDE: dict[str, Any] = {"color": "#98a2b3", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "memefuse",  # The same results give the same page.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}
LONGEST_LABEL = 48
CALIBRATION_BINS = 10


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        # matplotlib only measures the words, so it does not matter that its font lacks a letter.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@styled()
def forest(rows: Sequence[Mapping[str, Any]], title: str) -> str:
    """Each variant's difference from the baseline, with its interval."""
    figure = Figure((8.6, 0.7 + 0.23 * len(rows)))
    axes = figure.subplots()
    for place, row in enumerate(rows):
        if row["difference"] is None:
            axes.plot(0, place, "D", color=COLOURS[1], markersize=5)
        elif row["verdict"] is None:
            axes.plot(
                row["difference"], place, "o", color=COLOURS[1], markersize=5, fillstyle="none"
            )
        else:
            colour = VERDICT_COLOURS[row["verdict"]]
            axes.plot([row["difference_low"], row["difference_high"]], [place] * 2, color=colour)
            axes.plot(row["difference"], place, "o", color=colour, markersize=5)
    axes.axvline(0, **GUIDE)
    axes.set_yticks(range(len(rows)), [_short(row["variant"]) for row in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"{title}, less the baseline's")
    axes.grid(axis="y", color="#eef0f3")
    return _svg(figure)


@styled()
def curves(y: Integers, shown: Mapping[str, Floats]) -> str:
    """ROC, precision-recall and calibration. With more than two classes, they are pooled."""
    figure = Figure((8.6, 3.4))
    roc, precision_recall, calibration = figure.subplots(1, 3)
    lines = []
    for colour, proba in zip(COLOURS, shown.values(), strict=False):
        columns = [1] if proba.shape[1] == 2 else list(range(proba.shape[1]))
        real, scores = (y[:, None] == columns).ravel(), proba[:, columns].ravel().clip(0, 1)
        lines += roc.plot(*roc_curve(real, scores)[:2], color=colour)
        precision, recall, _ = precision_recall_curve(real, scores)
        precision_recall.step(recall, precision, color=colour, where="post")
        bins = int(np.clip(len(real) // 20, 2, CALIBRATION_BINS))
        observed, claimed = calibration_curve(real, scores, n_bins=bins, strategy="quantile")
        calibration.plot(claimed, observed, "o-", color=colour, markersize=3)
    precision_recall.axhline(real.mean(), **GUIDE)
    for axes in (roc, calibration):
        axes.plot([0, 1], [0, 1], **GUIDE)
    frame = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02), "aspect": 1}
    roc.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate", **frame)
    precision_recall.set(title="Precision-recall", xlabel="recall", ylabel="precision", **frame)
    calibration.set(title="Calibration", xlabel="probability given", ylabel="share found", **frame)
    names = [_short(name) for name in shown]
    figure.legend(
        lines,
        names,
        loc="outside lower center",
        ncols=2 if sum(map(len, names)) > 90 else 4,
        frameon=False,
    )
    return _svg(figure)


@styled()
def importance(losses: Mapping[str, float], title: str) -> str:
    ranked = sorted(losses, key=losses.__getitem__)
    figure = Figure((8.6, 0.7 + 0.25 * len(ranked)))
    axes = figure.subplots()
    bars = axes.barh(range(len(ranked)), [losses[name] for name in ranked], 0.6, color=COLOURS[0])
    axes.bar_label(bars, fmt="{:z.3f}", padding=3)
    axes.set_yticks(range(len(ranked)), map(_short, ranked))
    axes.axvline(0, **GUIDE)
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.set_xlabel(f"{title} lost when the feature is shuffled")
    return _svg(figure)


@styled()
def transfer(cells: Sequence[Mapping[str, Any]], title: str) -> str:
    """One variant's matrix, from its cells row by row. All variants share one scale of colours."""
    names = [*dict.fromkeys(cell["trained_on"] for cell in cells)]
    means = np.array([cell["mean"] for cell in cells], float).reshape(len(names), -1)
    figure = Figure((8.6, 0.9 + 0.55 * len(names)))
    axes = figure.subplots()
    mesh = axes.pcolormesh(means, cmap="Blues", vmin=0.5, vmax=1, edgecolors="white")
    for cell, (row, column) in zip(cells, np.ndindex(means.shape), strict=True):
        label = "no memes" if cell["mean"] is None else f"{cell['mean']:.3f}"
        label += "" if cell["low"] is None else f"\n{cell['low']:.2f} to {cell['high']:.2f}"
        colour = "white" if means[row, column] > 0.8 else COLOURS[1]
        axes.text(column + 0.5, row + 0.5, label, ha="center", va="center", color=colour)
    ticks, labels = np.arange(len(names)) + 0.5, [*map(_short, names)]
    axes.set_xticks(ticks, [textwrap.fill(label, 90 // len(names)) for label in labels])
    axes.set_yticks(ticks, labels)
    axes.set(xlabel="tested on", ylabel="trained on", ylim=(len(names), 0), frame_on=False)
    axes.tick_params(length=0)
    figure.colorbar(mesh, label=title, aspect=4 * len(names), pad=0.02)
    return _svg(figure)


def _short(name: str) -> str:
    name = textwrap.shorten(name, 10 * LONGEST_LABEL)  # On one line.
    return name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…"


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
