"""Every model keeps its tensors on its device. A stand-in for a GPU shows it, with no GPU."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from memefuse.classifiers import HEADS
from memefuse.features import EXTRACTORS, OCR_ENGINES
from memefuse.features.device import Device
from memefuse.pipeline.cli import main

import stand_in
from contract import inputs_for
from helpers import make_dataset, scores
from tiny_extractors import tiny

pytestmark = pytest.mark.slow

NOT_RUN = {
    **dict.fromkeys(["agreement", "sentiment-probe", "combined-sentiment"], "it uses no torch"),
    **dict.fromkeys([*OCR_ENGINES, "eraser", "bengali-hate"], "it runs on the CPU, outside torch"),
    **dict.fromkeys(["imported", "imported-vectors"], "it computes nothing"),
    "detectron2": "it needs an environment of its own",
}
FINE_TUNING = {"finetune": "image,caption-sat", "visualbert": "sentiment"}  # With their features.


@pytest.fixture(scope="module")
def elsewhere():
    """Calls a function in the one process that has the stand-in."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_process) as process:
        yield lambda *call: process.submit(call_in, Path.cwd(), *call).result()


def start_process():
    stand_in.install()
    # The stand-in trains in float32, so the CPU must too.
    torch.cpu._is_avx512_bf16_supported = lambda: False


def call_in(folder, function, *arguments):
    os.chdir(folder)
    stand_in.operations.clear()
    return function(*arguments), stand_in.operations


def encode(extractor, device):
    return extractor.load(Device(device), extractor.sequences)(inputs_for(extractor))


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments)])
    assert stop.value.code == 0


@pytest.mark.parametrize("kind", [kind for kind in EXTRACTORS if kind not in NOT_RUN])
def test_an_extractor_gives_the_cpus_values(kind, models, elsewhere):
    extractor = tiny(kind, models)
    found, operations = elsewhere(encode, extractor, stand_in.NAME)
    expected = encode(extractor, "cpu")
    assert operations and list(found) == list(expected)
    for name in expected:
        for row, wanted in zip(found[name], expected[name], strict=True):
            if np.asarray(wanted).dtype.kind == "f":
                np.testing.assert_allclose(row, wanted, rtol=2e-3, atol=1e-4, err_msg=name)
            else:
                np.testing.assert_array_equal(row, wanted, name)


def test_every_fine_tuning_head_is_run():
    assert {name for name in HEADS if HEADS[name]().needs.fine_tunes} == {*FINE_TUNING}


@pytest.mark.parametrize("head", FINE_TUNING)
def test_a_head_trains_and_predicts_as_on_the_cpu(head, recipe, elsewhere, tmp_path):
    data = make_dataset(tmp_path / "memes", [("train", 12), ("val", 6), ("test", 6)])
    flags = ["--head", head, "--features", FINE_TUNING[head], "--set", "epochs=1", "--seeds", 1]
    for device in ("cpu", stand_in.NAME):
        own = ["--device", device, "--cache", "trained", "--recipe", recipe, "--out", device]
        _, training = elsewhere(command, "train", data, *flags, *own)
    own = ["--device", stand_in.NAME, "--cache", "empty", "--out", "scores.csv"]
    _, predicting = elsewhere(command, "predict", stand_in.NAME, data, "--split", "test", *own)
    assert "native_layer_norm_backward" in training and predicting
    expected = scores(tmp_path / "cpu/predictions-test.csv")
    for path in (f"{stand_in.NAME}/predictions-test.csv", "scores.csv"):
        assert scores(tmp_path / path) == pytest.approx(expected, abs=1e-4)


MISTAKES = {
    "a constant left on the CPU": lambda x: x + torch.ones(3),
    "a layer left on the CPU": lambda x: torch.nn.Linear(3, 3)(x),
    "a table left on the CPU": lambda x: torch.ones(3)[x.long()],
    "values left on the CPU": lambda x: x.index_put([torch.arange(3)], torch.ones(3)),
    "a result left on the device": lambda x: torch.from_numpy(x.numpy()),
}


def make_mistake(name, device):
    Device(device).run(lambda x: [MISTAKES[name](x)], x=torch.zeros(3))


@pytest.mark.parametrize("name", MISTAKES)
def test_a_misplaced_tensor_is_caught(name, elsewhere):
    elsewhere(make_mistake, name, "cpu")
    with pytest.raises(RuntimeError, match=r"on both cpu and standin|\.numpy\(\)"):
        elsewhere(make_mistake, name, stand_in.NAME)
