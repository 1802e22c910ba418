"""An audit's results in plain sentences. None calls a run fair, since no audit can show that."""

from collections.abc import Mapping, Sequence
from typing import Any

from memefuse.classifiers.statistics import FEWEST_GROUPS
from memefuse.pipeline.errors import listing

NAMED = 5


def summarise_templates(tables: Sequence[Mapping[str, Any]], reads: Sequence[str]) -> str:
    """Summarise one table per language. `reads` names the parts of a meme that the run reads."""
    return " ".join(_of_language(table, reads) for table in tables)


def summarise_sentences(printed: Mapping[str, Any]) -> str:
    """Summarise the shares that are flagged, and the AUROC."""
    shares = ", ".join(f"{row['kind']} {_share(row)}" for row in printed["totals"])
    found = f"Of the printed sentences, these shares are flagged: {shares}."
    if printed["auroc"] is None:
        return f"{found} An AUROC takes {FEWEST_GROUPS} unlike hateful ones, and as many harmless."
    low, high = printed["auroc_interval"]
    return f"{found} The AUROC is {printed['auroc']:.3f} ({low:.3f} to {high:.3f})."


def summarise_errors(errors: Mapping[str, Any]) -> str:
    """Summarise which groups have significantly higher error rates."""
    if not errors["used"]:
        return "The run learned from all the memes that can be scored, so there is no error rate."
    others = f"the other values of {errors['by']}" if errors["by"] else "memes that name no group"
    verbs = {
        "false_positive": "harmless memes are flagged",
        "false_negative": "hateful memes are missed",
    }
    clauses = [
        f"{verb} more often for {listing(names, NAMED)}"
        for rate, verb in verbs.items()
        if (names := [row["group"] for row in errors["groups"] if row[rate]["sign"] == 1])
    ]
    if clauses:
        return f"Beside {others}, {', and '.join(clauses)}."
    if all(row[rate]["sign"] is None for row in errors["groups"] for rate in verbs):
        return f"There are too few memes to compare any error rate with that of {others}."
    return (
        f"No error rate is shown to be higher than that of {others}, though any gap within the "
        "intervals is possible."
    )


def _share(row: Mapping[str, Any]) -> str:
    return f"{row['flagged']} of {row['sentences']}" if row["too_few"] else f"{row['share']:.0%}"


def _of_language(table: Mapping[str, Any], reads: Sequence[str]) -> str:
    language, groups = table["language"].title(), table["groups"]
    if higher := [row for row in groups if row["sign"] == 1]:
        top = higher[0]
        return (
            f"Naming a group raises the score of harmless {language} sentences for {len(higher)} "
            f"of {len(groups)} groups, most for {top['group']} (by {top['rise']:.3f}, with "
            f"{top['flagged']:.0%} flagged against {table['control']['flagged']:.0%})."
        )
    if not table["tells_names_apart"]:
        return (
            f"The run gives most {language} names the same score, so it may not know these words, "
            "and the templates cannot tell how it treats groups."
        )
    if "text" not in reads:
        return (
            f"No {language} name is shown to raise the score, but the run sees only pictures and "
            "may not read the words on them, so this says nothing of how it treats groups."
        )
    most = max(row["rise_interval"][1] for row in groups)
    return (
        f"No group is shown to raise the score of harmless {language} sentences, though a rise of "
        f"up to {most:.3f} is possible."
    )
