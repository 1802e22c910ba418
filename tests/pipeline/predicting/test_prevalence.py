"""`--prevalence`, the drift warning and the model card, through `train` and `predict`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from scipy.special import logit

from memefuse.classifiers import Texts, load_head
from memefuse.pipeline import load_model

from helpers import ROOT, flip_byte, read_csv, scores, write_csv

ORCHARD = ["apple", "pear", "plum", "quince", "cherry", "fig", "peach", "lime", "melon", "date"]
HARBOUR = ["boat", "sail", "rope", "anchor", "buoy", "dock", "tide", "gull", "mast", "keel"]
CARD = Path("run/README.md")


def texts(words, count, seed=0):
    """The first word tells the label, but not always. No text comes twice."""
    random = np.random.default_rng(seed)
    told = (np.arange(count) + (random.random(count) < 0.1)) % 2
    return [
        " ".join([words[n], *random.choice(words[2:], 3), str(random.integers(10**9))])
        for n in told
    ]


def save(name, words=ORCHARD, count=240, labels=(0, 1)):
    splits = ["train", "train", "val", "test"]
    rows = [
        [f"m{n}", text, labels[n % len(labels)], n // 2 % 2, splits[n // 12 % 4]]
        for n, text in enumerate(texts(words, count, seed=len(name)))
    ]
    Path(name).parent.mkdir(exist_ok=True)
    return write_csv(Path(name), [("id", "text", "label", "other", "split"), *rows])


@pytest.fixture
def table():
    return save("orchard.csv")


@pytest.fixture
def train(cli, table, recipe):
    flags = ["--recipe", recipe, "--head", "ngram", "--set", "c=10.0"]
    return lambda *more, data=table, out="run": cli("train", data, *flags, "--out", out, *more)


def answers(path):
    return np.array([[float(row["proba"]), int(row["label"])] for row in read_csv(Path(path))])


@pytest.mark.parametrize("rule", [[], ["--min-recall", 0.8], ["--threshold", 0.1]])
def test_a_prevalence_gives_the_same_wherever_it_is_stated(rule, train, cli, table):
    assert (
        train(*rule, out="plain").code == train(*rule, "--prevalence", 0.3, out="other").code == 0
    )
    metrics = train(*rule, "--prevalence", 0.05, "--json").json
    expected, plain = (answers(f"{run}/predictions-test.csv") for run in ("run", "plain"))
    np.testing.assert_allclose(logit(expected[:, 0]), logit(plain[:, 0]) + logit(0.05), atol=1e-6)
    assert (expected[:, 1] == (expected[:, 0] >= metrics["threshold"])).all()
    for run, stated in (("run", 0), ("run", 1), ("plain", 1), ("other", 1)):
        flags = ["--split", "test", "--out", "said.csv", *["--prevalence", 0.05] * stated]
        told = cli("predict", run, table, *flags).err
        np.testing.assert_allclose(answers("said.csv"), expected, atol=1e-6)
        assert "60 validation memes of “orchard”, reweighted from 50% hateful to 5%" in told


def test_the_saved_head_and_its_explanations_are_at_the_prevalence(train):
    train("--prevalence", 0.05)
    [text] = texts(ORCHARD, 1)
    stored, rarer = (
        load_model("run", prevalence=p).predict(None, text, explain=True) for p in (None, 0.001)
    )
    bare = load_head(Path("run")).predict_proba({"raw-text": Texts([text])})
    assert rarer.proba < stored.proba == pytest.approx(bare[0, 1])
    for said in (stored, rarer):
        parts = said.explanation.baseline, *said.explanation.contributions.values()
        assert sum(parts) == pytest.approx(said.proba)


def test_a_precision_that_the_memes_cannot_show_is_not_promised(train, cli, table):
    target = ["--min-precision", 0.8]
    assert "too few to say" in train(*target, "--prevalence", 0.01).error
    assert json.loads(Path("run/metrics.json").read_text())["threshold_by"] is None
    assert "too few to say" in cli("predict", "run", table, *target).error
    default = load_model("run").threshold
    assert train(*target).code == 0
    result = cli("predict", "run", table, "--prevalence", 0.01)
    assert result.code == 0 and "default one, and not by the run's --min-precision" in result.err
    assert load_model("run", prevalence=0.01).threshold == pytest.approx(default)


def test_every_part_and_every_label_has_queue_figures(train):
    flags = ["--folds", 2, "--label-columns", "label,other", "--prevalence", 0.1]
    assert "recall at 1% false positives: too few memes to say: it takes 300" in train(*flags).out
    for task in json.loads(Path("run/metrics.json").read_text())["tasks"].values():
        assert [task[role]["queue"]["prevalence"] for role in ("val", "test", "cv")] == [0.1] * 3
        assert 0 <= task["cv"]["queue"]["recall_at_fpr"]["0.05"]["value"] <= 1
    now, rarer = (load_model("run", prevalence=p).predict(None, "pear") for p in (None, 0.01))
    assert rarer.tasks["other"]["proba"] < now.tasks["other"]["proba"] / 5
    assert {r.dataset_config for r in ModelCard.load(CARD).data.eval_results} == {"label", "other"}


@pytest.mark.parametrize("value", ["0", "1", "5", "nan", "-0.1"])
def test_what_is_no_share_is_refused(value, train, cli, table):
    assert "For 5%, that is 0.05" in train("--prevalence", value).error
    assert not Path("run/run.json").exists()
    stored = ROOT / "tests/stored/runs-2/runs/ngram"
    assert "For 5%, that is 0.05" in cli("predict", stored, table, "--prevalence", value).error


def test_a_prevalence_needs_two_classes_and_validation_scores(train, cli, table):
    three = save("three.csv", labels="abc")
    assert "for two classes" in train("--multiclass", "--prevalence", 0.1, data=three).error
    train()
    Path("run/validation.safetensors").unlink()
    assert "Train again" in cli("predict", "run", table, "--prevalence", 0.1).error
    rows = [
        [*row.values()] for row in read_csv(table) if (row["split"], row["label"]) != ("val", "1")
    ]
    write_csv(table, [("id", "text", "label", "other", "split"), *rows])
    assert "with both classes" in train("--prevalence", 0.1).error


def test_a_released_run_takes_a_prevalence(cli):
    stored = ROOT / "tests/stored/runs-2"
    said = cli("predict", stored / "runs/ngram", stored / "memes/val.jsonl", "--prevalence", 0.01)
    before = scores(stored / "runs/ngram/predictions-val.csv")
    shifts = [logit(proba) - logit(before[name]) for name, proba in scores(said.out).items()]
    np.testing.assert_allclose(shifts, logit(0.01), atol=1e-3)


def warning(words, count, repeats=1):
    model = load_model("run")
    for _ in range(repeats):
        list(model.predict_many((None, text) for text in texts(words, count, seed=99)))
    return model.drift_warning()


def test_only_enough_unlike_memes_get_a_warning(train, cli):
    train()
    assert warning(ORCHARD, 25, repeats=3) is warning(HARBOUR, 10, repeats=3) is None
    assert "unlike those of orchard" in warning(HARBOUR, 25)
    harbour = save("sea.csv", HARBOUR, 30)
    assert "warning: These memes are unlike" in cli("predict", "run", harbour).err
    flip_byte(Path("run/training.safetensors"), -1)
    assert cli("predict", "run", harbour).code == 0


def test_memes_like_one_of_several_datasets_have_not_drifted(train):
    metrics = train(save("sea.csv", HARBOUR), "--json").json
    assert warning(ORCHARD, 40) is warning(HARBOUR, 40) is None
    assert warning([word[::-1].upper() + "zz" for word in HARBOUR], 40)
    results = ModelCard.load(CARD).data.eval_results
    found = {(r.dataset_name, r.dataset_split, r.metric_type): r.metric_value for r in results}
    expected = metrics["datasets"]["sea"]["test"]["auroc"]
    assert found["sea", "test", "roc_auc"] == pytest.approx(expected, abs=1e-4)


def test_the_card_has_the_runs_figures_and_nothing_private(cli, data, recipe, tmp_path):
    flags = ["--recipe", recipe, "--head", "knn", "--features", "text", "--min-recall", 1, "--json"]
    metrics = cli("train", data, "--out", "run", *flags).json
    card = ModelCard.load(CARD)
    results = {(r.dataset_split, r.metric_type): r.metric_value for r in card.data.eval_results}
    assert results["test", "roc_auc"] == pytest.approx(metrics["test"]["auroc"], abs=1e-4)
    interval = "{:.3f} to {:.3f}".format(*metrics["test"]["auroc_interval"])
    shown = [interval, f"{metrics['threshold']:.3f}", "--min-recall 1", *metrics["warnings"]]
    assert [each for each in [*shown, "siglip", "memefuse audit"] if each not in card.text] == []
    assert [p for p in (tmp_path.name, recipe.parent.name, "la la") if p in card.content] == []


def test_names_stay_text_in_the_card(train):
    classes = ["<b>a|b", "[x](http://a.example) *y*", "c\n---\n# d: `e`"]
    name = "a: #b <i> {c} _d_"
    table = save(f"my files/{name}.csv", labels=classes)
    classes = train("--multiclass", "--json", data=table).json["classes"]
    card = ModelCard.load(CARD)
    assert card.data.eval_results[0].dataset_name == name and "my files" not in card.content
    tokens = MarkdownIt().enable("table").parse(card.text[: card.text.index("## Limits")])
    inline = [child for token in tokens for child in token.children or ()]
    markup = [(child.type, child.content) for child in inline if child.type != "text"]
    assert not markup
    shown = "".join(child.content for child in inline)
    assert all(each in shown for each in [name, *classes])


def test_a_users_readme_and_an_edited_card_are_never_lost(train):
    train("--threshold", 0.2)
    assert "yours" not in train("--threshold", 0.3).err and "0.300" in CARD.read_text()
    CARD.write_text(edited := CARD.read_text().replace("## Limits", "## Our limits"))
    other = CARD.with_name("MODEL_CARD.md")
    for threshold in ("0.400", "0.600"):
        assert "card is MODEL_CARD.md" in train("--threshold", threshold).err
        assert CARD.read_text() == edited and threshold in other.read_text()
    other.write_text("mine")
    assert "no model card" in train().err
    assert (CARD.read_text(), other.read_text()) == (edited, "mine")
    shutil.rmtree("run")
    Path("run").mkdir()
    CARD.write_text("# Our project")
    assert train().code == 0 and CARD.read_text() == "# Our project"
    CARD.unlink()
    assert train().code == 0 and CARD.exists() and not other.exists()
