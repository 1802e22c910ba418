"""What a spreadsheet or a download did to a dataset is named, when it is read and by `inspect`."""

import json
from pathlib import Path

import pytest

from memefuse.pipeline import InputError, inspect, read_dataset

from helpers import write_csv, write_jsonl, write_xlsx
from packing import pack_loose, png

IDS = [1114679353714016257, 1063020048816660481]
WRITERS = {
    "csv": lambda rows: write_csv(Path("m.csv"), rows),
    "xlsx": lambda rows: write_xlsx(Path("m.xlsx"), Memes=rows),
}


def problems(path):
    return {(p["id"], p["problem"]): p["detail"] for p in inspect(read_dataset(path))["problems"]}


@pytest.mark.parametrize("text", ["আজ বৃষ্টি হবে", "it\u2019s late", "café 😀"])
@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "mac-roman"])
def test_garbled_utf8(text, encoding, caplog):
    garbled = text.encode().decode(encoding, "replace")
    found = problems(WRITERS["csv"]([["id", "text"], [1, text], [2, garbled]]))
    assert list(found) == [("2", "garbled text")]
    assert "m.csv, line 3: 'text' is garbled: its UTF-8 was opened as" in caplog.text


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("error", ["#NAME?", "#VALUE!"])
def test_error_cells_are_neither_empty_texts_nor_classes(kind, error, caplog):
    path = WRITERS[kind]([["id", "text", "label"], [1, error, 0], [2, "#NAME", error], [3, "a", 1]])
    assert [(m.text, m.label) for m in read_dataset(path).memes] == [
        (error, 0),
        ("#NAME", None),
        ("a", 1),
    ]
    assert f" 2: 'text' is {error}: a spreadsheet took the cell for a formula" in caplog.text
    assert {("1", "spreadsheet error"), ("2", "spreadsheet error")} <= problems(path).keys()


@pytest.mark.parametrize(
    ("kind", "rounded"),
    [
        ("csv", lambda number: f"{number:.5E}"),
        ("csv", lambda number: f"{number // 10**4 * 10**4}"),
        ("csv", lambda number: f"{float(number):.0f}.jpg"),
        ("xlsx", float),
    ],
)
@pytest.mark.parametrize("others", [[], [["a.jpg", "kept"]]])
def test_rounded_ids_are_blamed_and_never_matched(kind, rounded, others, cli, tmp_path):
    pack_loose(tmp_path, {f"img/{name}.jpg": png(0) for name in [*IDS, "a"]})
    path = WRITERS[kind]([["image", "text"], *([rounded(n), "hi"] for n in IDS), *others])
    assert not any(meme.image and meme.image.exists() for meme in read_dataset(path).memes[:2])
    result = cli("inspect", path)
    assert "has been rounded as a number" in result.out + result.err
    assert "No problems found" not in result.out


def test_long_ids_that_are_whole_get_no_warning(caplog):
    assert not problems(WRITERS["csv"]([["id", "text"], *([n, n] for n in [*IDS, 10**18, 2**60])]))
    assert not caplog.text


def test_ids_that_rounding_has_made_equal(cli):
    path = WRITERS["csv"]([["id", "text"], ["1.11468E+18", "a"], ["1.11468E+18", "b"]])
    assert "has been rounded" in cli("inspect", path).error


def dataset_with(pictures, text="meme {}"):
    rows = [[f"{n}.png", text.format(n), n % 2] for n in range(len(pictures))]
    pack_loose(".", {f"{n}.png": png(seed) for n, seed in enumerate(pictures)})
    return WRITERS["csv"]([["image", "text", "label"], *rows])


def test_a_placeholder_is_told_of_by_inspect_and_by_features(cli, recipe):
    path = dataset_with([0] * 12 + [*range(1, 20)])
    assert list(problems(path)) == [(f"{n}.png", "placeholder image") for n in range(12)]
    result = cli("features", path, "--recipe", recipe, "--features", "image")
    assert result.err.count("12 memes with 2 labels have the same picture") == 1


def test_templates_and_popular_memes_are_no_placeholders():
    kinds = {kind for _, kind in problems(dataset_with([0, 1, 2] * 12))}
    kinds |= {kind for _, kind in problems(dataset_with([0] * 12 + [*range(1, 20)], "the same"))}
    assert "placeholder image" not in kinds


def test_rows_show_letters_and_escape_what_would_steer_a_terminal(cli):
    text = "আজ \x1b[31m\x9b\u202e\u2028 বৃষ্টি"
    out = cli("inspect", write_jsonl(Path("m.jsonl"), [{"text": text}]), "--rows").out
    assert "আজ" in out and out.rstrip("\n").isprintable()
    assert json.loads(out)["text"] == text


@pytest.mark.parametrize(("encoding", "name"), [("cp1252", "Windows-1252"), ("utf-16", "UTF-16")])
def test_an_encoding_other_than_utf8_is_named(encoding, name, caplog):
    Path("m.csv").write_text("text\nnaïve £5", encoding)
    assert read_dataset("m.csv").memes[0].text == "naïve £5"
    assert f"is read as {name}" in caplog.text


def test_html_entities_are_named_and_the_text_stays():
    texts = ["tea &amp; toast", "it&#39;s late", "R&D; tea & toast", "a &copy b"]
    path = WRITERS["csv"]([["id", "text"], *enumerate(texts)])
    assert list(problems(path)) == [("0", "HTML entities"), ("1", "HTML entities")]
    assert [meme.text for meme in read_dataset(path).memes] == texts


HEADER = ["id", "text", "humour", "offensive", "motive", "notes"]
SHIFTS = {
    "its text is lost": lambda row: [row[0], *row[2:], ""],
    "its label is lost": lambda row: [*row[:3], *row[4:], ""],
    "a column was added later": lambda row: [row[0], *row[2:-1], "", "seen"],
    "two cells are lost": lambda row: [row[0], *row[3:], "", ""],
    "its text is in two": lambda row: [row[0], "well", f"so {row[0]}", *row[2:-1]],
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("flags", [{}, {"hateful": ["slight"]}])
def test_shifted_rows_are_named_and_unlabelled(kind, shift, flags, caplog):
    rows = [[n, f"t{n}", "funny", ["not_offensive", "slight"][n % 2], "calm", ""] for n in range(8)]
    rows[3], rows[5] = SHIFTS[shift](rows[3]), SHIFTS[shift](rows[5])
    memes = read_dataset(WRITERS[kind]([HEADER, *rows]), **flags).memes
    assert [meme.label for meme in memes] == [0, 1, 0, None, 0, None, 0, 1]
    assert " 5: the row has lost or gained a cell" in caplog.text
    assert "--hateful" not in caplog.text


def test_a_shift_among_columns_of_numbers_but_not_an_optional_column():
    rows = [[n, f"t{n}", n // 7, n % 2, n % 3 if n % 2 or n > 5 else "", ""] for n in range(10)]
    rows[3] = SHIFTS["its text is lost"](rows[3])
    path = WRITERS["csv"]([HEADER, *rows])
    assert [name for name, kind in problems(path) if kind == "shifted row"] == ["3"]


def test_a_shifted_row_has_lost_its_split_too():
    rows = [[n, f"t{n}", n % 2, "test"] for n in range(6)] + [[6, 1, "test", ""]]
    *_, last = read_dataset(WRITERS["csv"]([["id", "text", "label", "split"], *rows])).memes
    assert (last.split, last.label) == ("test", None)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    "last", [["Total", "", 1], ["Sum:", "2 memes", 1], ["", "TOTAL", 1], ["", "", 2]]
)
def test_a_row_of_totals_is_no_meme(kind, last, caplog):
    dataset = read_dataset(WRITERS[kind]([["id", "text", "label"], [1, "a", 0], [2, "b", 1], last]))
    assert [meme.label for meme in dataset.memes] == [0, 1]
    assert "adds up the rows above" in caplog.text


def test_a_meme_may_say_total():
    rows = [["text", "label"], ["a", 0], ["total", 1]]
    assert len(read_dataset(WRITERS["csv"](rows)).memes) == 2


def test_a_class_that_another_column_has_too_is_no_shift():
    given = [("hate", "pun"), ("not hate", "irony"), ("irony", "rhyme"), ("hate", "irony")]
    rows = [["text", "label", "kind"], *([f"t{n}", *row] for n, row in enumerate(given))]
    rows += [["t4", "irony", ""], ["t5", "hate", "irony"]]
    dataset = read_dataset(WRITERS["csv"](rows), multiclass=True)
    assert None not in [meme.label for meme in dataset.memes]


@pytest.mark.parametrize(("word", "read"), [("ignore", 0), ("unknown", 0), ("unsure", None)])
def test_a_vague_word_is_a_class_among_the_users_own(word, read):
    rows = [{"text": "hi", "label": label} for label in ("keep", "remove", word)]
    assert [meme.label for meme in read_dataset(rows, hateful=["remove"]).memes] == [0, 1, read]


def test_to_review_may_be_a_verdict():
    rows = [{"text": "hi", "label": label} for label in ("fine", "to review")]
    assert [meme.label for meme in read_dataset(rows, hateful=["to review"]).memes] == [0, 1]


def test_a_dash_for_a_label_is_shown_as_it_was_typed():
    with pytest.raises(InputError, match="is the label '-' hateful"):
        read_dataset([{"text": "hi", "label": label} for label in "01-"])
