"""Each form as its own tool wrote it, read with no flags. stored/written/README.md says how."""

import logging
import shutil
import tarfile

import pytest
from pyarrow import parquet

from memefuse.pipeline import read_dataset

from helpers import ROOT

WRITTEN = ROOT / "tests/stored/written"
IDS = [f"m{n}" for n in range(6)]
TEXTS = [
    "a red square",
    "আজ আকাশ নীল",
    'tea, "green"\nand hot',
    "café at noon",
    "plums again",
    "a grey day",
]
LABELS = [0, 1, 1, 0, 1, 0]
SPLITS = ["train"] * 4 + ["test"] * 2
UNSPLIT = ["train"] * 6
PICTURES = [(WRITTEN / f"pictures/{id_}.jpg").read_bytes() for id_ in IDS]

KEYS = ["000000", "000001", "000003", "000010", "000011", "000012"]  # The dead link had 000002.
TASKS = {"ids": list("123456"), "splits": UNSPLIT, "labels": [0, 1, 1, None, None, 0]}
EXPORTS = ["full.json", "min.json", "table.csv"]
UPLOADED = ["red square (1).jpg", "নীল আকাশ.jpg", "tea [hot].jpg"]


def check(path, ids=IDS, splits=SPLITS, labels=LABELS, pictures=PICTURES):
    memes = read_dataset(path).memes
    assert [meme.id for meme in memes] == ids
    assert [meme.text for meme in memes] == TEXTS
    assert [meme.label for meme in memes] == labels
    assert [meme.split for meme in memes] == splits
    assert [meme.image and meme.image.read_bytes() for meme in memes] == pictures
    return memes


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_saved_dataset_dict_is_read_without_what_map_cached(caplog):
    assert list(WRITTEN.glob("datasets/dict/train/cache-*.arrow"))
    check(WRITTEN / "datasets/dict")
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("name", "splits"), [("single", UNSPLIT), ("hub", SPLITS), ("converted", SPLITS)]
)
def test_a_class_label_counts_by_its_name_when_hateful_is_class_0(name, splits, caplog):
    check(WRITTEN / "datasets" / name, splits=splits)
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("part", "split", "ids"),
    [
        ("datasets/dict/test", "test", IDS[4:]),
        ("datasets/hub/data/test-00000-of-00001.parquet", "test", IDS[4:]),
        ("datasets/converted/default/test/0000.parquet", "test", IDS[4:]),
        ("webdataset/test-000000.tar", "test", IDS[4:]),
        ("img2dataset/webdataset/00001.tar", "train", KEYS[3:]),
        ("img2dataset/files/00001", "train", KEYS[3:]),
        ("img2dataset/parquet/00001.parquet", "train", KEYS[3:]),
    ],
)
def test_one_part_is_read_alone(part, split, ids):
    memes = read_dataset(WRITTEN / part).memes
    assert [(meme.id, meme.split) for meme in memes] == [(id_, split) for id_ in ids]
    assert [(m.text, m.label) for m in memes] == [*zip(TEXTS, LABELS, strict=True)][-len(ids) :]


def test_webdataset_shards(caplog):
    check(WRITTEN / "webdataset")
    assert not warnings(caplog)


def downloaded(form):
    """img2dataset encodes each picture again, so these are not the drawn files' bytes."""
    folder = WRITTEN / "img2dataset" / form
    if form == "files":
        return [path.read_bytes() for path in sorted(folder.glob("*/*.jpg"))]
    if form == "parquet":
        tables = map(parquet.read_table, sorted(folder.glob("*.parquet")))
        return [cell for table in tables for cell in table["jpg"].to_pylist() if cell]
    pictures = []
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as shard:
            pictures += [shard.extractfile(m).read() for m in shard if m.name.endswith(".jpg")]
    return pictures


@pytest.mark.parametrize("form", ["files", "webdataset", "parquet"])
def test_img2dataset_is_read_without_its_dead_link(form, caplog):
    check(WRITTEN / "img2dataset" / form, KEYS, UNSPLIT, pictures=downloaded(form))
    # Only in its Parquet is the dead link a row among the memes.
    assert ["404" in line for line in warnings(caplog)] == ([True] if form == "parquet" else [])


def test_the_table_beside_a_shard_does_not_make_a_meme_of_the_dead_link():
    memes = read_dataset(WRITTEN / "img2dataset/webdataset/00000.parquet").memes
    assert [(meme.id, meme.text) for meme in memes] == [*zip(KEYS[:3], TEXTS[:3], strict=True)]


@pytest.mark.parametrize("export", EXPORTS)
def test_label_studio_counts_votes_but_no_prediction_or_cancelled_annotation(export, caplog):
    memes = check(WRITTEN / "label-studio" / export, **TASKS)
    assert [sorted(meme.votes) for meme in memes] == [[0, 0, 0], [0, 1, 1], [], [0, 1], [], []]
    assert [line.endswith("Ties, which have none: 1") for line in warnings(caplog)] == [True]


@pytest.mark.parametrize("export", EXPORTS)
def test_label_studio_finds_pictures_under_the_names_they_had_before_upload(export, tmp_path):
    folder = shutil.copytree(WRITTEN / "label-studio/memes", tmp_path / "project/pictures").parent
    for name, picture in zip(UPLOADED, PICTURES, strict=False):
        (folder / "pictures" / name).write_bytes(picture)
    path = WRITTEN / "label-studio" / export
    shutil.copyfile(path, folder / f"project-1-at-2026-01-02-03-04-5f2a9c10{path.suffix}")
    check(folder, **TASKS)


@pytest.mark.parametrize("name", ["memes.zip", "zip64.zip", "piped.zip", "memes.tar", "dot.tar"])
def test_an_archive_with_a_bengali_file_name(name, caplog):
    check(WRITTEN / "archives" / name)
    assert not warnings(caplog)
