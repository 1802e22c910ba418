"""The words that an explanation gives, and their marks on the review page."""

import re
import shutil
from pathlib import Path

import pytest

from memefuse.classifiers.words import cut_at, without_word
from memefuse.pipeline import Options, load_model, read_dataset, train

from helpers import write_csv

TEXT = "the quick fox, The lazy dog"


def test_a_word_is_whole_and_goes_in_every_case():
    assert without_word(TEXT, "the") == "quick fox, lazy dog"
    assert without_word("it\u2019s it", "it") == "it\u2019s"
    assert cut_at("আকাশ, আকাশে", ["আকাশ"]) == ["", "আকাশ", ", আকাশে"]


@pytest.mark.parametrize(
    ("head", "features"),
    [
        ("linear", ["image", "text", "hate-text"]),
        ("linear", ["agreement", "sentiment", "caption-sat-bert"]),
        ("coattention", ["image.grid", "bert.tokens"]),
    ],
)
def test_each_effect_is_what_the_meme_loses_without_the_word(head, features, data, recipe, cache):
    options, picture = Options(recipe=recipe), data / "img/1.png"
    settings = {"epochs": 1} if head == "coattention" else {}
    run = train(read_dataset(data), head, features, settings=settings, seeds=1, options=options)
    model = load_model(run.folder, options=options)
    whole, files = model.predict(picture, TEXT).proba, {*cache.rglob("*.h5")}
    given = model.predict(picture, TEXT, explain=True).explanation.words
    assert {*cache.rglob("*.h5")} == files
    falls = {
        word: whole - model.predict(picture, without_word(TEXT, word)).proba
        for word in ("the", "quick", "fox", "lazy", "dog")
    }
    ordered = sorted(falls, key=falls.get, reverse=True)
    assert given and [each["word"] for each in given] == ordered[: len(given)]
    for each in given:
        assert 0 < each["effect"] == pytest.approx(falls[each["word"]], rel=0.05, abs=1e-6)


def test_the_page_marks_the_words_and_they_stay_text(cli):
    rows = ([f"{['sun', 'rain'][n % 2]} number {n}", n % 2] for n in range(80))
    train(read_dataset(write_csv(Path("m.csv"), [["text", "label"], *rows])), "ngram", out="run")
    assert cli("predict", "run", "--text", "<b>RAIN</b> or rain", "--report", "p.html").code == 0
    [quoted] = re.findall("<blockquote.*?>(.*)</blockquote>", Path("p.html").read_text())
    assert quoted == "&lt;b&gt;<mark>RAIN</mark>&lt;/b&gt; or <mark>rain</mark>"


def test_a_cache_without_weights_still_explains_the_rest(cli, data, models):
    shutil.copytree(models / "bert", "bert")
    Path("r.toml").write_text('stages.words = { extractor = "text-encoder", model = "./bert" }')
    assert cli("train", data, "--recipe", "r.toml", "--head", "linear", "--out", "run").code == 0
    for folder in (Path("bert"), *Path("run").glob("model-*")):
        shutil.rmtree(folder)
    result = cli("predict", "run", data / "val.jsonl", "--explain")
    assert result.code == 0 and result.err.count("no words are marked") == 1
    assert result.out.count('"words": null') == 12 and '"contributions": {' in result.out
