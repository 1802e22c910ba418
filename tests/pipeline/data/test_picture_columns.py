"""A column whose values are pictures is the picture column, whatever its header or wrapping."""

import base64
from pathlib import Path

import pyarrow
import pytest

from memefuse.pipeline import InputError, inspect, read_dataset, transcribe
from memefuse.pipeline.data.forms.decision_files import find_pictures

from helpers import write_csv, write_jsonl
from packing import MEMES, content, pack_loose, pack_parquet, pack_saved

WRITERS = {
    "csv": lambda rows: write_csv(Path("m.csv"), [[*rows[0]], *([*r.values()] for r in rows)]),
    "jsonl": lambda rows: write_jsonl(Path("m.jsonl"), rows),
    "json": lambda rows: pack_loose(".", {"m.json": rows}) / "m.json",
    "parquet": lambda rows: pack_parquet("m.parquet", rows, row_group_size=3),
    "arrow": lambda rows: pack_saved("saved", rows),
    "in arrow": pyarrow.Table.from_pylist,
    "in dicts": list,
}


def inline(picture, start="data:image/png;base64,"):
    return start + base64.b64encode(picture).decode()


def named(folder, cells):
    pack_loose(folder, {f"img/pic_{n}.png": meme[0] for n, meme in enumerate(MEMES)})
    rows = [cells(n) | {"text": text, "label": y} for n, (_, text, y) in enumerate(MEMES)]
    write_jsonl(folder / "m.jsonl", rows)
    return folder


@pytest.mark.parametrize(
    "cells",
    [
        lambda n: {"images_name": f"pic_{n}.png"},
        lambda n: {"ছবি": f"img\\PIC_{n}.PNG"},
        lambda n: {"id": f"pic_{n}"},
        lambda n: {"source": f"https://example.org/a/pic_{n}.png"},
        lambda n: {"name": f"author {n}", "upload": f"pic_{n}.png"},
        lambda n: {"short": f"pic_{n}.png", "long": f"img/pic_{n}.png"},
        lambda n: {"before": f"gone_{n}.png", "after": f"pic_{n}.png"},
        lambda n: {"image": f"pic_{n}", "mask": f"pic_{3 - n}.png"},
        lambda n: {"images": [f"img/pic_{n}.png"]},
        lambda n: {"shot": {"bytes": None, "path": f"pic_{n}.png"}},
    ],
)
def test_names_under_any_header(cells, tmp_path):
    assert content(named(tmp_path, cells)) == MEMES


def test_two_columns_of_names_need_a_choice(tmp_path):
    named(tmp_path, lambda n: {"a": f"pic_{n}.png", "b": f"pic_{3 - n}.png"})
    with pytest.raises(InputError, match="the image could be in any of a, b"):
        read_dataset(tmp_path)


def test_numbers_that_may_count_rows_are_only_pointed_to(tmp_path, caplog):
    pack_loose(tmp_path, {"1.png": b"1", "2.png": b"2", "m.csv": "row,text\n1,a\n2,b"})
    assert not read_dataset(tmp_path).has("image")
    assert "give it as --image-column: row" in caplog.text


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(("column", "start"), [("image", "data:image/png;base64,"), ("x", "")])
def test_inline_pictures_of_any_size(kind, column, start):
    memes = [(picture + bytes(2**17), text, y) for picture, text, y in MEMES]
    data = WRITERS[kind]([{column: inline(p, start), "text": t, "label": y} for p, t, y in memes])
    assert content(data) == memes
    assert max(len(f"{m.id} {m.image}") for m in read_dataset(data).memes) < 500


def test_inline_pictures_are_found_again_and_a_damaged_one_fails_alone():
    cells = [inline(MEMES[0][0]), "data:image/png;base64,A", inline(MEMES[1][0])]
    dataset = read_dataset(WRITERS["jsonl"]([{"image": cell, "text": "hi"} for cell in cells]))
    assert [problem["id"] for problem in inspect(dataset)["problems"]] == ["train-2"]
    [found] = find_pictures([(str(dataset.memes[2].image), "")], None, [])
    assert found.read_bytes() == MEMES[1][0]
    transcribe(dataset, "texts.csv")
    assert "base64" not in Path("texts.csv").read_text()


@pytest.mark.parametrize("kind", ["parquet", "arrow", "in arrow", "in dicts"])
@pytest.mark.parametrize("wrap", [lambda p: p, lambda p: {"bytes": p, "path": None}])
def test_a_list_of_one_picture(kind, wrap):
    cells = [[wrap(MEMES[0][0])], [], [wrap(MEMES[1][0])], None, [wrap(MEMES[2][0])]]
    found = content(WRITERS[kind]([{"images": cell, "text": "hi"} for cell in cells]))
    assert [p for p, _, _ in found] == [MEMES[0][0], None, MEMES[1][0], None, MEMES[2][0]]
    with pytest.raises(InputError, match="'pages' holds several values"):
        read_dataset(WRITERS[kind]([{"pages": cells[0] * 2, "text": "hi"}]))


@pytest.mark.parametrize("other", ["OCR_extracted_text", "text"])
def test_the_corrected_text_is_read(other):
    rows = [{other: "HE11O", "corrected_text": "hello"}, {other: "bye", "corrected_text": ""}]
    assert [text for _, text, _ in content(rows)] == ["hello", "bye" if other == "text" else ""]


@pytest.mark.parametrize("column", ["avatar", "profile_image", "thumbnail", "template"])
def test_a_picture_that_only_goes_with_a_meme(column, tmp_path, caplog):
    assert not read_dataset(named(tmp_path, lambda n: {column: f"pic_{n}.png"})).has("image")
    assert f"give it as --image-column: {column}" in caplog.text
    both = named(tmp_path, lambda n: {column: f"pic_{3 - n}.png", "shot": f"pic_{n}.png"})
    assert content(both) == MEMES
