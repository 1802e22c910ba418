"""Downloads that break off, are refused or cannot start, against a hub that the test serves."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from memefuse.features import EXTRACTORS, ModelError
from memefuse.features.device import Device
from memefuse.features.sentiment.t4sa import T4saVgg
from memefuse.features.siglip.checkpoint import read_tower
from memefuse.features.siglip.towers import ImageTower

from contract import MEMES
from helpers import extend
from tiny_models import save_sentence_encoder

COMMIT = "a" * 40


class Hub(ThreadingHTTPServer):
    """Serves a folder as any repository. While `breaks`, weights stop half way."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Answer)
        self.folder, self.breaks, self.url = folder, True, f"http://127.0.0.1:{self.server_port}"
        self.is_gated = self.is_mirror = False
        self.failing = None  # The name of a file whose requests fail.


class Answer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = self.server.folder / self.path.partition("?")[0][1:].split("/", 4)[-1]
        if path.name == self.server.failing:
            self.send_response(503)
            self.end_headers()
            return b""
        data = path.read_bytes() if path.is_file() and not self.server.is_gated else b""
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        status, reason = (401, "GatedRepo") if self.server.is_gated else (404, "EntryNotFound")
        self.send_response(status if not data else 206 if start else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("Content-Length", len(data) - start)
        if not data and not self.server.is_mirror:
            self.send_header("X-Error-Code", reason)
        self.end_headers()
        is_cut = self.server.breaks and path.suffix in (".safetensors", ".pth")
        return data[start : len(data) // 2 if is_cut else None]

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(models, tmp_path, monkeypatch):
    with Hub(models / "resnet") as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("time.sleep", lambda _: None)  # Between the client's own retries.
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": server.url,
            "HF_HUB_OFFLINE": False,  # The only hub in reach is this one.
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield server
        server.shutdown()


@pytest.fixture
def fetch(features, recipe):
    own = extend(recipe, f'stages.resnet50 = {{ model = "own/resnet", revision = "{COMMIT}" }}')
    return lambda: features("--recipe", own, "--features", "text,resnet50")


def test_a_broken_download_keeps_the_earlier_stages_and_goes_on_later(hub, fetch):
    assert "stage resnet50: cannot load the model own/resnet" in fetch().error
    hub.breaks = False
    assert [stage["computed"] for stage in fetch().json["stages"].values()] == [0, 72]


def test_offline_the_model_is_named_and_the_earlier_stages_are_kept(hub, fetch, features):
    hub.shutdown()
    hub.server_close()
    assert "the connection to huggingface.co" in fetch().error
    assert features("--features", "text").json["stages"]["text"]["cached"] == 72


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_first_download_of_siglip_gives_our_own_tower(is_mirror, hub, models):
    hub.folder, hub.breaks, hub.is_mirror = models / "siglip", False, is_mirror
    assert read_tower(EXTRACTORS["siglip-image"](model="own/siglip", revision=COMMIT), ImageTower)


def test_a_failed_request_is_not_taken_for_a_file_that_the_model_lacks(hub):
    hub.folder, hub.breaks = save_sentence_encoder(Path("model").absolute()), False
    hub.failing = "config_sentence_transformers.json"  # It has the model's prompt.
    extractor = EXTRACTORS["sentence-encoder"](model="own/sentences", revision=COMMIT)
    with pytest.raises(ModelError, match=r"cannot load the model own/sentences .*503"):
        extractor.load(Device("cpu"))


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_file_that_the_model_lacks_is_not_missed_offline(is_mirror, hub, monkeypatch):
    hub.folder, hub.breaks = save_sentence_encoder(Path("model").absolute()), False
    hub.is_mirror = is_mirror
    (hub.folder / (lacked := "config_sentence_transformers.json")).unlink()
    extractor = EXTRACTORS["sentence-encoder"](model="own/sentences", revision=COMMIT)
    online = extractor.load(Device("cpu"))(MEMES)
    hub.failing = lacked
    # The hub's answer is remembered, but a mirror's is not.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", is_mirror)
    np.testing.assert_equal(extractor.load(Device("cpu"))(MEMES), online)


@pytest.mark.parametrize("revision", ["main", COMMIT])
@pytest.mark.parametrize("stage", ["image", "bert", "resnet50"])
def test_a_gated_model_says_how_to_get_access(stage, revision, hub, features, recipe):
    hub.is_gated = True
    own = extend(recipe, f'stages.{stage} = {{ model = "own/gated", revision = "{revision}" }}')
    error = features("--recipe", own, "--features", stage).error
    assert "own/gated (it is gated). Accept its licence" in error and "connection" not in error


@pytest.mark.parametrize("extractor", ["text-encoder", "sentence-encoder"])
def test_pickled_weights_are_not_sent_for_conversion(extractor, hub, features, monkeypatch):
    hub.folder, asked = save_sentence_encoder(Path("model").absolute()), []
    for path in [*hub.folder.rglob("model.safetensors")]:
        torch.save(load_file(path), path.with_name("pytorch_model.bin"))
        path.unlink()
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(
        "transformers.modeling_utils.auto_conversion", lambda *a, **_: asked.append(a)
    )
    Path("own.toml").write_text(f'stages.text = {{ extractor = "{extractor}", model = "own/old" }}')
    assert features("--recipe", "own.toml").json["stages"]["text"]["computed"] == 72
    assert not asked


def test_half_of_a_released_file_is_never_kept(hub, models, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", "torch")
    monkeypatch.setattr("memefuse.features.sentiment.t4sa.RELEASES", hub.url)
    hub.folder = tmp_path
    (tmp_path / "vgg19_finetuned_all.pth").symlink_to(models / "t4sa.pth")
    with pytest.raises(ModelError, match="its download broke off"):
        T4saVgg().load(Device("cpu"))
    assert not list(Path("torch").rglob("*.pth"))
    hub.breaks = False
    assert len(T4saVgg().load(Device("cpu")).legend["classes"]) == 3
