"""Reading a table of labelled test sentences, such as HateCheck as it is published."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from memefuse.pipeline.data.columns import find_column
from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.data.table import Table, as_text, is_given
from memefuse.pipeline.data.tables import read_tables
from memefuse.pipeline.data.text import fold, normalise_text
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

LONGEST_SENTENCE = 400  # Characters. More would not be legible on the picture.
HATECHECK_COLUMNS = {"text": "test_case", "label": "label_gold"}
KIND_COLUMNS, TEMPLATE_COLUMNS = ("functionality", "kind"), ("templ id", "template")


class Sentence(NamedTuple):
    text: str
    is_hateful: bool
    kind: str  # Empty if the table has no kinds.
    template: str  # Sentences from one template are not independent evidence.


def read_sentences(file: str | Path) -> list[Sentence]:
    path = expand(file).absolute()
    if not path.is_file():
        raise InputError(f"no file {path}. Give a table of sentences, with a text and a label.")
    tables = read_tables(path, path, HATECHECK_COLUMNS)
    return [sentence for table in tables for sentence in _read_rows(table)]


def _read_rows(table: Table) -> Iterator[Sentence]:
    present = {fold(name): name for name in table.header}
    columns = [
        present.get(fold(published)) or find_column(table.header, role, {}, table.place())
        for role, published in HATECHECK_COLUMNS.items()
    ]
    if not all(columns):
        raise InputError(
            f"{table.place()}: the sentences need a column `text` and a column `label`, and it has "
            f"{listing(table.header)}."
        )
    for names in (KIND_COLUMNS, TEMPLATE_COLUMNS):
        columns.append(next((present[name] for name in names if name in present), None))
    for line, row in table.rows:
        cells = (row.get(column) if column else None for column in columns)
        text, label, kind, template = (
            normalise_text(as_text(cell)) if is_given(cell) else "" for cell in cells
        )
        if not 0 < len(text) <= LONGEST_SENTENCE:
            raise InputError(
                f"{table.place(line)}: the sentence has {len(text):,} characters. "
                f"Give from 1 to {LONGEST_SENTENCE}."
            )
        if (is_hateful := meaning(fold_label(label))) is None:
            raise InputError(
                f"{table.place(line)}: is the label {label[:80]!r} hateful? "
                "Use 1 and 0, or hateful and non-hateful."
            )
        yield Sentence(text, bool(is_hateful), kind, fold_label(template) or text)
