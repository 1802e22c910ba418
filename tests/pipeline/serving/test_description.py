"""The OpenAPI description is true, and its page needs nothing from elsewhere."""

import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from browser import chromium
from helpers import extend, picture
from pictures import animation, encode
from servers import image_part

PICTURE = encode(picture(800))


def check(api, response):
    request = response.request
    answers = api["paths"][request.url.path][request.method.lower()]["responses"]
    schema = answers[str(response.status_code)]["content"]["application/json"]["schema"]
    jsonschema.validate(response.json(), schema | {"components": api["components"]})


@pytest.mark.parametrize("run", ["both", None])
def test_real_answers_have_the_described_keys_and_no_others(
    run, serve, served_runs, recipe, models
):
    own = extend(recipe, f'stages.toxicity.model = "{models / "sst"}"')
    server = serve(run, "--known", served_runs / "memes", "--recipe", own)
    api, moving = server.client.get("/openapi.json").json(), animation([picture(1), picture(2)])
    known = (served_runs / "memes/img/1.png").read_bytes()
    for response in (
        server.post(PICTURE, text="la"),
        server.post(known, explain=True, post="la la"),
        server.post(moving, explain=True, text=" ".join(map(str, range(5000)))),
        server.post(b"<html>", text="la"),
        server.moderate([image_part(known), {"type": "text", "text": "la"}]),
        server.moderate([]),
        server.client.get("/health"),
    ):
        check(api, response)
    del api["components"]["schemas"]["Score"]["properties"]["text"]
    with pytest.raises(jsonschema.ValidationError):
        check(api, server.post(PICTURE, text="la"))


def test_the_page_shows_every_path_and_key_and_links_only_to_itself(serve):
    server = serve()
    page, api = server.client.get("/docs").text, server.client.get("/openapi.json").json()
    schemas = api["components"]["schemas"]
    assert all(f" {path}</h2>" in page for path in api["paths"])
    assert all(
        f"<code>{key}</code>" in page for own in schemas.values() for key in own["properties"]
    )
    links = {*re.findall(r'(?:href|src)="([^"]*)"', page)}
    assert {"#Score"} < links <= {"openapi.json", *(f"#{name}" for name in schemas)}
    assert "default-src 'none'" in page and "<script" not in page


@pytest.mark.browser
def test_a_browser_reads_the_page_and_its_scripts_cannot_call(serve):
    server = serve()
    Path("other.html").write_text("<p>Another page</p>")
    with chromium() as browser:
        tab, asked = browser.new_page(), []
        tab.on("request", lambda request: asked.append(request.url))
        tab.goto(f"{server.url}/docs")
        assert "POST /score" in tab.inner_text("body") and asked == [f"{server.url}/docs"]
        tab.goto(Path("other.html").absolute().as_uri())
        call = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: 'a'}).then(() => 0)"
        tab.evaluate(call, f"{server.url}/score")
    assert server.figure("requests_total", path="/score", status="403") == 1


@pytest.mark.slow
def test_schemathesis_finds_no_fault(serve, monkeypatch):
    monkeypatch.setenv("MEMEFUSE_TOKEN", "sesame")
    server = serve("reader")  # Random texts can be scored, where random pictures cannot.
    # Bytes that fit the description are seldom a picture, or a data URL.
    Path("schemathesis.toml").write_text(
        '[checks.positive_data_acceptance]\nexpected-statuses = ["200", "400", "422"]\n'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    flags = ["--header", "Authorization: Bearer sesame", "--seed", "0", "--max-examples", "40"]
    done = subprocess.run([*command, *flags, "--checks", "all"], capture_output=True, text=True)
    assert done.returncode == 0 and "Tested: 4" in done.stdout, done.stdout + done.stderr
    server.client.headers["Authorization"] = "Bearer sesame"
    assert server.figure("requests_total", path="/v1/moderations", status="200") > 5
    assert "error" not in server.log
