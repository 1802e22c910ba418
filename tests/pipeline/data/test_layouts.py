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


@pytest.fixture
def mami(tmp_path):
    kinds = ["misogynous", "shaming", "stereotype", "objectification", "violence"]
    files = {
        "TRAINING/training.csv": [
            ["file_name", *kinds, "Text Transcription"],
            ["1.jpg", 0, 0, 0, 0, 0, 'a "nice" day, too'],
            ["2.jpg", 1, 1, 0, 0, 0, "hello"],
        ],
        "test/Test.csv": [["file_name", "Text Transcription"], ["3.jpg", "x"], ["4.jpg", "y"]],
        "test_labels.txt": [["4.jpg", 1, 0, 1, 0, 0], ["3.jpg", 0, 1, 0, 0, 0]],
    }
    for number, folder in enumerate(["TRAINING", "TRAINING", "test", "test"], 1):
        save_picture(tmp_path / f"{folder}/{number}.jpg")
    for name, table in files.items():
        text = "".join("\t".join(map(str, row)) + "\n" for row in table)
        (tmp_path / name).write_text(text, "utf-8-sig")
    return tmp_path


def test_mami(mami):
    assert rows(mami) == [
        ("1.jpg", "train", "TRAINING/1.jpg", 'a "nice" day, too', 0),
        ("2.jpg", "train", "TRAINING/2.jpg", "hello", 1),
        ("3.jpg", "test", "test/3.jpg", "x", 0),
        ("4.jpg", "test", "test/4.jpg", "y", 1),
    ]
    assert [row[-1] for row in rows(mami, label_column="shaming")] == [0, 1, 1, 0]
    assert "test_labels.txt" in read_dataset(mami).manifests


@pytest.mark.parametrize(
    ("content", "expected", "told"),
    [
        ("image,misogynous\n4.jpg,1\n3.jpg,0\n", [0, 1], None),
        ("9.jpg,1\n3.JPG,0\n4.jpg,1.0\n", [0, 1], None),
        ("4.jpg hate\n", [None, 1], "labels 1 of the 2 memes"),
        ("file_name,misogynous\n9.jpg,1\n", [None, None], "no label to any meme"),
        ("4.jpg,1\n4.jpg,0\n", [None, None], "line 2 gives a meme a second label"),
        ("4.jpg,1,0\n", [None, None], "a header that names the label's"),
        ("They are withheld.", [None, None], "are not taken from"),
    ],
)
def test_other_files_of_labels(content, expected, told, mami, caplog):
    (mami / "test_labels.txt").unlink()
    (mami / "test_labels.csv").write_text(content)
    assert [row[-1] for row in rows(mami)[2:]] == expected
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [told in warning for warning in warnings] == [True] * bool(told)


@pytest.mark.parametrize("withheld", ["", -1])
def test_a_file_of_labels_fills_a_split_of_a_table_and_keeps_like_ids_apart(withheld, tmp_path):
    table = [["id", "text", "label", "split"], [1, "a", 0, "train"]]
    write_csv(tmp_path / "all.csv", table + [[n, "", withheld, "test"] for n in ("07", "7")])
    (tmp_path / "test_labels.txt").write_text("07 1")
    assert [row[-2:] for row in rows(tmp_path)] == [("a", 0), ("", 1), ("", None)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test_predicted_labels.csv", "id,label\n2,1\n"),
        ("test_results.csv", "id,text,label\n2,b,1\n"),
        ("val_predictions.json", '[{"text": "b", "label": 1}]'),
        ("val/ocr.json", '[{"text": "b"}]'),
        ("val_log.json", "{broken"),
        ("test_labels.json", '{"2": 1}'),
    ],
)
@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_a_side_file_gives_no_labels_and_no_split(name, content, suffix, tmp_path):
    write_jsonl(tmp_path / f"train.{suffix}", [{"id": 1, "text": "a", "label": 1}] * 2)
    write_jsonl(tmp_path / f"test.{suffix}", [{"id": 2, "text": "b"}] * 2)
    expected = rows(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    assert rows(tmp_path) == expected


def test_pridemm(tmp_path):
    table = [
        ["name", "hate", "target", "stance", "humour", "split", "text"],
        ["img_1.png", 0, "NA", 0, 1, "train", "none"],
        ["img_2.png", 1, 2, 2, 0, "val", "hello"],
        ["img_3.png", 1, 0, 1, 0, "test", "NA"],
    ]
    write_csv(tmp_path / "PrideMM.csv", table)
    for row in table[1:]:
        save_picture(tmp_path / "Images" / row[0])
    assert rows(tmp_path) == [(r[0], r[5], f"Images/{r[0]}", r[6], r[1]) for r in table[1:]]
    targets = read_dataset(tmp_path, label_column="target", multiclass=True)
    assert [targets.classes[meme.label] for meme in targets.memes] == ["na", "2", "0"]


def test_memotion(tmp_path):
    grades = ["not_offensive", "slight", "very_offensive", "hateful_offensive"]
    table = [["", "image_name", "text_ocr", "text_corrected", "humour", "offensive"]]
    for n, grade in enumerate(grades):
        table.append([n, f"image_{n}.JPG", "he11o", "hello" * bool(n), "funny", grade])
        save_picture(tmp_path / f"images/image_{n}.JPG")
    write_csv(tmp_path / "labels.csv", table)
    assert [row[1:] for row in rows(tmp_path)] == [
        ("train", f"images/image_{n}.JPG", "hello" if n else None, int(n > 0)) for n in range(4)
    ]


@pytest.mark.parametrize(
    "layout",
    [
        "{split}/{label}",
        "{label}/{split}",
        "images/{split}_set/{label}/2024",
        "{split}_{label}",
        "forum {y}/{label}/{split}",
    ],
)
def test_a_folder_per_class(layout, tmp_path):
    expected = set()
    for split in ("train", "test"):
        for y, label in enumerate(["Not_Hateful", "hateful"]):
            name = layout.format(split=split, label=label, y=y) + "/1.png"
            save_picture(tmp_path / name)
            expected.add((name, split, name, None, y))
    (tmp_path / "meta.json").write_text('[{"name": "hateful"}]')
    assert set(rows(tmp_path)) == expected


def test_class_folders_need_two_classes_and_guess_no_label(tmp_path):
    save_picture(tmp_path / "keep/1.png")
    assert rows(tmp_path) == [("keep/1.png", "train", "keep/1.png", None, None)]
    save_picture(tmp_path / "remove/1.png")
    save_picture(tmp_path / "test/1.png")
    with pytest.raises(InputError, match="is the label 'keep' hateful"):
        read_dataset(tmp_path)
    found = [(row[1], row[-1]) for row in rows(tmp_path, hateful=["remove"])]
    assert found == [("train", 0), ("train", 1), ("test", None)]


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


@pytest.mark.parametrize(
    "name",
    ["no_label", "_unlabeled", "Unlabelled images", "unsorted/hate-watch", "to_label", "unknown"],
)
def test_a_folder_of_unlabelled_pictures(name, tmp_path):
    for folder in ("hateful", "benign", name):
        save_picture(tmp_path / folder / "1.png")
    for flags in ({}, {"hateful": ["hateful"]}):
        found = {row[0]: row[-1] for row in rows(tmp_path, **flags)}
        assert found == {"hateful/1.png": 1, "benign/1.png": 0, f"{name}/1.png": None}


def test_a_third_folder_that_may_be_a_class_is_asked_about(tmp_path):
    for folder in ("hateful", "benign", "misc"):
        save_picture(tmp_path / folder / "1.png")
    with pytest.raises(InputError, match=r"'misc' hateful.* write 'unlabelled' for no label"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "kept",
    ["hate/@eaDir/1.png", "hate/.@__thumb", "#recycle/hate", "$RECYCLE.BIN", "hate/Thumbnails"],
)
def test_thumbnails_and_deleted_files_are_no_memes(kept, tmp_path):
    for folder in ("benign", "hate/@someone", kept):
        save_picture(tmp_path / folder / "1.png")
    assert [row[0] for row in rows(tmp_path)] == ["benign/1.png", "hate/@someone/1.png"]


def test_thumbnails_without_originals_are_memes(tmp_path):
    for name in ("cat.png", "thumbs/cat_150x150.png", "thumbs/video.png"):
        save_picture(tmp_path / "hate" / name)
    assert [row[0] for row in rows(tmp_path)] == ["hate/cat.png", "hate/thumbs/video.png"]


def test_a_name_is_found_with_any_kind_of_space(tmp_path):
    save_picture(tmp_path / "shot 9.30\u202fam.png")
    write_csv(tmp_path / "m.csv", [["image"], ["shot\xa09.30 am.png"]])
    assert read_dataset(tmp_path).memes[0].image.is_file()
