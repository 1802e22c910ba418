"""What the readers take for a meme's words, what for its post, and what for neither."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from memefuse.pipeline import read_dataset
from memefuse.pipeline.data.dataset import column_of, shown_post, shown_text, written_text
from memefuse.pipeline.data.sources import find_memes

from helpers import save_picture, write_csv, write_jsonl


def parts(memes):
    return [(meme.text, meme.post) for meme in memes]


def manifest(header, *rows):
    for n in range(len(rows)):
        save_picture(Path(f"memes/{n}.png"), n)
    named = ([f"{n}.png", *row] for n, row in enumerate(rows))
    return write_csv(Path("memes/m.csv"), [["image", *header], *named])


def with_sidecar(text):
    save_picture(Path("memes/a.png"))
    Path("memes/a.txt").write_text(text, encoding="utf-8")
    return [*read_dataset("memes").memes, *find_memes(["memes"])[0]]


def test_an_empty_cell_is_no_transcript_unless_ocr_found_nothing():
    memes = read_dataset(manifest(["text"], [""], [" \u200b"], ["hi"])).memes
    assert [(m.text, written_text(m)) for m in memes] == [(None, ""), (None, ""), ("hi", "hi")]
    own = manifest(["text", "text_source"], ["", "ocr"], ["", "given"], ["", ""])
    assert [meme.text for meme in read_dataset(own).memes] == ["", None, None]


def test_an_empty_sidecar_is_none_either():
    assert [(m.text, written_text(m)) for m in with_sidecar("\n")] == [(None, "")] * 2


@pytest.mark.parametrize(
    "boxes",
    [
        "0 0.41 0.13 0.75 0.16\n",
        "\ufeff0 .5 .5 1 1 9.1e-01\r\n\r\n12\t0.1\t0.2\t0.3\t0.4\t0.5\t0.6\r\n",
        "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12",
        "10 10 90 10 90 40 10 40 small-vehicle 0",
        "2\n10 20 30 40\n684,8,273,116,0,0,0,0",
    ],
)
def test_boxes_are_no_text(boxes, caplog):
    Path("memes").mkdir()
    Path("memes/classes.txt").write_text("caption\n")
    assert parts(with_sidecar(boxes)) == [(None, None)] * 2
    assert not caplog.text
    table = write_csv(Path("memes/m.csv"), [["image"], ["a.png"]])
    assert parts(read_dataset(table).memes) == [(None, None)]


@pytest.mark.parametrize(
    "text", ["2020", "2019 2020", "1 2 3 4\nme, counting", "1" * 100_000 + "!"]
)
def test_a_text_with_numbers_is_one(text):
    assert parts(with_sidecar(text)) == [(text, None)] * 2


def test_a_column_named_post():
    both = manifest(["text", "Post"], ["words", "look"], ["", "look"], ["words", ""])
    assert parts(read_dataset(both).memes) == [("words", "look"), (None, "look"), ("words", None)]
    moved = read_dataset(both, text_is="post").memes
    assert parts(moved) == [(None, "words\nlook"), (None, "look"), (None, "words")]
    assert [*map(written_text, moved)] == ["words", "", "words"]
    alone = manifest(["post"], ["look"])
    assert parts(read_dataset(alone).memes) == [(None, "look")]
    assert parts(read_dataset(alone, text_column="post").memes) == [("look", None)]


@pytest.mark.parametrize(
    "post", [8291, "8291", "t3_abc", "https://example.org/post", {"title": "look"}]
)
def test_a_posts_number_or_record_is_not_its_text(post):
    save_picture(Path("memes/a.png"))
    write_jsonl(Path("memes/m.jsonl"), [{"image": "a.png", "post": post}])
    assert parts(read_dataset("memes").memes) == [(None, None)]


def test_a_columns_sample_is_the_same_in_any_order():
    lines = manifest(["text"], *([f"meme {n}"] for n in range(120))).read_text().splitlines()
    Path("memes/turned.csv").write_text("\n".join([lines[0], *lines[:0:-1]]))
    first, second = (column_of(read_dataset(f"memes/{n}.csv").memes[0]) for n in ("m", "turned"))
    assert len(first.sample) == 96 and first.sample == second.sample[::-1]


def test_the_flag_reaches_sidecars_and_a_text_given_with_one_picture():
    with_sidecar("look")
    assert parts(find_memes(["memes"], text_is="post")[0]) == [(None, "look")]
    assert parts(find_memes(["memes/a.png"], "see", text_is="post")[0]) == [(None, "see")]
    assert [*map(column_of, find_memes(["memes"], "look")[0])] == [None]


def test_a_page_shows_only_the_manifests_post_of_a_picture_outside():
    rows = [[str(save_picture(Path(f"far/{n}.png").absolute()))] for n in range(2)]
    Path("far/1.txt").write_text("private")
    write_jsonl(
        Path("memes/m.jsonl"), [{"image": rows[0][0], "text": "look"}, {"image": rows[1][0]}]
    )
    memes = read_dataset("memes", text_is="post").memes
    assert [(meme.post, shown_post(meme)) for meme in memes] == [("look",) * 2, ("private", None)]
    assert shown_text(replace(memes[0], text="what OCR read")) is None


def test_telegrams_export():
    for name in ("photos/1.jpg", "photos/2.jpg", "photos/group.jpg", "files/3.png"):
        save_picture(Path("chat", name))
    styled = ["look at ", {"type": "bold", "text": "this"}]
    messages = [
        {"type": "service", "action": "edit_group_photo", "photo": "photos/group.jpg", "text": ""},
        {"type": "message", "text": "good morning"},
        {"type": "message", "photo": "photos/1.jpg", "text": ""},
        {"type": "message", "photo": "photos/2.jpg", "text": styled},
        {"type": "message", "file": "files/3.png", "file_name": "3.png", "text": "ha"},
        {"type": "message", "file": "files/4.pdf", "file_name": "4.pdf", "text": "minutes"},
        {"type": "message", "photo": "(File not included.)", "text": "gone"},
        {"type": "unsupported"},
    ]
    chat = {"name": "club", "messages": [{"id": n, **own} for n, own in enumerate(messages)]}
    Path("chat/result.json").write_text(json.dumps(chat))
    memes = read_dataset("chat").memes
    assert [(meme.id, meme.image.is_file(), meme.text, meme.post) for meme in memes] == [
        ("2", True, None, None),
        ("3", True, None, "look at this"),
        ("4", True, None, "ha"),
        ("6", False, None, "gone"),
    ]
    assert read_dataset("chat/result.json").memes == memes
