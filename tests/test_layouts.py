"""Published datasets' layouts, filled with harmless content; and finding files in others."""

import pytest

from memefuse.pipeline import InputError, read_dataset

from helpers import save_picture, write_csv, write_jsonl, write_xlsx


def rows(folder, **flags):
    return [
        (m.id, m.split, m.image and m.image.relative_to(folder).as_posix(), m.text, m.label)
        for m in read_dataset(folder, **flags).memes
    ]


def test_harmeme(tmp_path):
    labels = {
        "train": ["not harmful"],
        "val": ["somewhat harmful", "society"],
        "test": ["very harmful", "individual"],
    }
    for split, given in labels.items():
        row = {"id": f"m_{split}", "image": f"{split}.png", "labels": given, "text": "a\nb\n"}
        write_jsonl(tmp_path / f"annotations/{split}.jsonl", [row])
        write_jsonl(tmp_path / f"annotations/target_{split}.jsonl", [row])
        save_picture(tmp_path / f"images/{split}.png")
    assert rows(tmp_path) == [
        ("m_train", "train", "images/train.png", "a\nb", 0),
        ("m_val", "val", "images/val.png", "a\nb", 1),
        ("m_test", "test", "images/test.png", "a\nb", 1),
    ]
    grades = read_dataset(tmp_path, multiclass=True).classes
    assert grades == ("not harmful", "somewhat harmful", "very harmful")
    [alone] = read_dataset(tmp_path / "annotations/val.jsonl").memes
    assert (alone.split, alone.image, alone.label) == ("val", tmp_path / "images/val.png", 1)


def test_hateful_memes(tmp_path):
    save_picture(tmp_path / "img/08291.png")
    row = {"id": "08291", "img": "img/08291.png", "text": "hello"}
    write_jsonl(tmp_path / "train.jsonl", [row | {"id": 8291, "label": 0}])
    for split in ("dev_seen", "dev_unseen"):
        write_jsonl(tmp_path / f"{split}.jsonl", [row | {"label": 1}])
    write_jsonl(tmp_path / "test_seen.jsonl", [row])
    assert rows(tmp_path) == [
        ("8291", "train", "img/08291.png", "hello", 0),
        ("08291", "dev_seen", "img/08291.png", "hello", 1),
        ("08291", "dev_unseen", "img/08291.png", "hello", 1),
        ("08291", "test_seen", "img/08291.png", "hello", None),
    ]


def test_mute(tmp_path):
    for n, (split, label) in enumerate(
        [("train", "hate"), ("valid", "not-hate"), ("test", "hate")]
    ):
        save_picture(tmp_path / f"Memes/KAM ({n}).jpg")
        sheet = [["image_name", "Captions", "Label"], [f"KAM ({n}).jpg", "শুভ সকাল all", label]]
        write_xlsx(tmp_path / f"{split}_hate.xlsx", Sheet1=sheet)
    assert rows(tmp_path) == [
        (f"KAM ({n}).jpg", split, f"Memes/KAM ({n}).jpg", "শুভ সকাল all", label)
        for n, (split, label) in enumerate([("train", 1), ("val", 0), ("test", 1)])
    ]


def test_multioff(tmp_path):
    labels = {"Training": "offensive", "Validation": "Non-offensiv", "Testing": "offensive"}
    for split, label in labels.items():
        table = [["image_name", "sentence", "label"], [f"{split}.png", "Well, hello", label]]
        write_csv(tmp_path / f"Split Dataset/{split}_meme_dataset.csv", table)
    save_picture(tmp_path / "Labelled Images/Training.png")
    save_picture(tmp_path / "Labelled Images/Validation.png")
    assert [row[1:] for row in rows(tmp_path)] == [
        ("train", "Labelled Images/Training.png", "Well, hello", 1),
        ("val", "Labelled Images/Validation.png", "Well, hello", 0),
        ("test", "Labelled Images/Testing.png", "Well, hello", 1),
    ]


def test_splits_come_from_a_column_or_from_sheets(tmp_path):
    table = [["text", "split"], ["a", "Test"], ["b", "training"], ["c", "dev"]]
    memes = read_dataset(write_csv(tmp_path / "all.csv", table)).memes
    assert [(m.text, m.split) for m in memes] == [("a", "test"), ("b", "train"), ("c", "val")]
    book = write_xlsx(tmp_path / "all.xlsx", Train=[["text"], ["a"]], Test=[["text"], ["b"]])
    assert read_dataset(book).splits == ["train", "test"]


@pytest.mark.parametrize("manifest", ["{}.csv", "{}/labels.csv"])
def test_a_split_never_borrows_another_splits_like_named_image(manifest, tmp_path):
    for split in ("train", "test"):
        write_csv(tmp_path / manifest.format(split), [["image"], ["1.jpg"], ["2.jpg"], ["3.jpg"]])
    for name in ("train/1.jpg", "train/2.jpg", "train/3.jpg", "test/1.jpg"):
        save_picture(tmp_path / name)
    expected = [f"{split}/{number}.jpg" for split in ("train", "test") for number in (1, 2, 3)]
    assert [row[2] for row in rows(tmp_path)] == expected


def test_a_split_with_only_another_splits_folder_gets_a_warning(tmp_path, caplog):
    write_csv(tmp_path / "val.csv", [["image"], ["1.jpg"]])
    save_picture(tmp_path / "train_images/1.jpg")
    assert rows(tmp_path)[0][2] == "train_images/1.jpg"
    assert "the images of the split val are taken from" in caplog.text


def test_images_in_a_folder_per_class(tmp_path):
    names = ["hate/a.png", "other/b.png", "other/c.png"]
    write_csv(tmp_path / "labels.csv", [["image"], *([name[-5:]] for name in names)])
    for name in names:
        save_picture(tmp_path / name)
    assert [row[2] for row in rows(tmp_path)] == names


@pytest.mark.parametrize("name", ["img/1.png", "/their/disk/1.png", "C:\\memes\\1.png"])
def test_folders_in_names_may_be_another_machines(name, tmp_path):
    write_csv(tmp_path / "train.csv", [["image"], [name]])
    save_picture(tmp_path / "img/1.png")
    assert rows(tmp_path)[0][2] == rows(tmp_path, images=tmp_path / "img")[0][2] == "img/1.png"


def test_the_datasets_own_folder_names_no_split(tmp_path):
    path = write_csv(tmp_path / "dev/memes.csv", [["text"], ["hello"]])
    assert read_dataset(path).splits == read_dataset(path.parent).splits == ["train"]


@pytest.mark.parametrize("name", ["img\\Café.png", "IMG/CAFÉ.PNG", "Cafe\u0301.png", "Café"])
def test_image_names_as_other_systems_write_them(name, tmp_path):
    save_picture(tmp_path / "img/Café.png")
    write_csv(tmp_path / "train.csv", [["image"], [name]])
    assert rows(tmp_path)[0][2] == "img/Café.png"


def test_two_possible_image_folders_need_a_flag(tmp_path):
    write_csv(tmp_path / "train.csv", [["image"], ["1.png"]])
    save_picture(tmp_path / "raw/1.png")
    save_picture(tmp_path / "masked/1.png", seed=1)
    with pytest.raises(InputError, match="Choose with --images"):
        read_dataset(tmp_path)
    assert rows(tmp_path, images=tmp_path / "raw")[0][2] == "raw/1.png"


def test_with_no_image_at_hand_the_text_is_used_with_a_warning(tmp_path, caplog):
    write_csv(tmp_path / "train.csv", [["image", "text"], ["1.png", "hello"]])
    assert rows(tmp_path) == [("1.png", "train", None, "hello", None)]
    assert "only the text is used" in caplog.text


def test_two_possible_manifests_are_refused(tmp_path):
    for name in ("a.csv", "b.csv"):
        write_csv(tmp_path / name, [["text"], ["hello"]])
    with pytest.raises(InputError, match=r"which manifest to read, of a\.csv, b\.csv"):
        read_dataset(tmp_path)
