"""The `hate-text` extractor, with tiny classifiers in the shipped adapter's place."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from memefuse.features import ModelError
from memefuse.features.classifier import TextClassifier
from memefuse.features.device import Device
from memefuse.features.hate import CLASSES, UNREAD, HateText

import tiny_models
from helpers import BENGALI

ENGLISH = "we are waiting for the bus"


def scores(folder, texts, **settings):
    encoder = HateText(model=str(folder), **settings).load(Device("cpu"))
    return encoder([{"text": text} for text in texts])["log_odds"][:, 0]


def logits(folder):
    return TextClassifier(model=str(folder)).load(Device("cpu"))([{"text": ENGLISH}])["logits"][0]


@pytest.mark.parametrize(
    ("labels", "settings", "hateful"),
    [
        (("nothate", "hate"), {}, [1]),
        (("HATE", "NON_HATE"), {}, [0]),
        (("hate speech", "offensive", "normal"), {}, [0]),
        (("non-toxic", "toxic"), {}, [1]),
        (("LABEL_0", "LABEL_1", "LABEL_2"), {"hateful": ["LABEL_0", "LABEL_2"]}, [0, 2]),
    ],
)
def test_any_classifier_gives_the_log_odds_of_its_hateful_classes(labels, settings, hateful, cache):
    folder = tiny_models.save_classifier(cache, labels)
    shares = np.exp(logits(folder))
    share = shares[hateful].sum() / shares.sum()
    expected = np.log(share / (1 - share))
    assert scores(folder, [ENGLISH], **settings) == pytest.approx([expected], abs=1e-4)


def test_a_class_of_a_multi_label_model_is_not_set_against_the_others(cache):
    config = tiny_models.save_classifier(cache, ("toxic", "identity_hate")) / "config.json"
    kind = {"problem_type": "multi_label_classification"}
    config.write_text(json.dumps(json.loads(config.read_text()) | kind))
    assert scores(cache, [ENGLISH]) == pytest.approx([logits(cache)[1]], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "which outputs .* mean hate, from NEGATIVE, POSITIVE"),
        ({"hateful": ["bad"]}, "which outputs"),
        ({"hateful": ["NEGATIVE", "POSITIVE"]}, "which outputs"),
        ({"hateful": ["NEGATIVE"], "languages": ["english"]}, "no language 'english'"),
    ],
)
def test_unclear_classes_and_languages_are_refused(settings, message, models):
    with pytest.raises(ModelError, match=message):
        scores(models / "sst", [ENGLISH], **settings)


def test_capitals_line_breaks_and_a_foreign_word_change_nothing(models):
    forms = [ENGLISH, "WE ARE WAITING\nFOR THE  BUS", f"we are waiting {BENGALI[0]} for the bus"]
    found = scores(models / "hate", forms)
    assert found[0] != 0 and found == pytest.approx([found[0]] * 3, abs=1e-5)


def test_it_gives_no_opinion_on_what_it_cannot_read(models):
    foreign = [
        *BENGALI,
        "你好",
        "los lunes son muy largos",
        "chalo aaj hum sab milkar khana khate hain",
    ]
    encoder = HateText(model=str(models / "hate")).load(Device("cpu"))
    found = encoder([{"text": text} for text in [*foreign, "", "12 :) 😀", ENGLISH]])
    assert not any(column[:-1].any() for column in found.values())
    assert found["log_odds"][-1] == pytest.approx(scores(models / "hate", [ENGLISH]))
    assert encoder.notes == {UNREAD: len(foreign)}
    assert scores(models / "hate", foreign, languages=["any"]).all()
    read = scores(models / "hate", foreign, languages=["en", "bn"]) != 0
    assert read.tolist() == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("biases", "low", "high"),
    [((6, 0, 0), 0, 0.01), ((0, 9, 0), 1.9, 2), ((0, 0, 9), -3.5, -3.4)],
)
def test_only_hate_and_harmless_mentions_move_a_score(biases, low, high, cache):
    weights = load_file(path := tiny_models.save_classifier(cache, CLASSES) / "model.safetensors")
    weights["classifier.out_proj.weight"] *= 0
    save_file(weights | {"classifier.out_proj.bias": np.float32(biases)}, path, {"format": "pt"})
    encoder = HateText(model=str(cache)).load(Device("cpu"))
    assert low <= encoder([{"text": ENGLISH}])["score"].item() <= high
