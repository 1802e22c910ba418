"""The two papers' systems, from the command line."""

import json

import pytest

import tiny_models
from helpers import edit_row, extend, read_csv
from mute import make_mute


def test_a_dataset_in_mutes_layout_runs_from_features_to_train(cli, recipe, tmp_path):
    flags = [make_mute(tmp_path / "mute"), "--recipe", recipe, "--json"]
    stages = cli("features", *flags, "--features", "resnet50,xlmr").json["stages"]
    assert [counts["computed"] for counts in stages.values()] == [72, 72]
    for head in (["mute", "--features", "resnet50,xlmr"], ["bilstm-attention"], ["ngram"]):
        metrics = cli("train", *flags, "--seeds", 1, "--head", *head).json
        assert metrics["test"]["f1_weighted"] == 1, head
    assert metrics["features"] == ["raw-text"]


@pytest.fixture(params=["stage", "head"])
def visualbert(request, features, train):
    if request.param == "stage":
        return lambda *flags: features("--features", "visualbert", *flags)
    return lambda *flags: train("--head", "visualbert", "--set", "epochs=1", *flags)


def test_regions_of_another_width_are_refused(visualbert, recipe, tmp_path):
    tiny_models.save_visualbert(tmp_path / "wide", region_width=2048)
    error = visualbert("--recipe", extend(recipe, 'stages.visualbert.model = "./wide"')).error
    assert "2048 wide, and stage regions gives 16" in error


def test_regions_of_another_detector_get_a_warning(visualbert, recipe):
    doubted = visualbert()
    assert doubted.code == 0
    assert "from a visual-genome detector, and stage regions has them from detr" in doubted.err
    told = visualbert("--recipe", extend(recipe, 'stages.visualbert.detector = "detr"'))
    assert (told.code, "detector" in told.err, "extracting" in told.err) == (0, False, False)


def test_bert_stands_in_for_visualbert_only_when_asked(train, recipe, tmp_path):
    flags = [
        "--recipe",
        extend(recipe, 'stages.visualbert.model = "./absent"'),
        "--head",
        "visualbert",
    ]
    refused = train(*flags)
    assert "--set encoder=bert" in refused.error
    assert "extracting" not in refused.err
    metrics = train(*flags, "--set", "encoder=bert", "--features", "caption-sat,sentiment.sum").json
    names = ["raw-text", "regions.features", "caption-sat.caption", "sentiment.sum"]
    assert metrics["features"] == names
    started = json.loads((tmp_path / "run/run.json").read_text())["started_from"]
    assert {role: s["stage"] for role, s in started.items()} == dict.fromkeys(
        ["encoder", "caption_encoder"], "bert"
    )


def test_a_meme_with_no_text_fails_alone(train, data, tmp_path):
    edit_row(data / "test.jsonl", 1, text=None)
    edit_row(data / "test.jsonl", 2, text="", img="missing.png")
    assert train("--head", "ngram", "--folds", 2, "--ocr", "none").json["test"]["failures"] == [
        {"id": "test-1", "reason": "it came with no text"}
    ]
    rows = read_csv(tmp_path / "run/predictions-test.csv")
    assert [bool(row["proba"]) for row in rows[:3]] == [True, False, True]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--head bilstm-cnn --features text", "reads the raw text alone"),
        ("--head mlp --features caption-sat", "name caption-sat-bert"),
        ("--head mlp --features raw-text", "the mlp head cannot read raw-text"),
        ("--head finetune --set encoder=image", "no suitable stage 'image'"),
        ("--head finetune --set encoder=visualbert", "Use --head visualbert"),
        ("--head finetune --set layers=3", "at most 2"),
        ("--head finetune --set max_tokens=500", "reads at most 130 tokens"),
        ("--head finetune --set layer=1", "`layer`: no such setting"),
        ("--head mlp --set name=1", "`name`: no such setting"),
        ("--head finetune --set epochs", "--set epochs=2"),
        ("--head finetune --set learning_rate=1e30", "diverged"),
        ("--head visualbert --fusion bilinear", "needs a second side"),
        ("--head visualbert --set regions=image", "gives no 'features'"),
    ],
)
def test_what_makes_no_sense_is_refused(flags, message, train):
    refused = train(*flags.split())
    assert message in refused.error
    assert ("extracting" in refused.err) == (message == "diverged")  # Only training shows that.
