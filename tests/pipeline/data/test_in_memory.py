"""Rows that a Python caller holds."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from memefuse.pipeline import InputError, read_dataset

from helpers import run_without
from packing import MEMES, content, hub_rows, pack_loose, pack_parquet


def test_dicts_may_hold_bytes_paths_or_pil_images(tmp_path, caplog):
    pack_loose(tmp_path, {"img/1.png": MEMES[1][0]})
    cells = [MEMES[0][0], Path("img/1.png"), {"bytes": MEMES[2][0], "path": "a.png"}]
    cells.append(Image.open(io.BytesIO(MEMES[3][0])))
    rows = [
        {"image": c, "text": t, "label": np.int64(y)}
        for c, (_, t, y) in zip(cells, MEMES, strict=True)
    ]
    found = content(rows)
    assert found[:3] == MEMES[:3] and not caplog.text
    assert Image.open(io.BytesIO(found[3][0])).tobytes() == cells[3].tobytes()


def test_a_data_frame_with_its_missing_values_its_index_and_its_arrays():
    import pandas

    frame = pandas.DataFrame(hub_rows(), index=pandas.Index([7, 8, 9, 10], name="id"))
    assert content(frame) == content(pandas.read_parquet(pack_parquet("p", hub_rows()))) == MEMES
    frame["label"] = pandas.array([0, 1, None, 1], "Int64")
    frame.loc[8, "text"] = None
    memes = read_dataset(frame).memes
    assert [(m.id, m.text is None, m.label) for m in memes[1:3]] == [
        ("8", True, 1),
        ("9", False, None),
    ]
    assert content([{"text": "a", "label": pandas.NA}]) == [(None, "a", None)]
    assert read_dataset(frame.assign(split="dev").set_index("split", append=True)).splits == ["val"]
    frame["label"] = [np.array([0, 1, 1])] * 2 + [np.array([0, 0, 1])] * 2
    assert [meme.label for meme in read_dataset(frame).memes] == [1, 1, 0, 0]


def test_a_hugging_face_dataset_keeps_its_bytes_its_class_names_and_its_order():
    import datasets

    classes = datasets.ClassLabel(names=["hateful", "not hateful"])
    features = datasets.Features(
        image=datasets.Image(), text=datasets.Value("string"), label=classes
    )
    data = datasets.Dataset.from_list(hub_rows([(p, t, 1 - y) for p, t, y in MEMES]), features)
    assert content(data) == content(data.to_iterable_dataset()) == MEMES
    splits = datasets.DatasetDict(train=data.select([3, 0]), validation=data.select([1]))
    assert content(splits) == [MEMES[3], MEMES[0], MEMES[1]]
    assert read_dataset(splits).splits == ["train", "val"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "<list> holds no memes"),
        ([{"text": "a"}, "b.png"], "<list>, row 2 is 'b.png'"),
        (7, "<int>, row 1 is 7"),
        ([{"text": "a"}, {"text": b"b"}], "<list>, row 2: 'text' holds bytes"),
    ],
)
def test_what_is_no_table_gets_a_message(data, message):
    with pytest.raises(InputError, match=message):
        read_dataset(data)


def test_reading_a_manifest_needs_neither_package(data):
    assert run_without({"datasets", "pandas"}, "inspect", data).code == 0
