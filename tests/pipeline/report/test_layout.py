"""An ablation's page on a screen, on a phone and on paper, and its table in pdflatex."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from memefuse.pipeline.report import plots
from memefuse.pipeline.report.latex import as_latex
from memefuse.pipeline.report.tables import TextTable

from browser import chromium, find_program, text_of_pdf
from helpers import edit_row, extend, write_csv

NAMES = [
    "α-blend, λ=0.5 and Δ",  # noqa: RUF001
    "ছবি ও লেখা 😀",
    "[50%] & $x_y$ #1 {a}^~ \\end{a} <b> `é ą",
    "caption-butd-siglip+caption-sat-bert+image-sentiment+text-sentiment+regions",
]
VARIANTS = "\n".join(
    f"'{name}' = {{ head = 'ngram', settings.c = {10.0**-n} }}" for n, name in enumerate(NAMES)
)


@pytest.fixture
def one(ablate, data, recipe, filled_cache):
    """One dataset, with every column that its table can have."""
    edit_row(data / "test.jsonl", 0, img="img/1.png", text="meme 1 la", label=0)
    assert ablate("--recipe", extend(recipe, f"[variants]\n{VARIANTS}")).code == 0
    return Path("out").absolute()


@pytest.fixture
def several(cli, recipe):
    """Four datasets with long names, and their transfer matrices."""
    random, paths = np.random.default_rng(0), []
    for name in ("hateful_memes_2020_unseen", "β-version", "বাংলা", "R&D"):
        words = random.choice(["apple", "pear"], 100)
        labels = (words == "pear") ^ (random.random(100) < 0.1)
        rows = [
            [f"{w} {random.integers(10**9)}", int(y)] for w, y in zip(words, labels, strict=True)
        ]
        paths.append(write_csv(Path(f"{name}.csv"), [["text", "label"], *rows]))
    flags = ["--heads", "ngram", "--set", "c=10.0", "--seeds", 2, "--transfer", "--out", "out"]
    assert cli("ablate", *paths, "--recipe", recipe, *flags).code == 0
    return Path("out").absolute()


def compiled(source):
    """The text of an article that holds `source`. It must fit with one column and with two."""
    program = find_program("pdflatex", "pdflatex")
    Path("table.tex").write_text(source)
    for options in ("twocolumn", "12pt", "10pt"):
        start = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
        Path("paper.tex").write_text(start + r"Text.\input{table}\end{document}")
        command = [program, "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout
        log = Path("paper.log").read_text(errors="replace")
        assert not re.findall("(?:Overfull|Float too large|Missing character).*", log), options
    return text_of_pdf("paper.pdf")


@pytest.mark.usefixtures("blank_plots")
@pytest.mark.parametrize(("ablation", "headers"), [("one", 1), ("several", 3)])
def test_results_tex_compiles_and_fits(ablation, headers, request):
    source = (request.getfixturevalue(ablation) / "results.tex").read_text()
    text, table = compiled(source), Path("out/results.md").read_text()
    figures = re.findall(r"\b\d(\.\d{3})\b", "".join(re.findall(r"(?m)^\|.*", table)))
    assert figures and all(figure in text for figure in figures)
    assert len({*re.findall("(?m)^variant & .*", source)}) <= headers  # Sets of columns.
    assert "U+09" in text and re.search("[\u0980-\u09ff]", source)  # XeLaTeX gets the Bengali.


def test_a_table_of_any_size_is_divided_to_fit():
    header = ["variant", *(f"WWW-DATASET-{n}" for n in range(9))]
    body = [[f"{NAMES[n % 4]} {n}", *(f"0.{n:02}{m} ↑" for m in range(9))] for n in range(30)]
    notes = [f"Not run: {'/a-long-path' * 12}."] * 20
    text = compiled(as_latex(TextTable(header, body, "Scores.", notes, bold=body[3][0])))
    assert all(cell.split()[0] in text for row in body for cell in row[1:])


def test_the_majority_class_does_not_set_the_plots_scale():
    def row(name, head, gap, verdict):
        ends = {"difference_low": gap and gap - 0.01, "difference_high": gap and gap + 0.01}
        return {"variant": name, "head": head, "difference": gap, "verdict": verdict, **ends}

    rows = [row("a", "mlp", 0.02, "better"), row("b", "mlp", None, "baseline")]
    plot, _ = plots.differences([*rows, row("majority class", None, -0.4, "worse")], "AUROC")
    numbers = re.findall(r">(-?0\.\d+)</text>", plot.svg.replace("\N{MINUS SIGN}", "-"))
    assert [number for number in numbers if not 0 <= float(number) < 0.04] == ["-0.400"]


@pytest.mark.browser
@pytest.mark.usefixtures("blank_plots")
@pytest.mark.parametrize("ablation", ["one", "several"])
def test_each_cell_of_the_tables_is_printed(ablation, request):
    with chromium() as browser:
        tab = browser.new_page(offline=True)
        tab.goto((request.getfixturevalue(ablation) / "report.html").as_uri())
        rows = tab.locator("#results tbody tr, #transfer tr:has(td)").all()
        rows = [row.locator("td").all_text_contents() for row in rows]
        quotes = tab.locator("blockquote").all_text_contents()
        tab.pdf(path="page.pdf", format="A4")
    text = text_of_pdf("page.pdf")
    assert len(rows) > 5 and not any("".join(quote.split()) in text for quote in quotes)
    for cells in rows:
        # A PDF has shaped Bengali in the order of its glyphs, and may have no font for an emoji.
        kept = cells[2:] if re.search("[\u0980-\u09ff]", "".join(cells)) else cells
        assert "".join("".join(kept).split()) in text


@pytest.mark.browser
def test_the_first_screen_a_phone_and_the_dark(one):
    sizes = """texts => texts.filter(text => text.checkVisibility()).map(text =>
        parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)"""
    with chromium() as browser:
        tab = browser.new_page(offline=True)
        tab.goto((one / "report.html").as_uri())
        for width in (1280, 390):
            tab.set_viewport_size({"width": width, "height": 800})
            for part in ("#recommendation", "#command", "#warnings li"):
                box = tab.locator(part).first.bounding_box()
                assert box["y"] + box["height"] < 800
            assert min(tab.locator("#forest text").evaluate_all(sizes)) > 11
            for cell in tab.locator("#results td:first-child, #results td:last-child").all():
                box = cell.bounding_box()
                assert 0 <= box["x"] < box["x"] + box["width"] <= width
            assert tab.evaluate("document.documentElement.scrollWidth") == width
        assert tab.inner_text("#command").startswith("memefuse train DATA --head ")

        contents = tab.locator("nav a").all()
        targets = [tab.inner_text(link.get_attribute("href")) for link in contents]
        assert targets == tab.locator("nav ~ h2").all_inner_texts() and len(targets) > 5
        files = [link.get_attribute("href") for link in tab.locator("#files a").all()]
        assert "results.tex" in files and all((one / name).exists() for name in files)

        def look(selector, name):
            return tab.locator(selector).first.evaluate(f"part => getComputedStyle(part).{name}")

        tab.emulate_media(color_scheme="dark")
        assert look("body", "backgroundColor") == "rgb(20, 20, 20)"
        assert "invert" in look("#forest svg", "filter")
        tab.emulate_media(media="print")
        assert look("body", "backgroundColor") == "rgb(255, 255, 255)"
