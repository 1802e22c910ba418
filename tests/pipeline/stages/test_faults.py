"""Extraction when things go wrong: bad images, absent models, kills, rivals, full memory."""

import itertools
import os
import resource
import signal
import time

import numpy as np
import pytest
import torch

from memefuse.cache import memo, shard, writer
from memefuse.features.device import Device
from memefuse.pipeline import Options, export, read_dataset
from memefuse.pipeline.data.media import decoders

from helpers import flip_byte, save_picture
from shortcuts import fork_command


def die_at_the_fourth_shard():
    """There is a shard per batch, and the fourth is written but not yet renamed."""
    calls, publish = itertools.count(1), shard.publish

    def publish_or_die(*paths):
        if next(calls) == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        publish(*paths)

    writer.FLUSH_SECONDS, shard.publish = 0, publish_or_die


def embeddings(data, recipe, cache, stage):
    export(read_dataset(data), "out.npz", [stage], options=Options(recipe=recipe, cache=cache))
    return np.load("out.npz")[f"{stage}.embedding"]


@pytest.mark.decode_workers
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
    features("--features", "text")
    monkeypatch.setattr("os.access", lambda path, mode: False)  # Permissions do not bind root.
    assert features("--features", "text").code == 0
    assert "choose another --cache" in features("--features", "image").error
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
    error = cli("features", data, "--recipe", "r.toml", "--features", "bert").error
    assert f"cannot load the model {model}" in error
    assert "a folder that holds it" in error


@pytest.mark.decode_workers
@pytest.mark.skipif(not decoders.FORKS, reason="needs a fork")
def test_a_killed_run_resumes_with_the_same_bits(features, cli, data, recipe, cache, tmp_path):
    command = ["features", data, "--recipe", recipe, "--features", "bert"]
    (killed := fork_command(*command, prepare=die_at_the_fourth_shard)).join()
    assert killed.exitcode == -signal.SIGKILL
    assert cli("cache", "verify", "--json").json == {"shards": 3, "damaged": []}
    counts = features("--features", "bert").json["stages"]["bert"]
    assert counts["cached"] > 0
    assert counts["computed"] + counts["cached"] == 72
    unbroken = embeddings(data, recipe, tmp_path / "other", "bert")
    np.testing.assert_equal(embeddings(data, recipe, cache, "bert"), unbroken)


@pytest.mark.skipif(not decoders.FORKS, reason="needs a fork")
@pytest.mark.decode_workers
def test_two_runs_at_once_both_end_well(features, cli, data, recipe):
    runs = [fork_command("features", data, "--recipe", recipe) for _ in range(2)]
    for run in runs:
        run.join()
    assert [run.exitcode for run in runs] == [0, 0]
    assert cli("cache", "verify").code == 0
    assert [stage["cached"] for stage in features().json["stages"].values()] == [72, 72]


def test_batches_shrink_when_memory_runs_out(features, data, recipe, cache, tmp_path, monkeypatch):
    expected = embeddings(data, recipe, tmp_path / "other", "image")
    room, run = 0, Device.run_rows

    def cramped(self, forward, pixel_values):
        if len(pixel_values) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(self, forward, pixel_values=pixel_values)

    monkeypatch.setattr(Device, "run_rows", cramped)
    hopeless = features("--features", "image")
    assert hopeless.code == 1
    assert "too little memory for one meme" in hopeless.err
    room = 5
    assert "going on with batches of 4" in features("--features", "image", "--batch-size", 16).err
    np.testing.assert_allclose(embeddings(data, recipe, cache, "image"), expected, atol=1e-4)


def test_a_full_disk_keeps_the_finished_shards(features, train, cache, monkeypatch):
    def fill_up(*paths):
        publish(*paths)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))

    publish, limits = shard.publish, resource.getrlimit(resource.RLIMIT_FSIZE)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "FLUSH_SECONDS", 0)
        patch.setattr(shard, "publish", fill_up)
        try:
            full = features("--features", "text", "--batch-size", 8)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert full.code == 1
    assert f"error: no room to write to {cache}/text-" in full.err
    assert not list(cache.rglob("*.tmp"))
    assert features("--features", "text").json["stages"]["text"]["cached"] == 8


@pytest.mark.decode_workers
@pytest.mark.parametrize("during", ["the model", "a write"])
def test_ctrl_c_keeps_every_finished_batch(during, features, monkeypatch):
    owner, name = (Device, "run_rows") if during == "the model" else (shard, "publish")
    real, calls = getattr(owner, name), iter([False, False, True])

    def interrupted(*arguments, **keywords):
        if next(calls, False):
            signal.raise_signal(signal.SIGINT)
        return real(*arguments, **keywords)

    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0 if during == "a write" else 60)
    monkeypatch.setattr(owner, name, interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    stopped = features("--features", "image", "--batch-size", 8)
    signal.signal(signal.SIGINT, before)
    assert stopped.code == 1
    assert stopped.err.splitlines()[-1].startswith("error: interrupted. Finished work is kept")
    kept = features("--features", "image").json["stages"]["image"]["cached"]
    # The model goes on beside a write, until it hears of the interrupt.
    assert kept >= 24 if during == "a write" else kept == 16


@pytest.mark.decode_workers
def test_a_decode_worker_that_is_killed_costs_nothing(features):
    decoders.start_workers(2)
    for each in decoders._idle[os.getpid()]:
        each.process.kill()
    result = features("--features", "image")
    assert result.json["stages"]["image"]["computed"] == 72
    assert "a decode worker died" in result.err


@pytest.mark.decode_workers
@pytest.mark.skipif(not decoders.FORKS, reason="only a fork has the trap")
@pytest.mark.parametrize("fault", [os.abort, lambda: time.sleep(600)], ids=["crash", "hang"])
def test_a_picture_that_crashes_or_hangs_its_decoder_fails_alone(fault, features, monkeypatch):
    def trapped(data, name, *rest):
        return fault() if name.endswith("/7.png") else decode(data, name, *rest)

    decode = decoders.decode_image
    with monkeypatch.context() as patch:
        decoders.stop_workers()
        patch.setattr(decoders, "decode_image", trapped)
        patch.setattr(decoders, "MOST_SECONDS", 60 if fault is os.abort else 2)
        [failure] = features("--features", "image").json["failures"]
    assert (failure["id"], failure["reason"][:22]) == ("train-6", "its decoder died twice")
    again = features("--features", "image").json["stages"]["image"]
    assert again == {"computed": 1, "cached": 71, "failed": 0}


@pytest.mark.parametrize("command", ["features", "a later stage", "train"])
def test_a_damaged_shard_is_computed_again(
    command, features, train, data, recipe, cache, monkeypatch
):
    monkeypatch.setattr(memo, "SETTLED_SECONDS", -1)
    features()
    expected = embeddings(data, recipe, cache, "image")
    [path] = cache.glob("image-*/*.h5")
    flip_byte(path, path.read_bytes().index(expected[5].tobytes()))
    if command != "features":  # As a failing disk does it, which leaves the file's times alone.
        with memo.DigestMemo(cache, path.parent) as digests:
            digests.digest(path, method=lambda _: path.stem.partition("-")[2])
    flags = ["--features", "image-sentiment"] if command == "a later stage" else []
    result = train("--head", "linear") if command == "train" else features(*flags)
    assert result.code == 0
    assert f"{path} is damaged" in result.err
    assert "image: extracting 72" in result.err
    np.testing.assert_equal(embeddings(data, recipe, cache, "image"), expected)
