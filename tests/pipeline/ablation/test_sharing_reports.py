"""What `--no-memes` leaves in a folder, and what a printed report holds."""

import json
import re
import shutil
import zlib
from pathlib import Path

import pytest

from browser import chromium
from helpers import ROOT, read_jsonl, write_csv, write_jsonl

pytestmark = pytest.mark.usefixtures("blank_plots", "filled_cache")

PLANTED = NAME, NUMBER, FOLDER = "Janet Doerr", "07700900123", "client-acme"


@pytest.fixture
def sets(data, tmp_path):
    """Three datasets whose texts have a name and a number, and whose ids are whole paths."""
    folders = [shutil.copytree(data, tmp_path / FOLDER / name) for name in "abc"]
    for folder in folders:
        for path in folder.glob("*.jsonl"):
            rows = [
                {
                    "img": str(folder / row["img"]),
                    "text": f"{NAME} {NUMBER} {row['text']} {folder.name}",
                    "label": row["label"] ^ (n < 2),
                    "poster": [NAME, NUMBER][n // 6 % 2],
                }
                for n, row in enumerate(read_jsonl(path))
            ]
            gone = {"img": str(folder / f"img/{NAME}.png"), "text": "gone", "label": 0}
            write_jsonl(path, [*rows, *[gone] * (path.stem == "train")])
    return folders


@pytest.fixture
def run(cli, recipe):
    flags = ["--recipe", recipe, "--heads", "linear", "--features", "image", "--seeds", 1]
    return lambda *given: cli("ablate", *given, *flags, "--out", "out")


def files(folder="out"):
    return {p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file()}


def leaks():
    secrets = [each.encode() for each in (*PLANTED, "data:image/jpeg", Path.cwd().name)]
    return {name for name in files() if any(s in Path("out", name).read_bytes() for s in secrets)}


def test_nothing_planted_is_left_whatever_the_folder_held(run, sets):
    a, b, _ = sets
    assert run(a).code == 0
    assert {"report.html", "ablation.json", "labels-to-check.csv"} < leaks()
    assert run(*sets, "--transfer").code == 0
    assert "by-dataset/c/report.html" in leaks()
    Path("out/by-dataset/c/.0123456789abcdef.tmp").write_text(NAME)  # As a kill leaves it.
    assert run(a, b, "--no-memes").code == 0
    assert leaks() == set() and "transfer.csv" not in files()
    assert sorted(path.name for path in Path("out/by-dataset").iterdir()) == ["a", "b"]
    assert run(a, "--no-memes").code == 0
    assert leaks() == set() and not Path("out/by-dataset").exists()


def test_the_page_says_why_memes_failed_and_names_none(run, sets):
    folder = sets[0]
    (folder / "img/1.png").write_text(NAME)
    (folder / "img/2.png").unlink()
    assert run(folder, "--no-memes").code == 0
    warnings = Path("out/report.html").read_text().partition('id="warnings"')[2]
    told = "3 of 73. Why: no image file (2); not an image in a known format (1)."
    assert told in warnings.partition("</section>")[0] and leaks() == set()


def test_a_released_ablation_goes_though_no_record_lists_it(run, data):
    old = shutil.copytree(ROOT / "tests/stored/heads-1/ablation", Path("out/by-dataset/old"))
    (old / "report.html").write_text(NAME)
    assert run(data).code == 0 and not Path("out/by-dataset").exists()


def test_a_users_files_among_those_of_a_dropped_dataset_stay(run, sets):
    assert run(*sets[:2]).code == 0
    dropped = Path("out/by-dataset/b")
    labels = dropped / "labels-to-check.csv"
    labels.write_text(labels.read_text().replace("not hateful", "hateful"))
    before = files()
    assert f"{labels} has been edited" in run(sets[0], "--no-memes").error and files() == before
    labels.unlink()

    plot = next(iter(json.loads((dropped / "ablation.json").read_text())["plots"]))
    mine = ["b/notes.txt", "b/results.tex", f"b/plots/{plot}", "b/variants/mine.safetensors"]
    mine += ["b/predictions/mine.csv", "other/report.html", "notes.txt"]
    for name in mine:
        write_csv(dropped.parent / name, [["id", "proba", "label"]])
    elsewhere = shutil.copytree("out/by-dataset/a", Path("elsewhere").absolute())
    Path("out/by-dataset/linked").symlink_to(elsewhere)
    before = files(elsewhere)
    assert "results.tex was edited, so it stays" in run(sets[0], "--no-memes").err
    assert files("out/by-dataset") == {*mine} and files(elsewhere) == before


def printed(tab, page):
    """A page's PDF with the browser's own header and footer, and its streams unpacked."""
    tab.goto(page.absolute().as_uri())
    margin = dict.fromkeys(["top", "bottom", "left", "right"], "15mm")
    pdf = tab.pdf(display_header_footer=True, margin=margin, tagged=True)
    streams = re.findall(rb"(?s)/FlateDecode[^>]*>> stream\n(.*?)\nendstream", pdf)
    return pdf, [*map(zlib.decompress, streams)]


@pytest.mark.browser
@pytest.mark.parametrize("flag", ["--memes", "--no-memes"])
def test_a_printed_report_does_not_tell_where_it_lies(flag, run, sets):
    assert run(*sets[:2], flag).code == 0
    shutil.copytree("out", "moved")
    with chromium() as browser:
        tab = browser.new_page(offline=True)
        for name in ("report.html", "by-dataset/a/report.html"):
            pdf, streams = printed(tab, Path("out", name))
            assert tab.locator("a[href]").count() and streams
            assert not re.search(b"file:|/URI|" + Path.cwd().name.encode(), pdf)
            # Printed words are glyph numbers, so a path among them shows only as a difference.
            assert printed(tab, Path("moved", name))[1] == streams
