"""Tables that say different things about the same memes are read as one."""

import pytest

from memefuse.pipeline import InputError, inspect, read_dataset

from helpers import write_csv, write_jsonl, write_xlsx
from packing import MEMES, TEXTS, content, files_of, pack_loose, pack_parquet, pack_zip

NAMES = [f"meme ({n}).png" for n in range(4)]
WORDS = [["file_name", "text"], *zip(NAMES, TEXTS, strict=True)]
LABELS = [["picture_file", "label"], *[(name, n % 2) for n, name in enumerate(NAMES)][::-1]]


def save(path, table):
    rows = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
    writers = {
        ".csv": lambda: write_csv(path, table),
        ".xlsx": lambda: write_xlsx(path, Sheet=table),
        ".jsonl": lambda: write_jsonl(path, rows),
        ".json": lambda: pack_loose(path.parent, {path.name: rows}),
        ".parquet": lambda: pack_parquet(path, rows),
    }
    writers[path.suffix]()


@pytest.fixture
def folder(tmp_path):
    files = {f"img/{name}": meme[0] for name, meme in zip(NAMES, MEMES, strict=True)}
    return pack_loose(tmp_path / "memes", files)


@pytest.mark.parametrize("texts", ["a.csv", "z.jsonl", "train.csv", "z.json"])
@pytest.mark.parametrize("labels", ["m.csv", "m.xlsx", "labels.json", "m.parquet"])
def test_texts_and_labels_in_any_two_formats(texts, labels, folder, caplog):
    save(folder / texts, WORDS)
    save(folder / labels, LABELS)
    assert sorted(content(folder)) == sorted(MEMES)
    assert sorted(content(pack_zip("m.zip", files_of(folder)))) == sorted(MEMES)
    assert set(read_dataset(folder).manifests) == {texts, labels}
    assert "WARNING" not in caplog.text


def test_grades_after_their_numbers_and_the_other_tables_columns(folder):
    grades = ["0(non-offensive)", "1(slightly)", "0(non-offensive)", "2(moderately)"]
    rows = [[name, "1(happiness)", grade] for name, grade in zip(NAMES, grades, strict=True)]
    save(folder / "E_text.csv", WORDS)
    save(folder / "label_E.csv", [["file_name", "mood", "how offensive"], *rows])
    for data in (folder, folder / "E_text.csv"):
        assert content(data, label_column="how offensive") == MEMES
    assert read_dataset(folder, label_column="how offensive").memes[0].origin.label("mood")
    with pytest.raises(InputError, match=r"'1\(happiness\)' hateful"):
        read_dataset(folder, label_column="mood")


def test_the_fuller_table_lists_the_memes(folder):
    save(folder / "a.csv", [["image", "words"], *WORDS[1:3]])
    save(folder / "b.csv", LABELS)
    found = content(folder, text_column="words")
    assert found[::-1] == [*MEMES[:2], *((picture, None, y) for picture, _, y in MEMES[2:])]


def test_pictures_decide_where_each_table_counts_its_own_rows(folder):
    for name, table in (("a.csv", WORDS), ("b.csv", LABELS)):
        save(folder / name, [[n or "id", *row] for n, row in enumerate(table)])
    assert content(folder) == MEMES


def test_votes_and_splits_are_joined_too(folder):
    votes = [[name[:-4], who, n % 2] for n, name in enumerate(NAMES) for who in "ab"]
    save(folder / "memes.csv", WORDS)
    save(folder / "votes.csv", [["meme_id", "rater", "label"], *votes])
    save(
        folder / "parts.csv", [["image", "split"], *zip(NAMES, ["train", "test"] * 2, strict=True)]
    )
    found = [(meme.split, meme.votes) for meme in read_dataset(folder).memes]
    assert found == [("train", (0, 0)), ("test", (1, 1))] * 2


def test_labels_for_the_test_split_alone(folder, caplog):
    save(folder / "train_captions.csv", WORDS[:3])
    save(folder / "test_captions.csv", [WORDS[0], *WORDS[3:]])
    save(folder / "gold_labels_for_test.csv", LABELS[:3])
    assert [label for _, _, label in content(folder)] == [None, None, 0, 1]
    assert "train_captions.csv has no labels" in caplog.text
    assert [p["problem"] for p in inspect(read_dataset(folder))["problems"]] == ["no label"] * 2


@pytest.mark.parametrize("name", ["sample_submission.csv", "predicted_labels.csv", "model_b.csv"])
def test_a_models_answers_are_no_labels(name, folder):
    save(folder / "train.csv", [LABELS[0], *LABELS[3:]])
    save(folder / "test.csv", [WORDS[0], *WORDS[3:]])
    save(folder / name, LABELS[:3])
    assert [label for _, _, label in content(folder)] == [1, 0, None, None]


def test_a_name_that_two_splits_use_is_not_joined(tmp_path, caplog):
    for split in ("train", "test"):
        save(tmp_path / f"{split}.csv", [["id", "text"], [1, split]])
    save(tmp_path / "labels.csv", [["id", "label"], [1, 1]])
    assert [label for _, _, label in content(tmp_path)] == [None, None]
    assert "labels.csv, line 2 fits another split's meme too" in caplog.text


def test_folders_tell_like_named_pictures_apart(tmp_path):
    for split in ("train", "test"):
        save(tmp_path / f"{split}.csv", [["image", "text"], [f"{split}/1.png", split]])
    save(tmp_path / "labels.csv", [["image", "label"], ["data/train/1.png", 1]])
    assert [label for _, _, label in content(tmp_path)] == [1, None]


def test_a_file_of_labels_may_have_its_key_under_any_header(tmp_path):
    save(tmp_path / "test.csv", [["id", "text"], [0, "a"], [1, "b"]])
    save(tmp_path / "test_labels.csv", [["Unnamed: 0", "ref", "label"], [0, 1, 1], [1, 0, 0]])
    assert [label for _, _, label in content(tmp_path)] == [0, 1]


def test_other_memes_are_not_joined(folder):
    save(folder / "a.csv", WORDS)
    save(folder / "b.csv", [["image", "label"], ["other.png", 1]])
    with pytest.raises(InputError, match="cannot tell which manifest"):
        read_dataset(folder)
    save(folder / "b.csv", [["image", "text", "verdict"], [NAMES[0], "another meme", 1]])
    with pytest.raises(InputError, match="no labels in a column 'verdict'"):
        read_dataset(folder / "a.csv", label_column="verdict")


def test_a_workbooks_sheets_are_joined(folder, caplog):
    assert content(write_xlsx(folder / "m.xlsx", Words=WORDS, Verdicts=LABELS)) == MEMES
    assert "several sheets" not in caplog.text
    assert content(write_xlsx(folder / "m.xlsx", New=WORDS, Old=WORDS))
    assert "several sheets, and only 'New' is read" in caplog.text


def test_a_list_of_classes_does_not_stand_in_the_way(folder, caplog):
    save(folder / "train.csv", [LABELS[0], *LABELS[3:]])
    save(folder / "test.csv", [WORDS[0], *WORDS[3:]])
    save(folder / "test_annotations.csv", LABELS[:3])
    pack_loose(folder, {"labels.txt": "not hateful\nhateful"})
    assert [label for _, _, label in content(folder)] == [1, 0, 0, 1]
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(
    ("split", "name", "header", "cells"),
    [
        ("train", "clip.csv", ["label", "proba"], [1, 0.9]),
        ("train", "clip.csv", ["hateful"], [0.9]),
        ("train", "_annotations.csv", ["class", "xmin"], ["face", 3]),
        ("train", "blip_captions.csv", ["caption"], ["a cat on a sofa"]),
        ("test", "model_b.csv", ["label"], [1]),
        ("test", "clip_labels.csv", ["label"], [1]),
    ],
)
def test_what_a_model_says_of_the_pictures_is_not_joined(split, name, header, cells, folder):
    save(folder / f"{split}.csv", [row[:1] for row in WORDS])
    save(folder / name, [["image", *header], *([each, *cells] for each in NAMES)])
    assert content(folder) == [(picture, None, None) for picture, _, _ in MEMES]


def test_a_table_that_labels_the_training_memes_labels_the_others_too(folder):
    save(folder / "train.csv", WORDS[:3])
    save(folder / "test.csv", [WORDS[0], *WORDS[3:]])
    save(folder / "verdicts.csv", LABELS)
    assert content(folder) == MEMES


def test_ids_that_count_other_things_are_not_joined(tmp_path, caplog):
    save(tmp_path / "train.csv", [["id", "text"], [1, "a"], [2, "b"]])
    save(tmp_path / "users.csv", [["id", "town", "class"], [1, "Ely", 1], [2, "Rye", 0]])
    assert [label for _, _, label in content(tmp_path)] == [None, None]
    assert "users.csv is not joined, since its ids may count other things" in caplog.text
    assert [label for _, _, label in content(tmp_path, id_column="id")] == [1, 0]


def test_ocr_results_and_an_object_from_name_to_label(folder):
    save(folder / "ocr_results.csv", WORDS)
    save(folder / "labels.csv", LABELS)
    assert content(folder) == MEMES
    (folder / "labels.csv").unlink()
    assert content(pack_loose(folder, {"labels.json": dict(LABELS[1:])})) == MEMES
