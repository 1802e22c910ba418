"""Label Studio's exports."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.pipeline import InputError, read_dataset

from helpers import write_csv
from packing import content, files_of, pack_loose, pack_zip


def answer(*choices, question="verdict", **more):
    result = {"from_name": question, "type": "choices", "value": {"choices": choices}}
    return {"completed_by": 1, "result": [result], **more}


def export(folder, *annotations):
    tasks = [
        {
            "id": n,
            "data": {"text": f"meme {n}"},
            "annotations": own,
            "predictions": [answer("hate")],
        }
        for n, own in enumerate(annotations, 1)
    ]
    return pack_loose(folder, {"export.json": tasks})


def test_only_kept_annotations_are_votes(tmp_path):
    yes, skipped = answer("hate"), answer("hate", was_cancelled=True)
    no, nor = (answer("not hate", completed_by=who) for who in (2, 3))
    memes = read_dataset(
        export(tmp_path, [yes, no, nor], [no, skipped], [skipped], [], [yes, no])
    ).memes
    assert [(meme.id, meme.label, meme.votes) for meme in memes] == [
        ("1", 0, (1, 0, 0)),
        ("2", 0, ()),
        ("3", None, ()),
        ("4", None, ()),
        ("5", None, (1, 0)),
    ]


def test_two_questions_need_a_choice_and_two_choices_are_not_votes(tmp_path):
    both = {"result": [*answer("yes")["result"], *answer("cat", "dog", question="topic")["result"]]}
    with pytest.raises(InputError, match=r"any of verdict, topic\. Choose with --label-column"):
        read_dataset(export(tmp_path, [both]))
    [meme] = read_dataset(tmp_path, label_column="verdict").memes
    assert (meme.label, meme.origin.label("topic")) == (1, "cat + dog")


def test_its_csv_has_a_row_for_each_annotator(tmp_path):
    header = ["annotation_id", "annotator", "id", "lead_time", "ocr", "verdict"]
    votes = [(1, "hate"), (2, "not hate"), (1, "hate"), (1, "not hate"), (2, "")]
    rows = [
        [n, n, id_, 1.5, f"/data/upload/1/5f2a9c10-{id_}.png", v]
        for n, (id_, v) in enumerate(votes)
    ]
    write_csv(pack_loose(tmp_path, {"1.png": b"1", "2.png": b"2"}) / "m.csv", [header, *rows])
    assert content(tmp_path) == [(b"1", None, 1), (b"2", None, 0)]


def picture_at(folder, address, files):
    pack_loose(folder, {name: name for name in files})
    write_csv(Path(folder, "m.csv"), [["image", "choice"], [address, "hate"]])
    return content(folder)[0][0].decode()


@pytest.mark.parametrize(
    ("address", "files"),
    [
        ("/data/upload/3/5f2a9c10-my_meme_1.png", ["img/my meme (1).png", "img/my meme (2).png"]),
        ("/data/upload/3/5f2a9c10-a.png", ["upload/3/5f2a9c10-a.png", "a.png"]),
        ("http://localhost:8080/data/upload/3/5f2a9c10-a.png", ["a.png"]),
        ("/data/local-files/?d=home/img/a+b.png", ["img/a+b.png", "img/a b.png", "old/a+b.png"]),
        ("/data/local-files/?d=img/100%.png", ["img/100%.png"]),
        ("/data/local-files/?d=img/a%20b.png", ["deep/img/a b.png"]),
    ],
)
def test_an_address_finds_its_file_loose_or_zipped(address, files, tmp_path):
    assert picture_at(tmp_path / "in", address, files) == files[0]
    assert content(pack_zip("m.zip", files_of(tmp_path / "in")))[0][0].decode() == files[0]


@pytest.mark.parametrize(
    ("address", "files"),
    [
        ("/data/upload/3/5f2a9c10-a_b.png", ["a b.png", "a_b.png"]),
        ("/data/upload/3/5f2a9c10-a.png", ["one/a.png", "two/a.png"]),
        ("/data/local-files/?d=a%20b.png", ["a b.png", "a%20b.png"]),
    ],
)
def test_an_address_that_fits_two_files_is_an_error(address, files, tmp_path):
    with pytest.raises(InputError, match=re.escape(f"could be any of {files[0]}, {files[1]}")):
        picture_at(tmp_path, address, files)


@given(st.text("aZ1_+%&?#()আি", min_size=1, max_size=8), st.sampled_from([str, quote]))
def test_any_local_name_is_found_raw_or_encoded(stem, spell):
    with tempfile.TemporaryDirectory() as folder:
        name = f"img/{stem}.png"
        assert picture_at(folder, f"/data/local-files/?d={spell(name)}", [name]) == name


KEYS = st.sampled_from(["result", "value", "choices", "from_name", "text", "was_cancelled"])
SHAPES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["hate", "not hate"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(SHAPES, st.integers(0, 2))
def test_annotations_of_any_shape_give_a_meme_or_a_message(shape, depth):
    shape = [shape, [{"result": shape}], [{"result": [{"from_name": "a", "value": shape}]}]][depth]
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        assert [meme.text for meme in read_dataset(export(folder, shape)).memes] == ["meme 1"]


def test_a_label_that_was_imported_is_nobodys_answer(tmp_path):
    answers = [[answer("not hate", question="label")], []]
    tasks = [
        {"id": n, "data": {"text": "hi", "label": "hate"}, "annotations": a}
        for n, a in enumerate(answers)
    ]
    assert [y for _, _, y in content(pack_loose(tmp_path / "a", {"m.json": tasks}))] == [0, None]

    header = ["annotation_id", "annotator", "id", "text", "label", "source", "verdict"]
    rows = [[n, n, 1, "hi", "not hate", "web", v] for n, v in enumerate(["hate", "hate", "no"], 1)]
    assert content(write_csv(Path("m.csv"), [header, *rows])) == [(None, "hi", 1)]
    with pytest.raises(InputError, match="any of label, verdict"):
        read_dataset(write_csv(Path("m.csv"), [header, *rows[:2]]))
    unanswered = [["annotation_id", "annotator", "text", "source"], ["", "", "hi", "web"]]
    assert content(write_csv(Path("m.csv"), unanswered)) == [(None, "hi", None)]


def test_no_meme_gets_anothers_picture(tmp_path):
    path = pack_loose(tmp_path, {"hate/0.png": b"1"}) / "m.csv"
    write_csv(path, zip(["image", *(f"/data/local-files/?d={f}/0.png" for f in ("hate", "fine"))]))
    assert [meme.image.exists() for meme in read_dataset(path).memes] == [True, False]
    write_csv(path, zip(["image", *(f"/data/upload/1/{digit * 8}-0.png" for digit in "ab")]))
    with pytest.raises(InputError, match=r"0\.png could be the image of any of"):
        read_dataset(path)


def test_a_repeated_annotation_or_task_is_one_vote(tmp_path):
    people = [{"id": n, "email": f"{n}@example.org"} for n in (1, 1, 2)]
    said = zip(people, ["hate", "hate", "not hate"], strict=True)
    own = [answer(word, completed_by=who, id=n) for n, (who, word) in enumerate(said)]
    task = {"id": 1, "data": {"text": "hi"}, "annotations": own}
    [meme] = read_dataset(pack_loose(tmp_path, {"m.json": [task, task]})).memes
    assert (meme.label, meme.votes) == (None, (1, 0))


@pytest.mark.parametrize(
    "address",
    [
        "upload/1/5f2a9c10-a_b.png",
        "/storage-data/uploaded/?filepath=upload/1/5f2a9c10-a_b.png",
        "https://example.org/storage-data/uploaded/?filepath=upload%2F1%2F5f2a9c10-a_b.png",
        "https://example.org/tools/studio/data/upload/1/5f2a9c10-a_b.png",
        "/studio/data/local-files/?d=img/a%20b.png",
    ],
)
def test_the_addresses_of_other_versions_and_servers(address, tmp_path):
    assert picture_at(tmp_path, address, ["img/a b.png", "img/c.png"]) == "img/a b.png"


def test_a_plain_path_may_look_like_an_address(tmp_path):
    files = ["upload/2/a.png", "upload/1/a.png"]
    assert picture_at(tmp_path, files[0], files) == files[0]
