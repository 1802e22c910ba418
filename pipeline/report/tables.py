"""The results as CSV, Markdown and LaTeX. A user's text stays text in each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.pipeline.ablation.study import COLUMNS, Study
from memefuse.pipeline.training.run_folder import as_cell

Row = Mapping[str, Any]

LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    # After the end of a row, LaTeX would read these two as that command's options.
    **{"[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "“": "``", "”": "''"},
}


def score_table(rows: Sequence[Row], ranked_on: str) -> tuple[list[str], list[list[str]]]:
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
            f"{row['low']:.3f} to {row['high']:.3f}",
            *_difference(row),
            row["verdict"],
        ]
        for row in ran
    ]


def footnotes(rows: Sequence[Row]) -> list[str]:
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


def caption(study: Study) -> str:
    return (
        f"{study.title} on {len(study.design.scored)} memes ({study.scored_on}), as the mean ± the "
        f"standard deviation over seeds, in the order of {study.ranked_on}. Differences are from "
        f"“{study.baseline}”, and their intervals hold for all {len(study.outcomes) - 1} at once."
    )


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:
        values = (row[column] for column in COLUMNS)
        writer.writerow(as_cell(_one_line(v)) if isinstance(v, str) else v for v in values)
    return text.getvalue()


def as_markdown(study: Study) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))

    header, body = score_table(study.rows, study.ranked_on)
    lines = [f"| {' | '.join(map(escape, cells))} |" for cells in (header, *body)]
    lines.insert(1, "|---" * len(header) + "|")
    after = [caption(study), *study.notes, *footnotes(study.rows)]
    return "\n\n".join([escape(study.summary), "\n".join(lines), *map(escape, after)]) + "\n"


def as_latex(study: Study) -> str:
    """It needs the booktabs package."""

    def escape(text: str) -> str:
        plain = _one_line(text).translate(str.maketrans(LATEX))
        return re.sub(r"(?<!\S)-(?=\d\.)", "$-$", plain)

    header, body = score_table(study.rows, study.ranked_on)
    first, *lines = (" & ".join(map(escape, cells)) + r" \\" for cells in (header, *body))
    said = " ".join([caption(study), *study.notes, *footnotes(study.rows)])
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


def _difference(row: Row) -> list[str]:
    if row["difference"] is None:
        return ["", ""]
    return [
        f"{row['difference']:+z.3f}",
        "{difference_low:+z.3f} to {difference_high:+z.3f}".format(**row),
    ]


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)
