"""Downloads that break off, and a machine that is offline, against a hub that the test serves."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from memefuse.features import ModelError
from memefuse.features.device import Device
from memefuse.features.sentiment.t4sa import T4saVgg

from helpers import extend

COMMIT = "a" * 40


class Hub(ThreadingHTTPServer):
    """Serves a folder's files under any path. While `breaks`, weights stop half way."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Answer)
        self.folder, self.breaks, self.url = folder, True, f"http://127.0.0.1:{self.server_port}"


class Answer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = self.server.folder / self.path.partition("?")[0].rpartition("/")[2]
        data = path.read_bytes() if path.is_file() else b""
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        self.send_response(404 if not data else 206 if start else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("Content-Length", len(data) - start)
        if not data:
            self.send_header("X-Error-Code", "EntryNotFound")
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
