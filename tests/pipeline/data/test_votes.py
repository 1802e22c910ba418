"""Labels from several people."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memefuse.pipeline import InputError, inspect, read_dataset
from memefuse.pipeline.data.votes import krippendorff_alpha

from helpers import read_jsonl, write_csv, write_jsonl
from packing import MEMES, content, pack_loose


def labels(lists, **flags):
    rows = [{"text": f"meme {n}", "label": own} for n, own in enumerate(lists)]
    return [meme.label for meme in read_dataset(write_jsonl(Path("m.jsonl"), rows), **flags).memes]


def test_votes_are_merged_into_classes_before_they_are_counted(caplog):
    grades = ["not harmful", "somewhat harmful", "very harmful"]
    lists = [grades, [*grades, grades[0]], [grades[0], None, "NA"], grades[2]]
    assert labels(lists) == [1, None, 0, 1]
    assert "Ties, which have none: 1" in caplog.text
    assert labels(lists, multiclass=True) == [None, 0, 0, 2]


def test_a_grade_and_a_target_are_not_votes_and_that_is_said(caplog):
    caplog.set_level(logging.INFO)
    assert labels([["not harmful"], ["very harmful", "individual"]]) == [0, 1]
    assert "line 2: the first item of a list is the label" in caplog.text
    assert "not classes: individual" in caplog.text


@pytest.mark.parametrize(
    ("lists", "kind"),
    [([[1, 0], [0, 1]], "one-hot"), ([[0, 0, 1], [0, 1, 0]], "one-hot"), ([[0.2, 0.8]], "scores")],
)
def test_vectors_are_not_votes(lists, kind):
    with pytest.raises(InputError, match=f"line 1: 'label' holds several values.*{kind}"):
        labels(lists)


def test_rows_are_merged_only_where_a_column_names_the_annotator():
    rows = [["1", "hi", "hate"], ["2", "bye", "hate"], ["1", "hi", "no"], ["1", "hi", "no"]]
    with pytest.raises(InputError, match="add a column named annotator"):
        read_dataset(write_csv(Path("m.csv"), [["id", "text", "label"], *rows]))
    for first in ("id", "note"):
        named = [[first, "text", "label", "Worker_ID"], *([*r, n] for n, r in enumerate(rows))]
        assert content(write_csv(Path("m.csv"), named)) == [(None, "hi", 0), (None, "bye", 1)]


def test_alpha_is_that_of_krippendorffs_own_example():
    # Four observers and twelve units, of which one has a single value.
    units = "111 2232 3333 3333 2222 1234 4444 1121 2222 555 11"
    assert krippendorff_alpha(units.split()) == pytest.approx(0.743, abs=5e-4)
    assert krippendorff_alpha([(1, 1), (1, 1, 1)]) is None


def test_inspect_gives_the_agreement_and_the_ties(cli):
    labels([[0, 0, 0], [1, 1, 0], [0, 1], [1]])
    summary = inspect(read_dataset("m.jsonl"))
    counts = {"memes": 3, "votes": 8, "unanimous": 1, "ties": 1}
    assert summary["votes"] == {**counts, "krippendorff_alpha": pytest.approx(1 - 4 / (30 / 7))}
    assert [(p["id"], p["problem"]) for p in summary["problems"]] == [("train-3", "tied votes")]
    assert "Krippendorff's alpha" in cli("inspect", "m.jsonl").out


def test_the_report_slices_by_agreement(ablate, data):
    for path in data.glob("*.jsonl"):
        rows = read_jsonl(path)
        for n, row in enumerate(rows):
            row["label"] = [1 - row["label"] if n % 3 else row["label"], *[row["label"]] * 2]
        write_jsonl(path, rows)
    assert ablate("--heads", "linear").code == 0
    page = Path("out/report.html").read_text()
    assert "all annotators agree" in page and "annotators disagree" in page


def mmhs150k(folder, **more):
    kinds, tweets, files = ["NotHate", "Racist", "Sexist"], {}, {}
    for n, (picture, text, _) in enumerate(MEMES):
        votes = [[0, 1, 0], [1, 0, 2], [0, 0, 0], [2, 2, 0]][n]
        names = [kinds[vote] for vote in votes]
        tweets[f"111467935371401625{n}"] = {
            "tweet_text": text,
            "labels": votes,
            "labels_str": names,
        }
        files[f"img_resized/111467935371401625{n}.jpg"] = picture
    ids = list(tweets)
    files |= {"splits/test_ids.txt": ids[0], "splits/train_ids.txt": "\r\n".join(ids[1:])}
    files[f"img_txt/{ids[1]}.json"] = {"img_text": "WORDS"}
    return pack_loose(folder, {"MMHS150K_GT.json": tweets, **files, **more})


def test_mmhs150k_as_published(tmp_path):
    folder = mmhs150k(tmp_path)
    assert content(folder) == content(folder / "MMHS150K_GT.json") == [*MEMES[1:], MEMES[0]]
    memes = read_dataset(folder, text_column="img_text").memes
    assert (memes[0].id, memes[-1].split) == ("1114679353714016251", "test")
    assert [meme.text for meme in memes] == ["WORDS", None, None, None]
    kinds = read_dataset(folder, label_column="labels_str", multiclass=True)
    assert kinds.classes == ("nothate", "racist", "sexist")
    with pytest.raises(InputError, match=r"val_ids\.txt, line 1: 7 is not a tweet"):
        read_dataset(mmhs150k(tmp_path, **{"splits/val_ids.txt": "7"}))


SPELLINGS = [str, lambda votes: str(np.array(votes)), lambda votes: str(votes).replace("'", '"')]


@given(
    st.lists(st.lists(st.booleans(), min_size=1, max_size=7), max_size=6),
    st.sampled_from([(0, 1), ("not hate", "hate"), (False, True)]),
    st.sampled_from(SPELLINGS),
)
def test_any_votes_in_a_csv_cell_give_their_majority(lists, words, spell):
    lists = [[True, True], [False, False], *lists]
    rows = [[f"meme {n}", spell([words[vote] for vote in own])] for n, own in enumerate(lists)]
    with tempfile.TemporaryDirectory() as folder:
        found = content(write_csv(Path(folder, "m.csv"), [["text", "label"], *rows]))
    leads = [own.count(True) - own.count(False) for own in lists]
    assert [label for _, _, label in found] == [int(lead > 0) if lead else None for lead in leads]


def test_a_column_is_all_votes_or_none(caplog):
    plain = [["hate", "hate"], ["not hate", "not hate"]]
    assert labels([*plain, ["not hate", "hate", "hate", "unsure"]]) == [1, 0, 1]
    assert "line 3: these are not classes, and so count as no vote: unsure" in caplog.text
    assert labels([[0, 0], [1, 1], [0, 1, 1, -1]]) == [0, 1, 1]
    targets = [["hate", "people"], ["not hate", "none"], ["hate", "state"]]
    assert labels([*targets, ["hate", "no"], ["hate", "state", "state"]]) == [1, 0, 1, 1, 1]


@pytest.mark.parametrize("name", ["image.png", None])
def test_annotators_rows_are_joined_by_the_bytes_that_a_table_holds(name):
    votes = [(0, 1), (1, 0), (0, 1), (0, 0)]
    rows = [
        {"image": {"bytes": MEMES[n][0], "path": name}, "label": y, "rater": who}
        for who, (n, y) in enumerate(votes)
    ]
    assert content(rows) == [(MEMES[0][0], None, 1), (MEMES[1][0], None, 0)]


@pytest.mark.parametrize(
    "cell",
    [
        *("[1, 1, None]", "[1, 1, null]", "[1.0, 1.0, NaN]", "[ 1.  1. nan]", "[1, 1, <NA>]"),
        *("['hate', 'hate', nan]", "[np.int64(1), np.float64(1.0), np.nan]", "[None, 1, 1]"),
        *("(1, 1, None)", "c(1, 1, NA)", "{1,1,NULL}", "[np.True_, np.True_]"),
    ],
)
def test_a_missing_vote_is_no_vote(cell):
    assert labels([cell, "[0, 0, None]", "[None, None]"]) == [1, 0, None]


def votes(rows, *header):
    memes = read_dataset(write_csv(Path("m.csv"), [header, *rows])).memes
    return [(meme.label, meme.votes) for meme in memes]


@pytest.mark.parametrize("counter", ["id", "vote_id", "annotation_id"])
def test_each_annotator_has_one_vote_though_each_row_has_an_id(counter):
    given = [("hi", "a", 0), ("bye", "a", 1), ("hi", "b", 1), ("hi", "a", 0), ("bye", "b", 1)]
    rows = [(n, *row) for n, row in enumerate(given, 1)]
    assert votes(rows, counter, "text", "annotator", "label") == [(None, (0, 1)), (1, (1, 1))]


def test_an_annotators_latest_answer_counts_and_nameless_votes_all_do():
    rows = [("hi", "a", 1, "2026-02-01"), ("hi", "a", 0, "2026-01-01")]
    assert votes(rows, "text", "rater", "label", "updated_at") == [(1, ())]
    assert votes(rows, "text", "rater", "label", "note") == [(None, (1, 0))]
    assert votes([("hi", "", y) for y in (0, 1, 1)], "text", "rater", "label") == [(1, (0, 1, 1))]


def test_answers_to_two_questions_are_no_correction():
    rows = [("hi", "a", "hateful?", 0, 100), ("hi", "a", "funny?", 1, 101)]
    with pytest.raises(InputError, match=r"line 3: one meme has labels for funny\?, hateful\?"):
        votes(rows, "text", "rater", "question", "label", "timestamp")


def test_two_posts_with_the_same_words_stay_two():
    rows = [(1, "hi", "a", 0), (2, "so", "a", 1), (3, "oh", "b", 0), (4, "hi", "b", 1)]
    assert votes(rows, "id", "text", "annotator_email", "label") == [(0, ()), (1, ())] * 2


def test_more_ways_to_write_a_missing_vote():
    assert labels(["[1, 1, N/A]", "[0, 0, NaT]"]) == [1, 0]
