"""Saving a plot as SVG and PDF, with its words as text and its fonts embedded."""

import base64
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from warnings import catch_warnings, filterwarnings

import matplotlib
from matplotlib.figure import Figure

from memefuse.cache import digest_json
from memefuse.pipeline.report.fonts import font_families
from memefuse.pipeline.report.html import BENGALI, PARTS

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
LONGEST_STEM = 60


class Plot(NamedTuple):
    svg: str  # The <svg> element, for a page.
    pdf: bytes

    def files(self) -> dict[str, bytes]:
        """The contents of its files, by suffix."""
        svg = self.svg
        if BENGALI.search(svg):
            font = base64.b64encode((PARTS / "NotoSansBengali.woff2").read_bytes()).decode()
            svg = svg.replace("</style>", f"{BENGALI_CSS % font}</style>", 1)
        return {"pdf": self.pdf, "svg": f'<?xml version="1.0" encoding="utf-8"?>\n{svg}'.encode()}


@contextmanager
def plot_style(names: Iterable[str]) -> Iterator[None]:
    """The settings to draw and save with, whatever the user's own. `names` choose the fonts."""
    with matplotlib.rc_context(), catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**STYLE, "font.family": font_families(names)})
        # font_families has warned, in one line.
        filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def as_svg(figure: Figure) -> str:
    text, metadata = io.StringIO(), dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(text, format="svg", metadata=metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def as_plot(figure: Figure) -> Plot:
    svg, pdf = as_svg(figure), io.BytesIO()
    figure.set_layout_engine(None)  # The PDF keeps the SVG's layout, which is slow to compute.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(svg, pdf.getvalue())


def plot_stems(kind: str, variants: Iterable[str]) -> dict[str, str]:
    """For each variant, a file name without a suffix that LaTeX and URLs take as it is."""
    words = {n: "-".join(re.findall("[a-z0-9]+", n.lower()))[:LONGEST_STEM] for n in variants}
    counts, stems = Counter(words.values()), {}
    for name, own in words.items():
        is_distinct = own and name.isascii() and counts[own] == 1
        parts = (kind, own.strip("-"), "" if is_distinct else digest_json(name)[:6])
        stems[name] = "-".join(filter(None, parts))
    return stems
