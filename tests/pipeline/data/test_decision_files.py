"""Reading the files that the review page saves."""

import logging
import shutil
from pathlib import Path

import pytest

from memefuse.cache import digest_bytes
from memefuse.pipeline import InputError, read_dataset
from memefuse.pipeline.data.dataset import is_outside
from memefuse.pipeline.data.decisions import COLUMNS, OPTIONAL, meme_key
from memefuse.pipeline.data.forms.decision_files import join
from memefuse.pipeline.data.sources import find_memes

from helpers import save_picture, write_csv, write_xlsx
from packing import files_of, pack_zip


def row(number, label="hateful", minute=0, folder="inbox", text=None):
    path = save_picture(Path(folder, f"{number}.png").absolute(), [number, len(folder)])
    key = meme_key(digest_bytes(path.read_bytes()), text)
    time = f"2026-01-31T09:{minute:02}:00.000Z"
    return [path.name, str(path), text or f"'=words {number}", label, "ocr", time, key]


def saved(name, *rows, **dialect):
    return write_csv(Path("Downloads", name), [COLUMNS, *rows], **dialect)


def signed(name, moderator, *rows, question="hate"):
    rows = ([*each, moderator, question, "", ""] for each in rows)
    return write_csv(Path("Downloads", name), [[*COLUMNS, *OPTIONAL], *rows])


def labels(path, **flags):
    return {meme.id: meme.label for meme in read_dataset(path, **flags).memes}


def test_files_add_up_to_one_dataset_and_the_later_decision_wins(cli, recipe):
    rows = [row(n, ["not hateful", "hateful"][n % 2]) for n in range(40)]
    new = saved("new.csv", row(0, "hateful", 5), row(1, "", 5), row(3, "1", 5), *rows[20:])
    old = saved("old.csv", *rows[:30])
    flags = ["--recipe", recipe, "--head", "linear", "--out", "run", "--json"]
    result = cli("train", new, old, *flags)
    assert "53 decisions on 40 memes" in result.err
    assert "datasets" not in result.json
    assert sum(result.json[part]["used"] for part in ("train", "val", "test")) == 39
    expected = {f"{n}.png": n % 2 for n in range(2, 40)} | {"0.png": 1}
    write_csv(Path("Downloads/bank.csv"), [["date", "text"], ["today", "rent"]])
    assert labels("Downloads") == expected


def test_a_meme_counts_once_wherever_its_text_came_from():
    saved("a.csv", row(0, "hateful", 9), row(1), row(2), row(2, text="one caption"))
    saved(
        "b.csv", row(0, "0", text="=words 0"), row(1, "0", 5, text="wards"), row(2, "0", text="two")
    )
    assert labels("Downloads") == {"0.png": 1, "1.png": 0, "2.png": 1, "2.png#2": 1, "2.png#3": 0}


def test_two_moderators_with_two_transcripts_vote_on_one_meme():
    signed("a.csv", "Ana", row(0, text="such lovely weather today"), row(1, text="a red cat"))
    signed("b.csv", "Ben", row(0, "0", text="SUCH LOVELY WEATHR TODAY!"), row(1, "0", text="a dog"))
    assert labels("Downloads") == {"0.png": None, "1.png": 1, "1.png#2": 0}


def test_unnamed_answers_of_yes_and_no_are_not_about_hate():
    saved("old.csv", row(0, "yes"))
    signed("new.csv", "Ana", row(1, "no"), question="joy")
    assert labels("Downloads") == {"0.png": 1, "1.png": 0}
    signed("new.csv", "Ana", row(1))
    with pytest.raises(InputError, match="one question"):
        labels("Downloads")


def test_each_moderators_latest_decision_is_one_vote(cli, caplog):
    signed("a.csv", "Ana", row(0), row(1), row(2), row(3), row(4, "0"))
    signed("a2.csv", "ana ", row(0), row(4, "1", 9))
    signed("b.csv", "Nan", row(0, "0", 5), row(1, "0", 5), row(2, "", 5), row(4, "1", 5))
    signed("c.csv", "Cem", row(0, "hateful", 1))
    assert labels("Downloads") == {"0.png": 1, "1.png": None, "2.png": 1, "3.png": 1, "4.png": 1}
    assert "agree on 1 of the 3 memes that several labelled, and not on 0.png, 1.png" in caplog.text
    votes = cli("inspect", *Path("Downloads").iterdir(), "--json").json["votes"]
    assert [votes[name] for name in ("memes", "votes", "unanimous", "ties")] == [3, 7, 1, 1]


def test_an_unnamed_decision_is_no_vote_beside_a_later_one():
    saved("old.csv", row(0), row(1), row(2, "hateful", 9), row(3))
    signed("new.csv", "Ana", row(0, "0", 5), row(1, "", 5), row(2, "0", 5), row(3))
    found = {meme.id: (meme.label, meme.votes) for meme in read_dataset("Downloads").memes}
    assert found == {"0.png": (0, ()), "1.png": (1, ()), "2.png": (None, (0, 1)), "3.png": (1, ())}


@pytest.mark.parametrize("label", ["hateful", "yes"])
def test_answers_to_two_questions_are_not_mixed(label, cli, caplog):
    name = "decisions-policy-no-ads-1a2b3c-ana.csv"
    rules = signed(name, "Ana", row(0, "yes"), row(1, "no"), question="policy-no-ads-1a2b3c")
    other = saved("decisions-hate-ana.csv", row(2, label))
    assert labels(rules) == {"0.png": 1, "1.png": 0} and "not read" not in caplog.text
    for data in ([rules, other], ["Downloads"]):
        error = cli("train", *data).error
        assert "one question" in error and name in error and other.name in error
    assert len(find_memes([rules, other])[0]) == 3


def test_only_a_picture_that_a_page_has_shown_may_be_shown_again():
    rows = [[*row(0), ""], [*row(1, "0"), "picture"], [*row(2)[:-1], "", ""]]
    above = write_csv(Path("a.csv"), [[*COLUMNS, "From_Outside"], *rows])
    assert [*map(is_outside, read_dataset(above).memes)] == [False, True, False]
    path = write_csv(Path("Downloads/a.csv"), [[*COLUMNS, "From_Outside"], *rows])
    assert [*map(is_outside, read_dataset(path).memes)] == [False, True, True]
    assert not any(map(is_outside, read_dataset(path, images="inbox").memes))


def test_a_forgotten_download_and_an_overruled_correction_are_told_of(caplog):
    first, second = saved("decisions.csv", row(0, "0")), saved("decisions (1).csv", row(0), row(1))
    assert labels(first) == {"0.png": 0} and "not read: decisions (1).csv" in caplog.text
    caplog.clear()
    assert labels(join([str(second), str(first)])[0]) == {"0.png": 0, "1.png": 1}
    assert "one time and two labels: 1" in caplog.text and "not read" not in caplog.text


def test_too_few_of_a_class_is_told_by_its_name(cli, recipe):
    lopsided = saved("a.csv", *(row(n, "not hateful" if n > 1 else "hateful") for n in range(20)))
    assert "the class 'hateful' is left in 1" in cli("train", lopsided, "--recipe", recipe).error


def test_a_lost_time_is_an_error_only_where_it_decides():
    timeless = [*row(0)[:5], "31/01/2026", row(0)[6]]
    assert labels(saved("a.csv", timeless, row(0))) == {"0.png": 1}
    with pytest.raises(InputError, match="line 2: this meme was decided twice"):
        labels(saved("a.csv", timeless, row(0, "not hateful")))


def test_it_survives_a_spreadsheet():
    rows = [[name.upper() for name in COLUMNS], row(0), row(1, "not hateful")]
    plain = read_dataset(saved("a.csv", *rows[1:]))
    turned = write_csv(Path("b.csv"), [each[::-1] for each in rows], delimiter=";")
    turned.write_text(turned.read_text(), encoding="utf-16")
    assert [meme.text for meme in plain.memes] == ["=words 0", "=words 1"]
    for path in (turned, write_xlsx(Path("c.xlsx"), Sheet1=rows)):
        assert read_dataset(path).memes == plain.memes


def test_moved_pictures_are_found_by_content_and_no_others_stand_in(caplog):
    path = saved("a.csv", row(0), row(1, "not hateful"))
    pack_zip("old.zip", {f"renamed-{name}": data for name, data in files_of("inbox").items()})
    save_picture(Path("inbox/0.png"), 99)
    with caplog.at_level(logging.WARNING):
        assert labels(path) == {"1.png": 0}
    assert "gone or is another one now: 1" in caplog.text
    shutil.move("inbox", "moved")
    with pytest.raises(InputError, match="--images"):
        labels(path)
    assert labels(path, images="old.zip") == {"0.png": 1, "1.png": 0}
    shutil.move("moved", "Downloads/pictures")
    assert labels(path) == {"1.png": 0}


def test_saved_among_the_pictures_it_hides_none_and_replaces_no_labels(caplog):
    shutil.move(saved("decisions.csv", row(0), row(1, "not hateful")), "inbox")
    row(2)
    assert len(find_memes(["inbox"])[0]) == 3
    write_csv(Path("inbox/memes.csv"), [["image", "text"], ["2.png", "hello"]])
    assert labels("inbox") == {"0.png": 1, "1.png": 0}
    write_csv(Path("inbox/memes.csv"), [["image", "label"], ["2.png", "1"]])
    assert labels("inbox") == {"2.png": 1}
    assert "the decisions in decisions.csv are not read" in caplog.text


def test_a_file_with_no_label_is_refused(cli):
    assert "no meme has a label" in cli("inspect", saved("a.csv", row(0, ""))).error
