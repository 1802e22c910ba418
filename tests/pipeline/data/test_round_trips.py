"""Labels survive each form that memefuse writes and reads again."""

import csv
import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from memefuse.cache import digest_bytes
from memefuse.pipeline import read_dataset
from memefuse.pipeline.data.decisions import COLUMNS, meme_key
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.data.writer import write_manifest

from helpers import write_csv, write_jsonl, write_xlsx
from packing import pack_loose, png

SCHEMES = [
    ([0, 1], {}),
    ([0, 1], {"hateful": ["0"]}),
    ([False, True], {"hateful": ["false"]}),
    ([1, 2], {"hateful": ["1"]}),
    ([0, 1, 2, 3], {}),
    ([0, 1, 2, 3], {"hateful": ["1,2,3"]}),
    ([0, 1, 2, 3], {"hateful": ["0,3"]}),
    (["not hate", "hate"], {}),
    (["keep", "remove"], {"hateful": ["remove"]}),
    (["not harmful", "somewhat harmful", "very harmful"], {"multiclass": True}),
    (["=sum", 'it\'s "odd"', "নীল", "0.5"], {}),
]


@st.composite
def datasets(draw):
    """A table's rows, the flags that read it, and its label column."""
    values, flags = draw(st.sampled_from(SCHEMES))
    column = draw(st.sampled_from(["label", "Label", "hate", "joy"]))
    more = draw(st.lists(st.lists(st.sampled_from(values), max_size=3), max_size=5))
    votes = [[value] for value in values] + more
    is_voted = draw(st.booleans())
    rows = [
        {"id": n, "image": f"{n % 2}.png", "text": f"meme {n}", column: vote}
        | ({"annotator": who} if is_voted else {})
        | ({"label": 1 - n % 2} if column == "joy" else {})
        for n, own in enumerate(votes)
        for who, vote in enumerate((own if is_voted else own[:1]) or [None])
    ]
    return rows, flags | ({"label_column": column} if column == "joy" else {}), column


def read(folder, rows, flags):
    pack_loose(folder, {f"{n}.png": png(n) for n in range(2)})
    return read_dataset(write_jsonl(Path(folder, "m.jsonl"), rows), **flags)


def labels(dataset):
    return dataset.classes, [(meme.id, meme.label, meme.votes) for meme in dataset.memes]


@settings(max_examples=120)
@given(datasets(), st.sampled_from(["csv", "xlsx", "jsonl"]))
def test_a_transcript_reads_back_with_the_same_flags_or_with_none(given, suffix):
    rows, flags, column = given
    with tempfile.TemporaryDirectory() as folder:
        dataset = read(folder, rows, flags)
        for name in ("once", "twice"):
            write_manifest(dataset, ["given"] * len(dataset.memes), out := Path(folder, "t.csv"))
            with out.open(encoding="utf-8-sig", newline="") as file:
                table = [*csv.reader(file)]
            records = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
            saved = Path(folder, f"{name}.{suffix}")
            if suffix == "xlsx":
                write_xlsx(saved, Sheet=table)
            else:
                write_csv(saved, table) if suffix == "csv" else write_jsonl(saved, records)
            expected = labels(dataset)
            assert labels(read_dataset(saved, multiclass="multiclass" in flags)) == expected
            dataset = read_dataset(saved, **flags)
            assert labels(dataset) == expected
            if name == "once":
                check_whole(records, rows, column)


def check_whole(records, rows, column):
    """Each label that was given is in the table, under its own header or as the original."""
    names = [f"original {column}", column, "label"]
    kept = next(name for name in names if name in records[0])
    for record in records:
        own = [row[column] for row in rows if str(row["id"]) == record["id"]]
        cell = record[kept]
        found = json.loads(cell) if cell.startswith("[") else [cell] * bool(cell)
        assert [fold_label(str(y)) for y in found] == [
            fold_label(str(y)) for y in own if y is not None
        ]


@given(datasets())
def test_decisions_on_a_datasets_memes_read_back(given):
    rows, flags, _ = given
    with tempfile.TemporaryDirectory() as folder:
        dataset = read(folder, rows, flags)
        pack_loose(folder, {"classnames.txt": "hateful\nnot hateful"})
        names = dataset.classes if len(dataset.classes) > 2 else (0, 1)
        decided = [meme for meme in dataset.memes if meme.label is not None]
        table = [COLUMNS]
        for meme in decided:
            key = meme_key(digest_bytes(meme.image.read_bytes()), meme.text)
            time = "2026-01-31T09:30:00Z"
            table.append([meme.id, meme.image, meme.text, names[meme.label], "given", time, key])
        path = write_csv(Path(folder, "decisions.csv"), table)
        again = read_dataset(path, multiclass="multiclass" in flags)
        assert [meme.label for meme in again.memes] == [meme.label for meme in decided]
