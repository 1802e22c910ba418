"""`cache import` of LXMERT's TSV and of mmf's LMDB, in files written as those tools write them."""

import base64
import csv
import os
import pickle
import shutil
import signal
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memefuse.pipeline import read_dataset
from memefuse.pipeline.data.media.source import InMemory
from memefuse.pipeline.importing import region_files
from memefuse.pipeline.importing.common import MemeIndex
from memefuse.pipeline.importing.region_files import read_entries

from helpers import edit_row, read_jsonl, run_without

pytestmark = pytest.mark.decode_workers  # In which an LMDB is read.

SIDES = st.integers(1, 5000)
RECORDS = st.lists(
    st.fixed_dictionaries(
        {
            "seed": st.integers(0, 99),
            "count": st.integers(0, 5),
            "width": st.integers(1, 9),
            "size": st.tuples(SIDES, SIDES),
        }
    ),
    min_size=1,
    max_size=3,
)


def record(seed, count=3, width=8, size=(40, 30)):
    """As mmf's converter stores it. The features survive the cache's half precision."""
    random = np.random.default_rng(seed)
    return {
        "features": random.normal(size=(count, width)).astype(np.float16).astype(np.float32),
        "image_height": size[1],
        "image_width": size[0],
        "num_boxes": count,
        "objects": random.integers(0, 1600, count),
        "cls_prob": None,
        "bbox": random.uniform(0, 30, (count, 4)).astype(np.float32),
    }


def write_lmdb(path, records, protocol=4, **options):
    database = lmdb.open(str(path), map_size=2**30, sync=False, **options)
    with database, database.begin(write=True) as transaction:
        for key, item in records.items():
            transaction.put(key.encode(), pickle.dumps(item, protocol))
        transaction.put(b"keys", pickle.dumps([key.encode() for key in records], protocol))
    return Path(path)


def scores_of(item):
    return (item["objects"] / 2048).astype(np.float32)


def write_tsv(path, records):
    def encoded(array):
        return base64.b64encode(array.tobytes()).decode()

    with Path(path).open("w", newline="") as file:
        for name, item in records.items():
            classes, scores = item["objects"], scores_of(item)
            labels = map(encoded, [classes, scores, np.zeros_like(classes), np.zeros_like(scores)])
            arrays = map(encoded, [item["bbox"], item["features"]])
            row = [name, item["image_height"], item["image_width"], *labels, item["num_boxes"]]
            csv.writer(file, delimiter="\t").writerow([*row, *arrays])
    return Path(path)


def read_all(path):
    """Each entry's regions, or the reason that it has none."""
    found = []
    for entry in read_entries([Path(path)]):
        try:
            found.append(entry.read())
        except ValueError as error:
            found.append(str(error))
    return found


def assert_same(regions, item):
    assert regions.size == (item["image_width"], item["image_height"])
    assert regions.features.tolist() == item["features"].tolist()
    assert regions.boxes.tolist() == item["bbox"].tolist()
    assert regions.classes.tolist() == item["objects"].tolist()


@pytest.mark.parametrize(
    ("write", "given_as"),
    [
        (lambda records: write_tsv("in/HM_vg5050.tsv", records), "in/HM_vg5050.tsv"),
        (lambda records: write_lmdb("in/detectron.lmdb", records), "in/detectron.lmdb"),
        (lambda records: write_lmdb("in/detectron.lmdb", records), "in/detectron.lmdb/data.mdb"),
        (lambda records: write_lmdb("in/detectron.lmdb", records, subdir=False), "in"),
        (lambda records: write_lmdb("in/unnamed", records, subdir=False), "in/unnamed"),
        (lambda records: Path("in/link").symlink_to(write_lmdb("db", records).resolve()), "in"),
    ],
)
def test_each_form_is_imported_in_place_and_ids_match_as_integers(
    write, given_as, cli, data, recipe, tmp_path
):
    edit_row(data / "train.jsonl", 0, id="08291")
    edit_row(data / "train.jsonl", 1, id=625)
    records = {"8291": record(1, 36, 2048), "00625": record(2, 5, 2048), "99999": record(3)}
    Path("in").mkdir()
    write(records)
    for lock in list(tmp_path.rglob("*lock*")):
        lock.unlink()
    before = sorted(Path("in").rglob("*"))
    result = cli("cache", "import", data, given_as, "--json").json
    assert (result["imported"], result["unmatched"], result["problems"]) == (2, 1, [])
    assert sorted(Path("in").rglob("*")) == before
    flags = ["--recipe", recipe, "--stages", "regions", "--detector", "imported"]
    cli("cache", "export", data, *flags, "--out", "x.jsonl")
    rows = read_jsonl(tmp_path / "x.jsonl")
    assert [row["id"] for row in rows] == ["08291", "625"]
    for row, item in zip(rows, records.values(), strict=False):
        assert row["regions.size"] == [40, 30]
        assert row["regions.features"] == item["features"].tolist()
        assert row["regions.boxes"] == item["bbox"].tolist()
        assert row["regions.classes"] == item["objects"].tolist()


def test_a_packed_picture_is_matched_by_its_name(data):
    dataset = read_dataset(data)
    names = ["img/00625.png", "cat.jpg", ""]
    memes = [
        replace(meme, image=InMemory(b"", f"all.zip, {name}", name))
        for meme, name in zip(dataset.memes, names, strict=False)
    ]
    index = MemeIndex(replace(dataset, memes=tuple(memes)), "image")
    asked = ["625", "00625.png", "img/00625.png", "train/cat", "."]
    assert [index.find(name) for name in asked] == [[0], [0], [0], [1], []]


@given(RECORDS, st.integers(0, 1))
def test_a_tsv_reads_as_it_was_written_even_with_a_box_more_than_it_says(shapes, extra):
    items = [record(**shape) for shape in shapes]
    stated = [item | {"num_boxes": max(item["num_boxes"] - extra, 0)} for item in items]
    with TemporaryDirectory() as folder:
        found = read_all(write_tsv(Path(folder, "r.tsv"), dict(enumerate(stated))))
    for regions, item in zip(found, items, strict=True):
        assert_same(regions, item)
        assert regions.scores.tolist() == scores_of(item).tolist()


def test_a_tsv_row_whose_arrays_disagree_is_never_misaligned():
    four, five = record(1, 4), record(1, 5)
    rows = [
        four | {"num_boxes": 3, "objects": four["objects"][:3]},
        record(1) | {"features": four["features"]},
        five | {"num_boxes": 3},
        four | {"objects": four["objects"][:2]},
        four | {"objects": four["objects"] + 2**40},
    ]
    unclassed, *reasons = read_all(write_tsv("r.tsv", dict(enumerate(rows))))
    assert_same(unclassed, four | {"objects": np.full(4, -1)})
    expected = ["features for 4 boxes, and only 3", "make 3 rows", "make 4 rows", "too large"]
    for reason, words in zip(reasons, expected, strict=True):
        assert words in reason


@given(st.integers(0, 999), st.integers(0, 300), st.binary(max_size=3) | st.just(b"\t"))
def test_damage_to_a_tsv_row_gives_sound_regions_or_a_reason(position, removed, junk):
    with TemporaryDirectory() as folder:
        line = write_tsv(path := Path(folder, "r.tsv"), {1: record(1)}).read_bytes()
        position %= len(line)
        path.write_bytes(line[:position] + junk + line[position + removed :] + b"\n" + line)
        *others, intact = read_all(path)
    assert all(each if isinstance(each, str) else len(each.boxes) == 3 for each in others)
    assert_same(intact, record(1))


@settings(max_examples=12)
@given(RECORDS, st.integers(2, 5))
def test_an_lmdb_reads_as_it_was_written(shapes, protocol):
    items = {f"train/{number}": record(**shape) for number, shape in enumerate(shapes)}
    with TemporaryDirectory() as folder:
        found = read_all(write_lmdb(folder, items, protocol))
    for regions, item in zip(found, items.values(), strict=True):
        assert_same(regions, item)


def test_bad_records_are_reported_by_key_and_no_pickle_is_run(cli, data, tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    monkeypatch.setattr(region_files, "MAX_BYTES", 5000)
    bad = {
        "mkdir": record(1) | {"feature_path": Trap()},
        "has no 'bbox'": record(1) | {"bbox": None},
        "not a dictionary": [1],
        "larger than": record(1, width=2048),
        "has no record '5'": None,
    }
    write_lmdb("db", {str(n): item for n, item in enumerate([*bad.values(), record(1)], 1)})
    with lmdb.open("db") as database, database.begin(write=True) as transaction:
        transaction.delete(b"5")
    result = cli("cache", "import", data, "db", "--json").json
    for number, (problem, words) in enumerate(zip(result["problems"], bad, strict=True), 1):
        assert problem["place"] == f"db/data.mdb, key {number}"
        assert words in problem["reason"]
    assert result["imported"] == 1
    for words, keys in {"mkdir": Trap(), "not a list of keys": {}, "is empty": []}.items():
        with lmdb.open("db") as database, database.begin(write=True) as transaction:
            transaction.put(b"keys", pickle.dumps(keys))
        assert words in cli("cache", "import", data, "db").error
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept", [0, 10, 4096, 50_000, -1])
def test_a_cut_lmdb_is_an_error(kept, cli, data):
    file = write_lmdb("cut.lmdb", {"1": record(1, 36, 2048)}, subdir=False)
    file.write_bytes(file.read_bytes()[:kept])
    assert "cut.lmdb: it is cut short" in cli("cache", "import", data, file).error


def test_another_file_under_an_lmdbs_name_is_an_error(cli, data):
    Path("page.lmdb").write_text("<html>Access denied</html>" * 999)
    assert "not an LMDB file" in cli("cache", "import", data, "page.lmdb").error


@settings(max_examples=20)
@given(st.integers(0, 2), st.integers(0, 150), st.binary(min_size=1, max_size=8))
def test_damage_to_an_lmdbs_pages_gives_sound_regions_or_a_reason(page, offset, junk):
    with TemporaryDirectory() as folder:
        file = write_lmdb(folder, {"1": record(1), "2": record(2, width=999)}) / "data.mdb"
        with file.open("r+b") as opened:
            opened.seek(page * os.sysconf("SC_PAGE_SIZE") + offset)
            opened.write(junk)
        found = read_all(file)
    assert found and all(each if isinstance(each, str) else len(each.boxes) == 3 for each in found)


def test_a_record_said_to_end_past_the_file_fails_alone():
    file = write_lmdb("db", {"sky": record(1), "sea": record(2)}) / "data.mdb"
    content = bytearray(file.read_bytes())
    # A node is the value's size in 4 bytes, flags and the key's size in 2 each, and the key.
    node = content.index(b"\3\0sky") - 6
    content[node : node + 4] = (2**24).to_bytes(4, "little")
    file.write_bytes(content)
    reason, intact = read_all(file)
    assert "LMDB" in reason
    assert_same(intact, record(2))


@pytest.mark.skipif(sys.platform != "linux", reason="only a fork has the trap")
def test_a_record_that_crashes_the_library_fails_alone(monkeypatch):
    write_lmdb("db", {"sky": record(1), "sea": record(2)})
    real = lmdb.open

    @contextmanager
    def open_trapped(*arguments, **keywords):
        def get(key):
            return os.kill(os.getpid(), signal.SIGKILL) if key == b"sky" else own.get(key)

        with real(*arguments, **keywords) as database, database.begin() as own:
            begin = Mock(return_value=nullcontext(Mock(get=get)))
            yield Mock(info=database.info, stat=database.stat, begin=begin)

    monkeypatch.setattr(lmdb, "open", open_trapped)
    reason, intact = read_all("db")
    assert "the LMDB may be damaged" in reason and "status -9" in reason
    assert_same(intact, record(2))


def test_an_lmdb_needs_no_torch_and_its_extra_is_named(cli, data, monkeypatch):
    shutil.copy(write_lmdb("db", {"1": record(1)}) / "data.mdb", "detectron.lmdb")
    done = run_without(["torch"], "cache", "import", data, "detectron.lmdb", "--json")
    assert done.json["imported"] == 1
    monkeypatch.setitem(sys.modules, "lmdb", None)
    assert "memefuse[lmdb]" in cli("cache", "import", data, "detectron.lmdb").error
