"""Result tables as cells, CSV and Markdown, with users' text escaped and their folders cut."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from statistics import fmean
from typing import Any, NamedTuple

from memefuse.classifiers.metrics import METRIC_TITLES
from memefuse.classifiers.statistics import Estimate
from memefuse.pipeline.data.text import printable
from memefuse.pipeline.runs.predictions import as_cell, csv_text

Record = Mapping[str, Any]

INTERVAL = "95% CI"  # In a compact table, the header of the interval of the column before.
VERDICTS: dict[int | None, str] = {1: "better", 0: "within noise", -1: "worse"}  # By sign.
MARKS = {"better": " ↑", "worse": " ↓"}
# What Markdown would read as markup, or turn into a link.
MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
# The folders of an absolute, ~/ or ../ path. A space ends the match, so known paths go first.
_FOLDERS = r"(?<![\w.:/<])(?:~\w*|\.\.)?/(?:[^\s/]+/)+"
# Their values are names, even with a slash.
_KEPT_KEYS = ("variant", "overall", "beaten_by", "dataset", "folders")


class TextTable(NamedTuple):
    """A table's cells as strings, before they are escaped for an output format."""

    header: list[str]
    body: list[list[str]]
    caption: str
    notes: list[str]
    names: int = 1  # How many columns, from the left, hold names and not figures.
    bold: str | None = None  # The first cell of the recommended variant's row.


def shown(row: Record, column: str) -> float | None:
    """A figure of a row of `results.csv`, or None if it rests on too few groups."""
    return None if column in (row["too_few"] or "").split(",") else row[column]


def estimate_of(row: Record, column: str) -> Estimate:
    """A figure of a row of `results.csv`, with its interval."""
    return Estimate(row[column], row[f"{column}_low"], row[f"{column}_high"])


def recommended(record: Record) -> str:
    """The variant to use. For one of several datasets, it is the one that is first over all."""
    name: str = record.get("overall") or record["best"]["variant"]
    return name


def score_table(record: Record, rows: Sequence[Record], compact: bool = False) -> TextTable:
    """A row per variant that ran. Several datasets have a column each, and one for their mean.

    A `compact` table is for a paper's column: its intervals are short, and its verdicts are arrows.
    """
    names = record.get("datasets", [])
    row_of = {(row["variant"], row["dataset"]): row for row in rows}
    main = [row for row in rows if row["dataset"] not in names]
    title = METRIC_TITLES[record["metric"]]
    has_validation = record["ranked_on"] != "cross-validation"
    has_duplicates = bool(record["leakage"]["exact"] or record["leakage"]["near"])
    header = [
        "variant",
        *["val." if compact else "validation"] * has_validation,
        *names,
        f"mean {title}" if names else title,
        INTERVAL if compact else "95% interval",
        *["no dup." if compact else "without duplicates"] * has_duplicates,
        *(("diff.", INTERVAL) if compact else ("difference", "its interval", "verdict")),
    ]

    def cells(row: Record) -> list[str]:
        is_shown = shown(row, "mean") is not None
        spread = f" ± {row['sd']:.3f}" if is_shown and row["sd"] is not None else ""
        gap = f"{row['difference']:+z.3f}" if is_shown and row["difference"] is not None else ""
        ends = interval(row["difference_low"], row["difference_high"], "+z.3f", compact)
        marked = gap and f"{MARKS.get(row['verdict'], '')} {gap}".strip()
        return [
            row["variant"] + " (swap)" * bool(row["swaps"]),
            *[figure(shown(row, "ranked_by"))] * has_validation,
            *(_dataset_cell(row_of[row["variant"], name]) for name in names),
            figure(shown(row, "mean")) + spread,
            interval(row["low"], row["high"], ".3f", compact),
            *[figure(row["without_duplicates"])] * has_duplicates,
            *(
                (marked, "baseline" if row["verdict"] == "baseline" else ends)
                if compact
                else (gap, ends, row["verdict"] or "too few memes")
            ),
        ]

    body = {row["variant"]: cells(row) for row in main if row["rank"]}
    caption = _caption(record, len(body), has_marks=compact or bool(names))
    if has_duplicates:
        column = "No dup." if compact else "Without duplicates"
        caption += f" “{column}” is the score without duplicates of training memes"
        caption += ", as is a dataset's figure in brackets." if names else "."
    caption += " The recommended variant is in bold." * compact
    notes, bold = [*record["notes"], *_footnotes(main)], body[recommended(record)][0]
    return TextTable(header, [*body.values()], caption, notes, bold=bold)


def transfer_table(record: Record, cells: Sequence[Record]) -> TextTable:
    """A row for each variant and training dataset, and a column for each dataset tested on."""
    names = record["datasets"]
    means = {(c["variant"], c["trained_on"], c["tested_on"]): c["mean"] for c in cells}
    body = [
        [*start, *(figure(means[*start, name]) for name in names)]
        for start in dict.fromkeys(key[:2] for key in means)
    ]
    caption = (
        f"{METRIC_TITLES[record['metric']]} of a model that was trained on one dataset and tested "
        f"on each. On its own dataset, the figure is that of {record['scored_on']}. Memes that "
        "are like one of its training memes are left out."
    )
    worst = max(cells, key=lambda cell: cell["shared"] / (cell["shared"] + cell["scored"]))
    shared = (
        "Memes that resemble the model's training memes are not scored. The most are left out "
        f"from {worst['trained_on']} to {worst['tested_on']}: "
        f"{worst['shared']} of {worst['shared'] + worst['scored']}."
    )
    notes = [best_source(record, cells), *[shared] * bool(worst["shared"])]
    return TextTable(["variant", "trained on", *names], body, caption, notes, names=2)


def best_source(record: Record, cells: Sequence[Record]) -> str:
    """Say which training set carries over best, for the top-ranked variant that has a matrix."""
    variant = cells[0]["variant"]
    away: dict[str, dict[str, float]] = {}  # By the dataset trained on, and the one tested on.
    for cell in (c for c in cells if c["variant"] == variant and c["mean"] is not None):
        if cell["trained_on"] != cell["tested_on"]:
            away.setdefault(cell["trained_on"], {})[cell["tested_on"]] = cell["mean"]
    if len(away) < 2:
        return "The memes are too few to say which training set carries over best."

    def merit(source: str) -> tuple[float, float]:
        # Each is tested on other datasets, so it is set against its rivals on the same ones.
        margins = (
            score - fmean(rival[target] for rival in away.values() if target in rival)
            for target, score in away[source].items()
        )
        return round(fmean(margins), 3), round(fmean(away[source].values()), 3)

    first, *others = sorted(away, key=merit, reverse=True)
    if merit(first) == merit(others[-1]):
        return f"With “{variant}”, all the training sets carry over equally well."
    is_highest = merit(first)[1] >= max(merit(name)[1] for name in others)
    how = "" if is_highest else " against its rivals on the same datasets"
    means = ", ".join(f"{merit(name)[1]:.3f} from {name}" for name in (first, *others))
    return (
        f"Training on {first} carries over best{how}, though no interval tests that. On the "
        f"other datasets, “{variant}” has a mean {METRIC_TITLES[record['metric']]} of {means}."
    )


def _footnotes(rows: Sequence[Record]) -> list[str]:
    """Notes on swapped models, and on the variants that did not run, grouped by reason."""
    swaps = dict.fromkeys(swap for row in rows if row["swaps"] for swap in row["swaps"].split("; "))
    reasons: dict[str, list[str]] = {}
    for row in rows:
        if not row["rank"]:
            reasons.setdefault(row["status"], []).append(f"“{row['variant']}”")
    return [
        *(f"Swap of {swap}." for swap in swaps),
        *(f"Not run: {', '.join(names)}: {reason}" for reason, names in reasons.items()),
    ]


def _caption(record: Record, variants: int, has_marks: bool) -> str:
    start = (
        f"{METRIC_TITLES[record['metric']]} on {record['scored']} memes ({record['scored_on']}), "
        "of the model that averages a variant's seeds, "
    )
    if "datasets" in record:
        start += "with the mean of the datasets, which count equally, "
    else:
        start += "± the standard deviation over them, "
    marks = "↑ and ↓ mark a figure that differs from the baseline's beyond noise. "
    return (
        f"{start}in the order of {record['ranked_on']}. {marks * has_marks}"
        f"Differences are from “{record['baseline']}”, and their intervals hold for all "
        f"{variants - 1} at once."
    )


def as_csv(rows: Sequence[Record], columns: Sequence[str]) -> str:
    values = (map(row.get, columns) for row in rows)
    cells = ([as_cell(one_line(v)) if isinstance(v, str) else v for v in own] for own in values)
    return csv_text([columns, *cells])


def as_markdown(table: TextTable, *above: str) -> str:
    below = map(escape, [table.caption, *table.notes])
    grid = markdown_table(table.header, table.body)
    return "\n\n".join([*map(escape, above), grid, *below]) + "\n"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *lines = (f"| {' | '.join(map(escape, cells))} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *lines])


def escape(text: str) -> str:
    """A user's text for Markdown."""
    return MARKUP.sub(r"\\\g<0>", one_line(text).strip())


def _dataset_cell(row: Record) -> str:
    score, clean = shown(row, "mean"), row["without_duplicates"]
    beside = "" if clean == score else f" ({figure(clean)})"
    return f"{figure(score)}{MARKS.get(row['verdict'], '')}{beside}"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def interval(low: float | None, high: float | None, form: str, compact: bool = False) -> str:
    if low is None:
        return ""
    if compact:
        return f"[{low:{form}}, {high:{form}}]".replace("0.", ".")
    return f"{low:{form}} to {high:{form}}"


def one_line(text: str) -> str:
    return re.sub(r"\s+", " ", printable(text))


def without_path(name: str) -> str:
    """An id is the picture's name if the manifest has none, and that may be a whole path."""
    path = PureWindowsPath(name)  # It reads the paths of every system.
    return path.name if path.root or name.startswith(("../", "~")) else name


def without_folders(value: Any, known: Iterable[str | Path]) -> Any:
    """A copy of `value` in whose strings `known` paths and absolute ones are cut to base names."""
    names = {str(path): Path(path).name for path in known if len(Path(path).parts) > 1}
    paths = re.compile(
        "|".join([*(rf"{re.escape(n)}(?!\w)" for n in sorted(names, key=len)[::-1]), _FOLDERS])
    )

    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: each if k in _KEPT_KEYS else shorten(each) for k, each in value.items()}
        if isinstance(value, list):
            return [shorten(each) for each in value]
        return paths.sub(lambda m: names.get(m[0], ""), value) if isinstance(value, str) else value

    return shorten(value)
