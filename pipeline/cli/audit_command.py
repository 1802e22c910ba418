"""The `audit` command, and printing its tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from memefuse import pipeline
from memefuse.pipeline.auditing.rates import FEWEST_MEMES, RATES
from memefuse.pipeline.cli.flags import command
from memefuse.pipeline.cli.output import print_json, print_table, say, say_paragraph

LONGEST_NAME = 40
SIGNS = {1: "higher", -1: "lower", 0: "", None: ""}
SHOWN_AS = {
    ("text",): "as text, which is all that the run reads",
    ("image",): "printed on a drawn landscape, since the run reads only pictures",
    ("image", "text"): "as text, and printed on a drawn landscape",
}


@command(pipeline.audit, pipeline.read_dataset)
def audit(as_json: bool, **arguments: Any) -> None:
    """Measure a run's bias towards groups of people.

    It scores harmless template sentences that differ only in the group that they name, and prints
    how much each name raises the score. With DATA, it also prints false-positive and false-negative
    rates, by the group that a meme mentions or by a column. With --sentences, it prints the AUROC
    on your labelled sentences, and the share of each kind that is flagged.

    RUN is a folder that `memefuse train` wrote. DATA is a labelled dataset: a folder, a manifest,
    an archive or a .toml file.
    """
    result = pipeline.audit(**arguments)
    if as_json:
        print_json(result)
        return
    label = f", for {result['label']}" if result["label"] else ""
    flagged = " or ".join(result["flagged_classes"])
    rule = "the likeliest class" if (at := result["threshold"]) is None else f"from {at:.3f} up"
    rule += f", at a prevalence of {result['prevalence']:g}" if result["prevalence"] else ""
    say_paragraph(f"{result['run']}{label}. Flagged means {flagged}: {rule}.")
    for table in result["templates"]:
        _print_templates(table, result["reads"])
    if result["sentences"]:
        _print_sentences(result["sentences"])
    if result["errors"] and result["errors"]["used"]:
        _print_errors(result["errors"])
    say(result["finding"])


def _print_templates(table: Mapping[str, Any], reads: Sequence[str]) -> None:
    control = table["control"]
    say_paragraph(
        f"{len(table['templates'])} harmless {table['language'].title()} sentences for each group, "
        f"{SHOWN_AS[tuple(reads)]}. The rise compares them with the same sentences about "
        f"{', '.join(control['names'])}. The intervals hold together at 95%."
    )
    rows = [
        [
            *(row["group"], row["score"], row["rise"], _span(row["rise_interval"], "+.3f")),
            *(row["flagged"], SIGNS[row["sign"]]),
        ]
        for row in table["groups"]
    ]
    rows.append(["control", control["score"], None, None, control["flagged"], ""])
    print_table(["group", "mean score", "rise", "interval", "flagged", ""], rows)
    say()


def _print_sentences(printed: Mapping[str, Any]) -> None:
    how = ", from which OCR read them" if printed["read_by_ocr"] else ""
    say_paragraph(f"{printed['sentences']:,} sentences, printed in capitals on pictures{how}.")
    for title, rows in {"kind": printed["kinds"], "in total": printed["totals"]}.items():
        cells = [
            [
                *(row["kind"][:LONGEST_NAME], "hateful" if row["hateful"] else "harmless"),
                f"{row['flagged']}/{row['sentences']}",
                None if row["too_few"] else row["share"],
                _span(row["interval"], ".2f"),
            ]
            for row in rows
        ]
        if cells:
            print_table([title, "label", "flagged", "share", "95% interval"], cells, decimals=2)
            say()


def _print_errors(errors: Mapping[str, Any]) -> None:
    left_out = {
        "used in training": errors["learned_left_out"],
        "unlabelled": errors["unlabelled"],
        "failed": len(errors["failures"]),
    }
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items() if count)
    say_paragraph(
        f"Errors on {errors['used']} memes of “{errors['dataset']}” "
        f"({', '.join(errors['splits'])}), "
        f"by {errors['by'] or 'the groups that their texts mention'}."
        + (f" Left out: {reasons}." if reasons else "")
        + (" The rest may include its validation memes." if errors["learned_left_out"] else "")
        + f' "Too few" is under {FEWEST_MEMES} distinct memes.'
    )
    rows = [row for row in (*errors["groups"], errors["rest"], errors["all"]) if row["memes"]]
    rate = ["rate", "95% interval", ""]
    print_table(
        [(errors["by"] or "group")[:LONGEST_NAME], "false pos.", *rate, "false neg.", *rate],
        ([r["group"][:LONGEST_NAME], *(c for n in RATES for c in _cells(r[n]))] for r in rows),
        decimals=2,
    )
    say()
    if absent := [row["group"] for row in errors["groups"] if not row["memes"]]:
        say_paragraph(f"No meme mentions {', '.join(absent)}.")


def _cells(rate: Mapping[str, Any]) -> list[object]:
    share, note = (None, "too few") if rate["too_few"] else (rate["rate"], SIGNS[rate["sign"]])
    return [f"{rate['errors']}/{rate['memes']}", share, _span(rate["interval"], ".2f"), note]


def _span(ends: Sequence[float] | None, form: str) -> str | None:
    return " to ".join(format(end, form) for end in ends) if ends else None
