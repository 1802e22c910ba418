"""Edited copies and shared templates, from the pictures to the figures that users see."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageOps
from reposts import meme, on_a_phone, save, template, with_bar, written
from safetensors.numpy import load_file, save_file

from memefuse.cache.keys import digest_file
from memefuse.pipeline import Options, audit, load_features, read_dataset
from memefuse.pipeline.matching import families

from helpers import write_csv

pytestmark = pytest.mark.usefixtures("blank_plots", "no_look_alikes")

CAPTIONS = ["MONDAY AGAIN", "TIME FOR TEA", "WHO ATE IT", "SO SLEEPY"]
EDITS = {"plain": lambda p: p, "mirrored": ImageOps.mirror, "phone": on_a_phone}


@pytest.fixture
def no_look_alikes(monkeypatch):
    """To a tiny random encoder all pictures look alike, which would hide what the matcher does."""
    monkeypatch.setattr("memefuse.pipeline.evaluation.duplicates.NEAR_COSINE", 2)


def table(folder, pictures, **columns):
    """A dataset of pictures that are named NUMBER-ANYTHING. Odd numbers are hateful."""
    save(folder, **pictures)
    more = {"text": lambda name: f"words of {name}", **columns}
    rows = (
        [f"{name}.png", int(name.partition("-")[0]) % 2, *(cell(name) for cell in more.values())]
        for name in pictures
    )
    return write_csv(Path(folder, "memes.csv"), [["image", "label", *more], *rows])


def reposts(numbers, edits=EDITS):
    return {f"{n}-{name}": EDITS[name](meme(n)) for n in numbers for name in edits}


def groups_of(path, recipe):
    found = load_features(read_dataset(path), ["image"], options=Options(recipe=recipe))
    return np.unique(found.groups, return_inverse=True)[1].tolist()


def test_a_meme_its_mirror_image_and_its_screenshot_are_one_group(cli, recipe):
    data = table("in", reposts(range(12)), text_source=lambda _: "ocr")
    assert groups_of(data, recipe) == np.repeat(range(12), 3).tolist()
    result = cli("train", data, "--recipe", recipe, "--head", "linear", "--folds", 5, "--json")
    assert result.json["cv"]["groups"] == 12


@pytest.mark.parametrize("place", [(160, 40), (160, 240), (160, 140)])
def test_one_photo_under_several_captions_is_one_group(recipe, place):
    pictures = {
        f"{n}-{text}": written(template(n), text, place) for n in range(5) for text in CAPTIONS[:3]
    }
    pictures |= {f"{n}-bar": with_bar(template(n)) for n in range(5)}
    assert groups_of(table("in", pictures), recipe) == [*np.repeat(range(5), 3), *range(5)]


def test_a_test_meme_joins_no_two_training_groups(recipe):
    """The halves share nothing, and the whole has both."""
    whole = template(0).resize((480, 420))
    halves = [whole.crop((left, 0, left + 240, 420)) for left in (0, 240)]
    pictures = {"0-left": halves[0], "2-right": halves[1], "4-whole": whole}
    pictures |= {f"{n}-other": meme(n) for n in range(5, 20)}
    assert groups_of(table("all", pictures), recipe)[:3] == [0, 0, 0]
    split = table("in", pictures, split=lambda name: "test" if "whole" in name else "train")
    assert groups_of(split, recipe)[:2] == [0, 1]


def test_features_leaves_no_search_to_train_and_a_read_only_cache_groups_the_same(
    cli, recipe, cache, monkeypatch
):
    data = table("in", reposts(range(6)))
    assert cli("features", data, "--recipe", recipe).code == 0
    with monkeypatch.context() as patch:
        patch.setattr(families, "Sketches", None)
        expected = groups_of(data, recipe)
    for path in [*cache.glob("sketch-*"), cache / "memo"]:
        shutil.rmtree(path)
    monkeypatch.setattr("os.access", lambda path, _: not Path(path).is_relative_to(cache))
    assert groups_of(data, recipe) == expected == np.repeat(range(6), 3).tolist()
    assert not [*cache.glob("sketch-*")]


@pytest.fixture
def picture_run(cli, recipe):
    pictures = reposts(range(16), ["plain"])
    data = table("old", pictures, split=lambda name: "val" if name >= "6" else "train")
    flags = ["--recipe", recipe, "--features", "image", "--head", "linear", "--out", "run"]
    return cli("train", data, *flags, "--json").json["train"]["used"]


def counts(data, recipe):
    errors = audit("run", data, options=Options(recipe=recipe))["errors"]
    return errors["used"], errors["learned_left_out"]


def test_an_audit_knows_training_pictures_by_their_content(picture_run, recipe, cache, caplog):
    assert counts("old/memes.csv", recipe) == (4, picture_run) == (4, 12)
    same_names = {f"{n}-plain": meme(100 + n) for n in range(6)}
    assert counts(table("new", same_names), recipe) == (6, 0)
    renamed = {f"{n}-renamed": meme(n) for n in range(2)}
    edited = table("edited", {**reposts([2, 3], ["mirrored", "phone"]), **renamed, **same_names})
    assert counts(edited, recipe) == (6, 6)
    shutil.rmtree(cache)  # As on another machine, where only the files themselves are known.
    assert counts(edited, recipe) == (10, 2) and "lacks some training pictures" in caplog.text
    assert counts(table("both", reposts([0, 1, 50])), recipe) == (3, 6)


def test_a_run_with_no_digests_goes_by_its_texts(picture_run, recipe):
    arrays = load_file(file := Path("run/training.safetensors"))
    save_file({name: array for name, array in arrays.items() if name != "pictures"}, file)
    record = json.loads(Path("run/run.json").read_text())
    record["digests"][file.name] = digest_file(file)
    Path("run/run.json").write_text(json.dumps(record))
    same_names = table("new", {f"{n}-plain": meme(100 + n) for n in range(6)}, text=str.upper)
    assert (counts("old/memes.csv", recipe), counts(same_names, recipe)) == ((4, 12), (6, 0))
