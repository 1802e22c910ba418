"""The list of labels to check."""

from pathlib import Path

import numpy as np
import pytest

from helpers import read_csv, write_csv

pytestmark = pytest.mark.usefixtures("blank_plots")

FLIPPED = {str(number) for number in range(3, 200, 21)}


@pytest.fixture
def ablate(cli, recipe):
    random = np.random.default_rng(0)
    rows = [
        [n, f"={('apple', 'pear')[n % 2]} {random.integers(10**9)}", n % 2 ^ (str(n) in FLIPPED)]
        for n in range(200)
    ]
    table = write_csv(Path("memes.csv"), [("id", "text", "label"), *rows])
    flags = ["--recipe", recipe, "--heads", "ngram", "--seeds", 1, "--folds", 4, "--out", "out"]
    flags += ["--set", "c=1"]  # So that the digits, which are noise, count for little.
    return lambda *more: cli("ablate", table, *flags, *more)


def test_flipped_labels_lead_the_list(ablate):
    assert ablate().code == 0
    rows = read_csv(Path("out/labels-to-check.csv"))
    assert {row["id"] for row in rows} == FLIPPED
    shares = [float(row["proba_of_label"]) for row in rows]
    assert shares == sorted(shares) and shares[-1] < 0.5
    for row in rows:
        assert row["suggested"] == ("hateful" if "pear" in row["text"] else "not hateful")
        assert row["label"] != row["suggested"] and row["text"].startswith("'=")
    assert f"<td>{rows[0]['id']}</td>" in Path("out/report.html").read_text()


def test_a_list_for_sharing_has_no_text_and_an_edited_one_is_kept(ablate):
    assert ablate("--no-memes").code == 0
    path = Path("out/labels-to-check.csv")
    assert (
        "apple" not in path.read_text() and 'id="labels"' not in Path("out/report.html").read_text()
    )
    path.write_text(noted := path.read_text().replace("not hateful", "hateful"))
    assert "would be lost" in ablate().error
    assert path.read_text() == noted
