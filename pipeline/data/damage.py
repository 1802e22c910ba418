"""Detecting what spreadsheets and dead links do to a dataset, and repairing it where possible."""

import html
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median_low

from memefuse.pipeline.data.dataset import Meme
from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.data.pictures import has_picture_suffix
from memefuse.pipeline.data.table import PictureCell, Table, as_text, is_given
from memefuse.pipeline.data.text import fold

log = logging.getLogger(__name__)

EXACT_DIGITS = 15  # The significant digits that a spreadsheet keeps.
LOST_SHARE = 0.05
FEWEST_USES = 10
TIMES_USUAL = 5  # A dataset may well pair every picture with several texts.
_WHOLE = re.compile(r"\s*(\d+)[.,]0\s*")
_SCIENTIFIC = re.compile(r"(?:^|/)\s*\d(?:[.,]\d+)?E\+\d\d\s*(?:\.[a-z]{3,4})?$", re.IGNORECASE)
_LONG_NUMBER = re.compile(r"(?:^|/)([1-9]\d{15,29})(?:\.\w{1,4})?$", re.ASCII)
_LOST_LETTERS = re.compile(r"\?{2,} \?{2,} \?{2,}")
_TOTAL = re.compile(r"((grand |sub ?)?totals?( hateful| memes)?|sum|count|average|mean) ?:?")
_FIGURE = re.compile(r"[\d.,% ]*")
_ENTITY = re.compile(r"&#?\w{2,8};")
_ERROR = re.compile(r"#(NAME\?|N/A|(REF|VALUE|DIV/0|NUM|NULL|ERROR|SPILL|CALC)!)|Err:5\d\d")

ROUNDED = (
    "has been rounded as a number by a spreadsheet, and has lost digits. "
    "Take the column from the original again, and store it as text"
)
CAUSES = {
    "rounded name": "{column} " + ROUNDED,
    "spreadsheet error": "{column} is {value}: a spreadsheet took the cell for a formula, as it "
    "does one that starts with =, + or -. Take it from the original again, and store it as text",
    "garbled text": "{column} is garbled: its UTF-8 was opened as Windows-1252 or the like, and "
    "saved again. Import the original as UTF-8, or mend it with ftfy",
    "lost letters": "words are rows of question marks. If they were Bengali, they were "
    "lost in saving. Save the original as CSV UTF-8, or as xlsx",
    "HTML entities": "{column} has HTML entities such as &amp;, which models would read as words. "
    "Replace them with their characters, as Python's html.unescape does",
    "shifted row": "the row has lost or gained a cell, so its label is not under {column}, and "
    "the meme is unlabelled. Move its cells back under their headers",
}

Problems = dict[int, dict[str, str]]  # By line, each kind of damage with its cause.


def repair_table(table: Table, columns: Mapping[str, str]) -> tuple[Table, Problems]:
    """The repaired table, and its remaining problems. Warns once per kind of problem and column."""
    while len(table.rows) > 1 and _ends_in_total(table, columns):
        log.warning("%s adds up the rows above, and is no meme", table.place(table.rows[-1][0]))
        table = replace(table, rows=table.rows[:-1])
    problems: Problems = defaultdict(dict)
    changes: dict[int, dict[str, str]] = defaultdict(dict)
    for role, column in columns.items():
        cells = {line: row[column] for line, row in table.rows if row.get(column)}
        texts = {line: value for line, value in cells.items() if isinstance(value, str)}
        shifted = _find_shifted(table, column) if role == "label" and not table.is_own else []
        found = [("shifted row", shifted), *_find_problems(role, cells, texts, len(table.rows))]
        for kind, lines in found:
            for line in lines:
                problems[line][kind] = CAUSES[kind].format(
                    column=repr(column), value=cells.get(line)
                )
                # Such a cell is not a real name or class.
                if kind in ("spreadsheet error", "shifted row") and role != "text":
                    changes[line][column] = ""
            if lines:
                place, cause = table.place(lines[0]), problems[lines[0]][kind]
                log.warning("%s: %s. Such rows: %d.", place, cause, len(lines))
        if shifted and (split := columns.get("split")):  # Its own has moved too.
            usual = Counter(str(row.get(split)) for _, row in table.rows).most_common(1)[0][0]
            for line in shifted:
                changes[line][split] = usual
        is_name = role in ("id", "image") and len(texts) == len(cells)
        if is_name and all(map(_WHOLE.fullmatch, texts.values())):  # Every 8291 is now 8291.0.
            for line, text in texts.items():
                changes[line][column] = _WHOLE.sub(r"\1", text)
    if changes:
        table = replace(table, rows=[(n, row | changes.get(n, {})) for n, row in table.rows])
    return table, dict(problems)


def _ends_in_total(table: Table, columns: Mapping[str, str]) -> bool:
    """Whether the last row has a figure for a label, and for a name a word such as Total."""
    last = {role: table.rows[-1][1].get(column) for role, column in columns.items()}
    cells = defaultdict(str, {r: fold(as_text(x)) for r, x in last.items() if is_given(x)})
    if type(last.get("image")) is PictureCell or not _FIGURE.fullmatch(cells["label"]):
        return False
    if names := [name for name in (cells["id"], cells["image"]) if name]:
        return bool(_TOTAL.fullmatch(names[0])) and not has_picture_suffix(names[-1])
    if cells["text"] and not _TOTAL.fullmatch(cells["text"]):
        return False
    if cells["text"] and cells["label"] and {"id", "image"} & columns.keys():
        return True
    # A meme may say "total", or have no words. Then its label is one that others have too.
    others = (fold(as_text(row.get(columns["label"]))) for _, row in table.rows[:-1])
    return cells["label"] not in ("", "0", "1") and cells["label"] not in others


def rounding_hint(name: str) -> str | None:
    """A hint for an error message, if an unmatched name could be a rounded number."""
    number = _LONG_NUMBER.search(name)
    # Many real ids are exact as floats too, so that alone proves nothing.
    is_float = number and int(float(number[1])) == int(number[1])
    if _SCIENTIFIC.search(name) or is_float or _is_cut_number(name):
        return f"It seems that {name} {ROUNDED}."
    return None


def _find_problems(
    role: str, cells: Mapping[int, object], texts: Mapping[int, str], rows: int
) -> Iterator[tuple[str, list[int]]]:
    errors = [line for line, text in texts.items() if text[0] in "#E" and _ERROR.fullmatch(text)]
    # Among labels, #N/A is one more way to write that there is none.
    yield "spreadsheet error", [n for n in errors if (role, texts[n]) != ("label", "#N/A")]
    if role in ("id", "image"):
        yield "rounded name", _find_rounded(cells)
    if role in ("text", "image"):
        yield "garbled text", _find_garbled(texts)
    if role == "text":
        yield "HTML entities", [n for n, text in texts.items() if "&" in text and _is_escaped(text)]
        lost = [
            line for line, text in texts.items() if "?? " in text and _LOST_LETTERS.search(text)
        ]
        yield "lost letters", lost if len(lost) > LOST_SHARE * rows else []


def _is_escaped(text: str) -> bool:
    return any(len(html.unescape(entity)) == 1 for entity in _ENTITY.findall(text))


def _find_rounded(cells: Mapping[int, object]) -> list[int]:
    names = {line: as_text(value) for line, value in cells.items()}
    long = [line for line, name in names.items() if len(name) > 15 and _LONG_NUMBER.search(name)]
    # By chance, a real id may end in zeros. A spreadsheet does it to the whole column.
    are_cut = len(long) > 1 and all(_is_cut_number(names[line]) for line in long)
    rounded = [line for line in long if are_cut or isinstance(cells[line], float)]
    return sorted(
        rounded + [n for n, name in names.items() if "+" in name and _SCIENTIFIC.search(name)]
    )


def _is_cut_number(name: str) -> bool:
    """Whether it is a long number with no more digits than a spreadsheet keeps."""
    if not (number := _LONG_NUMBER.search(name)):
        return False
    as_float = int(float(f"{int(number[1]):.{EXACT_DIGITS}g}"))
    return len(number[1].rstrip("0")) <= EXACT_DIGITS or int(number[1]) == as_float


def _find_garbled(texts: Mapping[int, str]) -> list[int]:
    if not (others := [line for line, text in texts.items() if not text.isascii()]):
        return []
    from ftfy.badness import is_bad

    return [line for line in others if is_bad(texts[line][:2000])]


def _find_shifted(table: Table, label: str) -> list[int]:
    """The lines of the rows that lost or gained a cell, so that their label is elsewhere.

    Their cells fit their neighbours' columns, and not their own. A row with gaps proves nothing by
    that alone, since the last columns may be optional.
    """
    at = table.header.index(label)
    later = [_cells(table, name) for name in table.header[at:]]
    sides = {cell: meaning(fold_label(cell)) for cell in set(later[0]) if cell}
    has_both = {0, 1} <= {*sides.values()}
    strays = {cell for cell in sides if has_both and sides[cell] is None and not _is_number(cell)}
    if not (shifts := _find_suspects(later, strays)):
        return []
    grid = _Grid([*(_cells(table, name) for name in table.header[:at]), *later], at, {*shifts})
    return [
        table.rows[row][0]
        for row, own in shifts.items()
        if any(grid.has_moved(row, by) for by in own)
        or (later[0][row] in strays and grid.has_lost_its_label(row))
    ]


def _find_suspects(later: list[list[str]], strays: set[str]) -> dict[int, Sequence[int]]:
    """The rows that are odd from their label on, each with how far left it may have moved."""
    are_filled = [2 * sum(map(bool, cells)) > len(cells) for cells in later]
    shifts: dict[int, Sequence[int]] = {}
    for row, cells in enumerate(zip(*later, strict=True)):
        if cells[0] in strays or [*map(bool, cells)] != are_filled:
            gaps = sum(usual and not cell for usual, cell in zip(are_filled, cells, strict=True))
            shifts[row] = range(1, gaps + 1) or ((-1, 1) if cells[0] in strays else (-1,))
    return shifts


class _Grid:
    """A table's columns, and the values that each has in the rows that are not suspect."""

    def __init__(self, columns: list[list[str]], label: int, suspects: set[int]) -> None:
        self.columns, self.label = columns, label
        self.every = [Counter(cells) for cells in columns]
        self.sound = [
            Counter(cell for row, cell in enumerate(cells) if cell and row not in suspects)
            for cells in columns
        ]
        self.is_numeric = [all(map(_is_number, values)) for values in self.sound]

    def has_moved(self, row: int, by: int) -> bool:
        """Whether a label stands `by` columns to the left, and some cell is out of its place."""
        return self._count(row, self.label - by, self.label) > 0 and any(
            self._belongs(row, column, column + by) or self._displaces(row, column, by)
            for column in range(self.label + 1)
            if self._is_foreign(row, column)
        )

    def has_lost_its_label(self, row: int) -> bool:
        """Whether the next column's value stands in the label's place, and not in its own."""
        after = self.label + 1
        return self._belongs(row, self.label, after) and not self._count(row, after, after)

    def _belongs(self, row: int, column: int, other: int) -> bool:
        """Whether a cell's value is far more common in another column than in its own."""
        return self._count(row, column, other) >= 2 * self.every[column][self.columns[column][row]]

    def _displaces(self, row: int, column: int, by: int) -> bool:
        """Whether a value that no other row has stands where its neighbour belongs."""
        is_unique = self.every[column][self.columns[column][row]] == 1
        is_moved = self._count(row, column - by, column) > 1
        # Two columns may share their values, as two annotators' do.
        return is_unique and is_moved and not self._count(row, column - by, column - by)

    def _count(self, row: int, column: int, within: int) -> int:
        """How many sound rows have the row's cell of `column` in the column `within`."""
        is_inside = min(column, within) >= 0 and max(column, within) < len(self.columns)
        return self.sound[within][self.columns[column][row]] if is_inside else 0

    def _is_foreign(self, row: int, column: int) -> bool:
        cell = self.columns[column][row]
        if not cell or cell in self.sound[column] or (self.is_numeric[column] and _is_number(cell)):
            return False
        return column != self.label or meaning(fold_label(cell)) is None


def _cells(table: Table, name: str) -> list[str]:
    given = (row.get(name) for _, row in table.rows)
    return [x if type(x) is str else as_text(x) if is_given(x) else "" for x in given]


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-").replace(".", "", 1).isdecimal()


def find_placeholders(memes: Sequence[Meme], digests: Sequence[object]) -> list[list[Meme]]:
    """The memes of each picture used far more than the rest. Non-`str` digests are skipped."""
    if max(Counter(digests).values(), default=0) < FEWEST_USES:
        return []
    pictures: dict[str, list[Meme]] = defaultdict(list)
    for meme, digest in zip(memes, digests, strict=True):
        if isinstance(digest, str):
            pictures[digest].append(meme)
    # Count distinct texts, since true copies of a popular meme repeat its text too.
    uses = {key: len({meme.text or meme.id for meme in own}) for key, own in pictures.items()}
    usual = median_low(uses.values()) if len(uses) > 1 else 1
    return [pictures[key] for key in uses if uses[key] >= max(FEWEST_USES, TIMES_USUAL * usual)]


def warn_of_placeholders(memes: Sequence[Meme], digests: Sequence[object]) -> list[str]:
    """Log a warning if there are any. Returns it for a report, in words that name no picture."""
    if not (found := find_placeholders(memes, digests)):
        return []
    more = f" `memefuse inspect` lists {len(found) - 1} more such pictures." * (len(found) > 1)
    log.warning("%s.%s", describe_placeholder(max(found, key=len)), more)
    return [
        'Memes whose picture may be a placeholder, such as "image removed", since so many have '
        f"it: {sum(map(len, found))} of {len(memes)}. `memefuse inspect` lists them."
    ]


def summarise_damage(memes: Sequence[Meme]) -> list[str]:
    """The warnings of `repair_table` as one for a report, which names no file or cell."""
    kinds = Counter(kind for meme in memes if meme.origin for kind in meme.origin.problems or ())
    if not kinds:
        return []
    counts = ", ".join(f"{kind} ({count})" for kind, count in kinds.items())
    return [f"Some memes' rows are damaged: {counts}. `memefuse inspect` lists them."]


def describe_placeholder(memes: Sequence[Meme]) -> str:
    labels = len({meme.label for meme in memes} - {None})
    return (
        f"{len(memes)} memes{f' with {labels} labels' if labels > 1 else ''} have the same picture "
        f'as {memes[0].image}. It may be a placeholder, such as "image removed", that was '
        "downloaded for dead links. If so, fetch their pictures again, or remove their rows"
    )
