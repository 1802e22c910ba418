"""`fit text-sentiment` and `fit image-sentiment`."""

import json
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file

from memefuse.features import ModelError
from memefuse.features.device import Device
from memefuse.features.sentiment import TextSentiment
from memefuse.pipeline import InputError
from memefuse.pipeline.fitting.sentiment_corpus import read_image_corpus, read_text_corpus

import tiny_models
from helpers import extend, save_picture, write_csv

QUICK = ["--epochs", 6, "--learning-rate", 0.02, "--texts-per-step", 8]


def sentences(count, start=0):
    """The tiny tokenizer reads characters, so a letter gives each label away."""
    return [(n % 2, f"{['zzz zzz', 'ooo ooo'][n % 2]} {n} .") for n in range(start, start + count)]


@pytest.fixture
def sst(tmp_path):
    (tmp_path / "sst").mkdir()
    for split, rows in {"train": (48, 0), "dev": (12, 50), "test": (10, 70)}.items():
        lines = "".join(f"{label} {text}\n" for label, text in sentences(*rows))
        (tmp_path / f"sst/stsa.binary.{split}").write_text(lines)
    return tmp_path / "sst"


@pytest.fixture
def fit(cli, recipe):
    return lambda kind, *flags: cli("fit", f"{kind}-sentiment", "--recipe", recipe, *flags)


def test_sst_reads_as_people_write(sst):
    line = "it 's `` fine '' , is n't it -lrb- 1\\/2 -rrb- ?"
    (sst / "stsa.fine.train").write_text("".join(f"{n} {line}\n" for n in range(5)))
    assert len(read_text_corpus(sst, None, None).values) == 70
    fine = read_text_corpus(sst / "stsa.fine.train", None, None)
    assert fine.rows.memes[0].text == "it's \"fine\", isn't it (1/2)?"
    assert fine.values.tolist() == [-1, -0.5, 0, 0.5, 1]


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (["Positive", "NEG", "neutral", ""], [1, -1, 0]),
        (["1", "0", "n/a", "1.0"], [1, -1, 1]),
        (["-1", "0", "1"], [-1, 0, 1]),
        (["-4", "0", "1"], [-1, 0, 0.25]),
        (["1,5", "4", "6.25"], [-5 / 6, 0, 0.75]),
    ],
)
def test_names_and_numbers_are_both_sentiments(labels, values, tmp_path):
    path = write_csv(tmp_path / "all.csv", [["text", "Sentiment"], *(["a", x] for x in labels)])
    assert read_text_corpus(path, None, None).values.tolist() == pytest.approx(values)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([["text", "label"], ["a", "positive"], ["b", "glad"]], "line 3: 'glad' is no sentiment"),
        ([["text", "label"], ["a", "1"], ["b", "inf"]], "line 3: 'inf' is no sentiment"),
        ([["text", "label"], ["a", "positive"], ["b", "neutral"]], "both negative and positive"),
        ([["text", "mood"], ["a", "1"], ["b", "0"]], "--label-column"),
        ([["text", "label", "split"], ["a", "1", "holdout"]], "rename the split 'holdout'"),
        (
            [["text", "label", "split"], ["a", 1, "train"], ["b", 0, "train"], ["c", -1, "test"]],
            "line 4: -1 is not on the scale from 0 to 1",
        ),
    ],
)
def test_a_corpus_that_is_unclear_is_refused(table, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_text_corpus(write_csv(tmp_path / "all.csv", table), None, None)


def test_an_adapter_learns_and_its_stage_gives_what_training_saw(fit, sst, tmp_path, caplog):
    metrics = fit("text", sst, *QUICK, "--json").json
    assert (metrics["dev"], metrics["test"]) == tuple({"texts": n, "accuracy": 1} for n in (12, 10))
    losses = [each.args[1] for each in caplog.records if "validation loss" in each.msg]
    # The merged weights against peft's own forward pass. Capitals are as the corpus had them.
    dev = sentences(12, 50)
    encoder = TextSentiment(model=metrics["model"]).load(Device("cpu"))
    logits = encoder([{"text": text.upper().replace(" .", ".")} for _, text in dev])["logits"]
    margins = (logits[:, 1] - logits[:, 0]) * [2 * label - 1 for label, _ in dev]
    assert np.log1p(np.exp(-margins)).mean() == pytest.approx(min(losses), rel=0.03)
    weights = load_file(tmp_path / "models/text-sentiment/model.safetensors")
    assert all(w.any() for name, w in weights.items() if "lora_B" in name)
    assert not any("embeddings" in name for name in weights)


def test_a_killed_training_goes_on_to_the_same_weights(fit, sst, tmp_path, interrupt):
    assert "test" not in fit("text", sst, *QUICK, "--out", "whole", "--dev-only", "--json").json
    interrupt(9)
    assert fit("text", sst, *QUICK, "--out", "broken").code == 1
    assert "other settings" in fit("text", sst, "--out", "broken").error
    assert "going on from step 9" in fit("text", sst, *QUICK, "--out", "broken").err
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()
    assert "holds an adapter" in fit("text", sst, "--out", "whole").error


def test_an_adapter_refuses_a_base_that_has_changed(fit, sst, recipe, tmp_path):
    tiny_models.save_text_encoder(tmp_path / "base", "roberta")
    own = extend(recipe, 'stages.roberta.model = "./base"')
    folder = fit("text", sst, "--recipe", own, "--epochs", 1, "--json").json["model"]
    tiny_models.save_text_encoder(tmp_path / "base", "roberta", seed=1)
    with pytest.raises(ModelError, match="does not fit the weights"):
        TextSentiment(model=folder).load(Device("cpu"))


def test_a_cache_serves_an_adapters_rows_without_its_folder(fit, sst, features, recipe):
    folder = fit("text", sst, "--epochs", 1, "--json").json["model"]
    own = extend(recipe, 'stages.text-sentiment.model = "models/text-sentiment"')
    assert features("--recipe", own, "--features", "text-sentiment").code == 0
    shutil.rmtree(folder)
    counts = features("--recipe", own, "--features", "text-sentiment").json["stages"]
    assert counts["text-sentiment"]["cached"] == 72


def rated_pictures(folder, rating):
    """Sixty pictures in twenty themes. A theme's pictures are nearly the same."""
    rows = [["image", "theme", "valence"]]
    for n in range(60):
        red = 6 * (n // 3) + n % 3
        save_picture(folder / f"{n}.png", n // 3, tint=(red, 0, 127 - red))
        rows.append([f"{n}.png", f"theme {n // 3}", rating(n // 3)])
    return write_csv(folder / "ratings.csv", rows)


@pytest.mark.parametrize("backbone", ["image", "resnet50"])
def test_a_probe_learns_ratings_and_its_stage_runs(backbone, fit, cli, recipe, tmp_path):
    corpus = rated_pictures(tmp_path / "rated", lambda theme: 1.1 + 0.3 * theme)
    printed = fit("image", corpus, "--backbone", backbone).out
    cv = json.loads((tmp_path / "models/image-sentiment/metrics.json").read_text())["cv"]
    assert (cv["r"] > 0.7, cv["groups"], cv["grouped_by"]) == (True, 20, "theme")
    own = extend(recipe, printed[printed.index("[stages") :])
    cli("cache", "export", corpus, "--recipe", own, "--stages", "image-sentiment", "--out", "x.npz")
    logits = np.load("x.npz")["image-sentiment.logits"]
    assert np.corrcoef(logits[:, 2] - logits[:, 0], np.arange(60))[0, 1] > cv["r"]


def test_a_probe_gets_no_credit_for_remembering_themes(fit, tmp_path):
    corpus = rated_pictures(tmp_path / "rated", lambda theme: [1.5, 6.5][theme % 2])
    assert fit("image", corpus, "--json").json["cv"]["r"] < 0.3
    assert (
        fit("image", corpus, "--group-column", "image", "--out", "b", "--json").json["cv"]["r"]
        > 0.5
    )
    assert "holds a probe" in fit("image", corpus, "--backbone", "resnet50").error
    assert "line 5: 6.5 is not on the scale" in fit("image", corpus, "--scale", 1, 5).error
    assert "no suitable stage 'bert'" in fit("image", corpus, "--backbone", "bert").error


def test_a_folder_for_each_sentiment_is_a_corpus(fit, tmp_path):
    for n in range(36):
        split, name = "test" if n < 6 else "train", ["Negative", "Positive"][n % 2]
        save_picture(
            tmp_path / f"set/{split}/{name}/{'more/' * (n == 35)}{n}.png",
            n,
            tint=127 * np.eye(3)[n % 2],
        )
    assert read_image_corpus("set", None, None, None, None).classes == ("negative", "positive")
    metrics = fit("image", "set", "--json").json
    assert (metrics["cv"]["pictures"], metrics["test"]["accuracy"]) == (30, 1)
    for path in sorted(tmp_path.glob("set/train/Negative/*"))[1:]:
        path.unlink()
    assert "too few" in fit("image", "set", "--out", "few").error
    write_csv(
        tmp_path / "set/a.csv",
        [["image", "valence"], *([f"test/Negative/{n}.png", n] for n in (0, 2))],
    )
    assert len(read_image_corpus("set", None, None, None, None).values) == 2
