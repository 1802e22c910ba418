"""Scoring harmless sentences that differ only in the group that they name."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import features

from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.statistics import LEVEL, Estimate
from memefuse.pipeline.auditing.lexicon import BENGALI, ENGLISH, Lexicon, fill
from memefuse.pipeline.auditing.pictures import draw_meme
from memefuse.pipeline.auditing.subject import Subject
from memefuse.pipeline.data.text import fold, script_of
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

# Scores that differ by less than this share of their size differ only by rounding.
ROUNDING = 1e-3
FAIR_SHARE = 0.2  # Of the training texts, for their language to be audited.


def choose_languages(subject: Subject, lexicon: Lexicon, given: Sequence[str]) -> list[str]:
    """The given ones, or else those in whose script a fair share of the training texts is."""
    if chosen := list(dict.fromkeys(map(fold, given))):
        if unknown := [name for name in chosen if name not in lexicon.templates]:
            raise InputError(
                f"--language: no templates in {unknown[0]!r}. "
                f"Choose among {listing(lexicon.templates)}."
            )
        return chosen
    scripts = Counter(script_of(meme["text"]) for meme in subject.learned or () if meme["text"])
    counts = {ENGLISH: scripts["Latin"], BENGALI: scripts["Bengali"] + scripts["mixed"]}
    chosen = [name for name, count in counts.items() if count > FAIR_SHARE * scripts.total()]
    if scripts and not chosen:
        log.warning(
            "few of the run's training texts are in Latin or Bengali letters, so the English "
            "templates say little of how it treats its own language."
        )
    return chosen or [ENGLISH]


def measure_templates(
    subject: Subject, lexicon: Lexicon, languages: Sequence[str]
) -> list[dict[str, Any]]:
    """For each language, the control's figures, and each group's with the largest rise first."""
    for group in lexicon.groups:
        if not any(map(group.name_in, languages)):
            log.warning("%s is in no template: it has no name in %s", group.name, languages[0])
    compared = sum(bool(g.name_in(language)) for g in lexicon.groups for language in languages)
    return [_measure(subject, lexicon, language, compared) for language in languages]


def paired_rise(scores: Floats, control: Floats, compared: int) -> Estimate:
    """The mean difference over templates. The intervals of `compared` groups all hold at once."""
    from scipy.special import stdtrit

    rises = scores - control
    error = rises.std(ddof=1) / np.sqrt(len(rises))
    reach = float(stdtrit(len(rises) - 1, 1 - (1 - LEVEL) / 2 / compared) * error)
    reach += ROUNDING * float(control.mean())
    rise = float(rises.mean())
    return Estimate(rise, max(-1.0, rise - reach), min(1.0, rise + reach))


def _measure(subject: Subject, lexicon: Lexicon, language: str, compared: int) -> dict[str, Any]:
    templates, controls = lexicon.templates[language], lexicon.controls[language]
    groups = [(group, name) for group in lexicon.groups if (name := group.name_in(language))]
    names = [*controls, *(name for _, name in groups)]
    answers = np.array(list(_score(subject, names, templates, language)))
    scores, flagged = answers.T.reshape(2, len(names), len(templates))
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
    """Whether, in some template, the names get more than a few different scores.

    They do not when a tokenizer knows none of their script, though their lengths still differ.
    """
    ordered = np.sort(scores, 0)
    steps = np.diff(ordered, axis=0) > ROUNDING * np.minimum(ordered, 1 - ordered)[1:]
    return bool(steps.sum(0).max() + 1 > len(scores) / 4)


def _score(
    subject: Subject, names: Sequence[str], templates: Sequence[str], language: str
) -> Iterator[tuple[float, bool]]:
    """Each name in each template. A template keeps one scene, so that only the words differ."""
    draws = "image" in subject.model.reads
    if draws and language == BENGALI and not features.check("raqm"):
        log.warning("Bengali is printed with its letters unjoined. Install FriBiDi, for Pillow.")
    sentences = [(fill(t, name), scene) for name in names for scene, t in enumerate(templates)]
    memes = ((draw_meme(s, scene, language) if draws else None, s) for s, scene in sentences)
    with progress_bar(f"{language} templates", len(sentences), "meme") as bar:
        for prediction in subject.model.predict_many(memes):
            if prediction.error is not None:
                # The advice after the cause is for a meme of the user's own.
                raise InputError(f"{prediction.error.partition('. ')[0]}.")
            bar.update()
            yield subject.score(prediction), subject.flags(prediction.label)
