"""The contract, over every extractor; and each against the library that owns its model."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from memefuse.features import Extractor, ModelError
from memefuse.features.device import Device

import references
import tiny_models
from contract import MEMES, check_contract
from helpers import BENGALI, cosines
from tiny_extractors import FOLDERS, every_extractor, load, tiny

every_folder = pytest.mark.parametrize("kind", FOLDERS)


@every_extractor
def test_keeps_the_contract(kind, models):
    in_bengali = [{"text": text} for text in BENGALI]  # It gives any other text the same 0.
    check_contract(tiny(kind, models), in_bengali if kind == "bengali-hate" else None)


@every_folder
def test_a_checkpoint_that_lacks_a_weight_is_refused(kind, models, tmp_path):
    folder = shutil.copytree(models / FOLDERS[kind], tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    kept = {name: w for name, w in weights.items() if not re.search(r"\.0\.|lstm|^bias", name)}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(ModelError, match=f"cannot load the model {folder}"):
        load(kind, folder)


@every_folder
def test_a_truncated_checkpoint_is_refused(kind, models, tmp_path):
    folder = shutil.copytree(models / FOLDERS[kind], tmp_path / "model")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:400])
    with pytest.raises(ModelError, match="cannot load the model"):
        load(kind, folder)


@pytest.mark.parametrize(
    ("kind", "folder", "message"),
    [
        ("siglip-image", "bert", 'is a bert model .* to "text-encoder"\\.'),
        ("siglip-image", "resnet", 'to "timm"'),
        ("image-encoder", "detr", 'to "detr"\\.'),
        ("image-encoder", "blip", 'to "vlm"'),
        ("text-tower", "vit", 'to "image-classifier" or "image-encoder"\\.'),
        ("text-encoder", "siglip", 'to "image-encoder" or "text-tower"\\.'),
        ("sentence-encoder", "bert", 'to "text-encoder"\\.'),
        ("text-classifier", "bert", 'to "text-encoder"\\.'),
        ("image-classifier", "clip", 'to "image-encoder" or "text-tower"\\.'),
        ("timm", "vit", 'to "image-classifier" or "image-encoder"\\.'),
        ("detr", "sst", 'to "text-classifier" or "text-encoder"\\.'),
        ("show-attend-tell", "bert", "not a captioner"),
        ("visualbert", "bert", 'to "text-encoder"\\.'),
        ("text-sentiment", "bert", 'to "text-encoder"\\.'),
        ("vlm", "visualbert", 'to "visualbert"'),
    ],
)
def test_a_model_of_another_kind_is_refused(kind, folder, message, models):
    with pytest.raises(ModelError, match=message):
        load(kind, models / folder)


def test_a_checkpoint_of_another_shape_is_refused(models, tmp_path):
    folder = shutil.copytree(models / "bert", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 64}))
    with pytest.raises(ModelError, match="cannot load the model"):
        load("text-encoder", folder)


def test_a_model_without_its_tokenizer_is_refused(models, tmp_path):
    skip = shutil.ignore_patterns("tokenizer*")
    folder = shutil.copytree(models / "bert", tmp_path / "model", ignore=skip)
    with pytest.raises(ModelError, match="tokenizer"):
        load("text-encoder", folder)


def test_siglip_matches_transformers(models):
    images, texts = references.siglip(models / "siglip", MEMES)
    assert (
        cosines(load("siglip-image", models / "siglip")(MEMES)["embedding"], images).min() > 0.9999
    )
    assert cosines(load("siglip-text", models / "siglip")(MEMES)["embedding"], texts).min() > 0.9999


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
def test_text_encoders_match_transformers(family, tmp_path):
    folder = tiny_models.save_text_encoder(tmp_path / "model", family)
    states = references.token_states(folder, MEMES)
    columns = load("text-encoder", folder)(MEMES)
    firsts = load("text-encoder", folder, pooling="first")(MEMES)["embedding"]
    for row, expected in enumerate(states):
        np.testing.assert_allclose(columns["tokens"][row], expected, atol=1e-4)
        np.testing.assert_allclose(columns["embedding"][row], expected.mean(0), atol=1e-4)
        np.testing.assert_allclose(firsts[row], expected[0], atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "grid"),
    [
        ("test_resnet", (25, 96)),
        ("test_vit", (100, 64)),
        ("vgg16", (49, 512)),
        ("inception_v3", (64, 2048)),
    ],
)
@pytest.mark.slow
def test_timm_models_match_timm(architecture, grid, tmp_path):
    folder = tiny_models.save_timm(tmp_path / "model", architecture)
    memes = MEMES[:3]
    columns = load("timm", folder)(memes)
    expected = references.timm_features(f"local-dir:{folder}", memes)
    shutil.rmtree(folder)  # VGG is half a gigabyte.
    np.testing.assert_allclose(columns["embedding"], expected, atol=1e-4 * abs(expected).max())
    assert columns["grid"][0].shape == grid


def test_cut_texts_are_counted(models):
    encoder = load("text-encoder", models / "bert", max_tokens=12)
    columns = encoder([{"text": "a" * length} for length in (9, 10, 11, 50)])
    assert [len(row) for row in columns["tokens"]] == [11, 12, 12, 12]
    assert encoder.notes == {"texts cut to 12 tokens": 2}


def test_siglip_counts_the_texts_that_it_cuts(models):
    encoder = load("siglip-text", models / "siglip")
    encoder([{"text": "a"}, {"text": "very long " * 40}])
    assert list(encoder.notes.values()) == [1]


def test_more_tokens_than_the_model_has_positions_are_refused(models):
    with pytest.raises(ModelError, match="at most 130 tokens"):
        load("text-encoder", models / "bert", max_tokens=131)


def test_values_that_are_not_finite_are_refused():
    with pytest.raises(ModelError, match="not finite"):
        Device("cpu").run(lambda x: [x / 0], x=torch.ones(2))


def test_a_gpu_is_picked_up_by_itself(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert Device().name == "cpu"
    with pytest.raises(ModelError, match=r"no device 'cuda' here. Use --device auto, cpu"):
        Device("cuda")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert Device().name == "mps"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert (Device().name, Device("cuda:1").name) == ("cuda", "cuda:1")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("rows", [0, 5])
def test_onednn_gives_the_same_product(rows, monkeypatch):
    monkeypatch.setattr("memefuse.features.device._onednn_is_faster", lambda: True)
    layer, x, device = torch.nn.Linear(4, 3), torch.randn(2, rows, 4), Device("cpu")
    expected = layer(x).detach()
    assert type(device.place(layer)) is not torch.nn.Linear
    np.testing.assert_allclose(device.run(lambda x: [layer(x)], x=x)[0], expected, atol=1e-6)


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs OpenMP")
@pytest.mark.parametrize(("rows", "cores"), [(2, [3, 3]), (3, [1] * 3), (7, [1] * 7)])
def test_each_core_takes_its_own_rows_unless_they_are_too_few(rows, cores, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    x = torch.arange(rows)
    sums, counts = Device("cpu").run_rows(
        lambda a, b: [a + b, torch.full_like(a, torch.get_num_threads())], a=x, b=10 * x
    )
    assert (sums.tolist(), counts.tolist()) == ((11 * x).tolist(), cores)
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3


def test_an_extractor_with_an_earlier_name_for_its_warnings_is_refused():
    with pytest.raises(ModelError, match="Rename it to warning_for_outputs"):

        class Old(Extractor):
            def doubt_outputs(self, read):
                return "never shown"
