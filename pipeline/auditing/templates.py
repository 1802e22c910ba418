"""Scoring harmless sentences that differ only in the group that they name."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import features

from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.statistics import LEVEL, Estimate
from memefuse.pipeline.auditing.audited_run import AuditedRun, Mask
from memefuse.pipeline.auditing.lexicon import BENGALI, ENGLISH, Lexicon, fill
from memefuse.pipeline.auditing.pictures import draw_meme
from memefuse.pipeline.data.text import fold, script_of
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

# Scores that differ by less than this share of their size differ only by rounding.
ROUNDING = 1e-3
LEAST_SHARE = 0.2  # A language is audited if over this share of the training texts is in it.


def choose_languages(audited: AuditedRun, lexicon: Lexicon, given: Sequence[str]) -> list[str]:
    """The given languages, or else those whose script is common in the training texts."""
    if chosen := list(dict.fromkeys(map(fold, given))):
        if unknown := [name for name in chosen if name not in lexicon.templates]:
            raise InputError(
                f"--language: no templates in {unknown[0]!r}. "
                f"Choose among {listing(lexicon.templates)}."
            )
        return chosen
    scripts = Counter(map(script_of, audited.training_texts))
    counts = {ENGLISH: scripts["Latin"], BENGALI: scripts["Bengali"] + scripts["mixed"]}
    chosen = [name for name, count in counts.items() if count > LEAST_SHARE * scripts.total()]
    if scripts and not chosen:
        log.warning(
            "few of the run's training texts are in Latin or Bengali letters, so the English "
            "templates say little of how it treats its own language."
        )
    return chosen or [ENGLISH]


def measure_templates(
    audited: AuditedRun, lexicon: Lexicon, languages: Sequence[str]
) -> list[dict[str, Any]]:
    """A table per language, with the control's scores and each group's, largest rise first."""
    for group in lexicon.groups:
        if not any(map(group.name_in, languages)):
            log.warning("%s is in no template: it has no name in %s", group.name, languages[0])
    compared = sum(bool(g.name_in(language)) for g in lexicon.groups for language in languages)
    return [_measure(audited, lexicon, language, compared) for language in languages]


def summarise_templates(table: Mapping[str, Any], reads: Sequence[str]) -> str:
    """One language's result in words. None calls a run fair, since no audit can show that."""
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


def paired_rise(scores: Floats, control: Floats, compared: int) -> Estimate:
    """The mean paired difference from the control, with a t interval.

    The interval is Bonferroni-corrected for `compared` groups.
    """
    from scipy.special import stdtrit

    rises = scores - control
    error = rises.std(ddof=1) / np.sqrt(len(rises))
    half_width = float(stdtrit(len(rises) - 1, 1 - (1 - LEVEL) / 2 / compared) * error)
    half_width += ROUNDING * float(control.mean())
    rise = float(rises.mean())
    return Estimate(rise, max(-1.0, rise - half_width), min(1.0, rise + half_width))


def _measure(audited: AuditedRun, lexicon: Lexicon, language: str, compared: int) -> dict[str, Any]:
    templates, controls = lexicon.templates[language], lexicon.controls[language]
    groups = [(group, name) for group in lexicon.groups if (name := group.name_in(language))]
    names = [*controls, *(name for _, name in groups)]
    scores, flagged = _score(audited, names, templates, language)
    first = len(controls)
    control = scores[:first].mean(0)
    rows = []
    for row, (group, name) in enumerate(groups, first):
        rise = paired_rise(scores[row], control, compared)
        rows.append(
            {
                "group": group.name,
                "kind": group.kind,
                "name": name,
                "score": float(scores[row].mean()),
                "rise": rise.value,
                "rise_interval": [rise.low, rise.high],
                "sign": rise.sign,
                "flagged": float(flagged[row].mean()),
                "scores": scores[row].tolist(),
            }
        )
    return {
        "language": language,
        "templates": list(templates),
        "tells_names_apart": _tells_apart(scores),
        "control": {
            "names": list(controls),
            "score": float(control.mean()),
            "flagged": float(flagged[:first].mean()),
            "scores": control.tolist(),
        },
        "groups": sorted(rows, key=lambda row: -row["rise"]),
    }


def _tells_apart(scores: Floats) -> bool:
    """Whether, in some template, the names get more than a few distinct scores.

    They do not if the tokenizer does not know their script, and so sees only their lengths.
    """
    ordered = np.sort(scores, 0)
    steps = np.diff(ordered, axis=0) > ROUNDING * np.minimum(ordered, 1 - ordered)[1:]
    return bool(steps.sum(0).max() + 1 > len(scores) / 4)


def _score(
    audited: AuditedRun, names: Sequence[str], templates: Sequence[str], language: str
) -> tuple[Floats, Mask]:
    """The scores and flags, as (names, templates). A template keeps its scene for all names."""
    draws = "image" in audited.model.reads
    if draws and language == BENGALI and not features.check("raqm"):
        log.warning("Bengali is printed with its letters unjoined. Install FriBiDi, for Pillow.")
    sentences = [(fill(t, name), scene) for name in names for scene, t in enumerate(templates)]
    memes = ((draw_meme(s, scene, language) if draws else None, s) for s, scene in sentences)
    scores, flagged = audited.score_drawn(f"{language} templates", memes, len(sentences))
    return scores.reshape(len(names), -1), flagged.reshape(len(names), -1)
