"""`--precision int8`, through the real converter and runtime."""

import shutil

import numpy as np
import pytest
import torch

from memefuse.features.int8 import device
from memefuse.pipeline import Options, export, extract, read_dataset

from helpers import cosines, edit_row, flip_byte, make_dataset, scores

STAGES = ["image", "text", "bert"]
INT8 = ["--precision", "int8"]
SMALL = (("train", 12), ("val", 4), ("test", 4))

pytestmark = pytest.mark.slow  # The first conversion takes a quarter of a minute.


@pytest.fixture(scope="module")
def converted(tmp_path_factory, recipe):
    """A cache of the converted models, which take seconds to make."""
    folder = tmp_path_factory.mktemp("int8")
    options = Options(cache=folder / "cache", recipe=recipe, precision="int8")
    extract(read_dataset(make_dataset(folder / "memes", SMALL)), STAGES, options=options)
    return folder / "cache"


@pytest.fixture(autouse=True)
def kept(converted, cache):
    return shutil.copytree(converted / "models", cache / "models")


def exported(data, **options):
    export(read_dataset(data), "out.npz", STAGES, options=Options(**options))
    return dict(np.load("out.npz"))


def test_rows_are_close_to_exact_ones_and_depend_on_no_neighbour(data, recipe, kept, tmp_path):
    exact, rough = exported(data, recipe=recipe), exported(data, recipe=recipe, precision="int8")
    shutil.copytree(kept, tmp_path / "other/models")
    alone = exported(data, recipe=recipe, precision="int8", batch_size=1, cache=tmp_path / "other")
    for column in (f"{stage}.embedding" for stage in STAGES):
        assert not np.allclose(rough[column], exact[column], atol=1e-4)
        centre = exact[column].mean(0)  # A tiny model's rows are all much alike.
        assert cosines(rough[column] - centre, exact[column] - centre).mean() > 0.97
        np.testing.assert_equal(alone[column], rough[column])


def test_precision_is_in_the_key_only_of_a_model_that_it_changes(features):
    stages = ["--features", "text,resnet50"]
    features(*stages)
    again = features(*stages, *INT8)
    assert [counts["computed"] for counts in again.json["stages"].values()] == [72, 0]
    assert "int8 checked on 8 memes" in again.err and "converting" not in again.err


def test_a_damaged_model_is_converted_again(features, kept):
    for path in kept.iterdir():
        flip_byte(path, 2000)
    result = features("--features", "bert", *INT8)
    assert result.json["stages"]["bert"]["computed"] == 72 and "converting" in result.err


def test_a_model_that_int8_spoils_stores_nothing(features, cache, monkeypatch):
    run = device.Int8Device._run_one

    def spoilt(self, meme):
        return [x + x.std() * torch.randn(x.shape).numpy() for x in run(self, meme)]

    monkeypatch.setattr(device.Int8Device, "_run_one", spoilt)
    error = features("--features", "image", *INT8).error
    assert "int8 spoils this model" in error and "--precision exact" in error
    assert not list(cache.glob("image-*/*.h5"))


def test_a_missing_extra_is_named(features, kept, monkeypatch):
    shutil.rmtree(kept)
    monkeypatch.setattr(device, "find_spec", lambda name: None)
    assert "[int8]" in features(*INT8).error


def test_a_run_scores_in_the_precision_that_it_was_trained_in(train, cli, data, kept, tmp_path):
    edit_row(data / "test.jsonl", 0, text="")
    assert train("--head", "linear", *INT8).code == 0
    shutil.copytree(kept, tmp_path / "other/models")
    scored = cli("predict", "run", data, "--split", "test", "--cache", "other")
    assert "int8 checked" in scored.err
    assert scores(scored.out) == pytest.approx(scores(tmp_path / "run/predictions-test.csv"))
