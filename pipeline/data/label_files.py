"""Reading labels from a separate file, as competitions often publish them for the test split."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from memefuse.pipeline.data.columns import find_column
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.data.media.source import InMemory
from memefuse.pipeline.data.table import Table, as_text
from memefuse.pipeline.data.tables import read_headerless, read_tables
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.errors import InputError

Names = Sequence[str | None]  # Each meme's id, or each one's image.


def match_labels(
    path: Path,
    data: bytes,
    ways: Sequence[Names],
    lacking: Sequence[str],
    chosen: Mapping[str, str],
) -> list[str | None]:
    """Each meme's folded label, joined on whichever of `ways` (ids or image names) fits best.

    In a file with no header, a name is followed by the label, or by the columns that the split's
    manifest is `lacking`.
    """
    table, label = _read(path, data, ways, lacking, chosen)
    keys = [column for column in table.header if column != label]
    tries = [_join(table, key, label, names) for key in keys for names in ways]
    best = max(tries, key=lambda found: sum(map(bool, found)), default=[])
    if not any(best):
        raise InputError("it gives no label to any meme's id or image.")
    if clash := next((each for each in best if len(each) > 1), None):
        raise InputError(f"{table.place(max(clash.values()))} gives a meme a second label.")
    return [next(iter(each), None) for each in best]


def _read(
    path: Path,
    data: bytes,
    ways: Sequence[Names],
    lacking: Sequence[str],
    chosen: Mapping[str, str],
) -> tuple[Table, str]:
    """The file's table, and its column of labels."""
    bare = read_headerless(path, data)
    known = {_loose_name(name) for names in ways for name in names}
    if not bare or _loose_name(bare.rows[0][1]["0"]) not in known:
        table = read_tables(path, InMemory(data, str(path)), chosen)[0]
        if label := find_column(table.header, "label", chosen, table.place()):
            return table, label
    label = find_column(lacking, "label", chosen, str(path))
    if bare and label and len(bare.header) == len(lacking) + 1:
        return bare, bare.header[1 + lacking.index(label)]
    if bare and len(bare.header) == 2:
        return bare, "1"
    raise InputError("it needs a column of ids or images, and a header that names the label's.")


def _join(table: Table, key: str, label: str, names: Names) -> list[dict[str, int]]:
    """For each meme, the labels that the file gives it, with their line numbers."""
    # 7 matches 07, unless they are the names of two different memes.
    spell = _loose_name if len(set(map(_loose_name, names))) == len(set(names)) else _exact_name
    given: dict[str, dict[str, int]] = {}
    for line, row in table.rows:
        if (name := spell(row.get(key))) and (value := _exact_name(row.get(label))):
            given.setdefault(name, {}).setdefault(fold_label(value), line)
    return [given.get(spell(name), {}) for name in names]


def _exact_name(value: object) -> str:
    return "" if value is None else normalise_text(as_text(value)).replace("\\", "/")


def _loose_name(value: object) -> str:
    number = re.fullmatch(r"0*(\d+)(\.0)?", name := _exact_name(value))
    return number[1] if number else name.casefold()
