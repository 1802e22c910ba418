"""The sentiment stages: their label order, their files, their sum and their warnings."""

import pickle

import numpy as np
import pytest

from memefuse.features import ModelError
from memefuse.features.device import Device
from memefuse.features.sentiment import CombinedSentiment, TextSentiment
from memefuse.features.sentiment.t4sa import T4saVgg
from memefuse.pipeline.recipes import read_recipe

import references
import tiny_models
from contract import MEMES, TEXTS
from helpers import extend, read_jsonl, run_without, write_jsonl

ENGLISH = ["the weather is lovely this morning", "my train was late again today"]
BENGALI = ["আজ সকালে আবহাওয়া খুব সুন্দর", "আমার ট্রেন আজ আবার দেরি করেছে", "বাগানে অনেক ফুল ফুটেছে আজকে"]
ROMANISED = ["ajke amar mon khub bhalo ache", "tumi kemon acho bondhu amar", "amra bari jabo ekhon"]


def logits(extractor):
    return extractor.load(Device("cpu"))(MEMES)["logits"]


@pytest.mark.parametrize(
    ("labels", "order"),
    [
        (["NEGATIVE", "POSITIVE"], [0, 1]),
        (["positive", "negative", "neutral"], [1, 2, 0]),
        (["NEU", "POS", "NEG"], [2, 0, 1]),
        (["Very Positive", "Negative", "very_negative", "Positive"], [2, 1, 3, 0]),
        (["5 stars", "4 stars", "3 stars", "2 stars", "1 star"], [4, 3, 2, 1, 0]),
    ],
)
def test_a_checkpoints_logits_run_from_negative_to_positive(labels, order, tmp_path):
    folder = tiny_models.save_classifier(tmp_path / "model", labels)
    expected = references.text_logits(folder, TEXTS)[:, order]
    np.testing.assert_allclose(logits(TextSentiment(model=str(folder))), expected, atol=1e-4)


@pytest.mark.parametrize("labels", [["LABEL_0", "LABEL_1"], ["not positive", "positive"]])
def test_an_order_that_the_config_does_not_give_must_be_named(labels, tmp_path):
    model = str(tiny_models.save_classifier(tmp_path / "model", labels))
    with pytest.raises(ModelError, match=f"from {labels[0]}.*labels = "):
        logits(TextSentiment(model=model))
    with pytest.raises(ModelError, match="has 2 outputs"):
        logits(TextSentiment(model=model, labels=["negative", "neutral", "positive"]))
    named = logits(TextSentiment(model=model, labels=["positive", "negative"]))
    np.testing.assert_allclose(named[:, ::-1], references.text_logits(model, TEXTS), atol=1e-4)


def test_labels_do_not_carry_over_to_another_model(tmp_path):
    first = extend("default", 'stages.text-sentiment = {model = "a", labels = ["pos", "neg"]}')
    second = extend(first.rename("first.toml"), 'stages.text-sentiment.model = "b"')
    assert read_recipe(second).stages["text-sentiment"].extractor.labels is None


@pytest.mark.parametrize(
    ("texts", "warns"),
    [(ENGLISH + BENGALI[:1] + ["ok"] * 5, False), (ENGLISH + BENGALI, True), (ROMANISED, True)],
)
def test_text_in_another_language_gets_a_warning(texts, warns, cli, recipe, tmp_path):
    data = write_jsonl(tmp_path / "all.jsonl", [{"text": text.upper()} for text in texts])
    command = ["features", data, "--features", "text-sentiment", "--json", "--recipe"]
    assert ("the model's language, en" in cli(*command, recipe).err) == warns
    # It is given for cached rows too, and saying what the model knows computes nothing again.
    assert ("the model's language" in run_without(["torch"], *command, recipe).err) == warns
    told = cli(*command, extend(recipe, 'stages.text-sentiment.language = "any"'))
    assert ("language" in told.err, told.json["stages"]["text-sentiment"]["computed"]) == (False, 0)


@pytest.mark.slow
def test_t4sa_matches_torchvisions_vgg19(tmp_path):
    network = tiny_models.save_t4sa(tmp_path / "vgg.pth", full_size=True)
    found = T4saVgg(model=str(tmp_path / "vgg.pth")).load(Device("cpu"))(MEMES[::2])["logits"]
    expected = references.t4sa(network, MEMES[::2])
    assert np.ptp(expected, axis=0).min() > 1
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-2)


def t4sa_layers(models):
    return np.load(models / "t4sa.pth", allow_pickle=True).item()


@pytest.mark.parametrize("protocol", [2, 5])
def test_t4sa_is_read_from_a_plain_pickle_too(protocol, models, tmp_path):
    (tmp_path / "plain.pth").write_bytes(pickle.dumps(t4sa_layers(models), protocol))
    expected = logits(T4saVgg(model=str(models / "t4sa.pth")))
    np.testing.assert_equal(logits(T4saVgg(model="plain.pth")), expected)


class MakesAFile:
    def __reduce__(self):
        return open, ("made", "w")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conv3_2": None}, "lacks 1 weights, such as conv3_2"),
        ({"fc8-retrain_1": {"weights": np.ones((2, 24)), "bias": np.ones(2)}}, r"\(2, 24\), not"),
        ({"fc7_1": {"weights": np.ones((24, 24))}}, "bias"),
        ({"note": MakesAFile()}, "only plain data is read"),
    ],
)
def test_a_wrong_t4sa_file_is_refused(change, message, models, tmp_path):
    np.save("wrong.npy", {n: v for n, v in (t4sa_layers(models) | change).items() if v is not None})
    with pytest.raises(ModelError, match=message):
        logits(T4saVgg(model="wrong.npy"))
    assert not (tmp_path / "made").exists()


def test_the_released_t4sa_file_is_downloaded_once(models, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("memefuse.features.sentiment.t4sa.RELEASES", (tmp_path / "site").as_uri())
    extractor = read_recipe("full").stages["image-sentiment"].extractor
    with pytest.raises(ModelError, match=r"Download .*vgg19_finetuned_all\.pth"):
        logits(extractor)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/vgg19_finetuned_all.pth").symlink_to(models / "t4sa.pth")
    first = logits(extractor)
    (tmp_path / "site/vgg19_finetuned_all.pth").unlink()
    np.testing.assert_equal(logits(extractor), first)


@pytest.mark.parametrize(
    ("text", "image", "total"),
    [
        ([1, 2], [10, 20], [11, 22]),
        ([1, 2, 3], [10, 20, 30], [11, 22, 33]),
        ([1, 2], [10, 20, 30], [11, 32]),
        ([1, 2, 3], [10, 20], [11, 23]),
    ],
)
def test_the_sum_is_over_the_classes_that_both_models_have(text, image, total):
    inputs = {"of text": np.array(text), "of image": np.array(image)}
    columns = CombinedSentiment().load(Device("cpu"))([inputs])
    assert [column[0].tolist() for column in columns.values()] == [text, image, total]


def test_the_papers_feature_comes_from_either_image_model(cli, data, recipe, models, tmp_path):
    vgg = f'stages.image-sentiment = {{extractor = "t4sa-vgg", model = "{models}/t4sa.pth"}}'
    for chosen in (recipe, extend(recipe, vgg)):
        stages = ["--stages", "sentiment,text-sentiment,image-sentiment"]
        assert (
            cli("cache", "export", data, "--recipe", chosen, *stages, "--out", "x.jsonl").code == 0
        )
        for row in read_jsonl(tmp_path / "x.jsonl")[:3]:
            text, image = row["text-sentiment.logits"], row["image-sentiment.logits"]
            assert (row["sentiment.text"], row["sentiment.image"]) == (text, image)
            expected = [text[0] + image[0], text[1] + image[2]]
            assert row["sentiment.sum"] == pytest.approx(expected, abs=1e-4)


def test_a_probe_refuses_another_backbone(features, recipe):
    other = extend(recipe, 'stages.image-sentiment.backbone = "resnet50"')
    error = features("--recipe", other, "--features", "image-sentiment").error
    assert "memefuse fit image-sentiment" in error


@pytest.mark.parametrize("name", ["sentiment", "text-sentiment"])
def test_a_recipes_own_stage_with_a_built_in_name_joins_no_default(name):
    own = extend("default", f'stages.{name} = {{extractor = "text-encoder", model = "a/b"}}')
    assert name not in [feature.split(".")[0] for feature in read_recipe(own).features]
    assert len(read_recipe(own).features) == len(read_recipe("default").features) - 1


def test_a_default_stage_that_cannot_load_names_the_features_that_are_ready(
    cli, data, whole_recipe
):
    broken = extend(whole_recipe, 'stages.text-sentiment.labels = ["a", "b"]')
    names = cli("train", data, "--recipe", broken).error.split("--features ")[1].rstrip(".")
    assert names == "image,text,regions,caption-sat-bert,caption-butd-bert,agreement"
