"""`load_features`: a dataset's features in memory."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from memefuse.pipeline import InputError, Options, export, load_features, read_dataset, train

from helpers import edit_row, make_dataset, read_jsonl, write_jsonl


@pytest.fixture
def memes():
    folder = make_dataset(Path("memes"), [("train", 24), ("val", 4), ("test", 4)])
    rows = read_jsonl(path := folder / "train.jsonl")
    write_jsonl(path, [{**row, "author": f"a{min(n, 21)}"} for n, row in enumerate(rows)])
    edit_row(path, 2, text=rows[0]["text"].upper())
    edit_row(path, 3, label=None)
    edit_row(folder / "val.jsonl", 1, img=rows[1]["img"])
    (folder / rows[4]["img"]).write_bytes(b"no picture")
    return read_dataset(folder)


def test_rows_line_up_and_failures_are_told(memes, recipe):
    options = Options(recipe=recipe)
    data = load_features(memes, options=options)
    [(failed, reason)] = data.failures
    assert (failed, bool(reason)) == ("train-4", True)
    kept = [(m.id, m.split, -1 if m.label is None else m.label) for m in memes.memes]
    assert [*zip(data.ids, data.splits, data.labels, strict=True)] == kept[:4] + kept[5:]
    export(memes, "out.npz", options=options)
    with np.load("out.npz") as file:
        both = np.hstack([file["image.embedding"], file["text.embedding"]])
    assert np.array_equal(data.matrix, both)
    with pytest.raises(InputError, match=r"not a vector for each meme: bert\.tokens"):
        _ = load_features(memes, ["bert.tokens"], options=options).matrix


def test_the_groups_are_those_of_train(memes, recipe):
    shared = {"group_column": "author", "options": Options(recipe=recipe)}
    run = train(memes, "linear", ["text"], settings={"c": 1.0}, folds=2, **shared)
    data = load_features(memes, ["text"], **shared)
    saved = load_file(run.folder / "validation.safetensors")["groups"]
    assert saved.tolist() == data.groups[data.splits == "val"].tolist()
    known = data.groups[(data.splits != "test") & (data.labels >= 0)]
    assert run.metrics["cv"]["groups"] == len({*known}) < len(known)
    group = dict(zip(data.ids, data.groups, strict=True))
    for one, other in [("train-0", "train-2"), ("train-1", "val-1"), ("train-21", "train-23")]:
        assert group[one] == group[other]
    assert data.groups.tolist().count(group["train-3"]) == 1


def test_memes_that_no_run_could_train_on_are_grouped_too(recipe):
    rows = [{"text": text} for text in ("one", "two", "One!")]
    memes = read_dataset(write_jsonl(Path("new/test.jsonl"), rows))
    data = load_features(memes, ["text"], options=Options(recipe=recipe))
    assert data.labels.tolist() == [-1] * 3
    assert data.groups[0] == data.groups[2] != data.groups[1]
