"""Prodigy's exports, in which `label` is the question."""

from pathlib import Path

import pytest

from memefuse.pipeline import InputError, read_dataset, transcribe

from helpers import write_csv, write_jsonl

ANSWERS = ["accept", "reject", "ignore"]


def labels(tasks, form="jsonl", **flags):
    rows = [{"text": f"meme {n}", "_view_id": "any"} | task for n, task in enumerate(tasks)]
    path = Path(f"m.{form}")
    table = [[*rows[0]], *([*row.values()] for row in rows)]
    write_jsonl(path, rows) if form == "jsonl" else write_csv(path, table)
    transcribe(dataset := read_dataset(path, **flags), "texts.csv")
    assert read_dataset("texts.csv").memes == dataset.memes
    Path("texts.csv").unlink()
    return [meme.label for meme in dataset.memes]


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize(("question", "yes"), [("HATEFUL", 1), ("OFFENSIVE", 1), ("NOT_HATE", 0)])
def test_the_answer_decides(form, question, yes):
    tasks = [{"label": question, "answer": answer} for answer in ANSWERS]
    assert labels(tasks, form) == labels(tasks, form, label_column="label") == [yes, 1 - yes, None]


def test_an_unknown_question_is_asked_about():
    tasks = [{"label": "SAFE", "answer": answer} for answer in ANSWERS]
    with pytest.raises(InputError, match="'safe', 'not safe' with --hateful"):
        labels(tasks)
    assert labels(tasks, hateful=["not safe"]) == [0, 1, None]


def test_several_questions_and_several_people():
    asked = [("HATEFUL", "reject", "a"), ("FUNNY", "accept", "a"), ("HATEFUL", "reject", "b")]
    tasks = [{"text": "hi", "label": q, "answer": a, "_session_id": who} for q, a, who in asked]
    assert labels(tasks) == [0]
    assert labels(tasks, label_column="FUNNY", hateful=["funny"]) == [1]


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize("ids", [(0, 1), ("HATEFUL", "BENIGN")])
def test_choices(form, ids):
    options = [{"id": ids[0], "text": "Hateful"}, {"id": ids[1], "text": "Not hateful"}]
    picks = [([ids[0]], "accept"), ([ids[1]], "accept"), ([], "accept")]
    picks += [([ids[0]], "reject"), ([ids[0]], "ignore")]
    tasks = [{"options": options, "accept": own, "answer": answer} for own, answer in picks]
    assert labels(tasks, form) == [1, 0, None, None, None]
    boxes = [task | {"options": options[:1]} for task in (tasks[0], tasks[2])]
    assert labels(boxes, form) == [1, 0]


def test_a_table_that_may_not_be_prodigys_is_asked_about():
    rows = [{"text": "a", "label": 1, "answer": "reject"}, {"text": "b", "label": 0, "answer": ""}]
    with pytest.raises(InputError, match="is 'label' the label, or the question"):
        read_dataset(rows)
    assert [meme.label for meme in read_dataset(rows, label_column="label").memes] == [1, 0]


def test_rejecting_one_kind_of_hate_does_not_undo_another():
    asked = [("HATEFUL", "accept", 1), ("MISOGYNOUS", "reject", 2)]
    same = {"text": "hi", "_session_id": "a"}
    tasks = [same | {"label": q, "answer": a, "_timestamp": time} for q, a, time in asked]
    with pytest.raises(InputError, match="any of hateful, misogynous"):
        labels(tasks)
    assert labels(tasks, label_column="HATEFUL") == [1]
