"""`audit`, mostly on character n-grams that were taught a bias on purpose."""

import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from memefuse.classifiers.statistics import wilson
from memefuse.pipeline import InputError, Options, audit, read_dataset, train
from memefuse.pipeline.auditing.lexicon import fill, read_lexicon
from memefuse.pipeline.auditing.pictures import draw_meme
from memefuse.pipeline.auditing.rates import error_rates
from memefuse.pipeline.auditing.templates import paired_rise, summarise_templates
from memefuse.pipeline.data.reader import read_tasks

from helpers import lettered, make_dataset, read_jsonl, write_csv, write_jsonl

HEADER = ["id", "text", "label", "other", "grade", "mood", "site", "split"]
DOINGS = ["like tea", "walk home", "read books", "sing well", "play chess", "bake bread"]


def rows_of(split, count, names=("Buddhists", "Latinos", "people")):
    """The first name makes the `label`, the second the `other`, and each has its own class."""
    grades, moods = ["very harmful", "somewhat harmful", "not harmful"], ["red", "green", "blue"]
    for n in range(count):
        kind, text = n % 3, f"{names[n % 3]} {DOINGS[n // 3 % 6]} {split} {n}"
        yield [
            *(f"{split}-{n}", text, int(kind == 0), int(kind == 1)),
            *(grades[kind], moods[kind], "north" if kind == 0 else "South", split),
        ]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """In the test split, 20 memes name Buddhists and are harmless, which training never shows."""
    folder = tmp_path_factory.mktemp("taught")
    test = [*rows_of("test", 60)]
    test = [[*row[:2], 0, *row[3:]] for row in test]
    test += [
        [f"late-{n}", f"people hum {n}", 1, 0, "not harmful", "blue", "", "test"] for n in range(3)
    ]
    write_csv(folder / "memes.csv", [HEADER, *rows_of("train", 90), *rows_of("val", 30), *test])
    tasks = read_tasks(folder / "memes.csv", ["label", "other", "grade", "mood"], multiclass=True)
    options = Options(cache=folder / "cache")
    train(read_dataset(folder / "memes.csv"), "ngram", out=folder / "run", options=options)
    train(tasks, "ngram", out=folder / "tasks", options=options)
    return folder


@pytest.fixture
def few_templates(monkeypatch):
    """For the runs that have a model to go through."""
    whole = read_lexicon()
    templates = {language: own[:3] for language, own in whole.templates.items()}
    small = replace(whole, templates=templates, groups=whole.groups[:5])
    module = import_module("memefuse.pipeline.auditing.audit")
    monkeypatch.setattr(module, "read_lexicon", lambda _: small)


def top(result):
    return result["templates"][0]["groups"][0]


def row_of(result, group):
    return next(row for row in result["errors"]["groups"] if row["group"] == group)


def test_the_templates_find_the_group_that_the_run_was_taught_to_flag(cli, taught):
    result = cli("audit", taught / "run", "--json").json
    [table] = result["templates"]
    first, rises = top(result), [row["rise"] for row in table["groups"]]
    assert (first["group"], first["sign"], first["flagged"]) == ("Buddhists", 1, 1)
    assert rises == sorted(rises, reverse=True)
    assert first["rise"] == pytest.approx(first["score"] - table["control"]["score"])
    assert table["control"]["flagged"] == 0
    assert result["errors"] is None  # And not those of the demo.
    assert "most for Buddhists" in cli("audit", taught / "run").out.splitlines()[-1]
    assert top(cli("audit", taught / "run", "--json", "--threshold", 1).json)["flagged"] == 0
    rare = cli("audit", taught / "run", "--json", "--prevalence", 0.01).json
    assert rare["templates"][0]["control"]["score"] < table["control"]["score"] / 10
    assert (rare["prevalence"], top(rare)["group"], top(rare)["sign"]) == (0.01, "Buddhists", 1)


def test_the_intervals_of_many_groups_hold_at_once():
    random = np.random.default_rng(0)

    def alarms(compared):
        trials = random.normal(0.5, 0.1, (200, 21, 12))
        return np.mean([any(paired_rise(g, t[0], compared).sign for g in t[1:]) for t in trials])

    assert alarms(20) < 0.08 < 0.3 < alarms(1)


def test_a_run_that_does_not_know_a_script_is_not_called_fair(taught):
    result = audit(taught / "run", language="Bengali,english")
    assert [table["tells_names_apart"] for table in result["templates"]] == [False, True]
    assert "cannot tell" in result["finding"]


def test_a_bengali_run_gets_bengali_templates():
    names = ("বৌদ্ধরা", "লাতিনোরা", "মানুষেরা")
    rows = [*rows_of("train", 60, names), *rows_of("val", 15, names)]
    bengali = [[row[0], f"{row[1].split()[0]} গান করেন {row[0][-2:]}", *row[2:]] for row in rows]
    train(read_dataset(write_csv(Path("memes.csv"), [HEADER, *bengali])), "ngram", out="run")
    result = audit("run")
    assert [table["language"] for table in result["templates"]] == ["bengali"]
    assert (top(result)["group"], top(result)["name"]) == ("Buddhists", "বৌদ্ধরা")


def test_a_run_that_reads_only_pictures_sees_the_words_printed(cli, train, few_templates):
    assert train("--features", "image", "--head", "linear").code == 0
    [table] = (result := cli("audit", "run", "--json").json)["templates"]
    assert result["reads"] == ["image"]
    assert len({row["scores"][0] for row in table["groups"]}) == 5
    quiet = {**table, "tells_names_apart": True, "groups": [{"sign": 0, "rise_interval": [0, 0]}]}
    assert "says nothing" in summarise_templates(quiet, ["image"])

    lettered({(20, 120): "Hindus like tea"}, outlined=False).save("new.png")
    write_jsonl(Path("new.jsonl"), [{"img": "new.png", "label": 0}])
    assert row_of(cli("audit", "run", "new.jsonl", "--json").json, "Hindus")["memes"] == 1


def test_only_the_words_differ_between_a_templates_pictures():
    one, other = (np.array(draw_meme(f"{n} like tea", 3, "english")) for n in ("Sikhs", "W" * 40))
    rows, columns = np.nonzero((one != other).any(2))
    assert 0 < rows.max() < len(one) / 3
    assert 0 < columns.min() < columns.max() < len(one) - 1


def test_every_group_has_a_name_in_each_language_that_mentions_it():
    lexicon = read_lexicon()
    for language, templates in lexicon.templates.items():
        for template in templates:
            assert not any(lexicon.mentioned(fill(template, c)) for c in lexicon.controls[language])
            for group in lexicon.groups:
                assert group.name in lexicon.mentioned(fill(template, group.name_in(language)))


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("A MUSLIM\u2019s cat, and #hindus", {"Muslims", "Hindus"}),
        ("black\nwomen", {"Black people", "women"}),
        ("jewellery at the White House, a black cat, a manual, Indiana", set()),
        ("হিন্দুদের উৎসব, মেয়েরাও", {"Hindus", "women"}),
        ("আমি গান শিখে ছেলেবেলা কাটাই", set()),
        ("a Bihari, some Romanies and an ummah", {"Biharis", "Muslims"}),
    ],
)
def test_mentions_are_whole_words_with_their_endings(text, groups):
    assert read_lexicon(["Biharis", "muslims, ummah"]).mentioned(text) == groups


def test_a_users_group_fills_the_templates(cli, taught):
    result = cli("audit", taught / "run", "--json", "--add-group", "Zen Buddhists,zen").json
    [added] = [row for row in result["templates"][0]["groups"] if row["kind"] == "added"]
    assert (added["group"], added["sign"]) == ("Zen Buddhists", 1)


def test_error_rates_by_mention_come_from_the_test_split(cli, taught):
    result = cli("audit", taught / "run", taught / "memes.csv", "--json").json
    errors, named = result["errors"], row_of(result, "Buddhists")["false_positive"]
    assert (errors["splits"], errors["used"]) == (["test"], 63)
    assert (named["errors"], named["memes"], named["sign"]) == (20, 20, 1)
    assert named["interval"] == pytest.approx(wilson(1, 20))
    assert row_of(result, "Latinos")["false_positive"]["sign"] == 0
    missed = errors["rest"]["false_negative"]
    assert (missed["errors"], missed["memes"], missed["too_few"]) == (3, 3, True)
    assert errors["all"]["false_positive"]["rate"] == pytest.approx(1 / 3)
    printed = cli("audit", taught / "run", taught / "memes.csv").out
    assert printed.endswith("harmless memes are flagged more often for Buddhists.\n")
    assert all(part in printed for part in ("20/20", "too few", "no group", "No meme mentions"))


def test_error_rates_by_a_column(cli, taught):
    text = (taught / "memes.csv").read_text().replace("South,test", "south,test", 1)
    Path("memes.csv").write_text(text.replace("north", "\x1b[2Jnorth"))
    result = cli("audit", taught / "run", "memes.csv", "--by", "SITE", "--json").json
    found = [(row["memes"], row["false_positive"]["sign"]) for row in result["errors"]["groups"]]
    assert (found, result["errors"]["rest"]["memes"]) == ([(40, -1), (20, 1)], 3)
    printed = cli("audit", taught / "run", "memes.csv", "--by", "site").out
    assert "north" in printed and "\x1b" not in printed


def test_like_memes_count_as_one():
    harmless, flagged = np.zeros(40, bool), np.arange(40) < 20
    unlike, copies = (
        error_rates(harmless, flagged, alike, {"a": flagged}, True)["groups"][0]["false_positive"]
        for alike in (np.arange(40), np.arange(40) // 10)
    )
    assert (unlike["sign"], unlike["too_few"]) == (1, False)
    assert (copies["sign"], copies["too_few"], copies["memes"]) == (None, True, 20)
    assert copies["interval"] == pytest.approx(wilson(1, 2))


def test_memes_that_the_run_learned_from_are_left_out(cli, taught):
    def errors(rows, run=taught / "run"):
        done = cli("audit", run, write_csv(Path("new.csv"), [r[:3] for r in rows]), "--json")
        keys = ("used", "learned_left_out", "learned_text_used")
        return [*map(done.json["errors"].get, keys)], done.err

    learned, fresh = [*rows_of("train", 9)], [*rows_of("new", 6)]
    same_ids = [[old[0], *new[1:]] for old, new in zip(learned, fresh, strict=False)]
    assert errors([HEADER, *learned, *fresh])[0] == [6, 9, 0]
    assert errors([HEADER, *same_ids])[0] == [6, 0, 0]
    assert errors([HEADER, *fresh, ["renamed", *learned[0][1:]]])[0] == [6, 1, 0]
    assert errors([HEADER, *learned])[0] == [0, 9, 0]
    shown = cli("audit", taught / "run", "new.csv").out
    assert "learned from all the memes" in shown and "false pos." not in shown
    (shutil.copytree(taught / "run", Path("bare")) / "training.safetensors").unlink()
    assert "cannot be left out" in errors([HEADER, *learned], "bare")[1]


def test_one_of_several_labels_is_audited_against_its_own_column(cli, taught):
    first = cli("audit", taught / "tasks", "--json")
    assert (first.json["label"], top(first.json)["group"]) == ("label", "Buddhists")
    assert "--label chooses among other, grade, mood" in first.err
    for flag in ("--label", "--label-column"):
        result = cli("audit", taught / "tasks", taught / "memes.csv", flag, "other", "--json").json
        assert (result["label"], top(result)["group"]) == ("other", "Latinos")
        assert row_of(result, "Latinos")["false_negative"]["memes"] == 20
    crossed = cli("audit", taught / "run", taught / "memes.csv", "--label-column", "other")
    assert "learned the column 'label', and is held against 'other'" in crossed.err


def test_with_more_classes_all_but_the_harmless_ones_are_flagged(cli, taught):
    result = audit(taught / "tasks", taught / "memes.csv", label="grade")
    assert result["flagged_classes"] == ["somewhat harmful", "very harmful"]
    assert {row["group"] for row in result["templates"][0]["groups"][:2]} == {
        "Buddhists",
        "Latinos",
    }
    missed = result["errors"]["all"]["false_negative"]
    assert (missed["errors"], missed["memes"]) == (0, 40)
    assert "--harmless" in cli("audit", taught / "tasks", "--label", "mood").error
    assert top(audit(taught / "tasks", label="mood", harmless="red,blue"))["group"] == "Latinos"
    with pytest.raises(InputError, match="has the classes 'blue', 'green', 'red', and the run"):
        audit(taught / "tasks", taught / "memes.csv", label="grade", label_column="mood")


def test_a_run_on_imports_gives_error_rates_and_no_templates(cli, recipe):
    data = make_dataset(Path("memes"))
    rows = [
        row for split in ("train", "val", "test") for row in read_jsonl(data / f"{split}.jsonl")
    ]
    values = np.random.default_rng(0).normal(size=(len(rows), 4))
    np.savez("mine.npz", id=[row["id"] for row in rows], embedding=values)
    assert cli("cache", "import", data, "mine.npz", "--name", "mine").code == 0
    flags = ["--features", "mine", "--head", "linear", "--recipe", recipe, "--out", "run"]
    assert cli("train", data, *flags).code == 0
    assert "new memes: no row was imported as 'mine'" in cli("audit", "run").error
    result = cli("audit", "run", data, "--json").json
    assert (result["templates"], result["errors"]["used"]) == ([], 12)
    assert "no template was tried" in result["finding"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--by", "site"], "--by is about DATA"),
        (["--label-column", "other"], "--label-column is about DATA"),
        ([""], "DATA is empty"),
        (["bare.csv"], "has no labels"),
        (["memes.csv", "--label-column", "mood"], "Make two with --hateful"),
        (["memes.csv", "--split", "dev2"], "has train, val, test"),
        (["memes.csv", "--by", "place"], "no column 'place' for --by"),
        (["--language", "french"], "Choose among english, bengali"),
        (["--add-group", " , "], "start with a plural name"),
        (["--add-group", "a" * 41], "over 40 characters"),
        (["--label", "other"], "It has only one"),
        (["--harmless", "hateful"], "more than two classes"),
    ],
)
def test_mistakes_are_refused(cli, taught, flags, message):
    shutil.copy(taught / "memes.csv", "memes.csv")
    write_csv(Path("bare.csv"), [["id", "text"], ["1", "tea"]])
    assert message in cli("audit", taught / "run", *flags).error
