"""Several annotators' labels, as lists or as a row for each: their majority and agreement."""

import logging
import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from memefuse.cache import digest_bytes
from memefuse.pipeline.data.dataset import Meme
from memefuse.pipeline.data.labels import NO_VALUE, meaning
from memefuse.pipeline.data.media.source import ImageError, read_source
from memefuse.pipeline.data.rows import WITHHELD, Row
from memefuse.pipeline.data.table import group_by
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

_ANNOTATOR = re.compile(
    "(annotator|rater|worker|coder|labell?er|judge|voter|reviewer)( ?(id|name|email))?"
    "|(completed|annotated|labell?ed|rated) by"
)
_QUESTION = re.compile("(question|attribute|aspect|criterion|dimension)( (id|name))?|from name")
_TIMES = ("updated_at", "created_at", "timestamp")
_NUMBER = re.compile(r"[\d\s.e+]+")


def resolve_label_lists(rows: Sequence[Row]) -> None:
    """Decide whether list-valued labels are annotators' votes, and update the rows.

    They are votes if their items are classes. Otherwise, as in HarMeme, the first item is the
    label. The whole column follows the majority of its lists.
    """
    if not (listed := [row for row in rows if len(row.labels) > 1 and not row.table.is_own]):
        return
    _refuse_vectors(listed)
    firsts = {row.label for row in rows}
    classes = {items: _classes_in(items, firsts) for items in {row.labels for row in listed}}
    odd = [row for row in listed if {*row.labels} - {*NO_VALUE, WITHHELD} - classes[row.labels]]
    are_votes = 2 * len(odd) <= len(listed)
    known = set().union(*classes.values()) if are_votes else firsts
    if strays := sorted({item for row in odd for item in row.labels} - known - NO_VALUE):
        place, names = odd[0].place, listing(strays, 5)
        if are_votes:
            log.warning("%s: these are not classes, and so count as no vote: %s", place, names)
        else:
            log.info(
                "%s: the first item of a list is the label, in %d rows. They are not votes, since "
                "these are not classes: %s",
                *(place, len(listed), names),
            )
    for row in listed:
        votes = tuple(vote for vote in row.labels if are_votes and vote in known)
        row.labels = votes or row.labels[:1]


def _classes_in(items: Sequence[str], firsts: Container[str | None]) -> set[str]:
    counts = Counter(item for item in items if item not in (*NO_VALUE, WITHHELD) or item in firsts)
    if all(map(str.isdecimal, counts)):
        return set(counts)
    return {i for i in counts if i in firsts or counts[i] > 1 or meaning(i) is not None} - NO_VALUE


def _refuse_vectors(rows: Sequence[Row]) -> None:
    """Refuse one-hot labels and probabilities, which would be mistaken for votes."""
    lists = {row.labels for row in rows}
    is_one_hot = len(set(map(len, lists))) == 1 and all(
        {*items} in ({"0", "1"}, {"false", "true"}) and [*map(meaning, items)].count(1) == 1
        for items in lists
    )
    shares = {each for each in lists if any("." in i and _NUMBER.fullmatch(i) for i in each)}
    if row := next((row for row in rows if is_one_hot or row.labels in shares), None):
        raise several_values_error(
            row, f"{'one-hot labels' if is_one_hot else 'scores'}, not as votes"
        )


def several_values_error(row: Row, kind: str) -> InputError:
    column = row.table.roles["label"]
    return InputError(
        f"{row.place}: {column!r} holds several values, which read as {kind}. "
        "Give each meme one label, or choose another --label-column."
    )


def is_annotator(column: str) -> bool:
    return bool(_ANNOTATOR.fullmatch(fold(column)))


def merge_annotators(rows: Sequence[Row]) -> list[Row]:
    """If a column names the annotator, merge each meme's rows into one, with their votes."""
    columns = {t: [*filter(is_annotator, t.header)] for t in {row.table for row in rows}}
    if not (voted := [row for row in rows if columns[row.table]]):
        return list(rows)
    voters = {row: tuple(filter(None, map(row.origin.label, columns[row.table]))) for row in voted}
    keys = {row: _meme_identity(row, row.id) for row in voted}
    # If no id is shared among annotators, and yet memes are, then the ids are those of the votes.
    table = voted[0].table
    if not (table.is_own or "annotation_id" in table.header or _are_shared(keys, voters)):
        contents = {row: _meme_identity(row, None) for row in voted}
        # Different posts may have the same words, so without pictures repeats must be the rule.
        has_pictures = voted[0].image or voted[0].picture
        is_sure = has_pictures or 3 * len({*contents.values()}) <= 2 * len(voted)
        keys = contents if is_sure and _are_shared(contents, voters) else keys
    memes = group_by(rows, lambda row: keys.get(row, row)).values()
    for own in (own for own in memes if len(own) > 1):
        _refuse_several_questions(own)
        first, answered = own[0], (row for row in own if row.labels)
        by_voter = group_by(answered, lambda r: voters[r] or r.origin.label("annotation_id") or r)
        first.labels = tuple(vote for each in by_voter.values() for vote in _votes_of_one(each))
        first.text = next((row.text for row in own if row.text), first.text)
        first.origin.merged = first.labels
    return [own[0] for own in memes]


def _refuse_several_questions(rows: Sequence[Row]) -> None:
    """Answers to different questions are neither votes nor corrections of each other."""
    answered = [row for row in rows if row.label is not None]
    for column in filter(_is_question, rows[0].table.header):
        if len(asked := {row.origin.label(column) or "" for row in answered}) > 1:
            raise InputError(
                f"{answered[-1].place}: one meme has labels for {listing(sorted(asked))} in "
                f"{column!r}. Keep the rows of one question, or give each question a column."
            )


@cache
def _is_question(column: str) -> bool:
    return bool(_QUESTION.fullmatch(fold(column)))


def _are_shared(memes: dict[Row, object], voters: dict[Row, tuple[str, ...]]) -> bool:
    """Whether some meme has rows from two annotators."""
    return len({(memes[row], voters[row]) for row in memes}) > len(set(memes.values()))


def _votes_of_one(rows: Sequence[Row]) -> list[str]:
    """One annotator's vote: the latest. With no times to tell that, each different answer once."""
    answers = [*dict.fromkeys(row.labels for row in rows)]
    if len(answers) > 1 and None not in (times := [*map(_time, rows)]):
        last = max(time or 0 for time in times)
        latest = (row for row, time in zip(rows, times, strict=True) if time == last)
        answers = [*dict.fromkeys(row.labels for row in latest)]
    return [vote for answer in answers for vote in answer]


def _time(row: Row) -> float | None:
    cell = next(filter(None, map(row.origin.label, _TIMES)), "")
    try:
        return float(cell) if cell.isdecimal() else datetime.fromisoformat(cell).timestamp()
    except (ValueError, OverflowError):
        return None


def _meme_identity(row: Row, id_: str | None) -> object:
    """A key that is equal for all annotators' rows of one meme."""
    if id_ and (row.image or row.picture):  # Its text may be each annotator's own transcription.
        return row.split, id_, row.image
    try:  # The names of the pictures that a table holds may repeat, or be absent.
        picture = digest_bytes(read_source(row.picture)) if row.picture else row.image
    except ImageError:
        picture = str(row.picture)
    return row.split, id_ if picture or row.text else row.id, picture, *(row.text or "").split()


def majority(votes: Iterable[int]) -> int | None:
    """The class with the most votes. None for a tie."""
    top = Counter(votes).most_common(2)
    return top[0][0] if len(top) == 1 or (top and top[0][1] > top[1][1]) else None


def count_votes(memes: Sequence[Meme]) -> dict[str, Any] | None:
    """Agreement statistics of the memes with two or more votes. None if there are none."""
    voted = [meme for meme in memes if len(meme.votes) > 1]
    if not voted:
        return None
    return {
        "memes": len(voted),
        "votes": sum(len(meme.votes) for meme in voted),
        "unanimous": sum(len(set(meme.votes)) == 1 for meme in voted),
        "ties": sum(meme.label is None for meme in voted),
        "krippendorff_alpha": krippendorff_alpha([meme.votes for meme in voted]),
    }


def krippendorff_alpha(units: Sequence[Sequence[int]]) -> float | None:
    """Alpha for nominal classes and any number of votes per unit. None if all votes are equal."""
    observed = sum(_unlike_pairs(votes) / (len(votes) - 1) for votes in units)
    pooled = [vote for votes in units for vote in votes]
    expected = _unlike_pairs(pooled) / (len(pooled) - 1)
    return 1 - observed / expected if expected else None


def _unlike_pairs(votes: Sequence[int]) -> int:
    return len(votes) ** 2 - sum(count**2 for count in Counter(votes).values())
