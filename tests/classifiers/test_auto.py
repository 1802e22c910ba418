"""What the auto head chooses. test_heads.py holds it to the contract of every head."""

import itertools
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from memefuse.classifiers import HEADS, Texts, Vectors, auto, take
from memefuse.classifiers.auto import fit_blend
from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.metrics import auroc

from helpers import VECTOR_HEADS, read_csv, write_csv

QUICK = ["--head", "auto", "--seeds", 1]


def noise(rng, count, width):
    return Vectors(rng.normal(size=(count, width)).astype(np.float32))


def held_out_auroc(name, make, **settings):
    head, (inputs, y) = HEADS[name](seeds=1, **settings).fit(*make(0)), make(1)
    return auroc(y, head.predict_proba(inputs)), head


def test_it_finds_what_two_features_show_only_together_and_drops_noise():
    def make(seed):
        rng = np.random.default_rng(seed)
        a, b, junk = noise(rng, 300, 1), noise(rng, 300, 1), noise(rng, 300, 100)
        y = (a.values * b.values > 0).ravel().astype(int)
        return {"a": a, "junk": junk, "b": b}, y

    score, head = held_out_auroc("auto", make)
    assert score > 0.95 and held_out_auroc("linear", make)[0] < 0.6
    assert head.report.feature_weights["junk"] < 0.1


def test_it_reads_the_text_where_the_features_miss_the_point():
    def make(seed):
        rng, y = np.random.default_rng(seed), np.arange(120) % 2
        texts = [f"{rng.integers(999)} {'gloomy' if label else 'bright'}" for label in y]
        return {RAW_TEXT: Texts(texts), "a": noise(rng, 120, 4)}, y

    assert held_out_auroc("auto", make)[0] > 0.99
    assert held_out_auroc("auto", make, ngrams=False)[0] < 0.7


def test_a_member_that_learned_nothing_in_the_folds_gets_no_weight(monkeypatch):
    monkeypatch.setattr(
        HEADS["ngram"],
        "predict_seeds",
        lambda _, inputs: np.full((1, len(inputs[RAW_TEXT]), 2), 0.5),
    )
    y = np.arange(60) % 2
    inputs = {RAW_TEXT: Texts([f"a {n}" for n in range(60)]), "a": Vectors(1.0 * y[:, None])}
    tried = HEADS["auto"](seeds=1).fit(inputs, y).report.choices["tried"]
    assert [each["share"] for each in tried if each["head"] == "ngram"] == [0]


def test_no_group_is_on_both_sides_of_a_fold():
    """Twins share a random label, so only a leak can score."""
    rng = np.random.default_rng(0)
    groups = np.tile(np.arange(150), 2)
    inputs, y = {"a": noise(rng, 150, 20).take(groups)}, rng.integers(2, size=150)[groups]
    head = HEADS["auto"](seeds=1).fit(inputs, y, groups=groups)
    assert max(tried["auroc"] for tried in head.report.choices["tried"]) < 0.65


def test_its_budget_is_of_work_and_no_clock_changes_the_model(monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    inputs = {"a": Vectors(noise(rng, 60, 3).values + y[:, None])}

    def fit(budget):
        head = HEADS["auto"](seeds=1, budget=budget).fit(inputs, y)
        return head.report.choices, head.predict_proba(inputs).tolist()

    fast = {budget: fit(budget) for budget in (0.01, 1, 120)}
    tried = [{each["head"] for each in choices["tried"]} for choices, _ in fast.values()]
    assert {"linear"} == tried[0] < tried[1] < tried[2]
    assert [choices["out_of_time"] for choices, _ in fast.values()] == [True, True, False]
    hours = itertools.count(0.0, 3600)
    for clock in ("monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(time, clock, lambda: next(hours))
    assert {budget: fit(budget) for budget in fast} == fast


def test_too_few_memes_to_fold_get_the_linear_head(caplog):
    inputs, y = {"a": Vectors(np.array([[0.0], [0.1], [1.0]], np.float32))}, np.array([0, 0, 1])
    proba = HEADS["auto"]().fit(inputs, y).predict_proba(inputs)
    np.testing.assert_allclose(proba, HEADS["linear"]().fit(inputs, y).predict_proba(inputs), 1e-5)


def test_a_model_that_is_wrong_gets_no_weight():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    margins = np.array([[2], [0], [-1]]) * (2 * y - 1) + rng.normal(size=(3, 400))
    blend = fit_blend(np.stack([-margins, margins], 2), y, np.ones(400), np.ones(3))
    assert blend.shares[0] > 0.7 and blend.shares[2] < 0.03


@pytest.mark.parametrize("seed", range(5))
def test_few_memes_and_weak_models_keep_the_safe_shares(seed):
    rng, y, safe = np.random.default_rng(seed), np.arange(200) % 2, np.array([0.5, 0.3, 0.2])
    margins = 0.1 * (2 * y - 1) + rng.normal(size=(3, 200))
    blend = fit_blend(np.stack([-margins, margins], 2), y, np.ones(200), safe)
    assert abs(blend.shares - safe).max() < 0.15 and (blend.weights > 0).all()


@pytest.mark.parametrize("name", VECTOR_HEADS)
def test_no_head_learns_the_validation_memes(name):
    rng, rows = np.random.default_rng(0), np.arange(200)
    inputs, y = {"a": noise(rng, 200, 100), "b": noise(rng, 200, 100)}, rng.integers(2, size=200)
    head = HEADS[name](seeds=1).fit_rows(inputs, y, rows, rows[:120], rows[120:])
    assert auroc(y[120:], head.predict_proba(take(inputs, rows[120:]))) < 0.7


def test_a_runs_validation_score_is_not_of_memes_that_it_learned(cli, recipe):
    rng = np.random.default_rng(0)
    rows = [[rng.integers(10**12), n % 2, ("train", "val")[n >= 100]] for n in range(180)]
    table = write_csv(Path("noise.csv"), [("text", "label", "split"), *rows])
    assert cli("train", table, "--recipe", recipe, *QUICK, "--json").json["val"]["auroc"] < 0.68


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.parametrize(("features", "has_text"), [("image", False), ("image,text", True)])
def test_a_run_scores_as_it_trained(train, cli, data, features, has_text):
    metrics = train(*QUICK, "--features", features).json
    assert (RAW_TEXT in metrics["features"]) == has_text
    assert sum(tried["share"] for tried in metrics["choices"]["tried"]) == pytest.approx(1)
    assert json.loads(Path("run/model.json").read_text())["calibration"]
    assert cli("predict", "run", data, "--split", "test", "--out", "s.csv").code == 0
    tables = (read_csv(Path(name)) for name in ("s.csv", "run/predictions-test.csv"))
    new, old = ([float(row["proba"]) for row in table] for table in tables)
    np.testing.assert_allclose(new, old, atol=1e-5)


@pytest.mark.usefixtures("filled_cache")
def test_a_recipe_names_the_default_head(cli, data, recipe):
    Path("own.toml").write_text(f"extends = {json.dumps(str(recipe))}\nhead = 'auto'\n")
    result = cli("train", data, "--recipe", "own.toml", "--seeds", 1)
    assert result.out.startswith("auto on") and "out-of-fold AUROC" in result.out
    assert cli("train", data, "--recipe", "own.toml", "--head", "knn").out.startswith("knn on")
    Path("own.toml").write_text("extends = 'default'\nhead = 'best'\n")
    assert "own.toml: no head 'best'" in cli("train", data, "--recipe", "own.toml").error


SWAPS = {"image": "siglip", "text": "siglip", "mpnet": "bert", "labse": "bert", "toxicity": "sst"}
SWAPS["hate-text"] = "hate"


@pytest.fixture
def flags(data, models):
    """For the best recipe, with tiny models."""
    lines = [f"stages.{name}.model = {json.dumps(str(models / m))}" for name, m in SWAPS.items()]
    lines.append("heads.mlp.max_checks = 1")  # For the ablation's other rows.
    Path("own.toml").write_text("\n".join(["extends = 'best'", *lines]))
    return [data, "--recipe", "own.toml", "--json"]


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.as_shipped
@pytest.mark.slow
def test_the_best_recipe_as_it_is_shipped(cli, flags, monkeypatch):
    monkeypatch.setattr("memefuse.classifiers.auto.FEW_LABELS", 20)
    metrics = cli("train", *flags).json
    _, *learned, ranking, hate = metrics["features"]
    assert (metrics["head"], ranking, hate) == ("auto", "rank.score", "hate-text.score")
    assert learned == [*metrics["feature_weights"]]
    assert {name.partition(".")[0] for name in learned} == {*SWAPS, "zero-shot"} - {"hate-text"}
    assert metrics["test"]["auroc"] > 0.9
    assert {each["head"] for each in metrics["choices"]["tried"]} == {*auto.MEMBERS} - {
        "few",
        "knn",
        "lightgbm",
    }
    assert not metrics["choices"]["out_of_time"]


@pytest.mark.usefixtures("blank_plots")
def test_the_best_recipe_suits_text_alone(cli, data, flags):
    shutil.rmtree(data / "img")
    record = cli("ablate", *flags).json
    [best] = [row for row in record["results"] if row["variant"] == "best"]
    assert record["baseline"] == "linear on all"
    assert best["features"] == "raw-text,text,mpnet,toxicity,labse,hate-text"


@pytest.mark.parametrize("memes", [3000, 10_000, 25_000, 100_000])
def test_the_default_budget_covers_every_candidate_at_any_size(memes, monkeypatch):
    """The features are as wide as `best`'s, and no head is really trained."""
    for kind in auto.MEMBERS.values():
        monkeypatch.setattr(kind, "fit", lambda self, *_, **__: self)
        monkeypatch.setattr(kind, "state", lambda _: ({}, {}))
        monkeypatch.setattr(kind, "predict_proba", lambda _, inputs: guess(*inputs.values()))
    wide = Vectors(np.broadcast_to(np.float32(0), (memes, 1924)))
    monkeypatch.setattr(Vectors, "take", lambda _, rows: Vectors(wide.values[: len(rows)]))

    def guess(block, *_):
        return np.full((len(block), 2), 0.5)

    inputs, y = {"a": wide, "b": wide, RAW_TEXT: Texts(["x" * 120] * memes)}, np.arange(memes) % 2
    choices = HEADS["auto"]().fit(inputs, y, groups=np.arange(memes) % 999).report.choices
    assert len(choices["tried"]) == 7 and not choices["out_of_time"]
    ridges = [each["features"] for each in choices["tried"] if each["head"] == "ridge"]
    assert ridges == [["a", "b"], ["a", "b"], ["a"]]
    assert (
        HEADS["auto"](budget=20)
        .fit(inputs, y, groups=np.arange(memes) % 999)
        .report.choices["out_of_time"]
    )


def test_an_ablation_tells_a_given_budget_from_the_default():
    default, given = (HEADS["auto"](**own).settings_in_effect(2) for own in ({}, {"budget": 120.0}))
    assert default != given


def test_copies_of_validation_memes_in_the_test_split_are_told(cli, recipe):
    splits = ["train"] * 20 + ["val"] * 10 + ["test"] * 10
    rows = [[f"meme {n if n < 36 else n - 10}", n % 2, split] for n, split in enumerate(splits)]
    table = write_csv(Path("copies.csv"), [("text", "label", "split"), *rows])
    warnings = cli("train", table, "--recipe", recipe, *QUICK, "--json").json["warnings"]
    assert "test: memes that are copies of validation ones: 4." in warnings
