"""`POST /score` answers as `predict --json` does, and `/metrics` counts it."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from memefuse.pipeline import share
from memefuse.pipeline.data.formats.limits import LONGEST_TEXT
from memefuse.pipeline.serving import metrics

from helpers import BENGALI, extend, lettered, picture, save_picture
from pictures import encode
from servers import message

PICTURE = encode(picture(500))


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda number: round(float(number), 4))


def anonymous(record):
    return rounded(record | {"id": "upload"} | ({"image": None} if "image" in record else {}))


@pytest.mark.parametrize("explain", [False, True])
def test_a_form_gets_the_line_that_predict_writes(explain, serve, served_runs, cli):
    Path("a.png").write_bytes(PICTURE)
    server, flags = serve("both"), ["--json", "--ocr", "none", *["--explain"] * explain]
    for field, kind in (("text", "transcript"), ("post", "post")):
        texts = ["--text", f"la {BENGALI[0]}", "--text-is", kind]
        expected = cli("predict", served_runs / "both", "a.png", *texts, *flags).json
        answer = server.score(PICTURE, explain=explain, **{field: f" la {BENGALI[0]}\r\n"})
        assert rounded(answer) == anonymous(expected)
        assert ("contributions" in answer) == explain


def test_concurrent_uploads_to_a_shared_run_each_get_their_own_score(serve, served_runs, cli):
    paths = [save_picture(Path(f"in/{n:02}.png"), n, tint=(3 * n, 0, 0)) for n in range(40)]
    share(served_runs / "looker", out="shared")
    lines = cli("predict", "shared", "in", "--json").out.splitlines()
    server = serve(Path("shared").absolute())
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda n: server.score(paths[n].read_bytes(), n % 3 == 0), range(40))
        found = [(answer["proba"], "words" in answer) for answer in answers]
    expected = [json.loads(line)["proba"] for line in lines]
    assert [proba for proba, _ in found] == pytest.approx(expected, abs=1e-5)
    assert [is_explained for _, is_explained in found] == [n % 3 == 0 for n in range(40)]
    assert len({round(proba, 3) for proba in expected}) > 10


@pytest.mark.weights
def test_ocr_reads_the_picture_unless_a_transcript_is_given(serve):
    server, meme = serve("both", ocr="rapidocr"), encode(lettered({(40, 100): "GOOD MORNING"}))
    for texts in ({}, {"post": "hello"}, {"text": " "}):
        answer = server.score(meme, **texts)
        assert (answer["text"], answer["text_source"]) == ("GOOD MORNING", "ocr")
        assert answer.get("post") == texts.get("post")
    assert server.score(meme, text="hello")["text"] == "hello"


def test_with_no_run_it_ranks(serve, cli, recipe, models):
    own = extend(recipe, f'stages.toxicity.model = "{models / "sst"}"')
    Path("a.png").write_bytes(PICTURE)
    Path("rules.txt").write_text("No cats.\n")
    flags = ["--recipe", own, "--policy", "rules.txt"]
    expected = cli("rank", "a.png", "--text", "la la", "--json", "--ocr", "none", *flags).json
    server = serve(None, *flags)
    assert rounded(server.score(PICTURE, text="la la")) == anonymous(expected)
    assert "proba" not in expected and "words" in server.score(PICTURE, True, text="la la")
    assert "a rank is none" in message(server.moderate("la la"), 400)
    assert server.figure("memes_total", outcome="scored") == 2
    assert math.isnan(server.figure("flagged_share"))


def test_the_threshold_can_be_chosen(serve):
    assert [serve("looker", "--threshold", n).score(PICTURE)["label"] for n in (0, 1)] == [1, 0]


def test_a_run_on_text_alone_takes_a_post_with_no_picture(serve):
    server = serve("reader")
    assert server.score(post="la la")["proba"] == server.score(text="la la")["proba"]


def test_a_faulty_request_is_told_its_cause(serve):
    server = serve("both")

    def form(*parts):
        return server.client.post("/score", files=parts)

    def raw(body, kind):
        return server.client.post("/score", content=body, headers={"content-type": kind})

    image, boundary = ("image", ("a.png", PICTURE)), "multipart/form-data; boundary=b"
    cut = b'--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\nhello'
    for response, status, cause in [
        (server.post(b"", text="hi"), 422, "is empty"),
        (server.post(b"<html>", text="hi"), 422, "not an image"),
        (server.post(PICTURE[:60], text="hi"), 422, "damaged"),
        (server.post(PICTURE), 422, "it came with no text"),
        (server.post(post="hi"), 400, "this has none"),
        (server.post(PICTURE, caption="hi"), 400, "caption"),
        (server.post(PICTURE, post="a" * (LONGEST_TEXT + 1)), 413, "131,072 characters"),
        (server.post(PICTURE, post="a" * 2**21), 413, "131,072 characters"),
        (raw(b"{}", "application/json"), 400, "not JSON"),
        (form(image, image), 400, "repeats a field"),
        (form(image, ("post", ("a.txt", b"\xff"))), 400, "post: "),
        (form(*[(str(n), (None, "")) for n in range(99)]), 400, "Too many"),
        (raw(b"", boundary), 400, "empty"),
        (raw(b"nonsense", boundary), 400, "cannot be read"),
        (raw(b"", "multipart/form-data"), 400, "boundary"),
        (
            raw(cut % (b"image", b'; filename="a"') + b"\r\n" + cut % (b"post", b""), boundary),
            400,
            "cut short",
        ),
        (server.client.post("/score?post=hi", content=PICTURE), 400, "goes in a form"),
        (server.client.get("/score"), 405, "Not Allowed"),
    ]:
        assert cause in message(response, status)
    assert form(image, ("text", ("a.txt", BENGALI[0].encode()))).json()["text"] == BENGALI[0]
    assert server.figure("memes_total", outcome="failed") == 4
    assert server.figure("requests_total", path="/score", status="422") == 4


def test_the_metrics_follow_the_recent_memes(serve, monkeypatch):
    monkeypatch.setattr(metrics, "RECENT", 24)
    server = serve()

    def upload(seeds, tints):
        memes = (encode(picture(seed, tint=tints[seed % len(tints)])) for seed in seeds)
        return [server.score(meme)["label"] for meme in memes]

    assert math.isnan(server.figure("drift"))
    labels = upload(range(1000, 1048), [(127, 0, 0), (0, 127, 0)])
    assert server.figure("flagged_share") == sum(labels[-24:]) / 24 == 0.5
    assert server.figure("drift") < server.figure("drift_limit") and "unlike" not in server.log
    labels += upload(range(2000, 2048), [(0, 127, 0)])
    assert server.figure("flagged_share") == 1
    assert server.figure("drift") > server.figure("drift_limit")
    labels += upload(range(3000, 3048), [(127, 0, 0), (0, 127, 0)])
    assert server.figure("drift") < server.figure("drift_limit")
    assert server.log.count("unlike") == 1
    assert server.figure("memes_total", outcome="flagged") == sum(labels)
    assert server.figure("request_seconds_count", path="/score") == len(labels)
