"""Reading the review page's decision files as one dataset. Their pictures lie elsewhere."""

import logging
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path, PureWindowsPath

from memefuse.cache import digest_bytes
from memefuse.pipeline.data.columns import has_meme_columns
from memefuse.pipeline.data.dataset import OUTSIDE, TEXT_SOURCE, with_post
from memefuse.pipeline.data.decisions import (
    HATEFUL,
    KEY,
    MODERATOR,
    OPTIONAL,
    QUESTION,
    RULES,
    TIME,
    Question,
    has_text,
    is_decision_file,
    key_start,
    picture_part,
    subject_of,
    unescape,
)
from memefuse.pipeline.data.forms.manifests import find_candidates
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.locating import NamedFolders
from memefuse.pipeline.data.media.source import (
    FailedFetch,
    ImageError,
    InMemory,
    Source,
    read_source,
)
from memefuse.pipeline.data.pictures import list_pictures
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.table import PictureCell, Table, as_text, group_by, is_given
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.text import fold, texts_agree
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)

_CELL = re.compile(r"(?s)(.+?\.\w+)(?:, sheet .+)?, (?:row|line|item) (\d+), column (.+)")

UNNAMED = ""  # The moderator of a file that names none.
MOST_TRANSCRIPTS = 10  # A picture with more texts is a template.
_LOST = FailedFetch(InMemory(b"", "its picture"), OSError("it is gone, or is another one now"))


@dataclass(frozen=True)
class DecisionFiles:
    """Decision files read as one DATA. If two decisions tie in time, the later file wins."""

    paths: tuple[Path, ...]

    @property
    def place(self) -> Path:
        return Path(os.path.commonpath(self.paths))

    def __str__(self) -> str:
        return listing(path.name for path in self.paths)


def find(path: Path) -> DecisionFiles | None:
    """The decision files at a path, oldest first. None for a folder with a labelled manifest."""
    if not path.is_dir():
        return DecisionFiles((path,)) if is_decision_file(path) else None
    if not (found := list_files(path)):
        return None
    files = TableFiles(Tree(path), {})
    tables = (files.table_with(each, "label") for each in find_candidates(files))
    if other := next((t.path for t in tables if t and has_meme_columns(t.header, {})), None):
        log.warning(
            "%s has labels, so the decisions in %s are not read. To read them, give them as DATA.",
            *(other, listing(each.name for each in found)),
        )
        return None
    log.info("%s: the memes are those of %s", path, listing(each.name for each in found))
    return DecisionFiles(tuple(found))


def list_files(folder: Path) -> list[Path]:
    """The decision files in a folder, oldest first."""
    names = (name for name in Tree(folder).entries(folder) if not name.startswith((".", "~$")))
    found = (folder / name for name in names if is_decision_file(folder / name))
    return sorted(found, key=lambda each: each.stat().st_mtime_ns)


def join(given: Sequence[str]) -> list[str | DecisionFiles]:
    """Merge all decision files among several DATA into one, at the position of the first."""
    found = [find(expand(name).resolve()) for name in given]
    paths = tuple(dict.fromkeys(path for each in found if each for path in each.paths))
    return [
        DecisionFiles(paths) if found[at] else name
        for at, name in enumerate(given)
        if not (found[at] and any(found[:at]))
    ]


def read(
    saved: DecisionFiles,
    chosen: Mapping[str, str],
    has_classes: bool,
    images: str | Path | None,
    keeps_lost: bool = False,
) -> tuple[list[Row], TableFiles]:
    """A row for each meme, with its moderators' votes and its picture.

    With `keeps_lost`, a meme whose picture is gone stays, with a picture that cannot be read.
    """
    files = TableFiles(Tree(saved.place if saved.place.is_dir() else saved.place.parent), chosen)
    every = [row for path in saved.paths for row in read_decisions(path, files)]
    _warn_of_other_files(saved.paths, every)
    if has_classes:
        _agree_on_question(every)
    rows = merge_decisions(every)
    if len(saved.paths) > 1 or len(rows) < len(every):
        log.info("%s: %d decisions on %d memes", saved, len(every), len(rows))
    if has_classes and not (rows := [row for row in rows if row.label is not None]):
        raise InputError(f"{saved}: no meme has a label. Decide on some, and save the file again.")
    rows = _with_pictures(rows, files.tree, images, keeps_lost)
    _number_repeated_ids(rows)
    return rows, files


def read_decisions(path: Path, files: TableFiles) -> list[Row]:
    """A file's rows. Their cells have each of the page's own columns, as text."""
    files.record(path, table := files.tables(path)[0])
    rows = list(read_rows(_as_written(table), "train", files.chosen))
    question = next(filter(None, (row.origin.cells[QUESTION] for row in rows)), "")
    if not question and {row.label for row in rows} <= {None, "0", "1", "hateful", "not hateful"}:
        question = HATEFUL.name
    for row in rows:
        row.origin.cells = {**row.origin.cells, QUESTION: row.origin.cells[QUESTION] or question}
    return rows


def answers(row: Row, question: Question) -> bool:
    """Whether a decision answers this question. One that names none is known by its label."""
    if name := row.origin.cells[QUESTION]:
        return fold(name) == fold(question.name)
    return not (
        question.is_policy or (question.name == HATEFUL.name and row.label in ("yes", "no"))
    )


def _agree_on_question(rows: Sequence[Row]) -> None:
    """Refuse answers to several questions, and give every row the one question and its rules."""
    first = next((row for row in rows if row.origin.cells[QUESTION]), None)
    if first is None:
        return
    question = Question(first.origin.cells[QUESTION])
    if other := next((row for row in rows if not answers(row, question)), None):
        raise InputError(
            f"{first.place} answers the question {question.name!r}, and {other.place} "
            f"{other.origin.cells[QUESTION] or 'an unnamed one'!r}. A model learns one question, "
            f"so give only its files, such as {question.file_stem}*.csv"
        )
    rules = next(filter(None, (row.origin.cells[RULES] for row in rows)), "")
    for row in rows:
        row.origin.cells = {**row.origin.cells, QUESTION: question.name, RULES: rules}


def _warn_of_other_files(paths: Sequence[Path], rows: Sequence[Row]) -> None:
    """Each download is a new file, which is easy to miss."""
    stem = Question(rows[0].origin.cells[QUESTION]).file_stem if rows else "decisions"
    patterns = (f"{stem}-*", "decisions.*", "decisions (*")
    beside = (each for p in {p.parent for p in paths} for name in patterns for each in p.glob(name))
    if others := sorted(p.name for p in beside if p not in paths and is_decision_file(p)):
        log.warning("not read: %s. To add them, give them too.", listing(others))


def _as_written(table: Table) -> Table:
    """Undo the escaping that protects cells from a spreadsheet, and a spreadsheet's own changes."""
    columns = {fold(name): name for name in table.header}
    rows = []
    for number, row in table.rows:
        cells = {name: unescape(cell) for name, cell in row.items()}
        for name in (KEY, TIME, *OPTIONAL):
            cell = cells.pop(columns.get(fold(name), name), None)
            cells[name] = as_text(cell).strip() if is_given(cell) else ""
        rows.append((number, cells))
    return replace(table, rows=rows)


def _with_pictures(
    rows: list[Row], tree: Tree, images: str | Path | None, keeps_lost: bool
) -> list[Row]:
    """Attach the pictures, and drop the memes whose picture is gone or has changed."""
    if not (named := [row for row in rows if row.image]):
        return rows
    # The cell itself, since a row's `image` has been normalised and a path must not be.
    wanted = [
        (row.origin.cells[row.table.roles["image"]], picture_part(key_of(row))) for row in named
    ]
    near = {row.table.path.parent for row in named}
    folders = NamedFolders(tree, images)
    for row, picture in zip(named, find_pictures(wanted, images, near), strict=True):
        row.picture = picture or (_LOST if keeps_lost else None)
        # A page may show a picture that an earlier page showed, as the digest in its key proves.
        if picture and ((is_marked := bool(row.origin.cells[OUTSIDE])) or not key_of(row)):
            row.origin.is_outside = folders.lack(picture, is_marked)
    if lost := [row for row in named if row.picture is None]:
        way = "If they have moved, give their folder or their archive with --images."
        if len(lost) == len(named):
            raise InputError(
                f"{lost[0].place}: none of the pictures that were decided on is "
                f"{f'in {images}' if images else 'where it was'}, such as {lost[0].image}. {way}"
            )
        log.warning(
            "memes that are left out, since their picture is gone or is another one now: %d, such "
            "as %s. %s",
            *(len(lost), lost[0].image, way),
        )
    return [row for row in rows if row.picture or not row.image]


def _number_repeated_ids(rows: Sequence[Row]) -> None:
    """Add `#2` and so on to repeated ids. Each week's folder may have its own `1.jpg`."""
    taken, uses = {row.id for row in rows}, Counter[str]()
    for row in rows:
        if (name := row.id) is not None:
            uses[name] += 1
            while uses[name] > 1 and (numbered := f"{name}#{uses[name]}") in taken:
                uses[name] += 1
            if uses[name] > 1:
                row.id = numbered


def find_pictures(
    wanted: Sequence[tuple[str, str]], images: str | Path | None, near: Iterable[Path]
) -> list[Source | None]:
    """Each picture, or None. A different picture with the same name is never taken.

    Args:
        wanted: Each picture's address and the `picture_part` of its key. If that is empty, the
            content is not checked.
        images: A folder or an archive to search, under any name, for pictures that have moved.
        near: The folders to search for files of the same names, if `images` is not given.
    """
    tree = Tree(Path.cwd(), opens_archives=True)
    cells_of = cache(lambda table, column: _read_cells(Path(table), column, tree))
    found: list[Source | None] = [None] * len(wanted)
    for index in sorted(range(len(wanted)), key=lambda index: _table_order(wanted[index][0])):
        address, part = wanted[index]
        with suppress(InputError):  # Its archive or its table is gone, or damaged.
            cell = _CELL.fullmatch(address)
            source = cells_of(cell[1], cell[3]).get(address) if cell else tree.source(Path(address))
            if source and (own := _part_of(source)) and own == (part or own):
                found[index] = source
    if all(found):
        return found
    if images:
        paths = list_pictures(tree, expand(images).resolve())[0]
    else:  # Such a folder may be all of Downloads, so its archives are not opened.
        names = {PureWindowsPath(address).name for address, _ in wanted}
        folders = (each for folder in sorted(near) for each in Tree(folder).walk())
        paths = [folder / name for folder, files in folders for name in files if name in names]
    moved = {_part_of(source): source for source in map(tree.source, paths)}
    return [own or moved.get(part) for own, (_, part) in zip(found, wanted, strict=True)]


def _table_order(address: str) -> tuple[str, int]:
    """Sort key: a table's pictures are cheap to read only in row order."""
    return (cell[1], int(cell[2])) if (cell := _CELL.fullmatch(address)) else ("", 0)


def _read_cells(path: Path, column: str, tree: Tree) -> Mapping[str, Source]:
    tables = TableFiles(tree, {"image": column, "label": ""}).tables(path)
    rows = (row for table in tables for _, row in table.rows)
    cells = (cell for row in rows for cell in row.values() if isinstance(cell, PictureCell))
    return {str(cell.source): cell.source for cell in cells}


def _part_of(source: Source) -> str | None:
    try:
        return key_start(digest_bytes(read_source(source)))
    except ImageError:
        return None


def key_of(row: Row) -> str:
    return str(row.origin.cells[KEY]).lower()


def keyed_text(row: Row) -> str | None:
    """The text that its key stands for. `keyedText` in decisions.js follows the same rule."""
    is_read = row.post and row.origin.label(TEXT_SOURCE) == "ocr"
    return with_post(None if is_read else row.text, row.post)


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
    """One row for each meme. Each moderator's latest decision on it is their one vote."""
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
        by_text = {keyed_text(row): number for row, number in numbers.items()}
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
            if not is_apart and texts_agree(keyed_text(own[0]), keyed_text(meme[0])):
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
