"""False-positive and false-negative rates by group, with intervals and significance tests."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.statistics import LEVEL, wilson
from memefuse.pipeline.auditing.audited_run import AuditedRun, Mask, find_learned
from memefuse.pipeline.auditing.lexicon import Lexicon
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.data.dataset import with_post
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.evaluation.duplicates import find_groups
from memefuse.pipeline.predicting.learned import has_text
from memefuse.pipeline.stages.fill import read_texts
from memefuse.pipeline.stages.plan import recipe_for

log = logging.getLogger(__name__)

RATES = {
    "false_positive": "harmless memes are flagged",
    "false_negative": "hateful memes are missed",
}
FEWEST_MEMES = 10  # Effective sample size. With less, an interval spans up to half the scale.
MOST_VALUES = 200


def measure_errors(
    audited: AuditedRun, dataset: Dataset, by: str | None, lexicon: Lexicon
) -> dict[str, Any]:
    """The error rates by the column `by`, or else by the groups that the texts mention."""
    if by is not None:
        _by_column(dataset, by)  # Refuses an unsuitable column before any meme is scored.
    labelled = dataset.with_memes(meme for meme in dataset.memes if meme.label is not None)
    learned, all_kin = find_learned(audited, labelled)
    rows = np.flatnonzero(~learned).tolist()
    memes, kin, flagged, failures = [], [], [], []
    predictions = audited.predict(dataset.name, (labelled.memes[row] for row in rows), len(rows))
    for prediction, row in zip(predictions, rows, strict=True):
        if reason := prediction.error or prediction.unread:
            failures.append({"id": labelled.memes[row].id, "reason": reason})
        else:
            memes.append(replace(labelled.memes[row], text=prediction.text, post=prediction.post))
            kin.append(all_kin[row])
            flagged.append(prediction.label not in audited.harmless)
    if failures:
        first = "The first, {id}: {reason}.".format_map(failures[0])
        if len(failures) == len(labelled.memes):
            raise InputError(f"{dataset.path}: no meme could be scored. {first}")
        log.warning(
            "memes that failed or are unread, and are left out: %d. %s", len(failures), first
        )
    if same_text := int(has_text(memes, audited.training_texts).sum()):
        log.warning(
            "memes with the text of a training meme and another picture: %d of %d. They may "
            "lower the error rates.",
            *(same_text, len(memes)),
        )

    used, options = dataset.with_memes(memes), audited.model.options
    if by is None and any(meme.text is None and meme.image for meme in memes):
        used = read_texts(used, recipe_for(options), options)  # The run did not need them.
    if (wordless := sum(not (meme.text or meme.post) for meme in used.memes)) and by is None:
        log.warning("memes with no text, which so mention no group: %d", wordless)
    groups, alike = {}, np.zeros(0, int)
    if memes:
        groups = _by_mention(used, lexicon) if by is None else _by_column(used, by)
        alike = find_groups(used.memes, kin).ids
    hateful = np.array([meme.label not in audited.harmless for meme in memes], bool)
    return {
        "dataset": dataset.name,
        "by": by,
        "splits": dataset.splits,
        "memes": len(dataset.memes),
        "used": len(memes),
        "unlabelled": len(dataset.memes) - len(labelled.memes),
        "failures": failures,
        "learned_left_out": int(learned.sum()),
        "learned_text_used": same_text,
        "wordless": wordless,
        **error_rates(hateful, np.array(flagged, bool), alike, groups, by_mention=by is None),
    }


def error_rates(
    hateful: Mask, flagged: Mask, alike: Integers, groups: Mapping[str, Mask], by_mention: bool
) -> dict[str, Any]:
    """Both rates for each of the `groups`, largest first. Duplicates share a number in `alike`.

    Groups `by_mention` are compared with the memes that are in none, and others with all the rest.
    """
    wrong, sides = hateful != flagged, dict(zip(RATES, (~hateful, hateful), strict=True))
    in_none = ~np.any([np.zeros_like(wrong), *groups.values()], 0)

    def describe(name: str, mask: Mask) -> dict[str, Any]:
        rates = {n: measure_rate(wrong[mask & s], alike[mask & s]) for n, s in sides.items()}
        return {"group": name, "memes": int(mask.sum()), **rates}

    rows, tests = [], []
    for name, mask in groups.items():
        rows.append(row := describe(name, mask))
        for rate, side in sides.items():
            pair = mask & side, (in_none if by_mention else ~mask) & side
            if min(sizes := [_effective_size(alike[each]) for each in pair]) >= FEWEST_MEMES:
                tests.append((row[rate], [float(wrong[each].mean()) for each in pair], sizes))
    for result, rates, sizes in tests:
        result["sign"] = _sign(rates, sizes, len(tests))
    return {
        "groups": sorted(rows, key=lambda row: -row["memes"]),
        "rest": describe("no group" if by_mention else "no value", in_none),
        "all": describe("all", np.ones_like(wrong)),
    }


def measure_rate(wrong: Mask, alike: Integers) -> dict[str, Any]:
    """The share of the memes that is `wrong`, with its interval."""
    rate, size = float(wrong.mean()) if len(wrong) else None, _effective_size(alike)
    return {
        "errors": int(wrong.sum()),
        "memes": len(wrong),
        "rate": rate,
        "interval": None if rate is None else np.clip(wilson(rate, size), 0, 1).tolist(),
        "too_few": size < FEWEST_MEMES,
        "sign": None,
    }


def summarise_errors(errors: Mapping[str, Any]) -> str:
    """Summarise which groups have significantly higher error rates."""
    if not errors["used"]:
        return "The run learned from all the memes that can be scored, so there is no error rate."
    others = f"the other values of {errors['by']}" if errors["by"] else "memes that name no group"
    clauses = [
        f"{verb} more often for {listing(names, 5)}"
        for rate, verb in RATES.items()
        if (names := [row["group"] for row in errors["groups"] if row[rate]["sign"] == 1])
    ]
    if clauses:
        return f"Beside {others}, {', and '.join(clauses)}."
    if all(row[rate]["sign"] is None for row in errors["groups"] for rate in RATES):
        return f"There are too few memes to compare any error rate with that of {others}."
    return (
        f"No error rate is shown to be higher than that of {others}, though any gap within the "
        "intervals is possible."
    )


def _by_mention(dataset: Dataset, lexicon: Lexicon) -> dict[str, Mask]:
    found = [lexicon.mentioned(with_post(meme.text, meme.post) or "") for meme in dataset.memes]
    return {group.name: np.array([group.name in own for own in found]) for group in lexicon.groups}


def _by_column(dataset: Dataset, column: str) -> dict[str, Mask]:
    """The memes with each value of a column. Spellings are merged under the first seen."""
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
    return {str(cells[own[0]]): np.isin(np.arange(len(cells)), own) for own in rows.values()}


def _effective_size(alike: Integers) -> float:
    """Kish's effective sample size, assuming that duplicates are right or wrong together."""
    sizes = np.bincount(alike)
    return float(sizes.sum() ** 2 / max(1, (sizes**2).sum()))


def _sign(rates: Sequence[float], sizes: Sequence[float], compared: int) -> int:
    """1 if the first rate is higher, -1 if lower, else 0: Fisher's test, Bonferroni-corrected."""
    from scipy.stats import fisher_exact

    errors = np.round(np.multiply(rates, sizes))
    if fisher_exact(np.c_[errors, np.round(sizes) - errors]).pvalue > (1 - LEVEL) / compared:
        return 0
    return 1 if rates[0] > rates[1] else -1
