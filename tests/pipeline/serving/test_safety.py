"""Who may call the server, what it refuses to start with, and that it keeps nothing."""

import socket
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from memefuse.pipeline import InputError, Options, import_features, read_dataset, train
from memefuse.pipeline.serving import serve as serve_module

from helpers import picture, save_picture, write_csv
from pictures import encode
from servers import image_part, message

PICTURE = encode(picture(700))


def test_by_default_it_listens_on_the_loopback_alone(serve):
    server = serve()
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [own.laddr for own in sockets if own.status == "LISTEN"] == [("127.0.0.1", server.port)]


def test_what_cannot_be_served_is_refused_before_any_model_loads(cli, served_runs, monkeypatch):
    monkeypatch.setenv("MEMEFUSE_TOKEN", " \n")
    run = served_runs / "looker"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in [
            ([run, "--host", "0.0.0.0"], "needs a token"),
            ([run, "--host", "::"], "needs a token"),
            ([run, "--port", taken.getsockname()[1]], "already in use"),
            ([run, "--port", 70000], "0 to 65535"),
            (
                [run, "--known", write_csv(Path("t.csv"), [["text", "label"], "a0", "b1"])],
                "no pictures",
            ),
            ([run, "--policy", "rules.txt"], "--policy is for `rank`"),
            ([run, "--known", "absent"], "no dataset at"),
            ([run, "--known", ""], "--known is empty"),
            (["--min-recall", 0.9], "--min-recall is for a trained run"),
            (["absent"], "absent"),
        ]:
            result = cli("serve", "--port", 0, *flags)
            assert cause in result.error and "loading" not in result.err
    with pytest.raises(InputError, match="behind a proxy"):
        serve_module.serve(run, options=Options(workers=2))
    monkeypatch.setattr(serve_module, "LIBRARIES", ["absent_library"])
    assert "memefuse[serve]" in cli("serve", run).error


def test_a_run_on_imported_features_is_refused(cli, data, recipe):
    dataset = read_dataset(data)
    ids = [meme.id for meme in dataset.memes]
    np.savez("own.npz", ids=ids, vectors=np.random.default_rng(0).random((len(ids), 4)))
    import_features(dataset, "own.npz", name="mine")
    train(dataset, "linear", ["mine"], out="run", options=Options(recipe=recipe))
    assert "which no upload has: mine" in cli("serve", "run", "--port", 0).error


def test_with_a_token_only_its_bearer_is_served(serve, monkeypatch):
    monkeypatch.setenv("MEMEFUSE_TOKEN", "sésame\n")
    server = serve()
    for given in ("", "Bearer", "Bearer sésam", "Bearer sésame2", "Basic sésame", "sésame"):
        server.client.headers = {"Authorization": given.encode()}
        for response in (
            server.post(PICTURE),
            server.moderate("hi"),
            server.client.get("/metrics"),
        ):
            assert "token" in message(response, 401)
            assert response.headers["WWW-Authenticate"] == "Bearer"
    assert server.client.get("/health").status_code == 200
    api = server.client.get("/openapi.json").json()
    [[name]] = api["paths"]["/score"]["post"]["security"]
    assert api["components"]["securitySchemes"][name]["scheme"] == "bearer"
    server.client.headers = {"Authorization": "bearer sésame".encode(), "Host": "memes.example"}
    assert server.score(PICTURE) and "sésame" not in server.log


def test_no_web_page_may_call_it(serve):
    server = serve()
    for headers in [
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": f"page.example:{server.port}"},
        {"Host": "127.0.0.1.page.example"},
    ]:
        for method, path in (("POST", "/score"), ("OPTIONS", "/score"), ("GET", "/metrics")):
            response = server.client.request(method, path, content=PICTURE, headers=headers)
            assert response.status_code == 403
            assert "access-control-allow-origin" not in response.headers
    for host in ("localhost", f"LocalHost:{server.port}", f"[::1]:{server.port}"):
        assert server.client.post("/score", content=PICTURE, headers={"Host": host}).is_success


def test_it_fetches_no_address_and_opens_no_path(serve):
    server, path = serve(), save_picture(Path("a.png").absolute())
    with socket.create_server(("127.0.0.1", 0)) as bait:
        for place in (f"http://127.0.0.1:{bait.getsockname()[1]}/a.png", path.as_uri(), str(path)):
            part = {"type": "image_url", "image_url": {"url": place}}
            assert "fetches no address" in message(server.moderate([part]), 400)
            assert "image: " in message(server.post(image=place), 400)
            assert "not an image" in message(server.post(place.encode()), 422)
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_no_upload_reaches_the_disk_or_the_log(serve, served_runs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))  # To use it would fail.
    server = serve("both", "--known", served_runs / "memes")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    large = encode(Image.effect_noise((1500, 1500), 100))
    assert len(large) > 2**20  # A form's parser would put this in a file.
    secret = "zebra"
    server.score(large, explain=True, text=secret, post=secret)
    server.score(encode(picture(1, (400, 400)), "JPEG")[:-40], text=secret)
    server.moderate([image_part(PICTURE), {"type": "text", "text": secret}]).raise_for_status()
    server.post(secret.encode(), **{secret: secret})
    server.moderate([{"type": secret}])
    server.client.post(f"/{secret}?{secret}")
    form = {"content-type": "multipart/form-data; boundary=b"}
    server.client.post("/score", content=secret, headers=form)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
    said = server.log.partition("Ready at")[2].splitlines()[1:]
    assert {*said} == {"warning: picture 0 is slightly truncated, and is used as far as it goes"}
    assert secret not in server.client.get("/metrics").text
    assert psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_CORE) == (0, 0)
