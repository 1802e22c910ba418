"""OCR's texts go out as a table, are corrected, and come back as a dataset."""

import csv
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from memefuse.pipeline import read_dataset, transcribe

from helpers import (
    BENGALI,
    edit_row,
    lettered,
    make_dataset,
    needs_tesseract,
    save_picture,
    write_csv,
    write_xlsx,
)

FRAGILE = [
    "=1+1",
    "@ home",
    "- hello",
    "+880",
    "007",
    "1234567890123456789",
    "9/11",
    "3.10",
    "TRUE",
]


def cells(path="texts.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def content(dataset):
    return [(m.id, m.split, m.image.read_bytes(), m.text, m.label) for m in dataset.memes]


@pytest.mark.weights
@pytest.mark.parametrize("saved", ["fixed.csv", "fixed.xlsx"])
def test_a_corrected_text_is_used_and_nothing_else_is_computed_again(
    saved, data, features, cli, recipe
):
    lettered({(20, 20): "fresh bread"}, outlined=False).save(data / "img/bread.png")
    edit_row(data / "train.jsonl", 0, img="img/bread.png", text=None)
    assert features().code == 0
    assert cli("transcribe", data, "--json").json["read_by_ocr"] == 1
    rows = cells()
    assert rows[1] == ["train-0", "memes/img/bread.png", "fresh bread", "0", "train", "ocr"]
    rows[1][2] = BENGALI[0]
    write_csv(Path(saved), rows) if "csv" in saved else write_xlsx(Path(saved), texts=rows)
    assert read_dataset(saved).memes[0].text == BENGALI[0]
    stages = cli("features", saved, "--recipe", recipe, "--json").json["stages"]
    assert {name: stage["computed"] for name, stage in stages.items()} == {"image": 0, "text": 1}


@pytest.mark.weights
@needs_tesseract
def test_a_folder_of_english_and_bengali_pictures_needs_no_flag(cli):
    Path("inbox").mkdir()
    for name, text in (("a", "fresh bread"), ("b", BENGALI[1])):
        lettered({(30, 20): text}, outlined=False).save(f"inbox/{name}.png")
    assert cli("transcribe", "inbox", "--out", "inbox/texts.csv").code == 0
    assert Path("inbox/texts.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    moved = read_dataset(shutil.move("inbox", "moved"))
    assert [(m.image.is_file(), m.text, m.label) for m in moved.memes] == [
        (True, "fresh bread", None),
        (True, BENGALI[1], None),
    ]


def test_cells_stay_text_in_a_spreadsheet_and_come_back_unchanged(data):
    for row, text in enumerate([*FRAGILE, 'two\nlines, "quoted"']):
        edit_row(data / "train.jsonl", row, id=text, text=text, **{"=note": text})
    transcribe(given := read_dataset(data), "texts.csv")
    assert not {cell for row in cells() for cell in row} & {*FRAGILE, "=note"}
    again = read_dataset("texts.csv")
    assert content(again) == content(given)
    assert [meme.origin.label("=note") for meme in again.memes[: len(FRAGILE)]] == FRAGILE


def test_classes_and_other_columns_are_kept(tmp_path):
    data = make_dataset(tmp_path / "memes", labels=("red", "green", "blue"))
    more = {"source": "forum", "offensive": "no", "original offensive": "x", "tags": ["a", "b"]}
    edit_row(data / "train.jsonl", 0, **more)
    given = read_dataset(data, label_column="label", multiclass=True)
    transcribe(given, "texts.csv")
    again = read_dataset("texts.csv", multiclass=True)
    assert (content(again), again.classes) == (content(given), given.classes)
    assert cells()[0][6:] == ["source", "offensive", "original offensive", "tags"]
    assert cells()[1][6:] == ["forum", "no", "x", '["a", "b"]']


def test_merged_labels_keep_their_names_and_votes_stay_votes(tmp_path):
    data = make_dataset(tmp_path / "memes", labels=("red", "green", "blue"))
    transcribe(read_dataset(data, hateful=["red", "blue"]), "texts.csv")
    assert [row[3::3] for row in cells()[:3]] == [
        ["label", "original label"],
        ["1", "red"],
        ["0", "green"],
    ]
    votes = {"tie": "01", "most": "011", "one": "0"}
    rows = [[text, label, f"r{n}"] for text, own in votes.items() for n, label in enumerate(own)]
    given = read_dataset(write_csv(Path("votes.csv"), [["text", "label", "annotator"], *rows]))
    transcribe(given, "voted.csv")
    again = read_dataset("voted.csv").memes
    assert [(m.label, m.votes) for m in again] == [(None, (0, 1)), (1, (0, 1, 1)), (0, ())]


@pytest.mark.parametrize("name", [" 1.png", "a\\b.png", "a\u200b.png", os.fsdecode(b"\xe9.png")])
def test_a_picture_whose_name_a_table_cannot_hold_is_copied(name, data):
    given = read_dataset(data)
    odd = replace(given.memes[0], image=save_picture(data / "img" / name, seed=99))
    transcribe(given := given.with_memes([odd, *given.memes[1:]]), "texts.csv")
    assert content(read_dataset("texts.csv")) == content(given)


def test_an_archives_pictures_are_written_beside_the_table(data):
    given = read_dataset(shutil.make_archive("packed", "zip", data))
    transcribe(given, "texts.csv")
    assert content(read_dataset("texts.csv")) == content(given)
    assert len([*Path("texts-pictures").iterdir()]) == len(given.memes)


@pytest.mark.weights
def test_a_broken_picture_keeps_its_row_and_is_named(data, cli):
    (data / "img/1.png").write_text("<html>")
    edit_row(data / "train.jsonl", 0, text=None)
    assert "words could not be read: 1 (train-0)" in cli("transcribe", data).err
    assert cells()[1] == ["train-0", "memes/img/1.png", "", "0", "train", ""]
    assert read_dataset("texts.csv").memes[0].text is None  # So OCR reads it once it is mended.


def test_corrections_are_never_replaced(data, cli):
    Path("texts.csv").write_text("mine")
    assert "may hold corrections" in cli("transcribe", data).error
    assert Path("texts.csv").read_text() == "mine"
    assert "one more manifest" in cli("transcribe", data, "--out", data / "test_2.csv").error
    assert "ending in .csv" in cli("transcribe", data, "--out", "texts.xlsx").error
    assert "no OCR engine" in cli("transcribe", data, "--out", "new.csv", "--ocr", "none").error
