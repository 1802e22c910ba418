"""Parquet and Arrow tables that hold their pictures."""

import os
import random
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from memefuse.cache import digest_bytes
from memefuse.pipeline import InputError, read_dataset
from memefuse.pipeline.stages.keys import HashedMemes

from packing import (
    MEMES,
    content,
    damage,
    files_of,
    hub_rows,
    pack_loose,
    pack_parquet,
    pack_saved,
    pack_tar,
    pack_zip,
    png,
)

PACKERS = {
    "parquet": lambda folder, rows: pack_parquet(Path(folder, "m.parquet"), rows, row_group_size=3),
    "arrow": pack_saved,
}


@pytest.mark.parametrize(
    "names",
    [
        "data/{split}-0000{n}-of-00002.parquet",
        "data/{split}-0000{n}-of-00002-5f2a9c105f2a9c1{n}.parquet",
        "default/{split}/000{n}.parquet",
        "default/partial-{split}/000{n}.parquet",
        "split={split}/part-{n}.parquet",
    ],
)
def test_the_hubs_layouts(names, tmp_path):
    for split in ("test", "validation", "train"):
        for n in range(2):
            pack_parquet(tmp_path / names.format(split=split, n=n), hub_rows()[2 * n : 2 * n + 2])
    assert content(tmp_path) == MEMES * 3
    assert read_dataset(tmp_path).splits == ["train", "val", "test"]


def test_versions_of_a_table_are_not_its_parts(tmp_path):
    for name in ("memes_v1", "memes_v2"):
        pack_parquet(tmp_path / f"{name}.parquet", hub_rows())
    with pytest.raises(InputError, match="cannot tell which manifest"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("kind", PACKERS)
def test_bytes_win_over_a_path_and_either_may_be_null(kind, tmp_path):
    pack_loose(tmp_path, {"a.png": png(7), "b.png": png(8)})
    cells = [(png(0), "a.png"), (png(1), "a.png"), (None, "b.png"), (png(2), None), (None, None)]
    rows = [{"image": {"bytes": data, "path": path}, "text": "hi"} for data, path in cells]
    PACKERS[kind](tmp_path, [*rows, {"image": None, "text": "hi"}])
    assert [picture for picture, _, _ in content(tmp_path)] == [*map(png, (0, 1, 8, 2)), None, None]
    ids = [meme.id for meme in read_dataset(tmp_path).memes]
    assert ids[:4] == ["a.png", "a.png#2", "b.png", "train-4"]


@pytest.mark.parametrize("column", ["image", "jpg", "content"])
def test_the_column_with_the_pictures_comes_before_one_that_names_them(column):
    rows = [
        {"file_name": "x.png", column: p, "text": t, "label": y, "vector": b"1"}
        for p, t, y in MEMES
    ]
    assert content(pack_parquet("m.parquet", rows)) == MEMES


def test_two_columns_of_pictures_need_a_choice():
    path = pack_parquet("m.parquet", [{"before": png(0), "after": png(1)}])
    with pytest.raises(InputError, match=r"any of before, after\. Choose with --image-column"):
        read_dataset(path)
    assert content(path, image_column="after") == [(png(1), None, None)]


def test_failed_downloads_are_left_out_and_counted(tmp_path, caplog):
    rows = [
        {
            "key": f"{n:09}",
            "caption": t,
            "label": y,
            "status": "success",
            "error_message": None,
            "jpg": p,
        }
        for n, (p, t, y) in enumerate(MEMES)
    ]
    rows[1] |= {"status": "failed_to_download", "error_message": "HTTP Error 404", "jpg": None}
    for shard in range(2):
        pack_parquet(tmp_path / f"0000{shard}.parquet", rows[2 * shard : 2 * shard + 2])
        pack_loose(tmp_path, {f"0000{shard}_stats.json": {"count": 2}})
    assert content(tmp_path) == [MEMES[0], *MEMES[2:]]
    assert read_dataset(tmp_path).memes[1].id == "000000002"
    assert "row 2: the download failed (HTTP Error 404)" in caplog.text
    assert "not read" not in caplog.text


def test_listing_reads_no_picture_and_reading_in_order_reads_each_group_once(monkeypatch):
    path = pack_parquet("m.parquet", hub_rows(MEMES * 10), row_group_size=20)
    groups, iter_batches = [], parquet.ParquetFile.iter_batches

    def watched(file, size, row_groups, *args, **keywords):
        groups.extend(row_groups)
        return iter_batches(file, size, row_groups, *args, **keywords)

    monkeypatch.setattr(parquet.ParquetFile, "iter_batches", watched)
    memes = read_dataset(path).memes
    assert groups == []
    assert [meme.image.read_bytes() for meme in memes[::2]] == [MEMES[0][0], MEMES[2][0]] * 10
    assert groups == [0, 1]


def test_a_file_that_is_written_again_is_read_again():
    assert content(pack_parquet("m.parquet", hub_rows()))[:1] == MEMES[:1]
    read_dataset("m.parquet").memes[0].image.read_bytes()
    later = read_dataset(pack_parquet("m.parquet", hub_rows(MEMES[:0:-1])))
    assert later.memes[1].image.read_bytes() == MEMES[2][0]


def saved_splits(folder):
    features = {"label": {"_type": "ClassLabel", "names": ["hateful", "not hateful"]}}
    for split in ("test", "train"):
        pack_saved(folder / split, hub_rows([(p, t, 1 - y) for p, t, y in MEMES]), features)
    stray = {"train/cache-5f2a.arrow": b"?", "dataset_dict.json": {"splits": ["test", "train"]}}
    return pack_loose(folder, stray)


def test_a_saved_dataset_loose_or_zipped(tmp_path):
    folder = saved_splits(tmp_path / "saved")
    for data in (folder, pack_zip("saved.zip", files_of(folder))):
        assert content(data) == MEMES * 2
        assert read_dataset(data).splits == ["train", "test"]
    assert content(folder / "train") == MEMES


def test_parquet_within_a_zip():
    files = {"data/train-00000-of-00001.parquet": pack_parquet("p", hub_rows()).read_bytes()}
    assert content(pack_zip("m.zip", files)) == MEMES


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("test/state.json", "dataset_dict.json names test, which is not there"),
        ("train/data-00000-of-00001.arrow", "state.json names data-00000-of-00001.arrow, which"),
    ],
)
def test_a_saved_dataset_that_lacks_a_part(lost, message, tmp_path):
    (saved_splits(tmp_path) / lost).unlink()
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_compressed_arrow_is_refused_and_not_misread(tmp_path):
    with pytest.raises(InputError, match="its pictures are compressed"):
        read_dataset(pack_saved(tmp_path, hub_rows(), compression="zstd"))


@pytest.mark.parametrize("kind", PACKERS)
@given(
    cells=st.lists(st.none() | st.binary(min_size=1), min_size=1, max_size=12), seed=st.integers()
)
def test_any_cells_come_back_in_any_order(kind, cells, seed):
    rows = [{"image": {"bytes": cell, "path": None}, "text": "hi"} for cell in cells]
    with tempfile.TemporaryDirectory() as folder:
        PACKERS[kind](folder, rows)
        pairs = list(zip(read_dataset(folder).memes, cells, strict=True))
        for meme, cell in random.Random(seed).sample(pairs, len(pairs)):
            assert (meme.image and meme.image.read_bytes()) == cell


@pytest.mark.parametrize("kind", PACKERS)
@given(changes=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_table_gives_a_message_or_memes(kind, changes):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        PACKERS[kind](folder, hub_rows())
        damage(next(Path(folder).glob(f"*.{kind}")), changes)
        for meme in read_dataset(folder).memes:
            with suppress(OSError):
                assert not meme.image or isinstance(meme.image.read_bytes(), bytes)


def test_masks_do_not_replace_the_pictures_that_a_column_names(tmp_path):
    pack_parquet(
        pack_loose(tmp_path, {"a.png": png(0)}) / "m.parquet", [{"image": "a.png", "mask": png(1)}]
    )
    assert content(tmp_path) == [(png(0), None, None)]


def test_an_empty_part_is_passed_over(tmp_path):
    for number, rows in enumerate([[], hub_rows()]):
        pack_parquet(tmp_path / f"part-{number}.parquet", rows)
    assert content(tmp_path) == MEMES


def test_a_table_in_a_replaced_tar_of_the_same_size_and_time_is_read_again():
    for picture in (b"old", b"new"):
        table = pack_parquet("p", [{"image": picture}], compression="none").read_bytes()
        os.utime(pack_tar("m.tar", {"train.parquet": table}), (0, 0))
        assert content("m.tar") == [(picture, None, None)]
        time.sleep(0.02)  # The clock of a file's change time is coarse.


def test_what_is_read_from_an_old_place_in_a_tar_is_not_remembered(monkeypatch, tmp_path):
    monkeypatch.setattr("memefuse.cache.memo.SETTLED_SECONDS", -1)
    old = read_dataset(pack_tar("m.tar", {"a.png": png(0), "b.png": png(1)}))
    new = read_dataset(pack_tar("m.tar", {"b.png": png(1), "a.png": png(0)}))
    for dataset in (old, new):
        taken = HashedMemes.of_dataset(dataset, tmp_path).fingerprints
    assert taken == [digest_bytes(png(1)), digest_bytes(png(0))]


@pytest.mark.parametrize("nest", [None, "list", "struct"])
def test_a_shared_value_counts_for_each_row_that_has_it(nest, monkeypatch):
    monkeypatch.setattr("memefuse.pipeline.data.formats.columnar.LARGEST_DOCUMENT", 2**20)

    def saved(values, rows):
        column = pyarrow.DictionaryArray.from_arrays([n % len(values) for n in range(rows)], values)
        if nest == "list":
            column = pyarrow.ListArray.from_arrays([*range(rows + 1)], column)
        elif nest:
            column = pyarrow.StructArray.from_arrays([column], ["inner"])
        parquet.write_table(pyarrow.table({"text": ["hi"] * rows, "note": column}), "m.parquet")
        return "m.parquet"

    with pytest.raises(InputError, match="unpacks to over"):
        read_dataset(saved(["a" * 2**16], 32))
    assert len(read_dataset(saved([f"{n:0200}" for n in range(500)], 500)).memes) == 500
