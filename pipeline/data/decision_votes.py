"""Turning decisions into votes: each moderator's latest decision on a meme is their one vote."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from datetime import UTC, datetime

from memefuse.pipeline.data.decisions import KEY, MODERATOR, TIME, has_text, subject_of
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.rows import Row
from memefuse.pipeline.data.table import group_by
from memefuse.pipeline.data.text import fold
from memefuse.pipeline.data.wording import texts_agree
from memefuse.pipeline.errors import InputError, listing

log = logging.getLogger(__name__)

UNNAMED = ""  # The moderator of a file that names none.
MOST_TRANSCRIPTS = 10  # A picture with more texts is a template.


def key_of(row: Row) -> str:
    return str(row.origin.cells[KEY]).lower()


def moderator_of(row: Row) -> str:
    return str(row.origin.cells[MODERATOR])


def time_of(row: Row) -> int:
    """The time of a decision, in milliseconds since 1970. 0 if it cannot be read."""
    try:
        time = datetime.fromisoformat(row.origin.cells[TIME])
    except ValueError:
        return 0
    return round(1000 * time.replace(tzinfo=time.tzinfo or UTC).timestamp())


def merge_decisions(decisions: Sequence[Row]) -> list[Row]:
    """One row for each meme, with its votes."""
    _warn_of_corrections(decisions)
    memes = []
    for own in _by_meme(decisions):
        votes = _votes(own)
        memes.append(meme := (votes or own)[-1])
        meme.labels = tuple(vote.labels[0] for vote in votes)
    voted = [meme for meme in memes if len(meme.labels) > 1]
    if disputed := [meme.id for meme in voted if len({*map(_answer, meme.labels)}) > 1]:
        log.warning(
            "moderators agree on %d of the %d memes that several labelled, and not on %s. "
            "To settle those, give the files to `memefuse inspect --report disputed.html`.",
            *(len(voted) - len(disputed), len(voted), listing(disputed, 5)),
        )
    return memes


def _by_meme(decisions: Sequence[Row]) -> Iterable[list[Row]]:
    """Group decisions by meme, in order. `decisionsOn` in decisions.js follows the same rule.

    A picture may come bare on one page and with its text on another. That is one meme, unless the
    picture has come with several texts.
    """
    by_picture = group_by(decisions, lambda row: subject_of(key_of(row)) or (row.image, row.text))
    meme_of: dict[Row, Hashable] = {}
    for picture, own in by_picture.items():
        worded = _by_transcript(row for row in own if has_text(key_of(row)))
        numbers = {row: number for number, meme in enumerate(worded) for row in meme}
        by_text = {row.text: number for row, number in numbers.items()}
        for row in own:
            meme_of[row] = picture, numbers.get(row, by_text.get(row.text)) if worded[1:] else 0
    return group_by(decisions, meme_of.get).values()


def _by_transcript(decisions: Iterable[Row]) -> list[list[Row]]:
    """Group one picture's decisions by text. Two that one moderator decided on apart stay apart."""
    by_key = group_by(decisions, key_of)
    memes: list[list[Row]] = []
    for own in by_key.values():
        for meme in memes if len(by_key) <= MOST_TRANSCRIPTS else ():
            is_apart = {*map(_voter, own)} & {*map(_voter, meme)}
            if not is_apart and texts_agree(own[0].text, meme[0].text):
                meme += own
                break
        else:
            memes.append(own)
    return memes


def _votes(decisions: Sequence[Row]) -> list[Row]:
    """Each moderator's latest decision on one meme, unless it takes their label back."""
    latest = {name: _latest(own) for name, own in group_by(decisions, _voter).items()}
    votes = {name: row for name, row in latest.items() if row.labels}
    # An unnamed decision may be anyone's, so it is no vote beside a later one.
    if UNNAMED in votes and _latest([unnamed := votes.pop(UNNAMED), *votes.values()]) is unnamed:
        votes[UNNAMED] = unnamed
    return [*votes.values()]


def _latest(decisions: Sequence[Row]) -> Row:
    """The latest decision, or of two at one time the last. Only unlike labels need their times."""
    timeless = [row for row in decisions if not time_of(row)]
    if timeless and len({_answer(row.label) for row in decisions}) > 1:
        raise InputError(
            f"{timeless[0].place}: this meme was decided twice, and {TIME} "
            f"{timeless[0].origin.cells[TIME]!r} does not tell which came later. "
            "Write it as 2026-01-31T09:30:00Z, or delete one of the rows."
        )
    return max(reversed(decisions), key=time_of)


def _voter(row: Row) -> str:
    return fold(moderator_of(row))


def _answer(label: str | None) -> object:
    """A label for comparison: `1` and `hateful` are equal, but two grades of harm are not."""
    is_plain = label in ("0", "1", "yes", "no", "hateful", "not hateful")
    return meaning(label or "") if is_plain else label


def _warn_of_corrections(decisions: Iterable[Row]) -> None:
    """A label that was changed in a spreadsheet keeps its time, and so ties with other files."""
    first: dict[Hashable, Row] = {}
    pairs = (
        (first.setdefault((key_of(row), _voter(row), row.origin.cells[TIME]), row), row)
        for row in decisions
    )
    if clashes := [(a, b) for a, b in pairs if key_of(a) and _answer(a.label) != _answer(b.label)]:
        log.warning(
            "decisions that have one time and two labels: %d, such as %s and %s. The latter "
            "counts, so name a file that you corrected last.",
            *(len(clashes), *(row.place for row in clashes[0])),
        )
