"""The memes that `predict`, `rank` and `copies` are given: none is lost, and each has its id."""

from pathlib import Path

import pytest

from memefuse.pipeline import read_dataset
from memefuse.pipeline.data.sources import find_memes

from packing import MEMES, pack_loose, pack_parquet

UPLOADS = {f"{name}.png": b"1" for name in "abcde"}


def ids(*sources, splits=None):
    return [meme.id for meme in find_memes(sources, split=splits)[0]]


@pytest.mark.parametrize(
    "stray",
    [
        {"list.csv": "image\nc.png"},
        {"test.csv": "file,note\nc.png,seen"},
        {"old/labels.jsonl": '{"image": "c.png", "text": "hi", "label": 1}'},
        {"list.json": [{"image": name} for name in list(UPLOADS)[:4]]},
    ],
)
def test_a_stray_table_hides_no_picture(stray):
    assert sorted(ids(pack_loose("uploads", UPLOADS | stray))) == list(UPLOADS)


def test_a_dataset_is_its_tables(caplog):
    rows = "image,label\na.png,1\nb.png,0\nc.png,0"
    assert len(ids(pack_loose("one", UPLOADS | {"m.csv": rows}))) == 3
    assert "not scored: 2. --pictures" in caplog.text
    splits = {"train.csv": "image\na.png", "test.csv": "image\nb.png"}
    assert ids(pack_loose("two", UPLOADS | splits)) == ["a.png", "b.png"]
    assert ids("two/test.csv") == ids("two", splits=["test"]) == ["b.png"]


def test_ids_gain_their_source_only_if_they_would_repeat():
    pack_loose(".", {"A.csv": "text\nhi", "B.csv": "text\nbye", "C.csv": "id,text\n7,so"})
    assert ids("A.csv", "B.csv") == ["A.csv/train-1", "B.csv/train-1"]
    assert ids("A.csv", "C.csv") == ["train-1", "7"]
    assert len({*ids(*(read_dataset([{"text": text}]) for text in "ab"))}) == 2
    both = pack_loose(Path("both"), {"train.csv": "id,text\n1,a", "test.csv": "id,text\n1,b"})
    assert ids(both) == ["train/1", "test/1"]


def test_a_table_that_holds_its_pictures_gains_no_logo():
    pack_parquet(pack_loose("hub", {"logo.png": b"1"}) / "m.parquet", [{"image": MEMES[0][0]}])
    assert ids("hub") == ["train-1"]
