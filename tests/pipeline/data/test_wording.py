"""Words, scripts, and the tables that `inspect` makes of them."""

import json
from dataclasses import astuple, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.classifiers.words import split_words
from memefuse.pipeline import read_dataset
from memefuse.pipeline.data.text import script_of

from helpers import write_csv

WITH_JOINER, WITH_NON_JOINER = "র\u200d্যাকেট", "উদ্\u200cযাপন"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("আমি বাংলায় গান গাই।তুমি?", ["আমি", "বাংলায়", "গান", "গাই", "তুমি"]),
        (f"{WITH_JOINER}, {WITH_NON_JOINER}", [WITH_JOINER, WITH_NON_JOINER]),
        ("চাঁদ দুঃখ ২০২২", ["চাঁদ", "দুঃখ", "২০২২"]),
        ("It\u2019s 'FINE'...really\nok", ["it's", "fine", "really", "ok"]),
        ("\U0001f468\u200d\U0001f373 \u2764\ufe0f", []),
    ],
)
def test_words_stay_whole(text, words):
    assert split_words(text) == words


@given(st.text("aB'ক্িঁ\u200c\u200d২ ।,", max_size=20))
def test_words_split_into_themselves(text):
    assert split_words(" ".join(split_words(text))) == split_words(text)


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("শুভ সকাল 2022!", "Bengali"),
        ("shubho sokal, café ২০২২", "Latin"),
        ("শুভ morning", "mixed"),
        ("शुभ प्रभात। ok", "other"),
        ("123 ?", "other"),
    ],
)
def test_scripts(text, script):
    assert script_of(text) == script


def test_inspect_counts_words_by_class(cli, tmp_path):
    rows = [["text", "label"], ["নীল আকাশ, নীল নদী", 0], ["নীল Sky", 0], ["sky is grey", 1], ["", 1]]
    path = write_csv(tmp_path / "all.csv", rows)
    counts = cli("inspect", path, "--json").json["splits"]["train"]
    assert counts["scripts"] == {"Bengali": 1, "Latin": 1, "mixed": 1, "other": 1}
    assert [list(each.values()) for each in (*counts["words_per_class"], counts["words"])] == [
        [2, 1, 6, 4, 4, 3.0],
        [1, 0, 3, 3, 3, 3.0],
        [3, 1, 9, 6, 4, 3.0],
    ]
    assert counts["jaccard"] == [{"classes": ["not hateful", "hateful"], "index": 1 / 6}]
    assert "not hateful / hateful          0.167" in cli("inspect", path).out
    tags = [json.loads(line)["script"] for line in cli("inspect", path, "--rows").out.splitlines()]
    assert tags == ["Bengali", "mixed", "Latin", "other"]


@pytest.mark.parametrize("count", [50, 53])
def test_only_the_largest_classes_are_paired(count, cli, tmp_path):
    labels = [*range(count), *range(3, count)]  # The first three are the smallest.
    rows = [["text", "label"], *([f"sky w{n} x{row}", n] for row, n in enumerate(labels))]
    path = write_csv(tmp_path / "all.csv", rows)
    counts = cli("inspect", path, "--multiclass", "--json").json["splits"]["train"]
    assert {int(n) for pair in counts["jaccard"] for n in pair["classes"]} == {*range(count)[-50:]}
    assert (len(counts["jaccard"]), counts["jaccard"][-1]["index"]) == (50 * 49 / 2, 1 / 7)
    assert (counts["jaccard_left_out"], len(counts["words_per_class"])) == (count - 50, count)
    assert ("Only the 50 largest" in cli("inspect", path, "--multiclass").out) == (count > 50)


@pytest.mark.parametrize(("yes", "no"), [("Hate ", "not_hate"), ("1.0", "0"), ("hate", "non-hate")])
def test_kappa(yes, no, cli, tmp_path):
    # They agree on 35 of 50, and would on half by chance.
    pairs = [("hate", yes)] * 20 + [("hate", no)] * 5 + [("not-hate", yes)] * 10
    pairs += [("not-hate", no)] * 15 + [("hate", ""), ("NA", yes)]
    path = write_csv(tmp_path / "all.csv", [["text", "A", "B"], *(["t", *pair] for pair in pairs)])
    found = cli("inspect", path, "--kappa", "a,b", "--json").json["kappa"]
    assert (found["memes"], found["agreement"], found["kappa"]) == (50, 0.7, pytest.approx(0.4))
    assert "0.400" in cli("inspect", path, "--kappa", "A,B").out
    assert "no column 'C'" in cli("inspect", path, "--kappa", "A,C").error
    assert "two different columns" in cli("inspect", path, "--kappa", "A,a").error
    assert "Give both the same labels" in cli("inspect", path, "--kappa", "A,text").error


def test_a_meme_keeps_its_row_and_has_five_fields(tmp_path):
    [meme] = read_dataset(write_csv(tmp_path / "a.csv", [["text", "Mood"], ["hi", "calm"]])).memes
    assert astuple(meme) == ("train-1", "train", None, "hi", None)
    assert replace(meme, split="val").origin.label("mood") == "calm"
