"""No command loses a user's file or mixes two results, and `runs` lists what there is."""

import itertools
import json
import os
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from memefuse.pipeline import Options, list_runs, load_model, read_dataset, train
from memefuse.pipeline.runs import run_folder

from helpers import (
    ROOT,
    edit_row,
    extend,
    read_jsonl,
    save_picture,
    scores,
    spelled_for,
    write_jsonl,
)

pytestmark = pytest.mark.usefixtures("blank_plots", "filled_cache")

KNN = ("--head", "knn", "--features", "text")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def put(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.empty_cache
@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("train", "run.json", '{"name": "another tool", "files": ["notes.txt"]}'),
        ("train", "run.json", '{"format": 1, "files": ["notes.txt"]}'),
        ("train", "predictions-test.csv", "id,proba,label,checked by\n"),
        ("train", "model.json", "{}"),
        ("ablate", "ablation.json", '{"format": 1, "layers": [1, 2]}'),
        ("ablate", "ablation.json", "not JSON"),
        ("ablate", "results.csv", "rank,variant,my notes\n"),
    ],
)
def test_a_foreign_file_is_refused_before_any_work(command, name, text, cli, data, recipe):
    put({f"mine/{name}": text, "mine/notes.txt": "a week of notes"})
    before, refused = contents("mine"), cli(command, data, "--recipe", recipe, "--out", "mine")
    assert f"{name} is not from a run" in refused.error and "extracting" not in refused.err
    assert contents("mine") == before


def test_a_run_replaces_only_its_own_files_whatever_its_record_lists(train):
    put({"run/metrics.json": "", "run/predictions-val.csv": "\ufeffid,proba,label\r\n"})
    record = json.loads(Path(train(*KNN).json["run"], "run.json").read_text())
    mine = {"run/notes.txt": "a", "run/predictions-old.csv": "b", "run/.draft-of-paper/a": "c"}
    record["files"] += ["notes.txt", "predictions-old.csv", "../run/notes.txt"]
    put({**mine, "run/run.json": json.dumps(record)})
    assert train(*KNN).code == 0
    assert {name: Path(name).read_text() for name in mine} == mine


def test_scores_pages_and_exports_replace_only_their_own_kind(train, cli, data, recipe):
    train(*KNN)
    predict = ["predict", "run", data / "val.jsonl"]
    export = ["cache", "export", data, "--recipe", recipe, "--stages", "text", "--out"]
    np.savez("c.npz", id=[1], embedding=[[1.0]])
    put({"a.csv": "id,label\n", "a.jsonl": '{"id": "1", "text": "a"}\n', "b.html": "<p>mine"})
    put({"c.jsonl": Path("a.jsonl").read_text()})
    for *command, name in (
        [*predict, "--out", "a.csv"],
        [*predict, "--out", "a.jsonl"],
        [*predict, "--report", "b.html"],
        [*export, "c.npz"],
        [*export, "c.jsonl"],
    ):
        before = Path(name).read_bytes()
        assert "would be lost" in cli(*command, name).error
        assert Path(name).read_bytes() == before
        Path(name).write_bytes(b"")
        assert [cli(*command, name).code for _ in range(2)] == [0, 0]


def test_a_kill_at_any_step_leaves_one_whole_run(data, recipe, monkeypatch):
    """The folder is copied before each change to it, as a kill there would have left it."""
    dataset, options = read_dataset(data), Options(recipe=recipe)
    train(dataset, "knn", ["text"], val="test", test="val", out="run", options=options)
    Path("run/notes.txt").write_text("mine")
    copies, is_copying = [], threading.Lock()

    def copy_first(change):
        def changed(*arguments, **keywords):
            if is_copying.acquire(blocking=False):
                copies.append(shutil.copytree("run", Path(f"killed/{len(copies)}")))
                is_copying.release()
            return change(*arguments, **keywords)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, copy_first(getattr(os, name)))
        train(dataset, "ngram", out="run", options=options)
    heads = []
    for copy in copies:
        said = load_model(copy).predict(None, read_jsonl(data / "val.jsonl")[0]["text"])
        assert said.proba == pytest.approx(scores(copy / "predictions-val.csv")["val-0"], abs=1e-5)
        heads.append(json.loads((copy / "metrics.json").read_text())["head"])
        assert (copy / "notes.txt").exists()
    assert [head for head, _ in itertools.groupby(heads)] == ["knn", "ngram"] and len(heads) > 15
    drafted = next(copy for copy in copies if any(copy.glob(".draft-*")))
    train(dataset, "ngram", out=drafted, options=options)
    assert [path.name for path in drafted.glob(".*")] == [".memefuse.lock"]


def test_a_second_writer_and_a_reader_wait_for_the_first(data, recipe, monkeypatch):
    dataset, options = read_dataset(data), Options(recipe=recipe)
    train(dataset, "knn", ["text"], out="run", options=options)
    early, remove, found = load_model("run"), run_folder._remove, []
    others = [
        threading.Thread(target=lambda: train(dataset, "ngram", out="run", options=options)),
        threading.Thread(target=lambda: found.append(load_model("run").reads)),
    ]

    def halfway(path):
        remove(path)
        if others[0].ident is None:
            for thread in others:
                thread.start()
                thread.join(2)
            found.append([thread.is_alive() for thread in others])

    monkeypatch.setattr(run_folder, "_remove", halfway)
    train(dataset, "ridge", ["bert"], out="run", options=options)
    for thread in others:
        thread.join()
    assert found == [[True, True], ("text",)]
    assert [entry["variant"] for entry in list_runs("run")] == ["ngram on raw-text"]
    assert early.predict(None, "meme 1 la", explain=True).explanation.neighbours


def test_a_run_and_an_ablation_share_a_folder_and_are_listed(train, ablate, cli, data):
    metrics = train(*KNN, "--folds", 2, "--out", "runs/both").json
    best = ablate(*spelled_for("ablate", KNN), "--out", "runs/both").json["results"][0]
    assert cli("predict", "runs/both", data / "val.jsonl").code == 0
    put({"runs/other/run.json": '{"files": []}', "runs/begun/ablation.json": '{"format": 1}'})
    # Dates are in whole seconds, so this one could tie with the ablation's.
    os.utime("runs/begun/ablation.json", (time.time() + 60,) * 2)
    found = {entry.pop("kind"): entry for entry in cli("runs", "--json").json}
    assert list(found) == ["run", "ablation", "unfinished ablation"]
    auroc = metrics["cv"]["auroc"]
    assert [*found["run"].values()][:-1] == [
        *("runs/both", "memes", "label", "knn on text", "auroc", auroc, auroc, "2 folds")
    ]
    assert [found["ablation"][n] for n in ("variant", "score")] == [best["variant"], best["mean"]]
    assert "knn on text" in cli("runs").out and "no folder" in cli("runs", "nowhere").error


def test_a_run_keeps_no_text_that_was_read_from_a_picture_outside(data, recipe, tmp_path):
    for row, source in enumerate(["ocr", "given"]):
        outside = str(save_picture(tmp_path / f"private/{row}.png", 90 + row))
        edit_row(data / "train.jsonl", row, img=outside, text=f"by {source}", text_source=source)
    train(read_dataset(data), "linear", ["text"], out="run", options=Options(recipe=recipe))
    kept = Path("run/training.safetensors").read_bytes()
    assert b"by given" in kept and b"by ocr" not in kept


def test_what_earlier_releases_stored_is_listed(cli):
    stored = ROOT / "tests/stored"
    found = cli("runs", stored, "--json").json
    kinds = ("*/runs/*", "runs-3/**/run.json", "*/ablation", "shared-*")
    assert len(found) == sum(len([*stored.glob(kind)]) for kind in kinds)
    scored = [entry["score"] for entry in found if entry["score"] is not None]
    assert 0 < len(scored) < len(found) and all(0 <= score <= 1 for score in scored)
    assert all(entry["date"] and entry["without_duplicates"] is None for entry in found)


def test_another_label_column_or_dataset_gets_an_ablation_of_its_own(cli, data, recipe):
    for path in data.glob("*.jsonl"):
        rows = read_jsonl(path)
        write_jsonl(path, [row | {"mood": n // 2 % 2} for n, row in enumerate(rows)])
    namesake = shutil.copytree(data, Path("other/memes"))
    edit_row(namesake / "train.jsonl", 0, text="another")

    def ablate(data, *flags):
        return cli(
            "ablate", data, "--recipe", recipe, *spelled_for("ablate", KNN), "--json", *flags
        )

    calls = [[data], [data, "--label-column", "mood"], [namesake], [data, "--hateful", 1]]
    records = [ablate(*call).json for call in calls]
    assert [record["folder"].partition("-ablation")[2] for record in records] == [
        "",
        "-2",
        "-3",
        "",
    ]
    assert [record["dataset"]["label_column"] for record in records[:2]] == ["label", "mood"]
    refused = ablate(*calls[1], "--out", records[0]["folder"])
    assert "whose --label-column is 'label', and not 'mood'" in refused.error


@pytest.mark.parametrize(
    ("files", "classes", "message"),
    [
        (["run.json"], ["hateful", "not hateful"], "the model's classes are"),
        (["run.json", "metrics.json"], ["a", "b", "c"], "3 classes, and the model has 2"),
    ],
)
def test_a_records_classes_must_be_the_models(files, classes, message, train, cli, data):
    train(*KNN)
    changes = {"classes": classes, "threshold": 0.5 if len(classes) == 2 else None}
    for path in (Path("run", name) for name in files):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    assert message in cli("predict", "run", data).error
    Path("run/validation.safetensors").unlink()
    assert message in cli("predict", "run", data).error


@pytest.mark.empty_cache
@pytest.mark.parametrize(("stage", "model"), [("bert", "bert"), ("text-sentiment", "sst")])
def test_absent_weights_of_a_shared_name_are_not_guessed(stage, model, features, models, recipe):
    for home in (Path("a"), Path("b")):
        shutil.copytree(models / model, home / "model")
        with (home / "model/config.json").open("a") as file:
            file.write("\n" * ord(home.name))
        extend(recipe, f'stages.{stage}.model = "./model"').rename(home / "own.toml")
    first, second = (["--features", stage, "--recipe", f"{home}/own.toml"] for home in "ab")
    assert features(*first).code == 0
    Path("a/model").rename("away")
    assert features(*first).json["stages"][stage]["cached"] == 72
    assert features(*second).json["stages"][stage]["computed"] == 72
    assert "has met 2 different ones" in features(*first).error
    Path("away").rename("a/model")
    assert features(*first).json["stages"][stage]["cached"] == 72


def test_control_characters_do_not_reach_the_terminal(train, ablate, cli, data):
    steer = "\x1b]0;title\x07\x9b2J\u202e"
    for path in data.glob("*.jsonl"):
        names = [f"{name}{steer}" for name in "abc"]
        rows = enumerate(read_jsonl(path))
        write_jsonl(path, [r | {"id": r["id"] + steer, "label": names[n % 3]} for n, r in rows])
    edit_row(data / "test.jsonl", 0, img=f"{steer}.png")
    results = [train("--head", "knn"), cli("predict", "run", data), cli("inspect", data)]
    results += [
        cli("predict", "run", data, "--explain"),
        cli("runs", "run"),
        ablate(*spelled_for("ablate", KNN)),
    ]
    assert {result.code for result in results} == {0}
    assert not {*"\x1b\x07\x9b\u202e"} & {*"".join(r.out + r.err for r in results)}
