"""Tables for a paper, which compile in pdflatex with booktabs alone, and fit an article's page."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from memefuse.pipeline.report.tables import INTERVAL, TextTable, one_line

# In ems of \footnotesize. The line is the shortest that `article` has at any size of type.
LINE, GAP, NARROWEST_NAME, WIDEST_HEADER = 38.8, 0.7, 6.3, 5.0
PAGE_LINES = 40  # A float cannot break across pages.
BOLD = 1.15  # Bold type is this much wider.

GREEK = {
    unicodedata.lookup(f"GREEK {size} LETTER {name.replace('mbd', 'md')}"): f"$\\{name}$"
    for size, names in {
        "SMALL": "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho "
        "sigma tau upsilon phi chi psi omega",
        "CAPITAL": "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
    }.items()
    for name in names.split()
}
SYMBOLS = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}"},
    # At the start of a row, LaTeX would read these as options of the \\ before them.
    **{"[": "{[}", "*": "{*}"},
    **{"“": "``", "”": "''", "\u2018": "`", "\u2019": "'", "…": r"\dots{}"},
    **{"\u2013": r"\textendash{}", "—": r"\textemdash{}"},
    **{"±": r"$\pm$", "\u00d7": r"$\times$", "\u2212": "$-$", "≤": r"$\leq$", "≥": r"$\geq$"},
    **{"↑": r"$\uparrow$", "↓": r"$\downarrow$", "→": r"$\rightarrow$"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", "ł": r"\l{}", "µ": r"$\mu$"},
    **GREEK,
}
# Those that LaTeX's default font encoding has, by their combining characters.
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def as_latex(table: TextTable) -> str:
    """The table as a `table*`, or as several if it is too wide or too long for one."""
    columns = [*zip(table.header, *table.body, strict=True)]
    widths = [
        max(min(_width(header), WIDEST_HEADER), *map(_width, cells)) for header, *cells in columns
    ]
    room = PAGE_LINES - math.ceil(1.5 * _lines(table.caption, LINE))  # Its type is larger.
    floats: list[list[str]] = []
    for chosen in _column_sets(table, widths):
        for tabular, height in _tabulars(table, {each: widths[each] for each in chosen}, room):
            caption = "Continued." if floats else escape(table.caption, LINE / 2)
            floats.append([*tabular, rf"\caption{{{caption}}}"])
            left = room - height
    for note in table.notes:
        if _lines(note, LINE) > left:
            floats, left = [*floats, []], PAGE_LINES
        floats[-1].append(rf"\par\raggedright {escape(note, LINE)}")
        left -= _lines(note, LINE)
    start = r"\begin{table*}", rf"\centering\footnotesize\tabcolsep={GAP / 2}em"
    return "".join(f"{line}\n" for own in floats for line in (*start, *own, r"\end{table*}"))


def _column_sets(table: TextTable, widths: Sequence[float]) -> list[list[int]]:
    """The figures' columns, in sets that each leave room for the names."""
    room, sets = LINE + GAP - table.names * (NARROWEST_NAME + GAP), [list[int]()]
    for column in range(table.names, len(widths)):
        is_interval = table.header[column] == INTERVAL
        if sum(widths[each] + GAP for each in (*sets[-1], column)) > room:
            sets.append([sets[-1].pop()] if is_interval and sets[-1] else [])
        sets[-1].append(column)
    return sets


def _tabulars(
    table: TextTable, widths: dict[int, float], most_lines: int
) -> Iterator[tuple[list[str], int]]:
    """Each `tabular` of the names and the columns of these `widths`, and its height in lines."""
    taken = sum(width + GAP for width in widths.values()) + GAP * (table.names - 1)
    room, names = (LINE - taken) / table.names, range(table.names)
    wrapped = rf"p{{\dimexpr(\linewidth-{taken:.1f}em)/{table.names}}}"
    wraps = [any(_lines(row[n], room) > 1 for row in (table.header, *table.body)) for n in names]
    sides = "".join(wrapped if each else "l" for each in wraps) + "r" * len(widths)

    def name(text: str, column: int) -> str:
        own = escape(text, room)
        own = rf"\textbf{{{own}}}" if text == table.bold and not column else own
        return rf"\raggedright\hangindent=1em {own}" if wraps[column] else own

    def heading(column: int) -> str:
        text, width = table.header[column], widths[column]
        boxed = rf"\parbox[b]{{{width:.1f}em}}{{\raggedleft {escape(text, width)}}}"
        return boxed if _width(text) > width else escape(text)

    def tabular(rows: Sequence[str]) -> list[str]:
        header = " & ".join([*(escape(table.header[n]) for n in names), *map(heading, widths)])
        start = rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}", r"\toprule", rf"{header} \\"
        return [*start, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]

    rows: list[str] = []
    used = top = 1 + max(_lines(table.header[n], widths[n]) for n in widths)
    for row in table.body:
        height = max(_lines(row[n], room) for n in names)
        if rows and used + height > most_lines:
            yield tabular(rows), used
            rows, used = [], top
        cells = [*(name(row[n], n) for n in names), *(escape(row[n]) for n in widths)]
        rows.append(" & ".join(cells) + r" \\")
        used += height
    yield tabular(rows), used


def escape(text: str, room: float = math.inf) -> str:
    """A user's text for TeX. A word that is wider than the `room` may break."""
    words = unicodedata.normalize("NFC", one_line(text)).split()
    joined = " ".join(r"\allowbreak{}".join(map(_spell, _pieces(word, room))) for word in words)
    joined = re.sub(r"(?<!\S)(\{\[\})?-(?=\d?\.\d)", r"\1$-$", joined)
    return re.sub("-(?=-)", "-{}", joined)  # Or a flag's two hyphens would become a dash.


def _pieces(word: str, room: float) -> Iterator[str]:
    """A word that does not fit is cut after its punctuation, or failing that anywhere."""
    for part in re.split(r"(?<=[-_+,./=@])", word) if _lines(word, room) > 1 else [word]:
        if _lines(part, room) <= 1:
            yield part
            continue
        # XeLaTeX has to shape other scripts whole, and their code points have spaces to break at.
        for run, is_known in _runs(part):
            yield from run if is_known else [run]


def _runs(text: str) -> Iterator[tuple[str, bool]]:
    """The text's stretches, each with whether pdflatex can draw it."""
    return (("".join(run), known) for known, run in groupby(text, lambda c: bool(_known(c))))


def _spell(text: str) -> str:
    runs = _runs(text)
    return "".join("".join(map(_known, run)) if known else _foreign(run) for run, known in runs)


def _known(char: str) -> str:
    """What makes pdflatex draw the character. Empty if nothing does."""
    if char.isascii() or char in SYMBOLS:
        return SYMBOLS.get(char, char)
    parts = unicodedata.normalize("NFD", char)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in ACCENTS:
        return f"\\{ACCENTS[accent]}{{{letter}}}"
    return ""


def _foreign(text: str) -> str:
    """The text for XeLaTeX and LuaLaTeX, and its code points for pdflatex, which lacks fonts."""
    codes = " ".join(f"{ord(char):04X}" for char in text)
    return rf"{{\ifdefined\Umathchar {text}\else(U+{codes})\fi}}"


def _width(text: str) -> float:
    """The width in Computer Modern: close for figures, and generous for anything else."""
    sizes = {" ": 0.34, ".,[]il": 0.28, "0123456789↑↓": 0.5, "+-±": 0.78, "mwMW%@&#→…—": 1.2}
    brackets = 2.0 * sum(not is_known for _, is_known in _runs(text))  # Around code points.
    return brackets + sum(
        next((size for chars, size in sizes.items() if char in chars), None)
        or (0.56 if char.isascii() and char.islower() else 0.8 if _known(char) else 3.0)
        for char in text
    )


def _lines(text: str, width: float) -> int:
    return math.ceil(BOLD * _width(text) / width)
