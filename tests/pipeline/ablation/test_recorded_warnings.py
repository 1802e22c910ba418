"""Warnings that bear on the figures are printed once and recorded, and name no meme."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from memefuse.features.image_encoder import ImageEncoder

from helpers import edit_row, make_dataset, read_jsonl, write_jsonl

pytestmark = pytest.mark.usefixtures("blank_plots", "filled_cache")

FLAGS = ("--features", "image", "--heads", "linear", "--no-memes")


def assert_recorded(result, *phrases, page="out/report.html"):
    for phrase in phrases:
        assert sum(phrase in warning for warning in result.json["warnings"]) == 1, phrase
        assert result.err.count(phrase) == 1, phrase
        assert phrase in Path(page).read_text()


def test_the_faults_of_a_dataset_reach_the_report_and_the_run(ablate, train, data, monkeypatch):
    monkeypatch.setattr(ImageEncoder, "warning_for_outputs", lambda *_: "these look odd.")
    rows = [row for path in sorted(data.glob("*.jsonl")) for row in read_jsonl(path)]
    for path in data.glob("*.jsonl"):
        path.unlink()
    shutil.copy(data / "img/1.png", data / "img/secret.png")
    rows[:11] = [row | {"img": "img/secret.png"} for row in rows[:11]]
    rows[20]["text"] = "cats &amp; dogs"
    write_jsonl(data / "train.jsonl", rows)
    phrases = ["may be a placeholder", "HTML entities", "image: these look odd"]
    phrases += ["has no test split", "has no val split"]

    result = ablate(*FLAGS)
    assert_recorded(result, *phrases)
    assert "secret.png" in result.err
    for name in ("ablation.json", "report.html", "results.md", "results.tex"):
        assert "secret.png" not in Path("out", name).read_text()
    assert_recorded(
        train("--features", "image", "--head", "linear"), *phrases, page="run/README.md"
    )
    assert "secret.png" not in Path("run/README.md").read_text()


def test_a_validation_split_of_copies_and_a_split_without_pictures(ablate, data):
    rows = [row | {"id": f"again-{row['id']}"} for row in read_jsonl(data / "train.jsonl")[:12]]
    write_jsonl(data / "val.jsonl", rows)
    for row in read_jsonl(data / "test.jsonl"):
        (data / row["img"]).unlink()
    phrases = ["those validate instead", "test has a usable image", "image: left out of the"]
    assert_recorded(ablate("--heads", "linear"), *phrases)


def test_duplicates_across_datasets_are_counted_without_transfer(cli, data, recipe, tmp_path):
    other = make_dataset(tmp_path / "other")
    for path in other.glob("*.jsonl"):
        rows = read_jsonl(path)
        write_jsonl(path, [row | {"text": f"unlike {row['id']}"} for row in rows])
    Image.open(data / "img/2.png").save(other / "img/again.bmp")
    edit_row(other / "test.jsonl", 0, img="img/1.png", text="meme 1 la")
    edit_row(other / "test.jsonl", 1, img="img/again.bmp", text="MEME 2, la la!")
    result = cli("ablate", data, other, *FLAGS, "--recipe", recipe, "--out", "out", "--json")
    assert_recorded(result, "Scored memes of other that have a duplicate in memes: 2 of 12.")
    assert "Scored memes of memes" not in result.err
