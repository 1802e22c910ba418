"""The results as CSV, Markdown and LaTeX. A user's text stays text in each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.runs.predictions import as_cell

Record = Mapping[str, Any]

LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    # After the end of a row, LaTeX would read these two as that command's options.
    **{"[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "“": "``", "”": "''"},
}


def score_table(rows: Sequence[Record], ranked_on: str) -> tuple[list[str], list[list[str]]]:
    """The header and the cells that every form shows, for the variants that ran."""
    ran = [row for row in rows if row["rank"]]
    title, is_apart = METRIC_TITLES[ran[0]["metric"]], ranked_on != "cross-validation"
    header = [
        "variant",
        *["validation"] * is_apart,
        title,
        "95% interval",
        "difference",
        "its interval",
        "verdict",
    ]
    return header, [
        [
            row["variant"] + " (swap)" * bool(row["swaps"]),
            *[f"{row['ranked_by']:.3f}"] * is_apart,
            f"{row['mean']:.3f}" + ("" if row["sd"] is None else f" ± {row['sd']:.3f}"),
            _span(row["low"], row["high"], ".3f"),
            "" if row["difference"] is None else f"{row['difference']:+z.3f}",
            _span(row["difference_low"], row["difference_high"], "+z.3f"),
            row["verdict"] or "too few memes",
        ]
        for row in ran
    ]


def footnotes(rows: Sequence[Record]) -> list[str]:
    """The swaps, and the variants that did not run, with those of one reason together."""
    swaps = dict.fromkeys(swap for row in rows if row["swaps"] for swap in row["swaps"].split("; "))
    reasons: dict[str, list[str]] = {}
    for row in rows:
        if not row["rank"]:
            reasons.setdefault(row["status"], []).append(f"“{row['variant']}”")
    return [
        *(f"Swap of {swap}." for swap in swaps),
        *(f"Not run: {', '.join(names)}: {reason}" for reason, names in reasons.items()),
    ]


def caption(record: Record, rows: Sequence[Record]) -> str:
    return (
        f"{METRIC_TITLES[record['metric']]} on {record['scored']} memes ({record['scored_on']}), "
        "of the model that averages a variant's seeds, ± the standard deviation over them, in the "
        f"order of {record['ranked_on']}. Differences are from “{record['baseline']}”, and their "
        f"intervals hold for all {sum(bool(row['rank']) for row in rows) - 1} at once."
    )


def as_csv(rows: Sequence[Record]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    for values in (row.values() for row in rows):
        writer.writerow(as_cell(_one_line(v)) if isinstance(v, str) else v for v in values)
    return text.getvalue()


def as_markdown(record: Record, rows: Sequence[Record]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))

    header, body = score_table(rows, record["ranked_on"])
    lines = [f"| {' | '.join(map(escape, cells))} |" for cells in (header, *body)]
    lines.insert(1, "|---" * len(header) + "|")
    after = [caption(record, rows), *record["notes"], *footnotes(rows)]
    return "\n\n".join([escape(record["summary"]), "\n".join(lines), *map(escape, after)]) + "\n"


def as_latex(record: Record, rows: Sequence[Record]) -> str:
    """It needs the booktabs package."""

    def escape(text: str) -> str:
        plain = _one_line(text).translate(str.maketrans(LATEX))
        return re.sub(r"(?<!\S)-(?=\d\.)", "$-$", plain)

    header, body = score_table(rows, record["ranked_on"])
    first, *lines = (" & ".join(map(escape, cells)) + r" \\" for cells in (header, *body))
    said = " ".join([caption(record, rows), *record["notes"], *footnotes(rows)])
    table = [
        r"\begin{table*}",
        r"\centering\small",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 2)}l}}",
        *(r"\toprule", first, r"\midrule", *lines, r"\bottomrule"),
        r"\end{tabular}",
        rf"\caption{{{escape(said)}}}",
        r"\end{table*}",
    ]
    return "\n".join(table) + "\n"


def _span(low: float | None, high: float | None, form: str) -> str:
    return "" if low is None else f"{low:{form}} to {high:{form}}"


def _one_line(text: str) -> str:
    return re.sub(r"\s+", " ", printable(text))
