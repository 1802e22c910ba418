"""The tables that say whether variants combine picture and words."""

from collections.abc import Sequence

from memefuse.pipeline.report.tables import (
    VERDICTS,
    Record,
    TextTable,
    estimate_of,
    figure,
    interval,
    recommended,
)

COMBINING = VERDICTS | {1: "combines"}
SHARED = {"confounders": "all pairs", "same_picture": "same photo", "same_text": "same words"}


def interaction_tables(record: Record, rows: Sequence[Record]) -> dict[str, TextTable]:
    """By name, those that have a row. With several datasets, they are of all of them."""
    rows = [row for row in rows if row["head"] and row["dataset"] not in record.get("datasets", ())]
    found = {"additive": _projections(record, rows), "confounders": _confounders(record, rows)}
    return {name: table for name, table in found.items() if table.body}


def _projections(record: Record, rows: Sequence[Record]) -> TextTable:
    body = [
        [
            *(row["variant"], figure(row["auroc"]), figure(row["additive"]), f"{gap.value:+z.3f}"),
            interval(gap.low, gap.high, "+z.3f"),
            "additive" if gap.low == gap.high == 0 else COMBINING.get(gap.sign, "too few memes"),
        ]
        for row in rows
        if row["interaction"] is not None
        for gap in [estimate_of(row, "interaction")]
    ]
    caption = (
        "“Additive” is the AUROC of a variant's projection (Hessel and Lee 2020): a score for the "
        "picture plus a score for the words, as near to the variant's as such a sum can be. The "
        f"lead over it is what the variant gains by combining them. The intervals hold for all "
        f"{len(body)} at once."
    )
    notes = []
    if record["sees_printed_words"]:
        notes.append(
            "Where the picture still has its words, its own score may combine the two, and that "
            "counts as additive. --recipe erased keeps them apart."
        )
    if joint := record["joint_features"]:
        notes.append(
            "Some features are not of the picture alone or of the text alone, and whatever they "
            f"combine counts as additive: {', '.join(joint)}."
        )
    header = ["variant", "AUROC", "additive", "lead", "its interval", "verdict"]
    return TextTable(header, body, caption, notes, bold=recommended(record))


def _confounders(record: Record, rows: Sequence[Record]) -> TextTable:
    def cell(row: Record, kind: str) -> str:
        ends = interval(row[f"{kind}_low"], row[f"{kind}_high"], ".0%")
        return f"{row[kind]:.0%}" + f" ({ends})" * bool(ends)

    rows, counts = [row for row in rows if row["confounders"] is not None], record["confounders"]
    kinds = [kind for kind in SHARED if rows and rows[0][kind] is not None]
    body = [[row["variant"], *(cell(row, kind) for kind in kinds)] for row in rows]
    caption = (
        "Benign confounders are pairs of memes that differ in label, though they share a photo "
        f"({counts['same_picture']:,} pairs) or their words ({counts['same_text']:,}). This is the "
        "share that a variant puts in the right order, with its 95% interval. Guessing gives 50%, "
        "and so does reading only the part that a pair shares."
    )
    header = ["variant", *(SHARED[kind] for kind in kinds)]
    return TextTable(header, body, caption, [], bold=recommended(record))
