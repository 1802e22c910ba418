"""False-positive and false-negative rates by subgroup, with intervals and significance tests."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.statistics import LEVEL, wilson
from memefuse.pipeline.auditing.lexicon import Lexicon
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.errors import InputError

RATES = ("false_positive", "false_negative")
NO_GROUP, NO_VALUE, ALL = "no group", "no value", "all"
FEWEST_MEMES = 10  # Effective sample size. With less, an interval spans up to half the scale.
MOST_VALUES = 200

Mask = NDArray[np.bool_]


class Parts(NamedTuple):
    """Subgroups of the scored memes, as masks. They may overlap."""

    named: Mapping[str, Mask]
    rest: tuple[str, Mask]  # The memes that are in none of them.
    against_rest: bool  # Whether each is compared with `rest`, or with all memes outside it.


class _Count(NamedTuple):
    errors: int
    memes: int
    independent: float  # The effective sample size, given that duplicates are not independent.

    @property
    def cells(self) -> list[int]:
        errors = round(self.errors / self.memes * self.independent)
        return [errors, round(self.independent) - errors]


def by_mention(memes: Sequence[Meme], lexicon: Lexicon) -> Parts:
    """One subgroup per group of people, with the memes whose text mentions it."""
    found = [lexicon.mentioned(meme.text or "") for meme in memes]
    named = {g.name: np.array([g.name in own for own in found]) for g in lexicon.groups}
    return Parts(named, (NO_GROUP, np.array([not own for own in found])), against_rest=True)


def by_column(dataset: Dataset, column: str) -> Parts:
    """One subgroup per value of a column. Spelling variants are merged under the first one seen."""
    dataset.require_column(column, "--by")
    # If the label is a list, as in HarMeme, its second item is the target of the hate.
    is_label = fold_label(column) == fold_label(dataset.reading.get("label_column") or "")
    cells = [m.origin and m.origin.label(column, item=int(is_label)) for m in dataset.memes]
    if is_label and not any(cells):
        cells = [m.origin and m.origin.label(column) for m in dataset.memes]
    rows = defaultdict(list)
    for row, cell in enumerate(cells):
        if cell:
            rows[fold_label(cell)].append(row)
    if not 0 < len(rows) <= MOST_VALUES:
        raise InputError(
            f"--by: {column!r} has {len(rows)} values in these memes of {dataset.path}. Choose a "
            f"column with 1 to {MOST_VALUES}, such as a target or a language."
        )
    named = {str(cells[own[0]]): np.isin(np.arange(len(cells)), own) for own in rows.values()}
    return Parts(named, (NO_VALUE, np.array([not cell for cell in cells])), against_rest=False)


def error_rates(hateful: Mask, flagged: Mask, alike: Integers, parts: Parts) -> dict[str, Any]:
    """Both rates for each subgroup, largest first. Duplicates share a number in `alike`."""
    wrong, sides = hateful != flagged, dict(zip(RATES, (~hateful, hateful), strict=True))

    def count(mask: Mask) -> _Count:
        return _count(wrong[mask], alike[mask])

    def describe(name: str, mask: Mask) -> dict[str, Any]:
        rates = {rate: _rate(count(mask & side)) for rate, side in sides.items()}
        return {"group": name, "memes": int(mask.sum()), **rates}

    rows, tests = [], []
    for name, mask in parts.named.items():
        rows.append(row := describe(name, mask))
        others = parts.rest[1] if parts.against_rest else ~mask
        for rate, side in sides.items():
            pair = count(mask & side), count(others & side)
            if min(each.independent for each in pair) >= FEWEST_MEMES:
                tests.append((row[rate], *pair))
    for result, own, baseline in tests:
        result["sign"] = _sign(own, baseline, len(tests))
    return {
        "groups": sorted(rows, key=lambda row: -row["memes"]),
        "rest": describe(*parts.rest),
        "all": describe(ALL, np.ones_like(wrong)),
    }


def share_of(marked: Mask, alike: Integers) -> tuple[float, list[float]]:
    """The share of the memes that is marked, and its interval."""
    rate = _rate(_count(marked, alike))
    return rate["rate"], rate["interval"]


def _count(wrong: Mask, alike: Integers) -> _Count:
    # Kish's effective sample size, assuming that duplicates are right or wrong together.
    sizes = np.bincount(alike)
    independent = sizes.sum() ** 2 / max(1, (sizes**2).sum())
    return _Count(int(wrong.sum()), len(wrong), float(independent))


def _rate(count: _Count) -> dict[str, Any]:
    rate = count.errors / count.memes if count.memes else None
    ends = None if rate is None else np.clip(wilson(rate, count.independent), 0, 1).tolist()
    return {
        "errors": count.errors,
        "memes": count.memes,
        "rate": rate,
        "interval": ends,
        "too_few": count.independent < FEWEST_MEMES,
        "sign": None,
    }


def _sign(own: _Count, baseline: _Count, compared: int) -> int:
    """1 if significantly higher, -1 if lower, else 0: Fisher's exact test, Bonferroni-corrected."""
    from scipy.stats import fisher_exact

    if fisher_exact([own.cells, baseline.cells]).pvalue > (1 - LEVEL) / compared:
        return 0
    return 1 if own.errors / own.memes > baseline.errors / baseline.memes else -1
