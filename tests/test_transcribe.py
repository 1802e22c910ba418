"""OCR's texts go out as a table, are corrected, and come back as a dataset."""

import csv
import shutil
from pathlib import Path

import pytest

from memefuse.pipeline import read_dataset, transcribe

from helpers import (
    BENGALI,
    edit_row,
    lettered,
    make_dataset,
    needs_tesseract,
    write_csv,
    write_xlsx,
)

FRAGILE = ["=1+1", "@ home", "- hello", "+880", "007", "1234567890123456789"]


def cells(path="texts.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def content(dataset):
    return [(m.id, m.split, m.image.read_bytes(), m.text, m.label) for m in dataset.memes]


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
    for row, text in enumerate([*FRAGILE, 'two\nlines, "quoted"', ""]):
        edit_row(data / "train.jsonl", row, id=text or "empty", text=text, **{"=note": text})
    transcribe(given := read_dataset(data), "texts.csv")
    assert not {cell for row in cells() for cell in row} & {*FRAGILE, "=note"}
    again = read_dataset("texts.csv")
    assert content(again) == content(given)
    assert [meme.origin.label("=note") for meme in again.memes[:6]] == FRAGILE


def test_classes_and_other_columns_are_kept(tmp_path):
    data = make_dataset(tmp_path / "memes", labels=("red", "green", "blue"))
    edit_row(data / "train.jsonl", 0, source="forum", offensive="no", tags=["a", "b"])
    given = read_dataset(data, label_column="label", multiclass=True)
    transcribe(given, "texts.csv")
    again = read_dataset("texts.csv", multiclass=True)
    assert (content(again), again.classes) == (content(given), given.classes)
    assert cells()[0][6:] == ["source", "original offensive", "tags"]
    assert cells()[1][6:] == ["forum", "no", '["a", "b"]']


def test_an_archives_pictures_are_written_beside_the_table(data):
    given = read_dataset(shutil.make_archive("packed", "zip", data))
    transcribe(given, "texts.csv")
    assert content(read_dataset("texts.csv")) == content(given)
    assert len([*Path("texts-pictures").iterdir()]) == len(given.memes)


def test_a_broken_picture_keeps_its_row_and_is_named(data, cli):
    (data / "img/1.png").write_text("<html>")
    edit_row(data / "train.jsonl", 0, text=None)
    assert "no picture that can be read: 1 (train-0)" in cli("transcribe", data).err
    assert cells()[1] == ["train-0", "memes/img/1.png", "", "0", "train", ""]


def test_corrections_are_never_replaced(data, cli):
    Path("texts.csv").write_text("mine")
    assert "may hold corrections" in cli("transcribe", data).error
    assert Path("texts.csv").read_text() == "mine"
    assert "ending in .csv" in cli("transcribe", data, "--out", "texts.xlsx").error
    assert "no OCR engine" in cli("transcribe", data, "--out", "new.csv", "--ocr", "none").error
