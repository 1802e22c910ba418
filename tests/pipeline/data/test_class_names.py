"""Class names belong to the dataset. In all of these, class 0 is the hateful one."""

import json

import pyarrow
import pytest
from pyarrow import parquet

from memefuse.pipeline import InputError, read_dataset, transcribe

from helpers import write_csv
from packing import MEMES, content, files_of, pack_loose, pack_saved, pack_tar, pack_zip

NAMES = ["hateful", "not hateful"]
FEATURES = {"label": {"_type": "ClassLabel", "names": NAMES}}
CARD = """---
dataset_info:
  features:
  - name: text
    dtype: string
  - name: label
    dtype:
      class_label:
        names: {}
---
# Memes
"""


def rows(number=int):
    return [{"image": p, "text": t, "label": number(1 - y)} for p, t, y in MEMES]


def table(number=int, names=None):
    features = {"label": {"_type": "ClassLabel", "names": names}}
    metadata = names and {"huggingface": json.dumps({"info": {"features": features}})}
    return pyarrow.Table.from_pylist(rows(number), metadata=metadata)


def save(path, *args):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table(*args), path)
    return path


def samples(folder=""):
    kinds = [{"png": p, "txt": t, "cls": 1 - y} for p, t, y in MEMES]
    return {f"{folder}{n}.{end}": own[end] for n, own in enumerate(kinds) for end in own}


@pytest.mark.parametrize("number", [int, float, str])
@pytest.mark.parametrize(("named", "bare"), [("train", "test"), ("test", "train")])
def test_a_part_that_lost_its_names_takes_anothers(number, named, bare, tmp_path):
    save(tmp_path / f"data/{named}.parquet", number, NAMES)
    alone = save(tmp_path / f"data/{bare}.parquet", number)
    assert content(tmp_path) == content(pack_zip("m.zip", files_of(tmp_path))) == MEMES * 2
    assert content(alone) == MEMES
    assert content({named: table(number, NAMES), bare: rows(number)}) == MEMES * 2


def test_a_part_that_was_saved_in_another_format(tmp_path):
    save(tmp_path / "a/train.parquet", int, NAMES)
    write_csv(tmp_path / "a/test.csv", [["text", "label"], ["a", "0.0"], ["b", "[1, 1, -1]"]])
    assert [label for _, _, label in content(tmp_path / "a")] == [0, 1, 0, 1, 1, 0]
    pack_saved(tmp_path / "b/train", rows(), FEATURES)
    pack_saved(tmp_path / "b/test", rows())
    assert content(tmp_path / "b") == MEMES * 2


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": CARD.format("\n          '1': not hateful\n          '0': hateful")},
        {"README.md": CARD.format("[yes, no]").replace("\n", "\r\n")},
        {"dataset_info.json": {"features": FEATURES}},
        {"dataset_infos.json": {"default": {"features": FEATURES}}},
        {"id2label.json": {"1": "not hateful", "0": "hateful"}},
        {"label_map.json": {"not hateful": 1, "hateful": 0}},
        {"classes.txt": "1: not hateful\n0: hateful\n"},
    ],
)
def test_names_in_a_file_of_their_own(files, tmp_path):
    part = save(pack_loose(tmp_path, files) / "data/train-00000-of-00001.parquet")
    assert content(tmp_path) == content(part) == content(part.parent) == MEMES


def test_a_list_of_names_beside_samples(tmp_path):
    names = {"classnames.txt": "hateful\r\nnot hateful\r\n"}
    loose = pack_loose(tmp_path / "a", names | samples("train/"))
    shard = pack_tar(pack_loose(tmp_path / "b", names) / "test/0.tar", samples())
    for data in (loose, loose / "train", pack_zip("m.zip", files_of(loose)), tmp_path / "b", shard):
        assert content(data) == MEMES
    transcribe(read_dataset(loose), loose / "texts.csv")
    assert content(loose) == MEMES
    with pytest.raises(InputError, match="lists no classes"):
        read_dataset(pack_loose(tmp_path / "c", samples() | {"classnames.txt": ""}))
    with pytest.raises(InputError, match="class 2 has no name"):
        read_dataset(pack_loose(tmp_path / "c", names | samples() | {"0.cls": 2}))


def test_parts_keep_their_own_names_and_a_bare_one_cannot_choose(tmp_path):
    save(tmp_path / "train.parquet", int, NAMES)
    save(tmp_path / "val.parquet", lambda y: 1 - y, NAMES[::-1])
    assert content(tmp_path) == MEMES * 2
    save(tmp_path / "test.parquet")
    with pytest.raises(
        InputError, match=r"test\.parquet: its classes are numbers, which are named"
    ):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("column", "names"), [("label", "caption\nface"), ("hateful", "hate\nno")])
def test_a_list_of_something_else_is_left_alone(column, names, tmp_path):
    write_csv(pack_loose(tmp_path, {"classes.txt": names}) / "m.csv", [["text", column], ["a", 1]])
    assert content(tmp_path) == [(None, "a", 1)]


def test_a_list_that_may_be_in_no_order_is_asked_about(tmp_path):
    pack_loose(tmp_path, {"classes.txt": "\n".join(NAMES)})
    assert content(pack_loose(tmp_path, samples())) == MEMES
    save(tmp_path / "m.parquet")
    with pytest.raises(InputError, match=r"is class 0 'hateful'.* rename it classnames\.txt"):
        read_dataset(tmp_path)


PLAIN = {"m.csv": "text,label\na,0\nb,1"}
BOXES = {"labels/a.txt": "0 0.5 0.5 0.25 0.125"}


def sides(files, **flags):
    return [label for _, _, label in content(pack_loose("data", files), **flags)]


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "hateful\nbenign"} | BOXES,
        {"class_names.txt": "caption\nface"} | BOXES,
        {"classes.txt": "hate"},
        {"classes.txt": "text\noffensive\nface"},
        {"class_names.txt": "caption"},
        {"labels.txt": "1\n0"},
        {"labels.txt": "0: safe\n1: hateful"},
        {"README.md": CARD.format("[normal, hate]")},
        {"model/id2label.json": {"0": "hate", "1": "no hate"}},
    ],
)
def test_other_lists_leave_a_table_of_0_and_1_as_it_is(files):
    assert sides(PLAIN | files) == [0, 1]


@pytest.mark.parametrize(
    "files",
    [
        {"classes.csv": "id,name\n0,hateful\n1,not hateful"},
        {"meta/class_names.json": {"names": NAMES}},
    ],
)
def test_a_list_with_a_header(files):
    assert sides(PLAIN | files) == [1, 0]


@pytest.mark.parametrize("name", ["classes.txt", "classnames.txt"])
def test_a_number_after_hateful_overrides_a_list(name):
    files = PLAIN | {name: "\n".join(NAMES)}
    assert (sides(files, hateful=["1"]), sides(files, hateful=["0"])) == ([0, 1], [1, 0])
