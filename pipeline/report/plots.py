"""The plots of an ablation's report, sized for one column of a two-column paper.

Each is saved as SVG and PDF, with its words as text and its fonts embedded.
"""

import io
import logging
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from warnings import catch_warnings, filterwarnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from memefuse.cache import digest_json
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.pipeline.report.html import PARTS, font_for
from memefuse.pipeline.report.tables import Record, one_line

log = logging.getLogger(__name__)

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "memefuse",  # The same results give the same bytes.
    "pdf.fonttype": 42,  # TrueType. Publishers refuse matplotlib's default, Type 3.
    "text.parse_math": False,
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# Chromium draws boxes unless the embedded font is first in the list.
BENGALI_CSS = """
@font-face {
  font-family: "Embedded Bengali";
  src: url(data:font/woff2;base64,%s);
  unicode-range: U+0964-0965, U+0980-09FF, U+200C-200D;
}
text {font-family: "Embedded Bengali", "DejaVu Sans", "Noto Sans Bengali", sans-serif !important}
"""
# In order of preference. Embedding from the whole of DejaVu Sans would triple a PDF's drawing time.
BUNDLED = {
    "DejaVu Sans ASCII": PARTS / "DejaVuSansASCII.ttf",
    "DejaVu Sans": Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"),
    "Noto Sans Bengali": PARTS / "NotoSansBengali.ttf",
}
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
CALIBRATION_BINS, LONGEST_STEM = 10, 60

for bundled in BUNDLED.values():
    fontManager.addfont(bundled)


class Plot(NamedTuple):
    svg: str  # The <svg> element, for a page.
    pdf: bytes

    def files(self) -> dict[str, bytes]:
        """The contents of its files, by suffix."""
        svg = self.svg
        if font := font_for(svg):
            svg = svg.replace("</style>", f"{BENGALI_CSS % font}</style>", 1)
        return {"pdf": self.pdf, "svg": f'<?xml version="1.0" encoding="utf-8"?>\n{svg}'.encode()}


def plot_stems(kind: str, variants: Iterable[str]) -> dict[str, str]:
    """For each variant, a file name without a suffix that LaTeX and URLs take as it is."""
    words = {n: "-".join(re.findall("[a-z0-9]+", n.lower()))[:LONGEST_STEM] for n in variants}
    counts, stems = Counter(words.values()), {}
    for name, own in words.items():
        is_distinct = own and name.isascii() and counts[own] == 1
        parts = (kind, own.strip("-"), "" if is_distinct else digest_json(name)[:6])
        stems[name] = "-".join(filter(None, parts))
    return stems


def differences(rows: Sequence[Record], metric: str) -> tuple[Plot, str]:
    """A forest plot: each variant's difference from the baseline, with its interval.

    The second is the same as SVG, as wide as the page's table on a large screen.
    """
    short, long = ([_wrap(row["variant"], n) for row in rows] for n in (SHORT_LINE, LONG_LINE))
    with _plot_style(short):
        plot = _as_plot(_forest(rows, short, f"{metric}:\ndifference from baseline", COLUMN_WIDTH))
        return plot, _as_svg(_forest(rows, long, f"{metric}: difference from baseline", PAGE_WIDTH))


def curves(y: Integers, probabilities: Mapping[str, Floats]) -> dict[str, Plot]:
    """Each of `CURVES`, with a line per variant. More than two classes are micro-averaged."""
    names = [_wrap(name, LONG_LINE) for name in probabilities]
    with _plot_style(names):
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
        return {kind: _as_plot(figure) for kind, figure in figures.items()}


def importance(losses: Mapping[str, float], metric: str) -> Plot:
    """Permutation importance: a bar for each feature's loss, with the largest on top."""
    ranked = sorted(losses, key=losses.__getitem__, reverse=True)
    names = [_wrap(name, SHORT_LINE) for name in ranked]
    with _plot_style(names):
        figure, axes, places = _named_rows(names, f"{metric} lost\nwhen shuffled", COLUMN_WIDTH)
        values = [losses[name] for name in ranked]
        axes.barh(places, values, LINE_HEIGHT, color=COLOURS[0])
        for place, value in zip(places, values, strict=True):
            # To the right of a negative bar too, so that it does not run into the names.
            end = max(value, 0), place
            axes.annotate(f"{value:z.3f}", end, (3, 0), "data", "offset points", va="center")
        return _as_plot(figure)


def transfer(cells: Sequence[Record], metric: str) -> Plot:
    """One variant's transfer matrix, from its cells row by row, on a fixed scale of colours."""
    datasets = [*dict.fromkeys(cell["trained_on"] for cell in cells)]
    count, names = len(datasets), [_wrap(name, SHORT_LINE // 2) for name in datasets]
    means = np.array([cell["mean"] for cell in cells], float).reshape(count, -1)
    lines = max(map(_lines, names))
    # Above three datasets, the cells' figures need more than a column's width.
    width = max(COLUMN_WIDTH, 1.05 + 0.75 * count)
    height = 0.55 + LINE_HEIGHT * (lines + count * (max(lines, 2) + 1.2))
    with _plot_style(names):
        figure = Figure((width, height), layout="constrained")
        axes = figure.subplots()
        # Only the scale's light half is used, so that the figures stand out on every cell.
        axes.pcolormesh(means, cmap="Blues", vmin=0.5, vmax=1.4, edgecolors="white")
        for cell, (row, column) in zip(cells, np.ndindex(means.shape), strict=True):
            style: dict[str, Any] = {"ha": "center", "in_layout": False}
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
        return _as_plot(figure)


def _forest(rows: Sequence[Record], names: Sequence[str], label: str, width: float) -> Figure:
    figure, axes, places = _named_rows(names, label, width)
    # The majority class has no head. It lies so far off that it would squeeze the others.
    ends = [
        (row["difference"] or 0) if row[column] is None else row[column]
        for row in rows
        for column in ("difference_low", "difference_high")
        if row["head"]
    ]
    margin = 0.05 * (max(ends) - min(ends)) or 0.05
    left, right = min(ends) - margin, max(ends) + margin
    for place, row in zip(places, rows, strict=True):
        gap, colour = row["difference"] or 0, VERDICT_COLOURS.get(row["verdict"], COLOURS[1])
        if not left <= gap <= right:
            _point_outside(axes, place, gap, gap < left, colour)
        elif row["difference"] is None:
            axes.plot(0, place, "D", color=colour, markersize=4)
        elif row["verdict"] is None:
            axes.plot(gap, place, "o", color=colour, markersize=4, mfc="none")
        else:
            axes.plot([row["difference_low"], row["difference_high"]], [place] * 2, color=colour)
            axes.plot(gap, place, "o", color=colour, markersize=4)
    axes.set_xlim(left, right)
    axes.grid(axis="y", color="#eef0f3")
    return figure


def _point_outside(axes: Axes, place: float, value: float, is_left: bool, colour: str) -> None:
    """An arrowhead at the edge of a row, with the value that lies beyond it."""
    across, at = axes.get_yaxis_transform(), (0.02 if is_left else 0.98, place)
    axes.plot(*at, "<" if is_left else ">", color=colour, markersize=4, transform=across)
    side, offset = ("left", 5) if is_left else ("right", -5)
    label = f"{value:+z.3f}".replace("-", "\N{MINUS SIGN}")
    axes.annotate(label, at, (offset, 0), across, "offset points", ha=side, va="center", c=colour)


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


@contextmanager
def _plot_style(names: Iterable[str]) -> Iterator[None]:
    """The settings to draw and save with, whatever the user's own. `names` choose the fonts."""
    with matplotlib.rc_context(), catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**STYLE, "font.family": font_families(names)})
        # font_families has warned, in one line.
        filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _as_svg(figure: Figure) -> str:
    text, metadata = io.StringIO(), dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(text, format="svg", metadata=metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def _as_plot(figure: Figure) -> Plot:
    svg, pdf = _as_svg(figure), io.BytesIO()
    figure.set_layout_engine(None)  # The PDF keeps the SVG's layout, which is slow to compute.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(svg, pdf.getvalue())


def font_families(names: Iterable[str]) -> list[str]:
    """The families that have the characters of `names`. It warns of any that no font has."""
    families, missing = [*BUNDLED], set("".join(names)) - {"\n"}
    for path in BUNDLED.values():
        missing -= _characters(str(path))
    for font in sorted(fontManager.ttflist, key=lambda font: font.name) if missing else []:
        # Only TrueType outlines embed correctly, and Last Resort has a box for every character.
        is_regular = (font.style, font.weight) == ("normal", 400)
        is_usable = font.fname.lower().endswith(".ttf") and not font.name.startswith("Last Resort")
        if missing and is_regular and is_usable and missing & _characters(font.fname):
            families.append(font.name)
            missing -= _characters(font.fname)
    if missing:
        _warn_of("".join(sorted(missing)))
    return [*families, "sans-serif"]


@cache
def _characters(path: str) -> frozenset[str]:
    with suppress(OSError, RuntimeError):  # The font has been removed, or has only bitmaps.
        return frozenset(map(chr, get_font(path).get_charmap()))
    return frozenset()


@cache
def _warn_of(characters: str) -> None:
    log.warning(
        "matplotlib knows no TrueType font with the characters %s, so the PDF plots show boxes "
        "for them. The SVG plots have them as text.",
        characters,
    )
