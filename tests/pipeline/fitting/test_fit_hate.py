"""`fit hate-text`, on harmless texts in which one word stands for hate."""

import json
from pathlib import Path
from random import Random

import pytest

from memefuse.pipeline import Options, load_features, read_dataset
from memefuse.pipeline.fitting.augmenting import as_on_a_meme, augment

from helpers import BENGALI, extend, write_csv

QUICK = ["--epochs", 4, "--learning-rate", 0.02, "--texts-per-step", 8, "--json"]


def text(number):
    return f"it is the {['ooo ooo', 'zzz zzz'][number % 2]} of the day {number}"


def corpus(name, numbers):
    return write_csv(Path(name), [["text", "label"], *([text(n), n % 2] for n in numbers)])


@pytest.fixture
def fit(cli, recipe):
    return lambda *flags: cli("fit", "hate-text", "--recipe", recipe, *flags)


def test_it_learns_and_never_from_a_text_that_it_is_tested_on(fit, recipe):
    corpus("texts/train.csv", range(70))
    test = corpus("texts/test.csv", range(68, 80))
    excluded = write_csv(
        Path("check.csv"), [["text", "label"], *([text(n).upper(), 0] for n in range(4))]
    )
    metrics = fit("texts", "--exclude", excluded, *QUICK).json
    assert (metrics["dev"]["texts"], metrics["test"]["texts"]) == (8, 12)
    assert metrics["test"]["auroc"] > 0.9
    description = json.loads(Path(metrics["model"], "hate.json").read_text())
    assert (description["training"]["texts"], description["language"]) == (70 - 2 - 4 - 8, "en")
    options = Options(recipe=extend(recipe, 'stages.hate-text.model = "models/hate-text"'))
    scores = load_features(read_dataset(test), ["hate-text"], options=options).matrix[:, 0]
    assert scores[1::2].mean() > scores[::2].mean()


def test_a_corpus_that_cannot_teach_is_refused(fit):
    assert "too few training texts" in fit(corpus("one.csv", range(0, 40, 2))).error
    assert "up to 3 words" in fit(corpus("long.csv", range(40)), "--max-words", 3).error
    graded = write_csv(
        Path("graded.csv"), [["text", "label"], *([text(n), n % 3] for n in range(9))]
    )
    assert "--hateful" in fit(graded).error


def test_only_a_condemned_quotation_changes_its_label():
    for label, expected in {0: {0}, 1: {0, 1}}.items():
        made = [*augment(["zzz"] * 500, [label] * 500, Random(0), is_english=True)]
        framed = {own for said, own in made if len(said.split()) > 5}
        assert framed == expected and len(made) > 500
    other = [*augment(["zzz"] * 500, [1] * 500, Random(0), is_english=False)]
    assert [label for _, label in other] == [1] * 500


def test_noise_is_a_memes_and_spares_vowel_signs():
    random = Random(0)
    made = {as_on_a_meme("well, it's a fine day!", random) for _ in range(300)}
    assert {"well, it's a fine day!", "well its a fine day", "well it's a fine day"} < made
    assert any("fineday" in each for each in made)
    bengali = [as_on_a_meme(f"{BENGALI[0]}!", random) for _ in range(100)]
    assert bengali.count(BENGALI[0]) > 20
