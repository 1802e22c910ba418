"""Labels from several people: a list of votes or a row per annotator, and their majority."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from memefuse.pipeline.data.labels import NO_VALUE, meaning
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

_ANNOTATOR = re.compile("(annotator|rater|worker|coder|labell?er|judge)( ?(id|name))?|completed by")
_NUMBER = re.compile(r"[\d\s.e+]+")


def keep_votes(rows: Sequence[Row]) -> None:
    """A list is votes if each item is a class. Of others, such as HarMeme's, the first counts."""
    listed = [row for row in rows if row.votes]
    _refuse_vectors(listed)
    lists = {row.votes for row in listed}
    classes = {row.label for row in rows} | NO_VALUE
    for items in lists:
        is_numbers = all(map(str.isdecimal, items))
        counts = Counter(items)
        classes |= {i for i in counts if is_numbers or counts[i] > 1 or meaning(i) is not None}
    cut = [row for row in listed if not classes.issuperset(row.votes)]
    if cut:
        rest = sorted({item for row in cut for item in row.votes} - classes)
        log.log(
            logging.INFO if len(cut) == len(listed) else logging.WARNING,
            "%s: the first item of a list is the label, in %d rows. They are not votes, since "
            "these are not classes: %s",
            *(cut[0].place, len(cut), listing(rest, 5)),
        )
    for row in listed:
        votes = [v for v in row.votes if v not in NO_VALUE] if classes.issuperset(row.votes) else []
        row.label, row.votes = next(iter(votes), row.label), tuple(votes) if len(votes) > 1 else ()


def _refuse_vectors(rows: Sequence[Row]) -> None:
    """One-hot labels and probabilities are lists of numbers too."""
    lists = {row.votes for row in rows}
    is_one_hot = len(set(map(len, lists))) == 1 and all(
        {*items} in ({"0", "1"}, {"false", "true"}) and [*map(meaning, items)].count(1) == 1
        for items in lists
    )
    shares = {each for each in lists if any("." in i and _NUMBER.fullmatch(i) for i in each)}
    if row := next((row for row in rows if is_one_hot or row.votes in shares), None):
        raise several_values(row, f"{'one-hot labels' if is_one_hot else 'scores'}, not as votes")


def several_values(row: Row, kind: str) -> InputError:
    column = row.origin.table.roles["label"]
    return InputError(
        f"{row.place}: {column!r} holds several values, which read as {kind}. "
        "Give each meme one label, or choose another --label-column."
    )


def merge_annotators(rows: Sequence[Row]) -> list[Row]:
    """Where a column names the annotator, the rows of one meme become one, with their votes."""
    is_annotator = cache(lambda name: _ANNOTATOR.fullmatch(fold(name)))
    tables = {id(row.origin.table): row.origin.table for row in rows}
    annotated = {key for key, table in tables.items() if any(map(is_annotator, table.header))}
    if not annotated:
        return list(rows)
    memes: dict[object, list[Row]] = {}
    for row in rows:
        is_named = id(row.origin.table) in annotated and (row.id or row.image or not row.picture)
        # With an id and a picture, the text may be each annotator's own transcription.
        key = row.split, row.id, row.image, None if row.id and row.image else row.text
        memes.setdefault(key if is_named else id(row), []).append(row)
    for first, *others in (own for own in memes.values() if len(own) > 1):
        votes = [v for row in (first, *others) for v in row.votes or [row.label] if v is not None]
        first.label, first.votes = next(iter(votes), None), tuple(votes) if len(votes) > 1 else ()
        first.text = next((row.text for row in (first, *others) if row.text), first.text)
    return [own[0] for own in memes.values()]


def majority(votes: Iterable[int]) -> int | None:
    """The class with the most votes. None for a tie."""
    top = Counter(votes).most_common(2)
    return top[0][0] if len(top) == 1 or (top and top[0][1] > top[1][1]) else None
