"""Several label columns in one run."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from memefuse.pipeline import load_model
from memefuse.pipeline.data.reader import read_tasks
from memefuse.pipeline.runs.predictions import csv_header

from helpers import read_csv, scores, write_csv, write_jsonl

COLOURS = ("red", "green", "blue")
COLUMNS = "fruit,pet,colour"


@pytest.fixture
def table():
    """Each label is one word of the text. Some memes lack one of them."""
    random, rows = np.random.default_rng(0), []
    for number in range(160):
        fruit, pet, colour = number % 2, number // 2 % 2, COLOURS[number // 4 % 3]
        words = [("apple", "pear")[fruit], ("cat", "dog")[pet], colour, str(random.integers(10**9))]
        labels = [fruit if number % 7 else "", ("tame", "wild")[pet] if number % 9 else "", colour]
        rows.append([number, " ".join(words), *labels])
    return write_csv(Path("memes.csv"), [("id", "text", *COLUMNS.split(",")), *rows])


@pytest.fixture
def train(cli, table, recipe):
    flags = ["--recipe", recipe, "--head", "ngram", "--set", "c=10.0", "--out", "run"]
    return lambda *more, data=table: cli("train", data, *flags, *more)


def test_one_run_scores_every_label_on_the_same_memes(train, table, cli):
    metrics = train("--label-columns", COLUMNS, "--hateful", "wild", "--folds", 2, "--json").json
    tasks, truth = metrics["tasks"], {row["id"]: row for row in read_csv(table)}
    assert [tasks[name]["classes"] for name in tasks] == [["no", "yes"]] * 2 + [sorted(COLOURS)]
    assert [tasks[name]["cv"]["used"] for name in tasks] == [137, 142, 160]
    assert len({task["test"]["memes"] for task in tasks.values()}) == 1
    assert all(task["test"]["auroc"] == 1 for task in tasks.values())

    assert cli("predict", "run", table, "--out", "scores.csv").code == 0
    rows = {row["id"]: row for row in read_csv(Path("scores.csv"))}
    assert list(rows["0"]) == [
        *("id", "proba", "label", "proba_fruit", "label_fruit", "proba_pet", "label_pet"),
        *("proba_colour", "label_colour", *(f"proba_colour_{name}" for name in sorted(COLOURS))),
    ]
    for word, column in (
        ("pear", "proba_fruit"),
        ("dog", "proba_pet"),
        ("red", "proba_colour_red"),
    ):
        said = [float(row[column]) for row in rows.values()]
        assert roc_auc_score([word in truth[name]["text"] for name in rows], said) == 1
    for tested in read_csv(Path("run/predictions-test.csv")):
        ours, theirs = ([*map(float, row.values())] for row in (tested, rows[tested["id"]]))
        assert ours == pytest.approx(theirs)
    alone = scores(cli("predict", "run/task-pet", table).out)
    assert alone == {name: float(row["proba_pet"]) for name, row in rows.items()}
    assert cli("predict", "run", table, "--out", "scores.csv").code == 0


def test_json_and_python_give_each_label_and_a_threshold_is_for_all(train, table, cli):
    printed = train("--label-columns", "fruit,pet", "--hateful", "wild").out
    assert [line.split()[0] for line in printed.splitlines() if " test " in line] == [
        "fruit",
        "pet",
    ]
    tasks = load_model("run").predict(text="apple dog").tasks
    assert [task["label_name"] for task in tasks.values()] == ["no", "yes"]
    lines = cli("predict", "run", table, "--json", "--threshold", 0).out.splitlines()
    assert {task["label"] for line in lines for task in json.loads(line)["tasks"].values()} == {1}
    assert '"tasks"' not in cli("predict", "run/task-pet", table, "--json").out


def test_a_later_run_replaces_the_tasks_and_nothing_of_the_users(train, cli, table):
    assert train("--label-columns", "fruit,colour").code == 0
    (notes := Path("run/task-colour/notes.txt")).write_text("mine")
    assert train("--label-columns", "fruit,colour", "--set", "class_weights=false").code == 0
    assert load_model("run").predict(text="red").tasks["colour"]["label_name"] == "red"
    Path("run/task-pet").mkdir()
    Path("run/task-pet/notes.txt").write_text("mine")
    assert "would be lost" in train("--label-columns", "fruit,pet", "--hateful", "wild").error
    Path("run/task-colour/model.safetensors").write_bytes(b"")
    assert "task-colour" in cli("predict", "run", table).error
    assert train("--label-column", "fruit").code == 0
    assert {*Path("run").glob("task-*/*")} == {notes, Path("run/task-pet/notes.txt")}


def test_rare_labels_are_in_every_split(train):
    random, names = np.random.default_rng(0), list("abcdefgh")
    labels = random.random((400, 8)) < [0.5, 0.4, 0.3, 0.3, 0.2, 0.1, 0.05, 0.03]
    rows = [[f"meme {number}", *map(int, own)] for number, own in enumerate(labels)]
    many = write_csv(Path("many.csv"), [["text", *names], *rows])
    for task in (
        train("--label-columns", ",".join(names), "--json", data=many).json["tasks"].values()
    ):
        assert None not in (task["val"]["auroc"], task["test"]["auroc"])
        assert task["test"]["memes"] < 60


def test_each_column_has_the_labels_that_it_has_alone():
    rows = [
        {"text": "a", "joy": [0, 2, 2], "tone": "rude, very"},
        {"text": "b", "joy": [1, 1, 0], "tone": "kind"},
        {"text": "c", "joy": [0, 0, 1], "tone": "kind"},
    ]
    path = write_jsonl(Path("votes.jsonl"), rows)
    tasks = read_tasks(path, ["joy", "tone"], hateful=["1,2", "rude, very"])
    assert [[meme.label for meme in each.memes] for each in tasks.values()] == [
        [1, 1, 0],
        [1, 0, 0],
    ]


def test_a_class_with_another_labels_name_has_a_column_of_its_own():
    header = csv_header(COLOURS, {"colour": COLOURS, "red": ("no", "yes")})
    assert len({*header}) == len(header) == 10


def test_tasks_go_with_a_dataset_file_and_with_several_datasets(train, table):
    Path("pets.toml").write_text('path = "memes.csv"\nlabel_column = "pet"\nhateful = ["wild"]')
    other = Path("other.csv")
    other.write_text(
        table.read_text().replace("wild", "1").replace("tame", "0").replace(" ", " a ")
    )
    metrics = train(other, "--label-columns", "fruit,pet", "--json", data="pets.toml").json
    for task in metrics["tasks"].values():
        assert {n: own["test"]["auroc"] for n, own in task["datasets"].items()} == {
            "pets": 1,
            "other": 1,
        }


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["fruit,pets"], "'pets'"),
        (["fruit,Fruit"], "twice"),
        (["fruit,pet"], "'tame'"),
        (["fruit,pet", "--hateful", "wild,wil"], "'wil'"),
        (["fruit", "--label-column", "pet"], "Give only one"),
        (["fruit,colour", "--threshold", 0.5], "no threshold"),
    ],
)
def test_wrong_columns_are_refused(train, flags, told):
    assert told in train("--label-columns", *flags).error
