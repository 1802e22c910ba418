"""The tutorial and the guides run as they are written, on tiny models and fewer sample memes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from memefuse.cache import digest_bytes
from memefuse.pipeline import read_dataset, train, write_demo
from memefuse.pipeline.data import demo as demo_module
from memefuse.pipeline.data.decisions import COLUMNS, meme_key

import tiny_vlms
from helpers import make_dataset, read_csv, read_jsonl, save_picture, scores, write_csv, write_xlsx
from pages import PAGES, RELEASED, examples, follow, run, steps
from servers import free_port, is_listening, until

pytestmark = pytest.mark.usefixtures("tiny_default", "blank_plots")


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def demo(monkeypatch, shared_cache):
    """The guides share a cache, as a reader's do."""
    monkeypatch.setenv("MEMEFUSE_CACHE", str(shared_cache))
    counts = {kind: (15, int(kind[0] == kind[1])) for kind in demo_module.COUNTS}
    monkeypatch.setattr(demo_module, "COUNTS", counts)
    written = write_demo()
    shutil.copy(written.inbox / "01.jpg", written.inbox / "12.jpg")
    return written


@pytest.fixture
def own_memes():
    rows = [["picture", "words", "verdict"]]
    for number in range(40):
        save_picture(Path(f"memes/{number}.png"), number, tint=(127 * (number % 2), 0, 0))
        rows.append([f"{number}.png", f"meme {number}", ["keep", "remove"][number % 2]])
    write_xlsx(Path("memes/labels.xlsx"), Sheet1=rows)


@pytest.fixture
def decisions(demo, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    rows = []
    for meme in read_dataset(demo.memes).memes:
        key = meme_key(digest_bytes(meme.image.read_bytes()), meme.text)
        cells = [meme.id, meme.image, meme.text, meme.label, "given", "2025-01-01T00:00:00Z", key]
        rows.append(cells)
    write_csv(Path("Downloads/decisions-hate-1.csv"), [COLUMNS, *rows])


@pytest.fixture
def first_run(demo):
    train(read_dataset(demo.memes), "linear", ["image", "text"], out="runs/first")


@pytest.fixture
def easy_memes(demo, monkeypatch):
    for path in demo.memes.iterdir():
        path.unlink()
    make_dataset(demo.memes)  # Easy enough for tiny models.
    monkeypatch.syspath_prepend(Path.cwd())


@pytest.fixture
def abusive_memes():
    make_dataset(Path("path/to/memes"), labels=("kind", "abusive"))


# What a page takes its reader to have already.
NEEDS = {
    "own-data": "own_memes",
    "moderate": "decisions",
    "deploy": "first_run",
    "extend": "easy_memes",
    "api": "abusive_memes",
}
ONLY_INSTALL = {"README", "install"}  # test_command_lines.py parses what they ask of make.


def is_run_today(released):
    """Whether today's page of the same name has all of its steps, in their order."""
    today = (step for page in PAGES if page.stem == released.stem for step in steps(page))
    return all(step in today for step in steps(released))


def variants(folder):
    rows = read_csv(Path(folder, "results.csv"))
    assert {row["status"] for row in rows} == {"ok"}
    return {row["variant"] for row in rows}


def auroc(run):
    return json.loads(Path("runs", run, "metrics.json").read_text())["test"]["auroc"]


def test_every_page_with_examples_is_run_by_a_test():
    found = {page.stem for page in PAGES if examples(page) or examples(page, "sh")}
    guides = {"tutorial", "own-data", "moderate", "compare", "deploy", "serve", "extend", "scale"}
    assert found == {*ONLY_INSTALL, "api", "datasets", *guides}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in RELEASED if page.stem not in ONLY_INSTALL and not is_run_today(page)],
    ids=lambda page: page.stem,
)
def test_a_released_page_that_has_changed_still_runs(page, cli, request):
    if page.stem in NEEDS:
        request.getfixturevalue(NEEDS[page.stem])
    results, names = follow(page, cli, skip=["memefuse check"])
    assert results or names


def test_the_example_of_the_api(abusive_memes):
    [source] = examples("reference/api.md")
    assert run(source)["run"].metrics["cv"]["auroc"] > 0.9
    assert Path("features.npz").exists()


def test_the_example_of_rows_in_memory():
    memes = run(*examples("reference/datasets.md"))["dataset"].memes
    assert [meme.label for meme in memes] == [0, 0]


def test_the_tutorial(cli):
    results, names = follow("tutorial.md", cli)
    assert len(results) >= 5
    prediction = names["prediction"]
    assert prediction.proba == pytest.approx(scores(Path("scores.csv"))["12.jpg"], abs=1e-4)
    assert prediction.text.split()[-1] in Path("review.html").read_text()
    table = next(block for block in examples("tutorial.md", "text") if block.startswith("variant"))
    assert variants("runs/sample") == {line.split("  ")[0] for line in table.splitlines()[1:]}


def test_training_on_ones_own_memes(cli, own_memes):
    follow("guides/own-data.md", cli)
    assert auroc("mine") > 0.9
    assert {row["text_source"] for row in read_csv(Path("texts.csv"))} == {"ocr"}
    assert len(json.loads(Path("runs/both/metrics.json").read_text())["datasets"]) == 2


def test_starting_with_no_labels(cli, demo, decisions):
    results, _ = follow("guides/moderate.md", cli)
    ranked, by_policy = (read_csv(Path(name)) for name in ("ranked.csv", "by-policy.csv"))
    assert len(ranked) == len(scores(Path("scores.csv"))) == demo.unlabelled + 1
    assert ranked != by_policy
    assert "repost-1.jpg" in results[-1].out


@pytest.mark.slow
def test_comparing_models(cli):
    follow("guides/compare.md", cli)
    assert len(variants("runs/grid")) > 4
    assert {"concatenation", "gated sum", "less dropout"} < variants("runs/study")
    compared = json.loads(Path("runs/memes-comparison/comparison.json").read_text())
    assert [row["run"] for row in compared["results"]] == ["old", "new"] and compared["scored"]


@pytest.mark.slow
def test_putting_a_model_to_use(cli, first_run):
    results, names = follow("guides/deploy.md", cli)
    assert results[-3].json["contributions"].keys() == {"image", "text"}
    assert scores(Path("partner.csv")) == pytest.approx(scores(Path("flagged.csv")), abs=1e-5)
    assert (names["prediction"].id, names["prediction"].error) == ("demo/inbox/02.jpg", None)


@pytest.fixture
def shell(monkeypatch):
    """Starts a script in bash. It ends with the test, as do the programs that it leaves running."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    started = []

    def start(script, out):
        with Path(out).open("w") as file:
            command = ["bash", "-ec", script]
            started.append(subprocess.Popen(command, stdout=file, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.weights
@pytest.mark.skipif(
    not (shutil.which("haproxy") or "REQUIRE_HAPROXY" in os.environ), reason="needs HAProxy"
)
def test_scoring_uploads(first_run, shell, cli):
    ports = {usual: free_port() for usual in ("8000", "8001", "8002", "8080")}
    texts = [content for _, _, content in steps("guides/serve.md")]
    start, calls, program, config, several = (
        re.sub("|".join(ports), lambda usual: str(ports[usual[0]]), text) for text in texts
    )
    Path("haproxy.cfg").write_text(config)
    shell(f"{start.strip()} --port {ports['8000']}", "served")
    proxied = shell(several, "proxied")
    until(lambda: is_listening(ports["8000"]), 180)
    assert shell(calls.replace("\n", "\necho\n"), "answers").wait() == proxied.wait() == 0
    repost, posted = read_jsonl(Path("answers"))
    assert repost["copy_of"][0]["similarity"] > 0.9 and "contributions" in posted
    assert run(program)["result"].category_scores.hate == pytest.approx(posted["proba"], abs=1e-5)
    expected = cli("predict", "runs/first", "demo/inbox/01.jpg", "--json").json["proba"]
    assert json.loads(Path("proxied").read_text())["proba"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_adding_ones_own_features_and_heads(cli, easy_memes):
    _, names = follow("guides/extend.md", cli)
    assert {"with my colours", "my pipeline", "my centroids"} < variants("runs/idea")
    assert min(auroc("centroid"), auroc("own"), names["scores"].mean()) > 0.9


def test_extracting_into_a_cache_to_copy(cli):
    (_, trained), _ = follow("guides/scale.md", cli, skip=["memefuse check"])
    assert "extracting" not in trained.err


@pytest.mark.slow
def test_the_stages_that_run_when_named_can_be_compared(cli, data, tiny_default):
    vlm = tiny_vlms.save_smolvlm(Path("vlm").absolute())
    lines = f'stages.vlm-state = {{model = "{vlm}", dtype = "bfloat16"}}\n'
    tiny_default.write_text(tiny_default.read_text() + lines)
    stages = ["toxicity", "prompts", "vlm-state", "vgg16"]
    flags = [f"--features=image,text,{stage}" for stage in stages]
    assert cli("ablate", data, *flags, "--seeds", 1, "--out", "out").code == 0
    assert len(variants("out")) == len(stages) + 3
