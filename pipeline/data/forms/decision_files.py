"""Reading the review page's decision files as one dataset. Their pictures lie elsewhere."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from memefuse.pipeline.data.columns import has_column, has_meme_columns
from memefuse.pipeline.data.decision_pictures import find_pictures
from memefuse.pipeline.data.decisions import (
    KEY,
    TIME,
    is_decision_file,
    picture_part,
    unescape,
)
from memefuse.pipeline.data.labels import meaning
from memefuse.pipeline.data.layout import find_candidates
from memefuse.pipeline.data.rows import Row, read_rows
from memefuse.pipeline.data.table import Table
from memefuse.pipeline.data.table_files import TableFiles
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)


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
    files = TableFiles(Tree(path), {})
    names = (name for name in files.tree.entries(path) if not name.startswith((".", "~$")))
    if not (found := [path / name for name in names if is_decision_file(path / name)]):
        return None
    if other := next((p for p in find_candidates(files) if _has_labels(p, files)), None):
        log.warning(
            "%s has labels, so the decisions in %s are not read. To read them, give them as DATA.",
            *(other, listing(each.name for each in found)),
        )
        return None
    log.info("%s: the memes are those of %s", path, listing(each.name for each in found))
    return DecisionFiles(tuple(sorted(found, key=lambda each: each.stat().st_mtime_ns)))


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
    saved: DecisionFiles, chosen: Mapping[str, str], has_classes: bool, images: str | Path | None
) -> tuple[list[Row], TableFiles]:
    """A row for each meme, with its latest decision and its picture."""
    files = TableFiles(Tree(saved.place if saved.place.is_dir() else saved.place.parent), chosen)
    every: list[Row] = []
    for path in saved.paths:
        files.record(path, table := files.tables(path)[0])
        every += read_rows(_unescaped(table), "train", chosen)
    _warn_of_other_files(saved.paths)
    _warn_of_corrections(every)
    rows, changed = _latest(every, lambda row: _key(row) or (row.image, row.text))
    # One page may have had a meme's text from OCR, and another the same text from a table.
    rows, more = _latest(rows, lambda row: (picture_part(_key(row)) or row.image, row.text))
    if len(saved.paths) > 1 or len(rows) < len(every):
        log.info(
            "%s: %d decisions on %d memes. Changed by a later decision: %d.",
            *(saved, len(every), len(rows), changed + more),
        )
    if has_classes and not (rows := [row for row in rows if row.label is not None]):
        raise InputError(f"{saved}: no meme has a label. Decide on some, and save the file again.")
    rows = _with_pictures(rows, images)
    _number_repeated_ids(rows)
    return rows, files


def _warn_of_other_files(paths: Sequence[Path]) -> None:
    """A browser names a second download `decisions (1).csv`, which is easy to miss."""
    beside = (each for folder in {p.parent for p in paths} for each in folder.glob("decisions*"))
    if others := sorted(p.name for p in beside if p not in paths and is_decision_file(p)):
        log.warning("not read: %s. To add them, give them all, as decisions*.csv", listing(others))


def _warn_of_corrections(rows: Iterable[Row]) -> None:
    """A label that was changed in a spreadsheet keeps its time, and so ties with other files."""
    first: dict[Hashable, Row] = {}
    pairs = ((first.setdefault((_key(row), row.origin.label(TIME)), row), row) for row in rows)
    if ties := [(a, b) for a, b in pairs if _key(a) and _decision(a) != _decision(b)]:
        log.warning(
            "decisions that have one time and two labels: %d, such as %s and %s. The latter "
            "counts, so name a file that you corrected last.",
            *(len(ties), *(row.place for row in ties[0])),
        )


def _has_labels(path: Path, files: TableFiles) -> bool:
    with suppress(InputError):
        headers = [table.header for table in files.tables(path)]
        return any(has_meme_columns(each, {}) and has_column(each, "label") for each in headers)
    return False


def _unescaped(table: Table) -> Table:
    """Undo the escaping that protects cells from a spreadsheet."""
    rows = [(n, {name: unescape(cell) for name, cell in row.items()}) for n, row in table.rows]
    return replace(table, rows=rows)


def _key(row: Row) -> str:
    return (row.origin.label(KEY) or "").lower()


def _latest(rows: Iterable[Row], meme_of: Callable[[Row], Hashable]) -> tuple[list[Row], int]:
    """Each meme's latest row, and the number of memes whose decisions disagree."""
    memes: dict[Hashable, list[Row]] = {}
    for row in rows:
        memes.setdefault(meme_of(row), []).append(row)
    disputed = [own for own in memes.values() if len({*map(_decision, own)}) > 1]
    for own in disputed:
        own.sort(key=_time)
    return [own[-1] for own in memes.values()], len(disputed)


def _decision(row: Row) -> object:
    """A label for comparison: `1` and `hateful` are equal, but two grades of harm are not."""
    is_plain = row.label in ("0", "1", "hateful", "not hateful")
    return meaning(row.label or "") if is_plain else row.label


def _time(row: Row) -> datetime:
    cell = row.origin.label(TIME) or ""
    try:
        time = datetime.fromisoformat(cell)
    except ValueError:
        raise InputError(
            f"{row.place}: this meme was decided twice, and {TIME} {cell!r} does not tell which "
            "came later. Write it as 2026-01-31T09:30:00Z, or delete one of the rows."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _with_pictures(rows: list[Row], images: str | Path | None) -> list[Row]:
    """Attach the pictures, and drop the memes whose picture is gone or has changed."""
    if not (named := [row for row in rows if row.image]):
        return rows
    # The cell itself, since a row's `image` has been normalised and a path must not be.
    wanted = [
        (row.origin.cells[row.origin.table.roles["image"]], picture_part(_key(row)))
        for row in named
    ]
    near = {row.origin.table.path.parent for row in named}
    for row, picture in zip(named, find_pictures(wanted, images, near), strict=True):
        row.picture = picture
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
