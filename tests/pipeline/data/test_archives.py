"""Zip and tar files are read as the folders that they would unpack to."""

import pickle
import tarfile
import tempfile
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.pipeline import InputError, inspect, read_dataset
from memefuse.pipeline.data import archives

from packing import MEMES, content, damage, manifest, pack_loose, pack_tar, pack_zip

PACKERS = {"zip": pack_zip, "tar": pack_tar}
NAMES = ["0.png", "1.png", "বৃষ্টি.png", "a b.png"]
PICTURES = {name: picture for name, (picture, _, _) in zip(NAMES, MEMES, strict=True)}


def within(folder, files):
    return {f"{folder}/{name}": value for name, value in files.items()}


FOLDER = {"annotations/v1/train.csv": manifest(NAMES), **within("images", PICTURES)}


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("wrapper", [".", "memes", "memes/memes-main"])
def test_an_archive_reads_as_its_folder(kind, wrapper, tmp_path):
    litter = {"__MACOSX/._train.csv": b"\0\5", ".DS_Store": b"\0"}
    path = PACKERS[kind](tmp_path / f"in/memes.{kind}", within(wrapper, FOLDER) | litter)
    loose = read_dataset(pack_loose(tmp_path / "loose", FOLDER))
    for data in (path, path.parent):
        assert content(data) == MEMES
        dataset = read_dataset(data)
        assert [meme.id for meme in dataset.memes] == NAMES
        assert dataset.manifests == loose.manifests
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_a_member_can_be_read_by_another_process(method):
    members = archives.list_members(pack_zip("m.zip", PICTURES, method))
    assert {n: pickle.loads(pickle.dumps(m)).read_bytes() for n, m in members.items()} == PICTURES


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_unpacks_no_further_than_its_stated_size(method):
    with zipfile.ZipFile("m.zip", "w", method) as archive:
        archive.writestr("1.jpg", bytes(40 * 2**20))
        archive.filelist[0].file_size = 100
    [member] = archives.list_members(Path("m.zip")).values()
    tracemalloc.start()
    try:
        with pytest.raises(OSError, match="damaged"):
            member.read_bytes()
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20  # LZMA's dictionary has 8 MB.
    finally:
        tracemalloc.stop()


def test_names_as_windows_and_macos_write_them():
    path = pack_zip("m.zip", {name.replace("/", "\\"): data for name, data in FOLDER.items()})
    # No flag says that the names are UTF-8.
    data = path.read_bytes().replace(b"PK\1\2\x14\3\x14\0\0\x08", b"PK\1\2\x14\3\x14\0\0\0")
    assert data != path.read_bytes()
    path.write_bytes(data)
    assert content(path) == MEMES


@pytest.mark.parametrize("kind", PACKERS)
def test_a_loose_manifest_finds_its_pictures_in_an_archive(kind, tmp_path):
    folder = pack_loose(tmp_path / "a/memes", {"train.csv": manifest(NAMES)})
    archive = PACKERS[kind](tmp_path / f"b/img.{kind}", within("img", PICTURES))
    assert content(folder, images=archive) == content(folder, images=archive / "img") == MEMES
    archive.rename(folder / archive.name)
    assert content(folder) == content(folder / "train.csv") == MEMES


def test_an_archive_for_each_split_or_class(tmp_path):
    for split in ("train", "test"):
        files = {"labels.csv": manifest(NAMES), **within("img", PICTURES)}
        pack_zip(tmp_path / f"splits/{split}.zip", files | {"img/0.png": split})
    memes = read_dataset(tmp_path / "splits").memes
    assert [m.image.read_bytes() for m in memes if m.id == "0.png"] == [b"train", b"test"]
    assert [meme.split for meme in memes] == ["train"] * 4 + ["test"] * 4
    for name in ("hateful", "not_hateful"):
        pack_zip(tmp_path / f"classes/{name}.zip", PICTURES)
    assert [meme.label for meme in read_dataset(tmp_path / "classes").memes] == [1] * 4 + [0] * 4


def test_an_archive_beside_its_unpacked_copy_or_loose_pictures_is_passed_over(tmp_path):
    for name, files in (("listed", FOLDER), ("bare", PICTURES)):
        folder = pack_loose(tmp_path / name, files | {"broken.tar": b"?"})
        pack_zip(folder / "backup.zip", files)
        memes = read_dataset(folder).memes
        assert len(memes) == 4 and all(isinstance(meme.image, Path) for meme in memes)


def test_a_readmes_picture_does_not_hide_the_archive(tmp_path):
    folder = pack_loose(tmp_path / "repo", {"assets/teaser.png": MEMES[0][0]})
    pack_zip(folder / "data.zip", FOLDER)
    assert content(folder) == MEMES


def test_a_missing_or_damaged_member_fails_its_meme_alone():
    files = {name: data for name, data in FOLDER.items() if name != "images/0.png"}
    path = pack_zip("m.zip", files, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(MEMES[1][0], MEMES[1][0][::-1]))
    missing, damaged = (each["detail"] for each in inspect(read_dataset(path))["problems"])
    assert "no image file" in missing and missing.endswith("m.zip/images/0.png")
    assert "m.zip/images/1.png" in damaged and "damaged" in damaged


def test_a_tars_links_and_paths_lead_nowhere_outside_it():
    with tarfile.open(pack_tar("m.tar", {"../../up.png": b"1", "/abs.png": b"2"}), "a") as archive:
        for name, kind, target in (
            ("soft.png", tarfile.SYMTYPE, "../secret.png"),
            ("hard.png", tarfile.LNKTYPE, "/abs.png"),
        ):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
    members = {n: member.read_bytes() for n, member in archives.list_members(Path("m.tar")).items()}
    assert members == {"up.png": b"1", "abs.png": b"2", "hard.png": b"2"}


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])
    return path


def locked():
    path = pack_zip("m.zip", FOLDER)
    path.write_bytes(path.read_bytes().replace(b"PK\1\2\x14\3\x14\0\0", b"PK\1\2\x14\3\x14\0\1"))
    return path


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cut(pack_zip("m.zip", FOLDER), 500), "m.zip is not a readable zip"),
        (lambda: cut(pack_tar("m.tar", FOLDER), 1024), "m.tar is not a readable tar"),
        (lambda: cut(pack_tar("m.tar", FOLDER), 1600), "m.tar is not a readable tar"),
        (lambda: pack_tar("m.tar.gz", FOLDER, "w:gz"), "m.tar.gz is compressed as a whole"),
        (lambda: pack_tar("in/m.tgz", FOLDER, "w:gz").parent, "m.tgz is compressed as a whole"),
        (lambda: pack_zip("m.zip", {}), "holds no manifest and no pictures"),
        (lambda: pack_zip("m.zip", {"m.csv": 'text\n"a\n'}), "m.zip/m.csv, line 2"),
        (locked, "m.zip needs a password"),
    ],
)
def test_an_archive_that_cannot_be_read_gets_one_message(make, message, cli):
    assert message in cli("inspect", make()).error


PART = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=60)
FILES = st.dictionaries(
    st.lists(PART, min_size=1, max_size=4).map("/".join), st.binary(max_size=700)
)


@pytest.mark.parametrize("kind", PACKERS)
@given(files=FILES)
def test_any_members_come_back(kind, files):
    with tempfile.TemporaryDirectory() as folder:
        members = archives.list_members(PACKERS[kind](Path(folder, f"m.{kind}"), files))
        assert {name: member.read_bytes() for name, member in members.items()} == files


@pytest.mark.parametrize("kind", PACKERS)
@given(changes=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), min_size=1, max_size=6))
def test_a_damaged_archive_gives_a_message_and_a_zip_never_wrong_bytes(kind, changes):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        damage(path := PACKERS[kind](Path(folder, f"m.{kind}"), FOLDER), changes)
        for meme in read_dataset(path).memes:
            with suppress(OSError):
                data = meme.image and meme.image.read_bytes()
                assert kind == "tar" or not data or data in PICTURES.values()


@pytest.mark.parametrize("archive", ["train.zip", "more.zip"])
def test_pictures_may_be_partly_unpacked(archive, tmp_path):
    name = "1.png" if archive == "train.zip" else "2.png"
    files = {"train.csv": f"image\n{name}", "test.csv": "image\n1.png", "test/1.png": b"test"}
    pack_zip(pack_loose(tmp_path / "in", files) / archive, {name: b"train"})
    assert [picture for picture, _, _ in content(tmp_path / "in")] == [b"train", b"test"]


def test_a_neighbouring_datasets_archive_lends_no_pictures(tmp_path):
    pack_zip(tmp_path / "other_memes.zip", PICTURES)
    assert not read_dataset(pack_loose(tmp_path / "texts", {"m.csv": manifest(NAMES)})).has("image")


def test_symbolic_links_are_followed_within_an_archive(caplog):
    links = {"hate/a.png": "../hate/b.png", "hate/b.png": "../.blobs/1", "benign": ".blobs/rest"}
    links |= {"hate/out.png": "../../secret.png", "hate/loop": ".", "hate/c.png": "c.png"}
    files = {".blobs/1": b"1", ".blobs/rest/d.png": b"2"}
    with (
        tarfile.open(pack_tar("m.tar", files), "a") as tar,
        zipfile.ZipFile(pack_zip("m.zip", files), "a") as zip_,
    ):
        for name, target in links.items():
            link, entry = tarfile.TarInfo(name), zipfile.ZipInfo(name)
            link.type, link.linkname, entry.external_attr = tarfile.SYMTYPE, target, 0o120777 << 16
            tar.addfile(link)
            zip_.writestr(entry, target)
    for path in ("m.tar", "m.zip"):
        assert sorted(content(path)) == [(b"1", None, 1), (b"1", None, 1), (b"2", None, 0)]
        assert f"{path}: links that lead to no file within it" in caplog.text
    assert "not read: 3 (hate/out.png" in caplog.text
