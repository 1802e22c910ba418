"""Extraction when things go wrong: bad images, absent models, kills, rivals, full memory."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from memefuse.features.device import Device
from memefuse.pipeline import Options, export, read_dataset

from helpers import MEMEFUSE, run_python, save_picture

# Writes a shard per batch, and is killed with the fourth written but not yet renamed.
KILLED = """
import itertools, os, signal
from memefuse.cache import shard, writer
from memefuse.pipeline.cli import main

writer.FLUSH_SECONDS = 0
calls, publish = itertools.count(1), shard.publish
shard.publish = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 4 else publish(*a)
main()
"""


def embeddings(data, recipe, cache, stage):
    export(read_dataset(data), "out.npz", [stage], options=Options(recipe=recipe, cache=cache))
    return np.load("out.npz")[f"{stage}.embedding"]


def test_bad_images_are_reported_and_the_rest_go_on(features, data):
    (data / "img/1.png").unlink()
    (data / "img/2.png").write_text("<html>Not found</html>")
    for counts in ({"computed": 70, "cached": 0}, {"computed": 0, "cached": 70}):
        result = features()
        assert result.json["stages"]["image"] == counts | {"failed": 2}
        assert result.json["stages"]["text"]["failed"] == 0
        assert "meme train-0 failed: no image file" in result.err
        assert "meme train-1 failed: not an image" in result.err
        assert [failure["id"] for failure in result.json["failures"]] == ["train-0", "train-1"]
    assert "loading" not in result.err
    assert "loading" in features("--retry-failed").err
    save_picture(data / "img/1.png", 1)
    save_picture(data / "img/2.png", 2)
    assert features().json["stages"]["image"] == {"computed": 2, "cached": 70, "failed": 0}


def test_a_folder_that_cannot_be_written_is_refused_first(features, train, monkeypatch):
    features("--stages", "text")
    monkeypatch.setattr("os.access", lambda path, mode: False)  # Permissions do not bind root.
    assert features("--stages", "text").code == 0
    assert "choose another --cache" in features("--stages", "image").error
    assert "choose another --out" in train("--features", "text").error


def test_a_tilde_that_is_nobodys_home_is_part_of_the_name(cli):
    assert "no dataset at" in cli("inspect", "~memes").error


def test_no_usable_meme_is_an_error(features, data):
    for path in data.glob("img/*"):
        path.write_bytes(b"")
    assert "no meme is usable. The first, train-0: the image file is empty" in features().error


@pytest.mark.parametrize("model", ["nobody/nothing", "./nowhere"])
def test_an_unavailable_model_gets_one_message(model, cli, data, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "r.toml").write_text(f'extends = "default"\nstages.bert.model = "{model}"')
    error = cli("features", data, "--recipe", "r.toml", "--stages", "bert").error
    assert f"cannot load the model {model}" in error
    assert "a folder that holds it" in error


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_resumes_with_the_same_bits(features, cli, data, recipe, cache, tmp_path):
    killed = run_python(KILLED, "features", data, "--recipe", recipe, "--stages", "bert")
    assert killed.code == -signal.SIGKILL
    assert cli("cache", "verify", "--json").json == {"shards": 3, "damaged": []}
    counts = features("--stages", "bert").json["stages"]["bert"]
    assert counts["cached"] > 0
    assert counts["computed"] + counts["cached"] == 72
    unbroken = embeddings(data, recipe, tmp_path / "other", "bert")
    np.testing.assert_equal(embeddings(data, recipe, cache, "bert"), unbroken)


def test_two_runs_at_once_both_end_well(features, cli, data, recipe):
    runs = [subprocess.Popen([*MEMEFUSE, "features", data, "--recipe", recipe]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert cli("cache", "verify").code == 0
    assert [stage["cached"] for stage in features().json["stages"].values()] == [72, 72]


def test_batches_shrink_when_memory_runs_out(features, data, recipe, cache, tmp_path, monkeypatch):
    expected = embeddings(data, recipe, tmp_path / "other", "image")
    room, run = 0, Device.run

    def cramped(self, forward, pixels):
        if len(pixels) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(self, forward, pixels=pixels)

    monkeypatch.setattr(Device, "run", cramped)
    hopeless = features("--stages", "image")
    assert hopeless.code == 1
    assert "too little memory for one meme" in hopeless.err
    room = 5
    assert "going on with batches of 4" in features("--stages", "image", "--batch-size", 16).err
    np.testing.assert_allclose(embeddings(data, recipe, cache, "image"), expected, atol=1e-4)
