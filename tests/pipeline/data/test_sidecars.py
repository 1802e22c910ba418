"""Pictures with no manifest: bare, or with files beside them as WebDataset and img2dataset have."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.pipeline import InputError, read_dataset
from memefuse.pipeline.data.sidecars import pair_up

from helpers import write_xlsx
from packing import MEMES, content, manifest, pack_loose, pack_parquet, pack_tar, pack_zip


def samples(memes, first=0, **kinds):
    """Each kind is a suffix, with what makes its content from a text and a label."""
    files = {}
    for number, (picture, text, label) in enumerate(memes, first):
        files[f"{number:03}.png"] = picture
        files |= {f"{number:03}.{kind}": make(text, label) for kind, make in kinds.items()}
    return files


SIDECARS = {
    "text and class": {"txt": lambda t, y: t + "\n", "cls": lambda t, y: y},
    "record": {"json": lambda t, y: {"caption": t, "label": y, "url": "x"}},
    "the text before a caption": {
        "txt": lambda t, y: t,
        "json": lambda t, y: {"caption": "?", "hate": y},
    },
    "whole names": {
        "png.txt": lambda t, y: t.encode("utf-8-sig"),
        "png.json": lambda t, y: {"label": y},
    },
}


@pytest.mark.parametrize("kinds", SIDECARS)
@pytest.mark.parametrize("shard", ["0000{}", "0000{}.tar", "memes-00000{}.tar", "part{}.zip"])
def test_shards_are_no_classes_and_their_records_no_memes(kinds, shard, tmp_path, caplog):
    pack = {"tar": pack_tar, "zip": pack_zip}.get(shard[-3:], pack_loose)
    for n in range(2):
        pack(tmp_path / shard.format(n), samples(MEMES * 2, 8 * n, **SIDECARS[kinds]))
        if shard.startswith("0000"):
            pack_parquet(tmp_path / f"0000{n}.parquet", [{"caption": "hi", "status": "success"}])
            pack_loose(tmp_path, {f"0000{n}_stats.json": {"count": 8}})
    assert content(tmp_path) == MEMES * 4
    assert not caplog.text


@pytest.mark.parametrize("name", ["{}-000000.tar", "{}/00000.tar", "memes_{}_0.tar"])
def test_a_shards_name_gives_its_split_and_a_samples_key_its_id(name, tmp_path):
    for split in ("test", "train", "validation"):
        pack_tar(tmp_path / name.format(split), samples(MEMES[:2], **SIDECARS["record"]))
    found = [(meme.split, meme.id) for meme in read_dataset(tmp_path).memes]
    assert found == [(split, key) for split in ("train", "val", "test") for key in ("000", "001")]


def test_keys_that_repeat_among_shards_gain_their_shards_name(tmp_path):
    for n in range(2):
        pack_tar(tmp_path / f"0{n}.tar", samples(MEMES[n : n + 1], **SIDECARS["record"]))
    assert [meme.id for meme in read_dataset(tmp_path).memes] == [
        "00.tar/000.png",
        "01.tar/000.png",
    ]


def test_a_record_gives_the_id_and_the_split_and_a_key_ends_at_the_first_dot():
    files = {"a.image.png": MEMES[0][0], "a.caption.txt": "hi", "a.json": {"id": 7, "split": "dev"}}
    [meme] = read_dataset(pack_tar("m.tar", files)).memes
    assert (meme.id, meme.split, meme.text) == ("7", "val", "hi")


def test_a_text_beside_a_picture_fills_in_for_a_manifest_and_for_class_folders(tmp_path):
    files = {"hateful/a.png": b"", "hateful/a.txt": "hi", "benign/b.png": b"", "notes.txt": "?"}
    assert content(pack_loose(tmp_path, files)) == [(b"", None, 0), (b"", "hi", 1)]
    pack_loose(tmp_path, {"m.csv": "image,label\nhateful/a.png,0\nbenign/b.png,1"})
    assert content(tmp_path) == [(b"", "hi", 0), (b"", None, 1)]
    pack_loose(tmp_path, {"m.csv": "image,text\nhateful/a.png,its own"})
    assert content(tmp_path) == [(b"", "its own", None)]


def test_a_manifest_is_no_sidecar_of_a_plot(tmp_path):
    rows = [{"image": "a.png", "text": "hi"}]
    files = {"train.json": rows, "train.png": b"", "a.png": b"1"}
    assert content(pack_loose(tmp_path, files)) == [(b"1", "hi", None)]


def test_a_broken_sidecar_is_named_and_spoils_only_its_meme(tmp_path, caplog):
    files = samples(MEMES * 2, **SIDECARS["record"]) | {"002.json": '{"label": '}
    found = content(pack_loose(tmp_path, files | {"001.txt": b"\x81\xff"}))
    assert found[:4] == [*MEMES[:2], (MEMES[2][0], None, None), MEMES[3]]
    assert "002.json, line 1: not valid JSON" in caplog.text
    assert "001.txt, line 1: not valid text" in caplog.text


def test_a_samples_further_fields_are_neither_memes_nor_its_text():
    files = {"0.png": b"0", "0.mask.png": b"?", "0.label.txt": "1", "0.notes.txt": "?"}
    assert content(pack_tar("m.tar", files | {"0.text.txt": "hi"})) == [(b"0", "hi", 1)]


def test_class_folders_stand_beside_a_scrapers_records_and_a_backup(tmp_path):
    files = {"hateful/a.png": b"", "hateful/b.png": b"", "not_hateful/c.png": b""}
    files |= {"hateful/a.json": {"id": 7, "label": "hate"}, "hateful/b.json": {"id": 7}}
    pack_zip(pack_loose(tmp_path, files) / "backup.zip", samples(MEMES * 3))
    found = [(meme.id, meme.label) for meme in read_dataset(tmp_path).memes]
    assert found == [("hateful/a.png", 1), ("hateful/b.png", 1), ("not_hateful/c.png", 0)]


@pytest.mark.parametrize("folders", [[""], ["cats/", "dogs/"]])
def test_a_bare_folder_is_inspected_and_extracted(folders, cli, recipe, tmp_path):
    files = {folders[n % len(folders)] + f"{n}.png": meme[0] for n, meme in enumerate(MEMES)}
    data = pack_loose(tmp_path / "bare", files)
    assert cli("inspect", data, "--json").json["splits"]["train"]["unlabelled"] == 4
    result = cli("features", data, "--recipe", recipe, "--features", "image", "--json")
    assert result.json["stages"]["image"]["computed"] == 4
    assert "label" in cli("train", data, "--recipe", recipe, "--ocr", "none").error


def test_memotions_copies_and_its_table_of_addresses_need_no_flag(tmp_path):
    names = [f"{n}.png" for n in range(4)]
    files = {f"images/{name}": meme[0] for name, meme in zip(names, MEMES, strict=True)}
    pack_loose(tmp_path, files | {"labels.csv": manifest(names), "reference.csv": "image\n0.png"})
    rows = [["image", "text", "label"], *([name, "?", n % 2] for n, name in enumerate(names))]
    write_xlsx(tmp_path / "labels.xlsx", Sheet=rows)
    assert content(tmp_path) == MEMES
    rows[1][2] = 1
    write_xlsx(tmp_path / "labels.xlsx", Sheet=rows)
    with pytest.raises(InputError, match="cannot tell which manifest"):
        read_dataset(tmp_path)


@given(
    st.dictionaries(
        st.text("ab._ ১", min_size=1, max_size=5), st.sets(st.sampled_from(["txt", "json"]))
    )
)
def test_each_picture_is_paired_with_its_own_files(kinds):
    own = {f"{stem}.jpg": {kind: f"{stem}.{kind}" for kind in kinds[stem]} for stem in kinds}
    names = [*own, *(name for files in own.values() for name in files.values())]
    assert pair_up(names) == {picture: files for picture, files in own.items() if files}
