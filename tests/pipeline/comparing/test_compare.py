"""`compare`, mostly on character n-grams, which need no model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageOps
from reposts import meme
from safetensors.numpy import load_file, save_file
from sklearn.metrics import accuracy_score, roc_auc_score

from memefuse.cache.keys import digest_file
from memefuse.pipeline import Options, compare, read_dataset, share, train

from helpers import ROOT, edit_row, read_csv, read_jsonl, save_picture, write_csv, write_jsonl

HEADER = ["id", "text", "label", "split"]
TRANSCRIPT = ["--text-is", "transcript"]


def rows_of(name, split, count, cues=("calm", "storm")):
    """Texts of random words. One of the `cues` gives the label, five times in six."""
    random = np.random.default_rng([*name.encode()])
    for n in range(count):
        words = ["".join(random.choice([*"bdfghjkpquvwxz"], 4)) for _ in range(3)]
        yield [f"{name}-{n}", " ".join([cues[(n + (n % 12 > 9)) % 2], *words]), n % 2, split]


def table(path, *parts):
    return write_csv(Path(path), [HEADER, *(row for part in parts for row in part)])


def renamed(rows, split="test"):
    return [[f"x{name[::-1]}", text, label, split] for name, text, label, _ in rows]


TRAIN, VAL = [*rows_of("a", "train", 60)], [*rows_of("b", "val", 16)]
TEST, FRESH = [*rows_of("c", "test", 24)], [*rows_of("d", "test", 60)]
# The newer run learns the cues the wrong way round.
NEWER = [*rows_of("e", "train", 60, ("storm", "calm")), *rows_of("f", "val", 16, ("storm", "calm"))]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    table(folder / "old.csv", TRAIN, VAL, TEST)
    table(folder / "new.csv", NEWER, renamed(TRAIN[:10]), renamed(VAL[:4]), FRESH)
    for name in ("old", "new"):
        dataset, options = read_dataset(folder / f"{name}.csv"), Options(cache=folder / "cache")
        train(dataset, "ngram", out=folder / name, options=options)
    return folder


@pytest.fixture
def runs(trained):
    """The runs `old` and `new`, and their datasets, moved to the working folder."""
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    return "old", "new"


def as_earlier(*runs):
    """Take out what earlier releases did not keep of validation memes."""
    for run in runs:
        arrays = load_file(file := Path(run, "training.safetensors"))
        save_file({name: own for name, own in arrays.items() if name != "validation"}, file)
        record = json.loads(Path(run, "run.json").read_text())
        record["digests"][file.name] = digest_file(file)
        Path(run, "run.json").write_text(json.dumps(record))


def counts(result):
    return result["scored"], result["left_out"]["learned"] + result["left_out"]["trained_on"]


def test_a_newer_runs_test_memes_that_the_older_one_learned_from_are_left_out(cli, runs):
    result = cli("compare", *runs, "new.csv", "--json").json
    assert (counts(result), result["learned"]) == ((60, 90), {"old": 14, "new": 76})
    assert counts(compare(runs, "new.csv", split="test")) == (60, 14)
    printed = " ".join(cli("compare", *runs, "new.csv").out.split())
    assert "“new” is worse than “old”" in printed and "Left out, of 150 memes: 90 that" in printed


@pytest.mark.parametrize("metric", ["auroc", "accuracy"])
def test_the_figures_and_the_flips_are_those_of_predict(cli, runs, metric):
    data, y = table("fresh.csv", FRESH), np.array([row[2] for row in FRESH])
    result, said = cli("compare", *runs, data, "--metric", metric, "--json").json, []
    for run, row in zip(runs, result["results"], strict=True):
        assert cli("predict", run, data, "--out", f"{run}-scores.csv").code == 0
        rows = read_csv(Path(f"{run}-scores.csv"))
        proba, labels = (np.array([float(r[key]) for r in rows]) for key in ("proba", "label"))
        expected = roc_auc_score(y, proba) if metric == "auroc" else accuracy_score(y, labels)
        assert row["score"] == pytest.approx(expected)
        said.append(labels)
    (old, new), flipped = result["results"], said[0] != said[1]
    assert new["difference"] == pytest.approx(new["score"] - old["score"])
    assert new["difference_interval"][0] < new["difference"] < new["difference_interval"][1] < 0
    assert [new["fixed"], new["broken"]] == [sum(flipped & (each == y)) for each in said[::-1]]
    flips = read_csv(Path(result["folder"], "flips.csv"))
    assert [row["id"] for row in flips] == [FRESH[n][0] for n in np.flatnonzero(flipped)]
    assert [float(row["proba_new"]) for row in flips] == pytest.approx(proba[flipped])


def test_learned_memes_are_known_by_their_content_and_not_by_their_ids(runs):
    namesakes = [[old[0], *new[1:]] for old, new in zip(TRAIN[:20] + VAL, FRESH, strict=False)]
    assert counts(compare(runs, table("namesakes.csv", namesakes))) == (36, 0)
    shouted = [[f"loud-{name}", f"{text.upper()}!", *rest] for name, text, *rest in TRAIN + VAL]
    data = table("export.csv", renamed(TRAIN + VAL + TEST), shouted)
    assert counts(compare(runs, data)) == (24, 152)
    corrected = [[name, f"{text} too", *rest] for name, text, *rest in TRAIN + VAL + TEST]
    assert counts(compare(runs, table("corrected.csv", corrected))) == (24, 76)


def test_copies_of_validation_memes_that_data_lacks_are_found(cli, runs):
    longer = [[name, f"{text} too", *rest] for name, text, *rest in renamed(VAL)]
    result = compare(runs, data := table("edited.csv", longer, FRESH))
    assert (counts(result), result["warnings"]) == ((60, 16), [])
    as_earlier(*runs)
    assert "an earlier release trained it" in cli("compare", *runs, data).error
    assert counts(compare(runs, data, trained_on=["old.csv", "new.csv"])) == (60, 16)


def test_pooled_and_cross_validated_runs_with_splits_that_were_held_out(runs):
    whole = [[*row[:3], "train"] for row in FRESH]
    parts = [read_dataset(table("whole.csv", whole)), read_dataset("old.csv")]
    train(parts, "ngram", out="pooled")
    train(parts[0], "ngram", folds=2, out="folded")
    tested = len(read_csv(Path("folded/predictions-test.csv")))
    result = compare(["pooled", "folded"], "whole.csv")
    assert (result["scored"], {*result["learned"].values()}) == (tested, {60 - tested})
    assert counts(compare(["folded", "pooled"], "old.csv")) == (24, 76)


def test_a_shared_run_needs_its_dataset_or_the_users_word(cli, runs):
    share("old", "shared")
    assert "it is a shared run" in cli("compare", "shared", "new", "new.csv").error
    named = cli("compare", "shared", "new", "new.csv", "--trained-on", "old.csv", "--json")
    assert counts(named.json) == (60, 90)
    same = compare(["old", "shared"], table("fresh.csv", FRESH), assume_new=True)
    assert [same["results"][1][k] for k in ("difference", "verdict")] == [0, "within noise"]
    assert "cannot be known" in Path(same["report"]).read_text()


@pytest.mark.parametrize("names", ["format-1 mlp linear", "runs-2 ngram mlp"])
def test_runs_of_earlier_releases_are_compared_on_their_own_test_split(cli, names):
    release, *heads = names.split()
    stored = shutil.copytree(ROOT / "tests/stored" / release, Path("stored"))
    given = [*(stored / "runs" / head for head in heads), "--cache", stored / "cache"]
    result = cli("compare", *given, stored / "memes", "--json").json
    tested = len(read_jsonl(stored / "memes/test.jsonl"))
    assert result["memes"] - result["left_out"]["learned"] <= tested
    assert result["scored"] and "too few to compare" in result["summary"]
    assert {row[key] for row in result["results"] for key in ("score", "difference")} == {None}


def test_a_run_that_keeps_no_training_memes_is_refused_on_another_dataset(cli, runs):
    Path("old/training.safetensors").unlink()
    assert "it has no training.safetensors" in cli("compare", *runs, "new.csv").error


@pytest.fixture
def picture_runs(cli, recipe):
    rows = [
        {"img": f"{n}.png", "text": f"words {n}", "label": n % 2, "split": split}
        for n, split in enumerate(["train"] * 10 + ["val"] * 4)
    ]
    Path("old").mkdir()
    for n in range(len(rows)):
        meme(n).save(f"old/{n}.png")
    data = write_jsonl(Path("old/memes.jsonl"), rows)
    for name, features in {"one": "image", "two": "image,text"}.items():
        flags = ["--recipe", recipe, "--features", features, "--head", "linear", "--out", name]
        assert cli("train", data, *flags, *TRANSCRIPT).code == 0
    return "one", "two"


def test_edited_copies_of_pictures_are_left_out_or_the_runs_are_refused(cli, picture_runs, cache):
    pictures = {
        "words 0": ImageOps.mirror(meme(0)),
        "words 11": meme(11),  # It validated.
        "Words 11!": ImageOps.mirror(meme(11)),
        "words 1": meme(
            1, "QUITE ANOTHER THING"
        ),  # A near duplicate, by its template and its text.
        "mots traduits": meme(2),
        "new": meme(50),
        "newer": meme(51),
    }
    Path("new").mkdir()
    for n, picture in enumerate(pictures.values()):
        picture.save(f"new/x{n}.png")
    rows = [{"img": f"x{n}.png", "text": text, "label": n % 2} for n, text in enumerate(pictures)]
    data = write_jsonl(Path("new/memes.jsonl"), rows)
    command = ["compare", *picture_runs, data, *TRANSCRIPT, "--json"]
    assert cli(*command).json["learned"] == {"one": 5, "two": 5}
    shutil.rmtree(cache)  # As on another machine.
    assert "lacks some training pictures" in cli(*command).error
    assert counts(cli(*command, "--trained-on", "old").json) == (2, 5)


def test_a_meme_that_fails_for_one_run_is_left_out_of_all(cli, data, recipe, filled_cache):
    for name in ("text", "image"):
        flags = ["--recipe", recipe, "--features", name, "--head", "linear", "--out", name]
        assert cli("train", data, *flags).code == 0
    (data / "img/61.png").write_bytes(b"no picture")
    edit_row(data / "test.jsonl", 1, label=None)
    result = cli("compare", "text", "image", data, "--json").json
    assert result["left_out"] == {"learned": 60, "trained_on": 0, "unlabelled": 1, "failed": 1}
    assert [(each["id"], each["run"]) for each in result["failures"]] == [("test-0", "image")]
    assert (result["scored"], result["results"][1]["score"]) == (10, 1)


def test_the_page_keeps_texts_as_text_and_shows_no_picture_from_outside(runs):
    save_picture(Path("memes/inside.png"))
    outside = save_picture(Path("elsewhere/private/outside.png").absolute(), 1)
    rows = [{"id": name, "text": text, "label": label} for name, text, label, _ in FRESH]
    rows = [row | {"id": f"={row['id']}", "text": f"<i>{row['text']}"} for row in rows]
    data = write_jsonl(Path("memes/all.jsonl"), [row | {"img": "inside.png"} for row in rows])
    result = compare(runs, data, out="out")
    page, flips = Path(result["report"]).read_text(), read_csv(Path("out/flips.csv"))
    assert "&lt;i&gt;" in page and "<i>" not in page and flips[0]["id"].startswith("'=")
    assert 12 < page.count("data:image/jpeg") <= 24 < len(flips) == result["results"][1]["flips"]
    write_jsonl(data, [row | {"img": str(outside)} for row in rows])
    page = Path(compare(runs, data, out="out")["report"]).read_text()
    assert "data:image/jpeg" not in page and "outside the dataset" in page

    compare(runs, data, out="out", memes=False)
    written = {path.name: path.read_text() for path in Path("out").iterdir()}
    assert "=d-" not in written["report.html"]
    for private in ("storm", "calm", str(Path.cwd())):
        assert not any(private in text for text in written.values())


def test_no_file_of_the_users_is_replaced(cli, runs):
    first = compare(runs, "new.csv")["folder"]
    assert compare(runs, "new.csv")["folder"] == first != compare(runs[::-1], "new.csv")["folder"]
    with Path(first, "flips.csv").open("a") as file:
        file.write("my note\n")
    assert "was edited" in cli("compare", *runs, "new.csv").error
    assert Path(first, "flips.csv").read_text().endswith("my note\n")
    for name in ("report.html", "comparison.json"):
        Path(folder := f"mine-{name}").mkdir()
        Path(folder, name).write_text(json.dumps({"mine": 1}))
        assert "would be lost" in cli("compare", *runs, "new.csv", "--out", folder).error


def test_the_list_of_runs_points_to_compare(cli, runs):
    assert "memefuse compare" in cli("runs", ".").err
    assert "memefuse compare" not in cli("runs", "old").err


def test_runs_of_several_classes_and_of_one_name(cli, runs):
    def graded(rows):
        return [[n, text, ("red", "green", "blue")[len(n) % 2 + y], s] for n, text, y, s in rows]

    data = table("graded.csv", graded(TRAIN + VAL + FRESH))
    for folder in ("a", "b"):
        train(read_dataset(data, multiclass=True), "ngram", out=f"{folder}/run")
    result = cli("compare", "a/run", "b/run", data, "--metric", "accuracy", "--json").json
    assert [(row["run"], row["flips"]) for row in result["results"]] == [("a/run", 0), ("b/run", 0)]
    assert "Give runs of the same classes" in cli("compare", "old", "a/run", data).error
    assert "Make two with --hateful" in cli("compare", *runs, data, "--multiclass").error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("old new.csv", "two runs or more"),
        ("old ./old new.csv", "given twice"),
        ("old absent new.csv", "no run at"),
        ("old new bare.csv", "has no labels"),
        ("old new old.csv --split train,val", "no meme is left. Left out, of 76 memes: 76 that"),
        ("old new old.csv --split dev2", "has train, val, test"),
        ("old new old.csv --metric recall", "Choose from auroc"),
    ],
)
def test_mistakes_are_refused(cli, runs, arguments, message):
    write_csv(Path("bare.csv"), [["id", "text"], ["1", "tea"]])
    assert message in cli("compare", *arguments.split()).error
    assert not Path("runs").exists()
