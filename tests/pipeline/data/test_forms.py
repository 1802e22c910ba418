"""One dataset in every form that is supported: each must give the clean file's memes."""

import csv
import io
import json
import tempfile
import unicodedata
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from memefuse.pipeline import InputError, read_dataset
from memefuse.pipeline.data.text import normalise_text

from helpers import save_picture, write_csv, write_xlsx

HEADER = ["id", "image", "text", "label"]
TEXTS = ['Café, "open"\nlate; really', "NA", "null", "none", "2020", "007", "=1+1", ""]
ROWS = [[str(10 + n), f"img/0{n}.png", text, n % 2] for n, text in enumerate(TEXTS)]


def memes(path):
    return [(m.id, m.split, m.image, m.text, m.label) for m in read_dataset(path).memes]


def as_objects(table):
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


def delimited(table, delimiter=",", end="\n", **dialect):
    # The writer quotes only the line ends that it writes itself.
    lines = [io.StringIO() for _ in table]
    for line, row in zip(lines, table, strict=True):
        csv.writer(line, delimiter=delimiter, **dialect).writerow(row)
    return "".join(line.getvalue()[:-2] + end for line in lines)


def save(folder, suffix, table, encoding="utf-8", **dialect):
    path = Path(folder, f"m.{suffix}")
    if suffix == "xlsx":
        # openpyxl would take a text that starts with = for a formula.
        return write_xlsx(
            path, Memes=[[f" {c}" if str(c)[:1] == "=" else c for c in r] for r in table]
        )
    if suffix == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(as_objects(table)), path)
    elif suffix == "json":
        path.write_bytes(
            json.dumps(as_objects(table), indent=1, ensure_ascii=False).encode(encoding)
        )
    elif suffix == "jsonl":
        lines = (json.dumps(row, ensure_ascii=False) for row in as_objects(table))
        path.write_bytes(dialect.get("end", "\n").join(lines).encode(encoding))
    else:
        path.write_bytes(delimited(table, **dialect).encode(encoding))
    return path


@pytest.fixture
def clean(tmp_path):
    for row in ROWS:
        save_picture(tmp_path / row[1])
    expected = [(id_, "train", tmp_path / image, text or None, y) for id_, image, text, y in ROWS]
    path = save(tmp_path, "csv", [HEADER, *ROWS])
    assert memes(path) == expected
    path.unlink()
    return expected


def column(index, change):
    return [HEADER, *([*row[:index], change(row[index]), *row[index + 1 :]] for row in ROWS)]


TABLES = {
    "as it is": [HEADER, *ROWS],
    "headers in other cases": [[" ID", "Image ", "TEXT", "Label"], *ROWS],
    "labels as 1.0": column(3, float),
    "labels as text": column(3, str),
    "labels as text, 1.0": column(3, lambda y: f"{y}.0"),
    "labels as booleans": column(3, bool),
    "labels as TRUE": column(3, ["FALSE", "TRUE"].__getitem__),
    "labels as yes": column(3, [" no", "Yes "].__getitem__),
    "ids as numbers": column(0, int),
    "ids as floats": column(0, float),
    "backslashes": column(1, lambda name: name.replace("/", "\\")),
    "names in capitals": column(1, str.upper),
    "names turned to numbers": column(1, lambda name: int(name[4:-4])),
    "decomposed text": column(2, lambda text: unicodedata.normalize("NFD", text)),
    "text with CRLF": column(2, lambda text: text.replace("\n", "\r\n")),
    "an empty row": [HEADER, ROWS[0], [None] * 4, *ROWS[1:]],
    "another column": [[*HEADER, "notes"], *([*row, "seen"] for row in ROWS)],
}
SHEETS = {
    "titles": [["Our memes"], ["checked in May", ""], [], HEADER, *ROWS],
    "trailing columns": [[*row, "", ""] for row in (HEADER, *ROWS)],
    "an unnamed last column": [[*HEADER, ""], *([*row, n] for n, row in enumerate(ROWS))],
    "pandas' index": [["", *HEADER], *([n, *row] for n, row in enumerate(ROWS))],
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl", "parquet"])
@pytest.mark.parametrize("form", TABLES)
def test_each_form_of_the_cells(form, suffix, clean, tmp_path):
    save(tmp_path, suffix, TABLES[form])
    assert memes(tmp_path) == clean


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("form", SHEETS)
def test_each_form_of_the_sheet(form, suffix, clean, tmp_path):
    assert memes(save(tmp_path, suffix, SHEETS[form])) == clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_each_form_of_the_bytes(encoding, end, clean, tmp_path):
    for delimiter in ",;\t":
        path = save(tmp_path, "csv", [HEADER, *ROWS], encoding, delimiter=delimiter, end=end)
        assert memes(path) == clean
    for suffix in ("json", "jsonl"):
        assert memes(save(tmp_path, suffix, [HEADER, *ROWS], encoding, end=end)) == clean


@settings(max_examples=150)
@given(
    # A workbook can hold no control characters but these.
    texts=st.lists(
        st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"]) | st.sampled_from('\n\t",;')),
        min_size=1,
        max_size=5,
    ),
    order=st.permutations(range(3)),
    suffix=st.sampled_from(["csv", "tsv", "xlsx", "json", "jsonl", "parquet"]),
    labels=st.sampled_from([(0, 1), (0.0, 1.0), ("0", "1"), (False, True), ("No", "YES ")]),
    case=st.sampled_from([str, str.upper, " {} ".format]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t"),
            "end": st.sampled_from(["\n", "\r\n", "\r"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
)
def test_any_manifest_in_any_form_reads_back(texts, order, suffix, labels, case, encoding, dialect):
    rows = [[f"0{n}", text, labels[n % 2]] for n, text in enumerate(texts)]
    table = [[row[i] for i in order] for row in ([*map(case, ["id", "text", "label"])], *rows)]
    with tempfile.TemporaryDirectory() as folder:
        found = memes(save(folder, suffix, table, encoding, **dialect))
    assert found == [
        (f"0{n}", "train", None, normalise_text(t), n % 2) for n, t in enumerate(texts)
    ]


def test_json_of_other_shapes(clean, tmp_path):
    objects, path = as_objects([HEADER, *ROWS]), tmp_path / "m.json"
    path.write_text("\r".join(map(json.dumps, objects)))
    assert memes(path) == clean
    path.write_text(json.dumps({"version": 2, "tags": ["a"], "data": objects}))
    assert memes(path) == clean
    path.write_text(json.dumps({"train": objects[:5], "test": objects[5:], "tags": [{"id": 1}]}))
    assert [meme[1] for meme in memes(path)] == ["train"] * 5 + ["test"] * 3


def test_other_json_files_and_copies_are_not_taken_for_manifests(clean, tmp_path):
    (tmp_path / "dataset-metadata.json").write_text('{"title": "x", "licenses": [{"id": 1}]}')
    (tmp_path / "train_stats.json").write_text('{"mean": 0.5}')
    (tmp_path / "classes.json").write_text('["a", "b"]')
    write_csv(tmp_path / "costs.csv", [["day", "euros"], [1, 2]])
    for suffix in ("parquet", "csv"):
        save(tmp_path, suffix, [HEADER, *ROWS])
        assert memes(tmp_path) == clean


def test_a_hub_datasets_parts_and_class_names(clean, tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["hateful", "not_hateful"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    objects = [
        row | {"label": 1 - row["label"], "image": {"bytes": None, "path": row["image"]}}
        for row in as_objects([HEADER, *ROWS])
    ]
    (tmp_path / "data").mkdir()
    parts = [tmp_path / f"data/train-0000{n}-of-00002.parquet" for n in range(2)]
    for path, rows in zip(parts, (objects[:3], objects[3:]), strict=True):
        parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=metadata), path)
    assert memes(tmp_path) == clean
    parts[1].unlink()
    with pytest.raises(InputError, match="is one of 2 parts, and 1 are there"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("id,text\n1.23457E+18,hi\n", "line 2: 'id' has been rounded"),
        ("id,text\n1,?? ???? ???\n", "line 2: words are rows of question marks"),
    ],
)
def test_what_a_spreadsheet_has_lost_is_told(content, warning, tmp_path, caplog):
    (tmp_path / "m.csv").write_text(content)
    read_dataset(tmp_path / "m.csv")
    assert warning in caplog.text


def test_a_split_of_withheld_labels_is_unlabelled(tmp_path):
    table = [["text", "label", "split"], ["a", 0, "train"], ["b", 1, "train"], ["c", -1, "test"]]
    assert [meme[-1] for meme in memes(save(tmp_path, "csv", table))] == [0, 1, None]
    with pytest.raises(InputError, match="is the label '-1' hateful"):
        read_dataset(save(tmp_path, "csv", [*table, ["d", -1, "train"]]))
