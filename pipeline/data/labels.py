"""Mapping a manifest's labels to class indices. Nothing is guessed from their order."""

import logging
import re
from collections.abc import Collection, Mapping

from memefuse.pipeline.data.text import fold, normalise_text
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

BINARY_CLASSES = ("not hateful", "hateful")
TASK_CLASSES = ("no", "yes")  # A column such as `joy` does not say that a meme is hateful.

_WORD = "(hate ?speech|hate|hateful|offensive?|harmful|misogynous|misogynistic)"
_GRADE = "(somewhat|partially|(slight|mild|moderate|high|severe|extreme)ly|very|hateful)"
_RANK = r"(\d ?[(:.=]? ?)"  # A word may follow its number, as in 2(moderately).
# "slight" is a grade of Memotion's, and MultiOFF spells "Non-offensiv" so.
_HATEFUL = re.compile(rf"1|true|yes|slight|{_RANK}?({_GRADE} )?{_WORD}\)?|(?!0){_RANK}{_GRADE}\)?")
_BENIGN = re.compile(rf"0|false|no|{_RANK}?(benign|harmless|inoffensive|(not|non|no) ?{_WORD})\)?")
_UNLABELLED = re.compile(
    "(un|not |non ?)(labell?ed|annotated|tagged)( (data|images|pictures|memes))?"
    "|(no|without|missing|needs) ?(label|class|tag|annotation)s?"
)
_INTEGER = re.compile(r"([+-]?\d{1,9})([.,]0*)?([eE][+-]?0+)?")
# What R, pandas, databases and spreadsheets write where there is no value.
NO_VALUE = {"na", "n/a", "#n/a", "nan", "null"}
# As a folder, these hold what awaits a label. In a table they may be a verdict.
_WAITING = re.compile(
    "(un|not |non ?)(sorted|classified|categori[sz]ed|reviewed|assigned)( (images|pictures|memes))?"
    "|to (be )?(label|annotate|sort|review)(l?e?d)?"
)
_UNDECIDED = re.compile(
    r"un(sure|certain|clear|decided)|not sure|ambiguous|skip(ped)?|pending|to ?do|inbox|\?"
)
# Beside `keep` and `remove`, these may be a class. Beside hateful and not hateful they are none.
_VAGUE = {"unknown", "ignore", "ignored"}


def fold_label(label: str) -> str:
    """One spelling for `1`, `1.0` and ` 1`, and one for `Not_Hate` and `not-hate`."""
    number = _INTEGER.fullmatch(normalise_text(label))
    return str(int(number[1])) if number else fold(label) or normalise_text(label)


def is_unlabelled(label: str, is_folder: bool = False) -> bool:
    """Whether a folded label, or a folder's name, says that there is no label."""
    return bool(_UNLABELLED.fullmatch(label) or (is_folder and _WAITING.fullmatch(label)))


def assign_classes(
    places: Mapping[str, str], hateful: Collection[str], multiclass: bool
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The class names, and each label's class index.

    `places` has where each folded label first occurs, for messages. A label that means a missing
    value, such as NA, gets no index.
    """
    if hateful and multiclass:
        raise InputError("--hateful makes two classes, and --multiclass keeps all. Give only one.")
    named = _hateful_labels(places, hateful)
    blanks = set() if multiclass else _find_blanks(places, named)
    for label in sorted(blanks):
        log.warning("%s: %r is read as no label, here and elsewhere", places[label], label)
    places = {label: place for label, place in places.items() if label not in blanks}
    if named:
        return BINARY_CLASSES, _binary_indices(places, named)
    meanings = {label: meaning(label) for label in places}
    known = {label: index for label, index in meanings.items() if index is not None}
    unknown = [label for label in places if label not in known]
    both_known = set(known.values()) == {0, 1}
    if multiclass and len(places) > 2:
        return _multiclass_indices(places)
    if not unknown and (both_known or len(places) < 2):
        return BINARY_CLASSES, known
    # Beside labels for both classes, an unknown word is more likely a typo than a class.
    if len(places) > 2 and (all(map(str.isdecimal, places)) or not both_known):
        log.info("the labels make %d classes; --hateful LABELS would make two", len(places))
        return _multiclass_indices(places)
    label = (unknown or list(places))[0]
    # --hateful would turn a stray word into "not hateful", so it is not the first advice.
    mend = "If it is a slip, mend it, or write 'unlabelled' for no label. If it is a class, name"
    raise InputError(
        f"{places[label]}: is the label {label!r} hateful? {mend if both_known else 'Name'} the "
        f"hateful ones of {listing(map(repr, places))} with --hateful"
        + (", or keep them all as classes with --multiclass." if len(places) > 2 else ".")
    )


def _find_blanks(labels: Collection[str], named: set[str]) -> set[str]:
    """The labels that are none. NA can be a class, unless the others already form two classes."""
    free = set(labels) - named
    missing = free & NO_VALUE
    undecided = missing | {y for y in free if _UNDECIDED.fullmatch(y) or _WAITING.fullmatch(y)}
    if set(map(meaning, set(labels) - undecided - _VAGUE)) == {0, 1}:
        undecided |= free & _VAGUE
    for blanks in (undecided, missing):
        real = set(labels) - blanks
        if {y in named if named else meaning(y) for y in real} == {0, 1}:
            return blanks
    return missing if len(labels) - len(missing) == 2 and not named else set()


def meaning(label: str) -> int | None:
    """1 for a folded label that means hateful, 0 for one that means not hateful, else None."""
    return 1 if _HATEFUL.fullmatch(label) else 0 if _BENIGN.fullmatch(label) else None


def split_labels(labels: Collection[str], values: Collection[str]) -> set[str]:
    """The folded labels that a flag names. One of `labels` may itself hold a comma."""
    parts = ([value] if fold_label(value) in labels else value.split(",") for value in values)
    return {fold_label(part) for each in parts for part in each}


def _hateful_labels(labels: Collection[str], hateful: Collection[str]) -> set[str]:
    named = split_labels(labels, hateful)
    if labels and (absent := sorted(named - set(labels))):
        raise InputError(
            f"--hateful names {absent[0]!r}, which no meme has. "
            f"The labels are {listing(map(repr, labels))}."
        )
    return named


def _binary_indices(labels: Collection[str], named: Collection[str]) -> dict[str, int]:
    """Class 1 for the labels that --hateful names, and 0 for the others."""
    others = [label for label in labels if label not in named]
    if any(meaning(label) == 1 for label in others) or len(others) > 1:
        log.warning("--hateful leaves these as not hateful: %s", listing(map(repr, others)))
    return {label: int(label in named) for label in labels}


def _multiclass_indices(labels: Collection[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    numbers = all(_INTEGER.fullmatch(label) for label in labels)
    classes = sorted(labels, key=int) if numbers else sorted(labels)
    return tuple(classes), {label: index for index, label in enumerate(classes)}
