"""How `hate-text` moves a head's scores. Here "zzz" stands for hate, and "ooo" for a mention."""

import json
from pathlib import Path

import numpy as np
import pytest

from memefuse.classifiers import Vectors
from memefuse.classifiers.hate_prior import HATE_TEXT, HateClasses, apply_prior, fit_prior
from memefuse.features import Encoder
from memefuse.features.hate import HateText
from memefuse.pipeline import Options, load_model, read_dataset, train
from memefuse.pipeline.data.reader import read_tasks
from memefuse.pipeline.recipes import read_recipe

from helpers import extend, make_dataset, read_jsonl, scores, write_jsonl

pytestmark = pytest.mark.usefixtures("by_keyword")


@pytest.fixture
def by_keyword(monkeypatch):
    def run(texts):
        values = np.array([[3 * ("zzz" in t) - 3 * ("ooo" in t)] for t in texts], np.float32)
        return {"score": values, "log_odds": values}

    monkeypatch.setattr(HateText, "load", lambda *_: Encoder(lambda meme: meme["text"], run))


@pytest.fixture
def options(recipe):
    return Options(recipe=extend(recipe, 'features = ["image", "hate-text"]'))


def rewrite(data, change):
    for path in data.glob("*.jsonl"):
        write_jsonl(path, [row | change(row) for row in read_jsonl(path)])
    return data


@pytest.mark.parametrize("name", ["default", "few", "best", "large"])
def test_the_recipes_for_use_have_it(name):
    recipe = read_recipe(name)
    assert HATE_TEXT in map(str, recipe.select(recipe.features))
    assert HATE_TEXT in recipe.stages["rank"].extractor.sources().values()


@pytest.mark.parametrize("head", ["mlp", "lightgbm", "knn", "few", "auto"])
def test_words_that_training_never_showed_move_any_head(head, data, options):
    run = train(read_dataset(data), head, seeds=1, options=options)
    model, (harmless, hateful) = load_model(run.folder), (data / f"img/{n}.png" for n in (61, 62))
    said = [(harmless, "la"), (hateful, "la"), (harmless, "zzz"), (hateful, "ooo")]
    assert [each.label for each in model.predict_many(said)] == [0, 1, 1, 0]
    assert "hate-text.score" not in run.metrics.get("feature_weights", {})


def test_without_an_opinion_and_with_named_features_the_head_is_as_it_was(data, options):
    dataset = read_dataset(data)
    plain = train(dataset, "linear", ["image"], out="plain", options=options)
    assert "hate_prior" not in plain.metrics and plain.metrics["features"] == ["image.embedding"]
    train(dataset, "linear", out="both", options=options)
    said = [scores(Path(run, "predictions-test.csv")) for run in ("plain", "both")]
    assert said[1] == pytest.approx(said[0], abs=1e-5)
    assert "hate_prior" not in train(dataset, "linear", ["hate-text"], options=options).metrics


@pytest.mark.parametrize("head", ["linear", "few"])
def test_training_reports_the_scores_that_predict_gives(head, cli, data, options):
    rewrite(data, lambda row: {"text": row["text"] + ["ooo", "zzz", ""][int(row["img"][-5]) % 3]})
    rewrite(data, lambda row: {"text": row["text"].replace("zzz", "zzz" * row["label"])})
    run = train(read_dataset(data), head, folds=3, out="run", options=options)
    assert run.metrics["hate_prior"]["weight"] > 0
    again = scores(cli("predict", "run", data, "--split", "test").out)
    assert again == pytest.approx(scores(Path("run/predictions-test.csv")), abs=1e-5)


def test_a_label_that_is_not_about_hate_turns_it_off(cli, data, options):
    rewrite(data, lambda row: {"text": row["text"] + "zzz" * (int(row["img"][-5]) in (1, 2, 3))})
    result = cli("train", data, "--recipe", options.recipe, "--head", "linear", "--out", "run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["hate_prior"]["weight"], metrics["test"]["auroc"]) == (0, 1)
    assert "hate-text has 0% of its weight" in result.out


def test_of_several_labels_only_those_of_hate_are_presumed_to_be(data, options):
    rewrite(data, lambda row: dict.fromkeys(["offensive", "joy"], row["label"]))
    run = train(read_tasks(data, ["offensive", "joy"]), "linear", options=options)
    used = {name: own["hate_prior"]["weight"] > 0 for name, own in run.metrics["tasks"].items()}
    assert used == {"offensive": True, "joy": False}


def test_memes_can_show_that_a_column_of_any_name_is_about_hate(data, options):
    def trust():
        dataset = read_dataset(data, label_column="y")
        return train(dataset, "linear", options=options).metrics["hate_prior"]["trust"]

    rewrite(data, lambda row: {"y": row["label"]})
    assert trust() == 0
    rewrite(data, lambda row: {"text": row["text"] + "zzz" * row["label"]})
    assert trust() == 1


def test_grades_of_harm_move_together_and_topics_are_left_to_the_head(tmp_path, options):
    def prior(*labels):
        data = read_dataset(make_dataset(tmp_path / labels[0], labels=labels), multiclass=True)
        return train(data, "linear", options=options).metrics.get("hate_prior")

    assert prior("not harmful", "somewhat harmful", "very harmful")["hateful"] == [
        False,
        True,
        True,
    ]
    assert prior("red", "green", "blue") is None


def test_the_move_is_in_the_heads_own_units():
    inputs, y = {HATE_TEXT: Vectors(np.array([[0.0], [1.0]], np.float32))}, np.array([0, 1])
    moved = []
    for scale in (0.5, 4):
        hateful = 1 / (1 + np.exp(scale * np.array([1, -1])))
        proba = np.stack([1 - hateful, hateful], 1)
        prior = fit_prior(inputs, y, HateClasses([False, True], presumed=True), proba)
        [after] = apply_prior(prior, inputs, proba[None])
        moved.append(np.log(after[:, 1] / after[:, 0]) / scale)
    np.testing.assert_allclose(moved, [[-1, 2]] * 2, atol=1e-6)
