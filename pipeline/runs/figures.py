"""The figures of a run's `metrics.json` that people are shown, in a terminal or on a card."""

from collections.abc import Mapping
from typing import Any

from memefuse.classifiers.metrics import METRIC_TITLES

CLEAN = "without_duplicates"

Figures = dict[str, Any]


def as_shown(part: Mapping[str, Any]) -> list[Figures]:
    """The figures of a split or of the folds, and then those without duplicates, if it has any.

    Each is named by `split`. A metric that is absent, or rests on too few groups, is None.
    """
    name = f"{part['folds']} folds" if "folds" in part else part["split"]
    named = {name: part}
    if CLEAN in part:
        named[f"{name} without duplicates"] = part[CLEAN]
    return [
        {**dict.fromkeys([*METRIC_TITLES, "auroc_interval", "queue"]), **own, "split": title}
        | dict.fromkeys(own.get("too_few", ()))
        for title, own in named.items()
    ]
