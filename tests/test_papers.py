"""The two papers' systems, from the command line."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from memefuse.features.device import Device
from memefuse.features.visualbert import VisualBert

import references
import tiny_models
from contract import inputs_for
from helpers import ROOT, edit_row, extend, read_csv, save_picture, write_xlsx

PHRASES = ["আজ আকাশ খুব নীল", "বৃষ্টি পড়ছে সারাদিন, so boring"]


@pytest.fixture
def mute(tmp_path):
    """Remarks on the weather, in MUTE's layout. The rainy ones stand in for hate."""
    number = 0
    for split, size in {"train": 48, "valid": 12, "test": 12}.items():
        sheet = [["image_name", "Captions", "Label"]]
        for _ in range(size):
            number += 1
            kind, name = int(number % 3 == 0), f"KAM ({number}).jpg"
            save_picture(tmp_path / "mute/Memes" / name, number, tint=127 * np.eye(3)[kind])
            sheet.append([name, f"{PHRASES[kind]} {number}", ["not-hate", "hate"][kind]])
        write_xlsx(tmp_path / f"mute/{split}_hate.xlsx", Sheet1=sheet)
    return tmp_path / "mute"


def test_a_dataset_in_mutes_layout_runs_from_features_to_train(cli, mute, recipe):
    flags = [mute, "--recipe", recipe, "--json"]
    stages = cli("features", *flags, "--stages", "resnet50,xlmr").json["stages"]
    assert [counts["computed"] for counts in stages.values()] == [72, 72]
    for head in (["mute", "--features", "resnet50,xlmr"], ["bilstm-attention"], ["ngram"]):
        metrics = cli("train", *flags, "--seeds", 1, "--head", *head).json
        assert metrics["test"]["f1_weighted"] == 1, head
    assert metrics["features"] == ["raw-text"]


def documented_commands():
    return sorted(set(re.findall(r"`(--head [^`]+)`", (ROOT / "docs/papers.md").read_text())))


def test_every_command_on_the_papers_page_runs(cli, mute, recipe, models):
    swaps = {"resnet": ["vgg16", "vgg19"], "bert": ["mbert", "bangla-bert"]}
    lines = [f'stages.{s}.model = "{models / m}"' for m, stages in swaps.items() for s in stages]
    quick = ["mute", "bilstm-cnn", "bilstm-attention", "finetune", "visualbert"]
    own = extend(recipe, "\n".join([*lines, *(f"heads.{head}.epochs = 1" for head in quick)]))
    assert len(documented_commands()) > 15
    for command in documented_commands():
        result = cli("train", mute, "--recipe", own, "--seeds", 1, "--json", *shlex.split(command))
        assert result.json["test"]["used"] == 12, command


@pytest.mark.parametrize("saved_as", ["safetensors", "bin"])
def test_the_visualbert_stage_matches_transformers(saved_as, models, tmp_path):
    folder = shutil.copytree(models / "visualbert", tmp_path / "model")
    memes = inputs_for(VisualBert(model="any"))
    states = references.visualbert_states(folder, memes)
    if saved_as == "bin":  # As the released checkpoints are.
        torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
        (folder / "model.safetensors").unlink()
    for pooling, expected in {"first": lambda s: s[0], "mean": lambda s: s.mean(0)}.items():
        found = VisualBert(model=str(folder), pooling=pooling).load(Device("cpu"))(memes)
        np.testing.assert_allclose(found["embedding"], [*map(expected, states)], atol=1e-4)


@pytest.fixture(params=["stage", "head"])
def visualbert(request, features, train):
    if request.param == "stage":
        return lambda *flags: features("--stages", "visualbert", *flags)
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
        {"id": "test-1", "reason": "the manifest gives no text"}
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


@pytest.mark.parametrize("model_type", ["bert", "blip_text_model"])
def test_a_strangers_run_is_never_asked_to_run_code(model_type, monkeypatch):
    from memefuse.classifiers.neural.pretrained import build

    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "no")
    config = {"model_type": model_type, "hidden_size": 8, "num_attention_heads": 1}
    config |= {"num_hidden_layers": 1, "auto_map": {"AutoModel": "code.Model"}}
    config["attn_implementation"] = "not/a-kernel"
    if model_type == "bert":
        assert type(build(config, None)).__name__ == "BertModel"
    else:  # transformers has its config and no model for it, so it would offer the run's code.
        with pytest.raises(ValueError, match="Unrecognized configuration"):
            build(config, None)
    assert asked == []
