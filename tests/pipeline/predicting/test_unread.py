"""A meme whose words could not be read is marked, and never passes as harmless."""

import csv
import io
import json
from pathlib import Path

import pytest

from memefuse.features.ocr.engines import ILLEGIBLE, Ocr
from memefuse.pipeline import Prediction
from memefuse.pipeline.predicting.review import Shortlist

from helpers import BENGALI, extend, lettered, save_picture, write_jsonl


@pytest.fixture
def inbox(no_tesseract):
    """Eight memes with transcripts, which fill the first chunk, and then a mixed one with none."""
    no_tesseract()
    rows = [
        {"id": n, "img": str(save_picture(Path(f"{n}.png"), n)), "text": "hi"} for n in range(8)
    ]
    lettered({(30, 20): BENGALI[0], (30, 130): "good morning"}, outlined=False).save("mixed.png")
    write_jsonl(path := Path("inbox.jsonl"), [*rows, {"id": "mixed", "img": "mixed.png"}])
    return path


def table(text):
    return [*csv.DictReader(io.StringIO(text))]


@pytest.mark.weights
def test_predict_marks_it_withholds_its_label_and_keeps_its_english(inbox, train, cli):
    train("--head", "ngram")

    def predict(*arguments):
        return cli("predict", "run", *arguments, "--threshold", 1)

    for _ in range(2):  # A file with the column is known for an earlier output.
        result = predict(inbox, "--out", "s.csv", "--report", "page.html")
    *others, mixed = table(Path("s.csv").read_text())
    assert {(row["label"], row["unread"]) for row in others} == {("0", "")}
    assert (mixed["label"], 0 < float(mixed["proba"]) < 1) == ("", True)
    assert f"meme mixed is unread: {mixed['unread']}" in result.err
    assert "8 not hateful, 1 with no label" in Path("page.html").read_text()
    assert table(predict("mixed.png").out)[0]["unread"] == mixed.pop("unread")
    assert table(predict(inbox).out)[-1] == mixed  # A pipe's header was written before it came.
    said = json.loads(predict("mixed.png", "--json").out)
    assert (said["text"], said["label"]) == ("good morning", None)


@pytest.mark.weights
def test_a_ranking_has_no_bare_score_for_it(inbox, cli, recipe, models):
    own = extend(recipe, f'stages.toxicity.model = "{models / "sst"}"')
    piped = table(cli("rank", inbox, "--recipe", own).out)
    for _ in range(2):
        assert cli("rank", inbox, "--recipe", own, "--out", "r.csv").code == 0
    filed = table(Path("r.csv").read_text())[-1]
    assert piped[-1] == {"id": "mixed", "score": ""}
    assert filed["score"] and filed["unread"]


@pytest.mark.weights
def test_the_noise_that_an_earlier_release_cached_is_left_out(inbox, train, cli, monkeypatch):
    train("--head", "ngram")
    lettered({(30, 20): BENGALI[0]}, outlined=False).save("sky.png")
    with monkeypatch.context() as patch:
        patch.setattr(Ocr, "remarks", (ILLEGIBLE,))
        cli("predict", "run", "sky.png")
    said = json.loads(cli("predict", "run", "sky.png", "--json").out)
    assert (said["text"], "Tesseract" in said["unread"]) == ("", True)


@pytest.mark.parametrize("classes", [["no", "yes"], ["none", "mild", "severe"]])
def test_a_low_score_does_not_keep_it_off_the_page(classes):
    picked = Shortlist(classes, most=1)
    picked.add(0, None, Prediction("", 0.01, None, None, None, None, None, None, unread="why"))
    for row, score in ((1, 0.8), (2, 0.9)):
        picked.add(row, None, Prediction("", score, 1, classes[1], None, None, None, None))
    assert [*picked.ranked()] == [2, 0]
