"""One manifest, as people really save it; its labels; and what is wrong with a bad one."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.pipeline import InputError, read_dataset
from memefuse.pipeline.data.tables import SUFFIXES
from memefuse.pipeline.data.text import normalise_text

from helpers import write_csv, write_jsonl, write_xlsx


def rows(path, **flags):
    return [(meme.id, meme.text, meme.label) for meme in read_dataset(path, **flags).memes]


def labelled(folder, labels):
    return write_csv(folder / "m.csv", [["text", "label"], *(["hi", label] for label in labels)])


def test_stray_quotes_in_a_tsv_swallow_no_row(tmp_path):
    (tmp_path / "m.tsv").write_text('label\ttext\n1\t"so I said\n0\tmorning\n1\tagain"\n')
    assert [text for _, text, _ in rows(tmp_path / "m.tsv")] == ['"so I said', "morning", 'again"']


def test_a_meme_that_reads_like_a_header_is_a_meme(tmp_path):
    path = write_csv(tmp_path / "m.csv", [["text", "category"], ["meme", "offensive"]])
    assert rows(path) == [("train-1", "meme", None)]


def test_a_workbook_gives_numbers_as_they_were_typed(tmp_path):
    sheet = [["My memes"], [], ["id", "text", "label"], [8291, 2020, True], [2, "hi", 0.0]]
    assert rows(write_xlsx(tmp_path / "m.xlsx", Memes=sheet)) == [
        ("8291", "2020", 1),
        ("2", "hi", 0),
    ]


@given(st.lists(st.text(), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_csv_and_jsonl(texts, delimiter):
    table = [["id", "text", "label"], *([str(n), text, 1] for n, text in enumerate(texts))]
    expected = [(str(n), normalise_text(text), 1) for n, text in enumerate(texts)]
    with tempfile.TemporaryDirectory() as folder:
        assert rows(write_csv(Path(folder, "m.csv"), table, delimiter=delimiter)) == expected
        objects = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
        assert rows(write_jsonl(Path(folder, "m.jsonl"), objects)) == expected


@given(st.binary(max_size=60), st.sampled_from(SUFFIXES), st.booleans())
def test_any_bytes_give_memes_or_an_input_error(data, suffix, with_header):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        path = Path(folder, f"m{suffix}")
        path.write_bytes(b"image,text,label\n" * with_header + data)
        assert read_dataset(path).memes


@given(st.text())
def test_normalising_twice_changes_nothing(text):
    assert normalise_text(normalise_text(text)) == normalise_text(text)


@pytest.mark.parametrize(
    ("one", "other"),
    [("ক\u09cb", "ক\u09c7\u09be"), ("\u09df", "\u09af\u09bc"), ("\u09ce", "\u09a4\u09cd\u200d")],
)
def test_bengali_typed_two_ways_is_one_text(one, other):
    assert normalise_text(one) == normalise_text(other)


def test_bengali_joiners_are_kept():
    assert normalise_text("র\u200d্যাব") == "র\u200d্যাব"


def test_empty_text_is_not_absent_text(tmp_path):
    path = write_jsonl(tmp_path / "m.jsonl", [{"id": 1, "text": ""}, {"id": 2, "text": None}])
    assert [text for _, text, _ in rows(path)] == ["", None]


@pytest.mark.parametrize(
    ("hateful", "benign"),
    [
        ("1", "0"),
        ("1.0", "0.0"),
        ("1.000e+00", "0.000e+00"),
        ("TRUE", "false"),
        ("Hate.", "\uff4e\uff4f"),
        ("yes", "No"),
        ("hate", "not-hate"),
        (" Hateful", "Non_Hateful "),
        ("offensive", "not offensive"),
        ("harmful", "nonharmful"),
    ],
)
def test_the_usual_labels_are_known(hateful, benign, tmp_path):
    assert [row[2] for row in rows(labelled(tmp_path, [hateful, benign, ""]))] == [1, 0, None]


@pytest.mark.parametrize("labels", [["apple", "pear"], ["1", "2"], ["-1", "1"], ["hate", "pear"]])
def test_other_labels_are_asked_about(labels, tmp_path):
    path = labelled(tmp_path, labels)
    with pytest.raises(InputError, match=r"m\.csv, line [23]: is the label .* --hateful"):
        read_dataset(path)
    for hateful in labels:
        found = [row[2] for row in rows(path, hateful=[hateful])]
        assert found == [int(label == hateful) for label in labels]


def test_a_slip_among_two_classes_does_not_make_a_third(tmp_path):
    with pytest.raises(InputError, match="line 4: is the label 'hte' hateful"):
        read_dataset(labelled(tmp_path, ["hate", "not hate", "hte"]))


@pytest.mark.parametrize("hateful", [[], ["1"]])
def test_na_beside_two_classes_is_no_label(hateful, tmp_path, caplog):
    path = labelled(tmp_path, ["1", "NA", "0", "nan"])
    assert [row[2] for row in rows(path, hateful=hateful)] == [1, None, 0, None]
    assert "line 3: 'na' is read as no label" in caplog.text
    assert "na" in read_dataset(path, multiclass=True).classes


def test_hateful_says_what_it_leaves_as_not_hateful(tmp_path, caplog):
    path = labelled(tmp_path, ["hate", "rude", "normal", "NA", "1"])
    assert [row[2] for row in rows(path, hateful=["hate,rude"])] == [1, 1, 0, None, 0]
    assert "leaves these as not hateful: 'normal', '1'" in caplog.text
    path = labelled(tmp_path, ["person", "group", "NA"])
    assert [row[2] for row in rows(path, hateful=["person,group"])] == [1, 1, 0]


def test_several_classes_are_kept_or_merged(tmp_path):
    path = labelled(tmp_path, ["10", "2", "0"])
    assert read_dataset(path).classes == ("0", "2", "10")
    assert [row[2] for row in rows(path)] == [2, 1, 0]
    assert [row[2] for row in rows(path, hateful=["2,10"])] == [1, 1, 0]
    with pytest.raises(InputError, match="--hateful names '3', which no meme has"):
        read_dataset(path, hateful=["3"])


def test_flags_name_the_columns(tmp_path):
    table = [["key", "text", "words", "verdict", "part"], ["k", "no", "yes", "1", "dev"]]
    flags = {"id": "key", "text": "Words", "label": "verdict", "split": "part"}
    path = write_csv(tmp_path / "m.csv", table)
    [meme] = read_dataset(path, **{f"{role}_column": name for role, name in flags.items()}).memes
    assert (meme.id, meme.text, meme.label, meme.split) == ("k", "yes", 1, "val")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.jsonl", b'{"text": "a"}\n{"text": \n', "m.jsonl, line 2: not valid JSON"),
        ("m.jsonl", b'["a"]\n', "line 1: not a JSON object"),
        ("m.jsonl", b'{"text": ["a", "b"]}\n', "line 1: 'text' holds several values"),
        ("m.jsonl", b'{"text": "a", "label": [1, 0]}', "line 1: 'label' holds several values"),
        ("m.jsonl", b"[" * 100_000, "line 1: not valid JSON"),
        ("m.csv", b"", "holds no memes"),
        ("m.csv", b"text,label\n", "holds no memes"),
        ("m.csv", b'text,label\nok,1\n"open,0\n', "line 3: cannot read the row"),
        ("m.csv", b"text,label\nwell, hello,1\n", "line 2: 3 cells under a header of 2"),
        ("m.csv", b"a,b\n1,2\n", "no image or text column among a, b"),
        ("m.csv", b"text,label,hate\na,1,0\n", "line 1: the label could be in any of label, hate"),
        ("m.csv", b"id,text\n1,a\n1,b\n", "line 3: the id '1' already stands for another meme"),
        ("m.csv", "text\nআজ\n".encode() + b"\xff\n", "line 3: not valid text"),
        ("m.csv", b"image\n1.png\n", "none of the images, such as 1.png"),
        ("m.xlsx", b"<html>", "not a readable workbook"),
        ("m.json", b'[{"text": "a"},\n7]', "m.json, item 2: not a JSON object"),
        ("m.json", b'[{"text": "a"},\n{"text"', "m.json, line 2: not valid JSON"),
        ("m.json", b'{"a": 1}', "holds no array of memes"),
        ("m.parquet", b"PAR1", "not readable Parquet"),
        ("m.docx", b"text", "not a manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest_gets_one_message(name, content, message, tmp_path, cli):
    (tmp_path / name).write_bytes(content)
    assert message in cli("inspect", name).error


def test_a_training_split_of_one_class_is_pointed_to(tmp_path, cli):
    error = cli("train", labelled(tmp_path, ["hate", "hate"])).error
    assert "m.csv, line 2: no usable training meme has the class 'not hateful'" in error
    assert "--hateful" in error
