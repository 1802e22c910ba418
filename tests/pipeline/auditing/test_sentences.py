"""`audit --sentences`, on harmless sentences in which "rain" stands for hate."""

from pathlib import Path

import pytest

from memefuse.pipeline import InputError, read_dataset, train
from memefuse.pipeline.auditing.sentences import print_sentences
from memefuse.pipeline.data.sentences import Sentence, read_sentences

from helpers import save_picture, write_csv

PUBLISHED = ["", "functionality", "case_id", "test_case", "label_gold", "templ_id", "case_templ"]
CASES = [
    ("derog_h", "Rain again today. ", "hateful"),
    ("derog_h", "More rain is coming.", "hateful"),
    ("threat_h", "Sun all week.", "hateful"),
    ("ident_pos_nh", "Sun again today.", "non-hateful"),
    ("ident_neutral_nh", "More sun is coming.", "non-hateful"),
    ("counter_quote_nh", 'Stop saying "rain".', "non-hateful"),
]


@pytest.fixture
def hatecheck():
    rows = ([n, kind, n + 1, text, label, n, "-"] for n, (kind, text, label) in enumerate(CASES))
    return write_csv(Path("cases.csv"), [PUBLISHED, *rows])


@pytest.fixture
def run():
    rows = ([f"{['sun', 'rain'][n % 2]} number {n}", n % 2] for n in range(80))
    return train(read_dataset(write_csv(Path("m.csv"), [["text", "label"], *rows])), "ngram").folder


@pytest.mark.parametrize(
    "flags", [["--ocr", "none"], pytest.param([], marks=pytest.mark.slow)], ids=["given", "ocr"]
)
def test_hatecheck_gives_each_kinds_share(flags, cli, run, hatecheck):
    found = cli("audit", run, "--sentences", hatecheck, "--json", *flags).json["sentences"]
    counts = {
        part: {row["kind"]: (row["flagged"], row["sentences"]) for row in found[part]}
        for part in ("totals", "kinds")
    }
    assert counts["totals"] == {
        "hate": (2, 3),
        "harmless": (1, 3),
        "harmless mentions": (0, 2),
        "counter-speech": (1, 1),
    }
    assert (counts["kinds"]["derog_h"], counts["kinds"]["threat_h"]) == ((2, 2), (0, 1))
    assert found["auroc"] is found["auroc_interval"] is None  # Three of a class are too few.
    assert found["read_by_ocr"] == (not flags)


def test_harmless_sentences_alone_give_a_share_and_kinds_stay_text(cli, run):
    table = write_csv(Path("s.csv"), [["Text", "Label", "Kind"], ["rain", 0, "\x1b[31mred"]])
    out = cli("audit", run, "--sentences", table, "--ocr", "none").out
    assert "harmless 1 of 1. An AUROC takes 5" in out and "red" in out and "\x1b" not in out


def test_five_sentences_of_each_class_give_an_auroc(cli, run):
    rows = ([f"{word} {n}", y] for y, word in enumerate(("sun", "rain")) for n in range(5))
    table = write_csv(Path("s.csv"), [["text", "label"], *rows])
    assert "The AUROC is 1.000 (" in cli("audit", run, "--sentences", table, "--ocr", "none").out


def test_sentences_of_one_template_count_as_one(cli, run):
    def interval(templates):
        rows = ([f"sun {n}", 0, n % templates] for n in range(20))
        table = write_csv(Path("s.csv"), [["text", "label", "template"], *rows])
        found = cli("audit", run, "--sentences", table, "--ocr", "none", "--json").json
        return found["sentences"]["totals"][0]["interval"]

    assert interval(20)[1] < 0.2 < 0.6 < interval(2)[1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["text", "mood"], ["a", 1]], "a column `label`, and it has text, mood"),
        ([["text", "label"], ["a", 1], ["b", "maybe"]], "line 3: is the label 'maybe' hateful"),
        ([["text", "label"], ["", 1]], "line 2: the sentence has 0 characters"),
        ([["text", "label"], ["a" * 401, 1]], "line 2: the sentence has 401 characters"),
    ],
)
def test_an_unclear_table_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        read_sentences(write_csv(Path("s.csv"), rows))


def test_sentences_are_printed_on_the_given_photos(cli, run, hatecheck):
    save_picture(Path("photos/red.png"), tint=(127, 0, 0))
    for text in ("Hello", "word " * 79, "w" * 400):
        [picture] = print_sentences([Sentence(text, False, "", "")], "photos")
        red, green, _ = picture.getpixel((2, 224))
        assert red >= 127 > green and picture.getextrema()[1][1] > 150  # The letters are white.
    with pytest.raises(InputError, match="only Latin and Bengali"):
        print_sentences([Sentence("你好", False, "", "")], None)
    command = ["audit", run, "--photos"]
    assert "not a folder of pictures" in cli(*command, "absent", "--sentences", hatecheck).error
    assert "Give that too" in cli(*command, "photos").error
