import multiprocessing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from memefuse.features import EXTRACTORS
from memefuse.features.image_encoder import ImageEncoder
from memefuse.pipeline import Options, read_dataset, train

from helpers import make_dataset
from servers import Server


@pytest.fixture(scope="session")
def served_runs(tmp_path_factory, recipe):
    folder = tmp_path_factory.mktemp("served")
    dataset = read_dataset(make_dataset(folder / "memes"))
    options = Options(cache=folder / "cache", recipe=recipe)
    for name, features in {"both": "image,text", "looker": "image", "reader": "text"}.items():
        train(dataset, "linear", features, out=folder / name, options=options)
    return folder


@pytest.fixture
def serve(served_runs, tmp_path_factory):
    """Starts a server of one of those runs, of another folder, or with None of `rank`."""
    servers = []

    def start(run="looker", *flags, ocr="none", wait=True):
        runs = [] if run is None else [served_runs / run]
        log = tmp_path_factory.mktemp("log") / "server.log"
        servers.append(server := Server(log, *runs, *flags, "--ocr", ocr))
        return server.ready() if wait else server

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def encoder(monkeypatch):
    """The image encoder waits while `may_run` is clear, and counts its `batches` and `memes`."""
    shared = multiprocessing.get_context("fork")
    watched = SimpleNamespace(may_run=shared.Event(), batches=shared.Value("i"))
    watched.memes, watched.check = shared.Value("i"), lambda batch: None
    watched.may_run.set()

    class Watched(ImageEncoder):
        def load(self, device, sequences=()):
            def run(batch):
                watched.batches.value += 1
                watched.memes.value += len(batch)
                watched.may_run.wait()
                watched.check(batch)
                return inner.run(batch)

            inner = super().load(device, sequences)
            return replace(inner, run=run, batch_size=64)

    monkeypatch.setitem(EXTRACTORS, "siglip-image", Watched)
    return watched
