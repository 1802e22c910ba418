"""The report in a real browser, and users' text in each form of the table."""

import re
import shutil
from pathlib import Path

import pytest

from browser import chromium
from helpers import edit_row, extend, read_csv, read_jsonl, scores

MARKUP = '<img src=x onerror="document.title=1"> & <b>bold</b>'
BENGALI = "আজ আকাশ খুব নীল"
NAME = "=1+1 <i>50%</i> $x_y$ | \\end{a}"


@pytest.fixture
def report(ablate, data, recipe):
    """Makes a report in which the first two test memes are mistakes."""
    for index, row in enumerate(read_jsonl(data / "test.jsonl")):
        edit_row(
            data / "test.jsonl", index, Source=["forum", "chat"][index // 6], label=row["label"]
        )
    edit_row(data / "test.jsonl", 0, label=1, text=MARKUP, img="img/1.png")
    edit_row(data / "test.jsonl", 1, label=0, text=BENGALI)
    variants = f"""[variants]
'{NAME}' = {{ features = ["image", "text"] }}
wide = {{ features = ["image", "regions", "caption-sat-bert", "sentiment"], head = "linear" }}"""
    own = extend(recipe, variants)

    def make(*flags):
        assert ablate("--recipe", own, *flags).code == 0
        return Path("out/report.html").absolute()

    return make


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(offline=True)


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.browser
def test_the_page_in_chromium(report, page):
    path, requests, problems = report(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.goto(path.as_uri())
    assert ([url for url in requests if not url.startswith("data:")], problems) == (
        [path.as_uri()],
        [],
    )
    assert page.title() == "Ablation on memes"
    assert "script-src" not in path.read_text() and not page.locator("script").count()
    assert f"“{NAME}”" in page.inner_text("#recommendation")
    assert "may read the text that is printed" in page.inner_text("body")
    assert NAME in page.locator("#forest text").all_text_contents()
    assert {"ROC", "Precision-recall", "Calibration"} < {
        *page.locator("#curves text").all_text_contents()
    }
    assert "sentiment.sum" in page.locator(".importance text").all_text_contents()
    slices = [row.split("\t")[:2] for row in page.locator("#slices tr").all_inner_texts()]
    assert ["script: Bengali", "1"] in slices and ["Source: forum", "6"] in slices
    assert not [name for name, _ in slices if name.startswith(("label", "img", "id", "text:"))]
    assert page.locator("#classes tr", has_text="majority").inner_text().split("\t")[1:3] == [
        "0.0%",
        "100.0%",
    ]

    assert {MARKUP, BENGALI} <= {*page.locator(".card blockquote").all_inner_texts()}
    assert page.evaluate("[...document.fonts].map(font => font.status)") == ["loaded"]
    card = page.locator(".card").first
    assert {"caption-sat", "text-sentiment", "image-sentiment"} < {
        *card.locator("dt").all_inner_texts()
    }
    look = "image => [getComputedStyle(image).filter, image.naturalWidth]"
    assert card.locator("img").evaluate(look) == ["blur(18px)", 40]
    assert not card.locator(".box").first.is_visible()
    words = card.locator("blockquote, dt:text-is('caption-sat') + dd")
    filters = "parts => parts.map(part => getComputedStyle(part).filter)"
    assert words.evaluate_all(filters) == ["blur(6px)"] * 2
    card.locator(".frame").click()
    assert words.evaluate_all(filters) == ["none"] * 2
    assert card.locator("img").evaluate(look) == ["none", 40]
    assert card.locator(".box").first.is_visible()

    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


@pytest.mark.usefixtures("filled_cache")
def test_names_stay_text_and_a_report_can_leave_the_memes_out(report):
    shared = report("--no-memes").read_text()
    private = ("data:image", "onerror", BENGALI, "test-0", "forum", "<i>")
    assert not any(part in shared for part in private)
    assert f"'{NAME}" in [row["variant"] for row in read_csv(Path("out/results.csv"))]
    markdown, latex = (Path(f"out/results.{suffix}").read_text() for suffix in ("md", "tex"))
    assert r"| =1+1 \<i\>50%\</i\> \$x\_y\$ \| \\end{a} (swap) |" in markdown
    latex = latex.replace(r"\allowbreak{}", "")
    assert r"50\%\textless{}/i\textgreater{} \$x\_y\$ \textbar{} \textbackslash{}end\{a\}" in latex
    assert {line.count(" & ") for line in latex.splitlines() if line.endswith(r"\\")} == {5}


def test_nothing_that_is_made_for_sharing_names_a_folder(ablate, data, recipe, models, tmp_path):
    home = tmp_path / "a client/top secret"
    shutil.copytree(models / "bert", home / "deep down/encoder")
    (data / "img/1.png").unlink()
    (own := home / "own.toml").write_text(f"""extends = "{recipe}"
        stages.bert.model = "deep down/encoder"
        stages.xlmr.model = "{home}/not here/gone"
        stages.roberta.model = "../top secret/lost"
        stages.caption-sat.model = "./deep down/captioner"
        """)
    sets = [f"--features={name}" for name in ("bert", "xlmr", "roberta", "caption-sat-bert")]
    record = ablate("--recipe", own, "--heads", "knn", "--no-memes", *sets).json
    assert str(own) in record["best"]["flags"]  # The command on the terminal must still work.
    files = [path for path in Path("out").glob("[!.]*") if path.is_file()]
    assert len(files) == 6
    private = (tmp_path.name, models.parent.name, "client", "secret", "deep down", "not here")
    assert [(p.name, part) for p in files for part in private if part in p.read_text()] == []
    page = re.sub("</?span>", "", Path("out/report.html").read_text())
    assert all(said in page for said in ("--recipe own.toml", "encoder in place of", "model gone"))


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.browser
def test_the_review_page_in_chromium(train, cli, data, page, monkeypatch):
    monkeypatch.setattr("memefuse.pipeline.predicting.review.MOST_REVIEWED", 10)
    monkeypatch.setattr("memefuse.pipeline.predicting.review.MOST_EXPLAINED", 4)
    for index in range(48):
        edit_row(data / "train.jsonl", index, text=f"{MARKUP} {index}")
    edit_row(data / "test.jsonl", 0, id=MARKUP, img="gone.png")
    edit_row(data / "test.jsonl", 1, text=MARKUP)
    edit_row(data / "test.jsonl", 3, text=BENGALI)
    assert train("--head", "linear", "--features", "image,text,regions,caption-sat-bert").code == 0
    found = scores(cli("predict", "run", data / "test.jsonl", "--report", "review.html").out)
    page.goto(Path("review.html").absolute().as_uri())
    assert page.title() == "Memes to review"
    assert page.locator(".failures b").all_inner_texts() == [MARKUP]
    ranked = sorted(filter(found.get, found), key=found.get, reverse=True)
    assert page.locator(".card dt:text-is('id') + dd").all_inner_texts() == ranked[:10]
    assert "The 10 highest scores" in page.inner_text("main h2")
    assert {MARKUP, BENGALI} <= {*page.locator(".card blockquote").all_inner_texts()}
    card = page.locator(".card").first
    assert card.locator("img").evaluate("image => getComputedStyle(image).filter") == "blur(18px)"
    assert card.locator("blockquote").evaluate("text => getComputedStyle(text).filter") == "none"
    assert card.locator(".shares dt").count() == 4
    assert page.locator(".shares").count() == 4
    assert "The first 4 are explained" in page.inner_text("main")
    assert "validation memes of “memes”" in page.inner_text(".summary")
    card.locator("summary").click()
    assert card.locator("q").first.inner_text().startswith(MARKUP)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
