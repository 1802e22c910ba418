"""Stages that read the picture with its words erased."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from memefuse.cache.shard import find_shards, read_contents
from memefuse.features.ocr import erasing
from memefuse.pipeline import Options, export, read_dataset
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.recipes.recipe import BUILT_IN
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.stages.plan import make_plan

from helpers import extend, make_dataset, read_jsonl, scores

TOP = np.array([[[0, 0], [600, 0], [600, 150], [0, 150]]], float)


@pytest.fixture(autouse=True)
def words_at_the_top(monkeypatch):
    """The detector finds one line, over the top third of each picture."""
    found = type("Found", (), {"boxes": TOP})
    monkeypatch.setattr(erasing, "load_rapidocr", lambda *_, **__: lambda _: found)


@pytest.fixture
def erased(whole_recipe):
    """The built-in recipe, on the tiny models."""
    path = whole_recipe.with_name("tiny-erased.toml")
    path.write_text(BUILT_IN["erased"].read_text().replace('"default"', '"whole.toml"'))
    return path


def test_no_feature_of_the_recipe_depends_on_the_words(erased):
    data = make_dataset(Path("memes").absolute(), [("train", 2)])
    names = ["image", "image-erased", "regions", "caption-butd-bert", "sentiment.image"]

    def features():
        export(read_dataset(data), "out.npz", names, options=Options(recipe=erased))
        return {k: v for k, v in np.load("out.npz").items() if v.dtype.kind == "f"}

    before = features()
    for path in data.glob("img/*"):
        (picture := Image.open(path)).paste("white", (0, 0, 40, 5))
        picture.save(path)
    after = features()
    assert {"image-erased.embedding", "regions.pooled", "sentiment.image"} < before.keys()
    changed = [name for name in before if not np.array_equal(before[name], after[name])]
    assert changed == ["image.embedding"]


def test_only_the_eraser_reads_the_picture_whichever_the_detector(erased, cache):
    plan = make_plan(None, read_recipe(erased), None, cache, "exact")
    assert [n for n, stage in plan.stages.items() if stage.extractor.reads_own("image")] == [
        "erased"
    ]
    assert read_recipe(erased, "torchvision").stages["regions"].extractor.picture == "erased"


def test_a_shared_run_erases_new_pictures_as_it_did_those_it_learned_from(train, cli, data):
    assert train("--features", "image-erased,text").code == 0
    assert cli("share", "run", "--out", "shared").code == 0
    said = cli("predict", "shared", data, "--split", "test", "--cache", "empty")
    assert scores(said.out) == pytest.approx(scores(Path("run/predictions-test.csv")), abs=1e-4)
    nearness = Reference.load(Path("run/training.safetensors").read_bytes()).centres
    assert [*nearness] == ["image-erased.embedding", "text.embedding"]


def test_forgetting_a_meme_removes_its_erased_picture_and_all_that_follows(erased, cli, cache):
    data = make_dataset(Path("memes").absolute(), [("train", 3)])
    cli("features", data, "--recipe", erased, "--features", "caption-butd")
    cli("cache", "forget", data / read_jsonl(data / "train.jsonl")[0]["img"])
    for stage in ("erased", "image-erased", "regions", "caption-butd"):
        [folder] = cache.glob(f"{stage}-{'?' * 16}")
        assert len({key for p in find_shards(folder) for key in read_contents(p).all_keys}) == 2


@pytest.mark.usefixtures("blank_plots")
def test_the_picture_alone_is_erased_if_the_baseline_is(ablate, recipe):
    own = extend(recipe, 'features = ["image-erased.embedding", "text"]')
    rows = ablate("--recipe", own, "--heads", "linear").json["results"]
    assert {row["features"] for row in rows if "alone" in row["variant"]} == {
        "image-erased",
        "text",
    }
