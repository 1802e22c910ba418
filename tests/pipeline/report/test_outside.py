"""No page shows a picture from a folder that the user did not name, or what was read from it."""

import shutil
import zipfile
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from memefuse.pipeline import read_dataset
from memefuse.pipeline.data.dataset import is_outside, shown_text
from memefuse.pipeline.data.sources import find_memes
from memefuse.pipeline.data.writer import write_manifest

from helpers import edit_row, read_jsonl, save_picture, write_csv


@pytest.fixture
def private(tmp_path):
    return save_picture(tmp_path / "private/a.png", 99)


def outside(memes):
    return [meme.id for meme in getattr(memes, "memes", memes) if is_outside(meme)]


def gathered(*inputs, images=None, pictures=False):
    return [*find_memes(inputs, pictures=pictures, images=images)[0]]


@pytest.mark.parametrize(
    "name",
    [
        *("WHOLE", "../private/a.png", "img/../../private/a.png", "link.png", "linked/a.png"),
        *("linked/../private/a.png", "/data/local-files/?d=linked/a.png"),
    ],
)
def test_a_name_that_leads_outside_is_marked_until_its_folder_is_named(name, data, private, caplog):
    (data / "link.png").symlink_to(private)
    (data / "linked").symlink_to(private.parent)
    (data / "inner.png").symlink_to("img/2.png")
    edit_row(data / "test.jsonl", 1, img="img/../img/1.png")
    edit_row(data / "test.jsonl", 2, img="inner.png")
    assert outside(read_dataset(data)) == [] and "outside" not in caplog.text
    edit_row(data / "test.jsonl", 0, img=name.replace("WHOLE", str(private)))
    dataset = read_dataset(data)
    assert outside(dataset) == ["test-0"]
    assert f"no page will show: 1, such as {private}." in caplog.text
    for folder in (private.parent, data.parent):
        named = read_dataset(data, images=folder)
        assert outside(named) == []
        assert [m.image.resolve() for m in named.memes] == [
            m.image.resolve() for m in dataset.memes
        ]


def test_images_that_replace_the_datasets_own_are_not_filled_up_with_them(data, private):
    edit_row(data / "test.jsonl", 0, img=str(private))
    shutil.copytree(data / "img", "erased/img")
    Path("erased/img/1.png").unlink()
    assert not read_dataset(data, images="erased").memes[0].image.exists()


def test_an_archive_cannot_name_what_lies_around_it(private):
    with zipfile.ZipFile("private/more.zip", "w") as archive:
        archive.write(private, "b.png")
    names = ["own.png", "../../private/a.png", private.with_name("more.zip") / "b.png"]
    with zipfile.ZipFile("memes.zip", "w") as archive:
        archive.write(private, "memes/own.png")
        rows = "".join(f"{n},{name},{n % 2}\n" for n, name in enumerate(names))
        archive.writestr("memes/train.csv", f"id,image,label\n{rows}")
    Path("link.zip").symlink_to("memes.zip")
    for name in ("memes.zip", "link.zip"):
        dataset = read_dataset(name)
        assert all(meme.image.read_bytes() for meme in dataset.memes)
        assert outside(dataset) == ["1", "2"]


def test_a_tables_cell_is_inside_if_it_holds_its_picture(private):
    cells = [{"bytes": data, "path": str(private)} for data in (private.read_bytes(), None)]
    table = pyarrow.table({"id": ["held", "named"], "image": cells, "label": [0, 1]})
    Path("set").mkdir()
    parquet.write_table(table, "set/train.parquet")
    assert outside(read_dataset("set")) == ["named"]


def test_rows_in_memory_name_their_own_pictures(private, data, monkeypatch):
    monkeypatch.chdir(data)
    assert outside(read_dataset([{"image": private, "label": n} for n in (0, 1)])) == []


def test_links_and_sidecars_in_a_folder_without_a_manifest(private):
    private.with_suffix(".txt").write_text("a secret")
    for name in ("hateful/own.png", "benign/noted.png"):
        save_picture(Path("set", name))
    Path("set/hateful/own.txt").write_text("mine")
    Path("set/benign/noted.txt").symlink_to(private.with_suffix(".txt"))
    Path("set/benign/link.png").symlink_to(private)
    Path("set/hateful/more").symlink_to(private.parent)
    expected = ["benign/link.png", "benign/noted.png", "hateful/more/a.png"]
    for memes in (read_dataset("set").memes, gathered("set")):
        assert sorted(outside(memes)) == expected
        assert {meme.text for meme in memes} == {"mine", "a secret", None}
        assert {*map(shown_text, memes)} == {"mine", None}
    assert outside(read_dataset("set", images="private")) == []
    assert outside(gathered("set", images="private")) == []
    assert outside(gathered("set", pictures=True)) == expected
    assert outside(gathered("set/benign/link.png")) == []


@pytest.mark.parametrize(
    ("file", "path", "is_named"),
    [
        ("got/set/own.toml", ".", False),
        ("got/own.toml", "set", False),
        ("got/set/config/own.toml", "..", False),
        ("mine/own.toml", "../got/set", True),
        ("own.toml", "got/set", True),
    ],
)
def test_a_toml_file_that_came_with_the_data_names_no_folder(file, path, is_named, private):
    write_csv(Path("got/set/train.csv"), [["id", "image", "label"], ["x", "a.png", 1]])
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(f'path = "{path}"\nimages = "{private.parent}"')
    dataset = read_dataset(file)
    assert (dataset.memes[0].image, outside(dataset)) == (private, [] if is_named else ["x"])
    assert outside(read_dataset(file, images="private")) == []


def test_a_hub_snapshots_links_are_inside(data, private, tmp_path):
    repository = tmp_path / "hub/datasets--some--memes"
    snapshot = shutil.copytree(data, repository / "snapshots/0123abcd")
    for folder in (repository / "blobs", tmp_path / "hub/blobs/ab"):
        folder.mkdir(parents=True)
    for file in [path for path in snapshot.rglob("*") if path.is_file()]:
        file.symlink_to(file.rename(repository / "blobs" / file.name))
    shared = repository / "blobs/1.png"
    shared.symlink_to(shared.rename(tmp_path / "hub/blobs/ab/abcd"))
    assert outside(read_dataset(snapshot)) == outside(read_dataset(snapshot / "train.jsonl")) == []
    assert outside(gathered(snapshot / "img")) == []
    other = save_picture(tmp_path / "hub/datasets--other--photos/blobs/1.png")
    for number, target in ((2, other), (3, private)):
        (snapshot / f"img/{number}.png").unlink()
        (snapshot / f"img/{number}.png").symlink_to(target)
    assert outside(read_dataset(snapshot)) == ["train-1", "train-2"]


def test_a_name_that_no_file_can_have_only_fails(data):
    edit_row(data / "test.jsonl", 0, img="a\0b/c.png")
    assert len(read_dataset(data, images=data).memes) == 72


@pytest.mark.usefixtures("blank_plots", "filled_cache")
def test_a_report_scores_an_outside_picture_and_shows_it_only_on_request(ablate, data, private):
    private.with_suffix(".txt").write_text("Jane Doe lives here")
    for index, row in enumerate(read_jsonl(data / "test.jsonl")[:2]):  # They become mistakes.
        picture = private.with_stem("ab"[index])
        shutil.copy(data / row["img"], picture)
        text = "the manifest's own words" if index else None
        edit_row(data / "test.jsonl", index, img=str(picture), label=1 - row["label"], text=text)

    def cards(*flags):
        features = "--features=image,text,caption-sat-bert"
        assert ablate(features, "--heads", "linear", *flags).json["scored"] == 12
        page = Path("out/report.html").read_text()
        found = [card.partition("</article>")[0] for card in page.split("<article")[1:]]
        return page, [next(c for c in found if f"<dd>test-{n}</dd>" in c) for n in (0, 1)]

    page, hidden = cards()
    assert "Jane Doe" not in page and "own words" in hidden[1]
    for card in hidden:
        assert "--images FOLDER" in card and "data:image" not in card and "caption-sat" not in card
    page, shown = cards("--images", private.parent)
    assert "Jane Doe" in shown[0] and "--images FOLDER" not in page
    assert all("data:image" in card and "caption-sat" in card for card in shown)


@pytest.mark.parametrize("name", ["a.png", "more.zip/b.png", "odd /a.png"])
def test_a_transcribed_picture_and_its_sidecar_stay_outside(name, private):
    with zipfile.ZipFile("private/more.zip", "w") as archive:
        archive.write(private, "b.png")
        archive.writestr("b.txt", "a secret")
    private.with_suffix(".txt").write_text("a secret")
    shutil.copytree("private", odd := Path("private/odd "))
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write(save_picture(Path("own.png")), "own.png")
        archive.writestr("own.txt", "mine")
        rows = f"own,own.png,0\nfar,{odd.parent.absolute() / name},1\n"
        archive.writestr("train.csv", f"id,image,label\n{rows}")
    dataset = read_dataset("set.zip")
    for out in (Path("first.csv"), Path("second.csv")):
        write_manifest(dataset, ["given"] * 2, out)
        dataset = read_dataset(out)
        far = dataset.memes[1]
        assert (far.image.read_bytes(), far.text) == (private.read_bytes(), "a secret")
        assert outside(dataset) == ["far"] and [*map(shown_text, dataset.memes)] == ["mine", None]
    named = read_dataset(out, images=far.image.parent)
    assert outside(named) == [] and all(meme.image.exists() for meme in named.memes)
    write_manifest(named, ["given"] * 2, Path("third.csv"))
    assert outside(read_dataset("third.csv")) == []


@pytest.mark.parametrize(
    ("name", "folder", "is_found"),
    [("a", "b", False), ("/old/b", "b", True), ("a", "images", True), ("a", ".", True)],
)
def test_an_only_picture_that_is_gone_is_not_replaced_by_a_namesake(name, folder, is_found):
    write_csv(Path("set/train.csv"), [["image", "text", "label"], [f"{name}/scan.png", "hi", 1]])
    other = save_picture(Path("set", folder, "scan.png")).resolve()
    assert read_dataset("set").memes[0].image == (other if is_found else None)
    assert read_dataset("set", images=other.parent).memes[0].image == other
