"""`train`: its splits, its metrics and its run folder."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import h5py
import numpy as np
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

from memefuse.cache import digest_bytes
from memefuse.classifiers import HEADS, Vectors, load_head

from helpers import (
    VECTOR_HEADS,
    edit_row,
    make_dataset,
    read_csv,
    read_jsonl,
    save_picture,
    write_jsonl,
)

pytestmark = pytest.mark.usefixtures("filled_cache")

PREDICTIONS = Path("run/predictions-test.csv")
LINEAR = ("--head", "linear")


def column(name, kind=float):
    return [kind(row[name]) for row in read_csv(PREDICTIONS)]


@pytest.mark.empty_cache
@pytest.mark.parametrize("head", VECTOR_HEADS)
def test_the_metrics_the_predictions_and_the_saved_model_agree(head, train, cli, data, recipe):
    edit_row(data / "test.jsonl", 0, label=1)  # So that the scores are not perfect.
    no_text = ["--set", "ngrams=false"] if head == "auto" else []
    result = train("--head", head, "--folds", 3, "--seeds", 2, *no_text)
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert "extracting 72 that the cache lacks" in result.err
    assert result.json == {"run": str(Path("run").absolute()), **metrics}
    assert metrics["cv"]["auroc"] > 0.9
    assert metrics["cv"]["used"] == 60

    rows = read_jsonl(data / "test.jsonl")
    y = [row["label"] for row in rows]
    assert list(read_csv(PREDICTIONS)[0]) == ["id", "proba", "label"]
    assert column("id", str) == [row["id"] for row in rows]
    assert column("label") == [proba >= metrics["threshold"] for proba in column("proba")]
    assert metrics["test"]["auroc"] == pytest.approx(roc_auc_score(y, column("proba")))
    assert metrics["test"]["accuracy"] == accuracy_score(y, column("label")) == 11 / 12

    cli("cache", "export", data / "test.jsonl", "--recipe", recipe, "--out", "x.npz")
    inputs = {name: Vectors(np.load("x.npz")[name]) for name in metrics["features"]}
    saved = load_head(Path("run")).predict_proba(inputs)[:, 1]
    np.testing.assert_allclose(saved, column("proba"), atol=1e-6)


@pytest.mark.parametrize("head", [name for name in HEADS if name != "coattention"])
def test_the_test_split_decides_nothing(head, train, data):
    def run():
        metrics = train("--head", head, "--folds", 2, "--seeds", 1).json
        return metrics["threshold"], metrics["cv"], Path("run/model.safetensors").read_bytes()

    before = run()
    rows = read_jsonl(data / "test.jsonl")[:7]
    write_jsonl(data / "test.jsonl", [row | {"label": 1 - row["label"]} for row in rows])
    save_picture(data / rows[0]["img"], 999)
    assert run() == before


def test_a_failed_meme_keeps_its_row_and_is_counted(train, data):
    (data / read_jsonl(data / "test.jsonl")[2]["img"]).unlink()
    edit_row(data / "test.jsonl", 3, label=None)
    test = train(*LINEAR).json["test"]
    assert [test[n] for n in ("memes", "used", "left_out", "failed")] == [12, 10, 2, 1]
    assert test["failures"][0]["id"] == "test-2"
    assert np.sum(test["confusion"]) == 10
    rows = read_csv(PREDICTIONS)
    assert rows[2] == {"id": "test-2", "proba": "", "label": ""}
    assert rows[3]["label"] == "1"
    assert train(*LINEAR, "--features", "text").json["test"]["failed"] == 0


def test_an_unlabelled_test_split_gets_predictions(cli, data, recipe):
    rows = read_jsonl(data / "test.jsonl")
    write_jsonl(data / "test.jsonl", [{n: row[n] for n in ("id", "img", "text")} for row in rows])
    result = cli("train", data, "--recipe", recipe, "--out", "run", *LINEAR)
    assert "val: true \\ predicted" in result.out
    assert column("label") == [row["label"] for row in rows]


def test_several_classes(train, data):
    make_dataset(data, labels=("red", "green", "blue"))
    metrics = train(*LINEAR, "--features", "image").json
    assert (metrics["classes"], metrics["threshold"]) == (["blue", "green", "red"], None)
    assert metrics["test"]["confusion"] == (4 * np.eye(3)).tolist()
    first = read_csv(PREDICTIONS)[0]
    assert list(first) == ["id", "proba", "label", "proba_blue", "proba_green", "proba_red"]
    assert (first["label"], first["proba"]) == ("2", first["proba_red"])


def test_sequences_and_other_stages_train(train):
    metrics = train(*LINEAR, "--features", "image.grid,bert.tokens,resnet50").json
    assert metrics["features"] == ["image.grid", "bert.tokens", "resnet50.embedding"]
    assert metrics["test"]["auroc"] > 0.9


def test_flags_choose_among_seen_and_unseen_splits(train, data):
    (data / "val.jsonl").rename(data / "dev_seen.jsonl")
    write_jsonl(data / "dev_unseen.jsonl", read_jsonl(data / "dev_seen.jsonl")[:8])
    assert train(*LINEAR).json["val"]["split"] == "dev_seen"
    val = train(*LINEAR, "--val", "dev_unseen").json["val"]
    assert (val["split"], val["used"]) == ("dev_unseen", 8)
    assert not Path("run/predictions-dev_seen.csv").exists()


def test_absent_splits_are_held_out_with_duplicates_together(train, data):
    shutil.rmtree(data)
    rows = read_jsonl(make_dataset(data, [("train", 40)]) / "train.jsonl")
    write_jsonl(data / "train.jsonl", rows + [row | {"id": row["id"] + "+"} for row in rows])
    result = train(*LINEAR)
    assert result.err.count("The dataset has no test split") == 1
    assert sum(result.json[role]["used"] for role in ("train", "val", "test")) == 80
    held = column("id", str)
    assert len(held) == 2 * len({name.rstrip("+") for name in held}) > 0


def test_held_out_splits_hardly_move_when_the_manifest_does(train, data):
    shutil.rmtree(data)
    rows = read_jsonl(make_dataset(data, [("train", 96)]) / "train.jsonl")
    train(*LINEAR)
    before = set(column("id", str))
    write_jsonl(data / "train.jsonl", rows[:0:-1])
    assert np.sum(train(*LINEAR).json["test"]["confusion"], axis=1).tolist() == [6, 6]
    assert len(before - set(column("id", str))) <= 1
    write_jsonl(data / "train.jsonl", rows[:4])
    assert "too few to hold out" in train(*LINEAR).error


def test_flawed_splits_get_a_warning(train, data):
    assert "val:" not in train(*LINEAR).err
    write_jsonl(data / "val.jsonl", read_jsonl(data / "train.jsonl")[:6:2])
    warnings = train(*LINEAR).err
    assert "val: memes that are exact copies of training ones: 3" in warnings
    assert "val has only one class" in warnings


def test_no_run_or_file_is_lost(cli, train, data, recipe):
    folders = [cli("train", data, "--recipe", recipe, "--json", *LINEAR).json["run"] for _ in "12"]
    assert [Path(folder).name for folder in folders] == ["memes-linear", "memes-linear-2"]
    Path("run").mkdir()
    Path("run/metrics.json").write_text("mine")
    assert "is not from a run, and would be lost" in train(*LINEAR).error
    assert Path("run/metrics.json").read_text() == "mine"


def test_an_id_stays_text_in_a_spreadsheet(train, data):
    edit_row(data / "test.jsonl", 0, id='=1+1,"x"')
    train(*LINEAR)
    assert column("id", str)[0] == "'" + '=1+1,"x"'


@pytest.mark.empty_cache
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--head", "forest"], "no head 'forest'. Choose from mlp, lightgbm, linear"),
        (["--features", "sound"], "no stage 'sound'"),
        (["--fusion", "blend"], "`fusion`: there is no fusion 'blend'"),
        (["--folds", "1"], "--folds must be at least 2"),
        (["--seeds", "0"], "`seeds`: input should be greater"),
        (["--val", "dev_seen"], "no split 'dev_seen'"),
        (["--val", "test", "--test", "test"], "must name different splits"),
        (["--precision", "int4"], "no precision 'int4'"),
        (["--recipe", "nothing"], "no recipe 'nothing'"),
        (["--hateful", "0,1"], "no usable training meme has the class 'not hateful'"),
    ],
)
def test_a_mistake_is_refused_before_any_extraction(flags, message, train, cache):
    assert message in train(*flags).error
    assert not list(cache.glob("*/*.h5"))


@pytest.mark.empty_cache
def test_a_run_and_its_shards_say_where_they_came_from(train, data, cache):
    metrics = train("--head", "linear", "--batch-size", 5).json
    record = json.loads(Path("run/run.json").read_text())
    manifests = {path.name: digest_bytes(path.read_bytes()) for path in data.glob("*.jsonl")}
    assert record["dataset"]["manifests"] == manifests
    assert (metrics["test"]["split"], metrics["test"]["used"]) == ("test", 12)
    [folder] = cache.glob("image-*")
    identity = json.loads((folder / "spec.json").read_text())["identity"]
    assert identity == record["stages"]["image"]["identity"]
    assert (identity["weights"][:7], identity["image_loader"]) == ("folder@", 1)
    with h5py.File(next(folder.glob("*.h5"))) as shard:
        provenance = json.loads(shard.attrs["provenance"])
    assert (provenance["batch_size"], provenance["libraries"]["pillow"]) == (5, version("pillow"))
