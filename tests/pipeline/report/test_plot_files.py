"""The plots that an ablation saves for a paper, and the user's files beside them."""

import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from memefuse.pipeline.report import plots
from memefuse.pipeline.report.plots import plot_stems
from memefuse.pipeline.runs.ablation_folder import write_folder

from helpers import write_csv

PLOTS = Path("out/plots")
CURVES = ["calibration", "precision-recall", "roc"]


def files(*stems):
    return {f"{stem}.{suffix}" for stem in stems for suffix in ("pdf", "svg")}


def saved():
    return {path.name: path.read_bytes() for path in PLOTS.iterdir()}


def linked():
    return {*re.findall(r'href="plots/(.*?)"', Path("out/report.html").read_text())}


def write(**contents):
    """Write an ablation's folder whose plots have these contents, and whose page lists them."""

    def page(names):
        return " ".join(f'href="plots/{name}"' for name in names)

    write_folder(Path("out"), {"dataset": {"manifests": []}}, {}, contents, page, {})


def test_every_plot_is_saved_and_linked_and_none_goes_stale(ablate):
    for head in ("knn", "ridge"):
        assert ablate("--heads", head, "--features", "image,text").code == 0
    expected = files("differences", *CURVES, "importance-image-text-ridge")
    assert saved().keys() == linked() == expected
    for name, content in saved().items():
        if name.endswith(".pdf"):
            assert b"/FontFile2" in content and b"/Type3" not in content


def test_several_datasets_have_their_transfer_matrices_saved(cli, recipe):
    for name in "ab":
        rows = [[n, f"{['apple', 'pear'][n % 2]} {name}{n}", n % 2] for n in range(100)]
        write_csv(Path(f"{name}.csv"), [["id", "text", "label"], *rows])
    flags = ["--heads", "ngram", "--set", "c=10.0", "--transfer", "--recipe", recipe]
    assert cli("ablate", "a.csv", "b.csv", *flags, "--out", "out").code == 0
    matrices = {path.stem for path in PLOTS.glob("transfer-*")}
    assert "transfer-raw-text-ngram" in matrices
    assert saved().keys() == linked() == files("differences", *matrices)
    assert Path("out/by-dataset/a/plots/roc.pdf").exists()


def test_names_stay_text_and_the_same_results_give_the_same_bytes():
    losses = {"$x_y$ <b>\x07": 0.2, "ছবি ও লেখা": -0.1}
    plot = plots.importance(losses, "AUROC").files()
    texts = {text.text for text in ElementTree.fromstring(plot["svg"]).iterfind(".//{*}text")}
    assert {"$x_y$ <b>", "ছবি ও লেখা"} <= texts
    assert b"@font-face" in plot["svg"] and b"NotoSansBengali" in plot["pdf"]
    assert b"LastResort" not in plot["pdf"]
    assert plots.importance(losses, "AUROC").files() == plot


def test_a_character_that_no_font_has_is_named(caplog):
    plots.font_families(["a\U0010fffd"])
    assert "characters \U0010fffd, so the PDF" in caplog.text


def test_file_names_are_plain_and_do_not_depend_on_rank():
    names = ["Image + text", "50% $a$", "50 a", "ছবি", "লেখা", "../"]
    stems = plot_stems("transfer", names)
    assert stems["Image + text"] == "transfer-image-text"
    assert all(re.fullmatch("transfer(-[a-z0-9]+)+", stem) for stem in stems.values())
    assert len({*stems.values()}) == len(names) and plot_stems("transfer", names[::-1]) == stems


def test_a_users_files_stay_and_are_not_linked(caplog):
    PLOTS.mkdir(parents=True)
    (PLOTS / "mine").write_bytes(b"mine")
    write(mine=b"1", edited=b"1", dropped=b"1", stale=b"1", renewed=b"1")
    for name in ("edited", "dropped"):
        (PLOTS / name).write_bytes(b"mine")
    (PLOTS / "copy").write_bytes(b"1")
    write(mine=b"2", edited=b"2", renewed=b"2")
    theirs = dict.fromkeys(["mine", "edited", "dropped"], b"mine")
    assert saved() == {**theirs, "copy": b"1", "renewed": b"2"}
    assert linked() == {"renewed"} and "edited is your own or was edited" in caplog.text


def test_a_file_in_the_folders_place_stays(caplog):
    PLOTS.parent.mkdir()
    PLOTS.write_text("mine")
    write(roc=b"1")
    assert PLOTS.read_text() == "mine" and not linked() and "is not a folder" in caplog.text


def test_plots_of_an_interrupted_ablation_are_still_its_own(monkeypatch):
    def stop_at_the_second(source, target, replace=os.replace):
        if Path(target).name == "second":
            raise KeyboardInterrupt
        replace(source, target)

    write(first=b"1", second=b"1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", stop_at_the_second)
        write(first=b"2", second=b"2")
    write(third=b"3")
    assert saved() == {"third": b"3"}
    assert [*json.loads(Path("out/ablation.json").read_text())["plots"]] == ["third"]
