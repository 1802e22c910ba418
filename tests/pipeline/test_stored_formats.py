"""What a release has stored must open in every later one.

Each folder of `stored/` holds a dataset, a recipe, a cache, and runs or captioners, made with the
tiny models. Never write one again: add a folder when a format changes.
"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from memefuse.cache import StageStore, compact, find_damage
from memefuse.cache.shard import read_contents
from memefuse.cache.store import read_spec
from memefuse.classifiers import Sequences, Vectors, load_head
from memefuse.features.formulas import Ranking
from memefuse.pipeline import Options, ablate, export, extract, read_dataset
from memefuse.pipeline.evaluation.inputs import read_views
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.stage import open_stage

from helpers import ROOT, flip_byte, read_csv, read_jsonl, scores


@pytest.fixture(params=sorted((ROOT / "tests/stored").glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def options(stored):
    return Options(cache=stored / "cache", recipe=stored / "recipe.toml")


def test_a_stored_cache_serves_every_row(stored, cli):
    results = extract(read_dataset(stored / "memes"), options=options(stored))
    counts = {stage: (result.cached, result.failed) for stage, result in results.items()}
    assert counts == {"image": (12, 1), "text": (13, 0), "bert": (13, 0), "resnet50": (12, 1)}
    assert cli("cache", "verify", "--cache", stored / "cache", "--json").json["damaged"] == []


@pytest.mark.parametrize("head", ["mlp", "lightgbm", "linear"])
def test_a_stored_model_gives_its_stored_predictions(head, stored):
    dataset = read_dataset(stored / "memes/val.jsonl")
    cached = fill_cache(dataset, read_recipe(stored / "recipe.toml"), None, options(stored))
    inputs = {}
    for feature in cached.features:
        values = cached.read(feature, [0, 1])
        inputs[str(feature)] = (
            Sequences(lambda rows, values=values: [values[row] for row in rows], np.arange(2))
            if cached.is_sequence(feature)
            else Vectors(values)
        )
    expected = [
        float(row["proba"]) for row in read_csv(stored / f"runs/{head}/predictions-val.csv")
    ]
    proba = load_head(stored / "runs" / head).predict_proba(inputs)
    np.testing.assert_allclose(proba[:, 1], expected, atol=1e-5)


@pytest.mark.parametrize(
    "folder",
    [
        "image-f38fc5620908b6c5",
        "text-0ad0becfabb27882",
        "bert-722262f2a146020e",
        "resnet50-328682f01bf6d712",
    ],
)
def test_the_default_recipe_keeps_its_keys(folder, cache):
    name = folder.split("-")[0]
    stage = open_stage(name, read_recipe("default").stages[name], cache, "exact")
    assert stage.store.folder.name == folder


@pytest.mark.parametrize(("detector", "stages"), [("detr", None), ("imported", ["regions"])])
def test_stored_regions_and_captions_read_as_they_were_written(detector, stages, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/captions-1", tmp_path / "stored")
    chosen = replace(options(stored), detector=detector)
    export(read_dataset(stored / "memes"), "now.jsonl", stages, options=chosen)
    assert read_jsonl(tmp_path / "now.jsonl") == read_jsonl(stored / f"{detector}.jsonl")


def test_shards_of_format_2_read_as_they_were_written(cli, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/cache-2", tmp_path / "stored")
    stages = ["image", "image.grid", "bert", "bert.tokens"]
    export(read_dataset(stored / "memes"), "now.npz", stages, options=options(stored))
    np.testing.assert_equal(dict(np.load("now.npz")), dict(np.load(stored / "rows.npz")))
    verdict = cli("cache", "verify", "--cache", stored / "cache", "--json").json
    assert verdict == {"shards": 4, "damaged": []}


def test_shards_of_both_formats_merge_and_show_their_damage(stored):
    [old] = stored.glob("cache/text-*/*.h5")
    store = StageStore(stored / "cache", "text", read_spec(old.parent)["identity"])
    rows = store.read(keys := store.keys("embedding"), "embedding")
    store.write(["a" * 32], {"embedding": rows[:1]}, {}, json.loads(read_contents(old).provenance))
    flip_byte(old, -1)
    assert find_damage(stored / "cache")[1] == [old]
    flip_byte(old, -1)
    compact(stored / "cache")
    store.refresh()
    assert len(store.shards) == 1
    np.testing.assert_equal(store.read([*keys, "a" * 32], "embedding"), [*rows, rows[0]])


@pytest.mark.parametrize("stage", ["caption-sat", "caption-butd"])
def test_a_stored_captioner_gives_its_stored_captions(stage, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/captions-1", tmp_path / "stored")
    shutil.rmtree(next(stored.glob(f"cache/{stage}-*")))
    export(read_dataset(stored / "memes"), "now.npz", [stage], options=options(stored))
    expected = [row[f"{stage}.caption"] for row in read_jsonl(stored / "detr.jsonl")]
    assert np.load("now.npz")[f"{stage}.caption"].tolist() == expected


@pytest.mark.parametrize(
    "run", sorted(p.name for p in (ROOT / "tests/stored/heads-1/runs").iterdir())
)
def test_a_stored_network_or_fusion_gives_its_stored_predictions(run, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/heads-1", tmp_path / "stored")
    dataset, head = read_dataset(stored / "memes/val.jsonl"), load_head(stored / "runs" / run)
    features = json.loads((stored / "runs" / run / "run.json").read_text())["features"]
    names = [name for name in features if name != "raw-text"]
    cached = Extraction([], {}, 4)
    if names:
        cached = fill_cache(dataset, read_recipe(stored / "recipe.toml"), names, options(stored))
    memes = dataset.memes[:4] if head.needs.any_text else None
    proba = head.predict_proba(read_views(cached, [0, 1, 2, 3], memes)[0].inputs)
    expected = [float(row["proba"]) for row in read_csv(stored / f"runs/{run}/predictions-val.csv")]
    np.testing.assert_allclose(proba[:, 1], expected, atol=1e-4)


@pytest.mark.parametrize(("weighs", "trained"), [("false", []), ("true", ["both"])])
def test_a_stored_ablation_trains_only_what_feature_weights_change(weighs, trained, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/heads-1", tmp_path / "stored")
    with (stored / "recipe.toml").open("a") as recipe:
        for part in ("image", "text"):  # That release added these two, whatever the baseline.
            recipe.write(f'"{part} alone" = {{ features = ["{part}"], fusion = "concat" }}\n')
        recipe.write(f"\n[heads.svm]\nweigh_features = {weighs}\n")
    done = ablate(read_dataset(stored / "memes"), out=stored / "ablation", options=options(stored))
    assert (done.record["trained"], {row["status"] for row in done.results}) == (trained, {"ok"})


@pytest.mark.parametrize(
    "run",
    sorted((ROOT / "tests/stored").glob("*/runs/*")),
    ids=lambda path: f"{path.parent.parent.name}-{path.name}",
)
def test_every_stored_run_scores_new_memes(run, cli, tmp_path):
    stored = shutil.copytree(run.parent.parent, tmp_path / "stored")
    memes, flags = stored / "memes/val.jsonl", ["--cache", stored / "cache", "--explain"]
    result = cli("predict", stored / "runs" / run.name, memes, *flags)
    said = [json.loads(line) for line in result.out.splitlines()]
    expected = scores(run / "predictions-val.csv")
    assert {each["id"]: each["proba"] for each in said} == pytest.approx(expected, abs=1e-4)
    assert bool(said[0]["neighbours"]) == (run / "training.safetensors").exists()


def test_a_stored_run_brings_its_model_and_its_validation_scores(cli):
    stored = ROOT / "tests/stored/runs-2"
    result = cli("predict", stored / "runs/mlp", stored / "memes/val.jsonl", "--min-recall", 1)
    assert scores(result.out) == pytest.approx(
        scores(stored / "runs/mlp/predictions-val.csv"), abs=1e-4
    )
    assert "--min-recall 1 rests on only 2 validation memes" in result.err


@pytest.mark.parametrize("run", ["labels", "skops"])
def test_a_stored_run_with_several_labels_or_an_estimator_scores_as_it_did(run, cli, tmp_path):
    stored = ROOT / "tests/stored/runs-3"
    result = cli("predict", stored / run, stored / "memes/test.jsonl", "--out", "now.csv")
    assert result.code == 0, result.err
    now, then = read_csv(tmp_path / "now.csv"), read_csv(stored / f"{run}.csv")
    assert [(*row, row.pop("id")) for row in now] == [(*row, row.pop("id")) for row in then]
    figures = [[[*map(float, row.values())] for row in rows] for rows in (now, then)]
    np.testing.assert_allclose(*figures, atol=1e-5)


def test_a_stored_shared_run_scores_as_the_run_that_it_came_from(cli):
    stored = ROOT / "tests/stored"
    result = cli("predict", stored / "shared-1", stored / "runs-2/memes/val.jsonl")
    expected = scores(stored / "runs-2/runs/mlp/predictions-val.csv")
    assert scores(result.out) == pytest.approx(expected, abs=1e-4)
    assert "validation memes of the training dataset" in result.err and "warning" not in result.err


def test_a_stored_run_keeps_its_prevalence_and_its_card_is_still_its_own(cli, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/prevalence-1", tmp_path / "stored")
    run, memes = stored / "runs/ngram", stored / "memes"
    result = cli("predict", run, memes / "val.jsonl", "--prevalence", 0.05)
    assert scores(result.out) == pytest.approx(scores(run / "predictions-val.csv"), abs=1e-6)
    assert "to 5%, it gave recall 0.800" in result.err
    assert cli("train", memes, "--head", "ngram", "--threshold", 0.123, "--out", run).code == 0
    assert "0.123" in (run / "README.md").read_text()


def test_a_stored_run_keeps_its_import_though_the_name_has_other_values(cli, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/imports-1", tmp_path / "stored")
    run, flags = stored / "runs/linear", [stored / "memes", "--cache", stored / "cache"]
    said = scores(cli("predict", run, *flags, "--split", "test").out)
    assert said == pytest.approx(scores(run / "predictions-test.csv"), abs=1e-5)
    now = cli("features", *flags, "--features", "mine", "--json").json
    assert now["stages"]["mine"] == {"computed": 0, "cached": 40, "failed": 0}


def test_a_ranking_from_before_hate_text_keeps_its_key_and_its_sources():
    settings = {"sentences": ["a"], "image": "image", "text": "text", "against": ["b"]}
    settings |= {"temperature": 0.03, "toxicity": "toxicity", "toxicity_weight": 0.13}
    stored = Ranking(**settings)
    assert stored.model_dump(exclude={"model"}, exclude_none=True) == settings
    assert [*stored.sources().values()] == ["image.embedding", "text.embedding", "toxicity.logits"]
