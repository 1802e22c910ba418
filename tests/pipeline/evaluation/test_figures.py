"""No figure that a user is shown rests on duplicates unsaid, on a few memes or on learned ones."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from memefuse.classifiers.metrics import GroundTruth
from memefuse.classifiers.statistics import has_enough_groups
from memefuse.pipeline import list_runs, load_model

from helpers import extend, make_dataset, read_csv, scores, write_csv

pytestmark = pytest.mark.usefixtures("blank_plots")


def noise(seed, count):
    """Texts with coin-flip labels, which a model can only learn by heart."""
    random = np.random.default_rng(seed)
    words = ["".join(random.choice([*"abcdefghijklmnop"], 40)) for _ in range(count)]
    return [*zip(words, random.permutation(count) % 2, strict=True)]


def splits(name, **parts):
    rows = [(f"{s}{n}", *row, s) for s, own in parts.items() for n, row in enumerate(own)]
    return write_csv(Path(name), [("id", "text", "label", "split"), *rows])


LEARNED, VAL, FRESH = noise(0, 120), noise(1, 40), noise(2, 40)


def auroc_of_fresh(predictions):
    found = scores(Path(predictions))
    return roc_auc_score([y for _, y in FRESH], [found[f"test{n}"] for n in range(len(FRESH))])


def test_a_runs_figure_without_duplicates_stands_beside_the_published_one(cli):
    data = splits("memes.csv", train=LEARNED, val=VAL + LEARNED[:9], test=FRESH + LEARNED[:80])
    printed = cli("train", data, "--head", "ngram", "--out", "runs/a").out
    clean, [listed] = auroc_of_fresh("runs/a/predictions-test.csv"), list_runs()
    assert listed["score"] > 0.85 > 0.7 > listed["without_duplicates"] == pytest.approx(clean)
    assert re.search(rf"^test without duplicates +40 +80 +{clean:.3f}", printed, re.M)
    assert f"AUROC on test without duplicates: {clean:.3f}" in printed
    assert "From test without duplicates, for a queue of 40 memes" in printed
    _, front, card = Path("runs/a/README.md").read_text().split("---\n", 2)
    assert f"| test without duplicates | 40 | {clean:.3f} |" in card
    results = yaml.safe_load(front)["model-index"][0]["results"]
    assert [each["dataset"]["split"] for each in results[:2]] == ["test", "test without duplicates"]
    assert "not shown to be better than chance: in the test split without duplicates" in card
    assert re.search(r"^val without duplicates +40 +9 ", printed, re.M)


def test_validation_memes_that_duplicate_training_ones_choose_nothing(cli):
    def run(name, val):
        found = cli("train", splits(f"{name}.csv", train=LEARNED, val=val), *flags, name).json
        return found["threshold"], found["calibration"], load_model(name).validation

    flags = ["--head", "ngram", "--json", "--out"]
    assert run("leaky", VAL + LEARNED[:80]) == run("clean", VAL)
    data = splits("all.csv", train=LEARNED, val=LEARNED[:80])
    result = cli("train", data, *flags, "none")
    assert result.code == 0 and "some of those validate instead" in result.err
    assert load_model("none").validation["auroc"] < 0.85


def test_texts_that_differ_in_a_word_are_one_group_and_known_to_an_audit(cli):
    words = [word for word, _ in noise(4, 600)]
    texts = [(" ".join(words[10 * n : 10 * n + 10]), y) for n, (_, y) in enumerate(LEARNED[:60])]
    rows = [(f"{text} {end}", y) for text, y in texts for end in ("one", "two", "three")]
    flags = ["--head", "ngram", "--folds", 5, "--out", "run", "--json"]
    found = cli("train", splits("memes.csv", train=rows), *flags).json
    assert found["cv"]["groups"] == 60 and found["cv"]["auroc"] < 0.75
    again = splits("again.csv", test=[(f"{text} four", y) for text, y in texts])
    errors = cli("audit", "run", again, "--json").json["errors"]
    assert errors["learned_left_out"] == found["train"]["used"] / 3


def test_an_ablations_too(cli, recipe):
    data = splits("memes.csv", train=LEARNED, val=VAL, test=FRESH + LEARNED[:80])
    printed = cli("ablate", data, "--recipe", recipe, "--heads", "ngram", "--out", "runs/a").out
    [file] = Path("runs/a/predictions").glob("*ngram*")
    clean = f"{auroc_of_fresh(file):.3f}"
    assert f"({clean} without the duplicates of training memes)" in printed
    for text in (printed, *(Path(f"runs/a/results.{end}").read_text() for end in ("md", "tex"))):
        [row] = (line for line in text.splitlines() if re.search(r"ngram.* baseline\W*$", line))
        assert "without duplicates" in text and clean in row


def test_test_on_leaves_out_shared_memes(cli, recipe):
    data = splits("memes.csv", train=LEARNED, val=VAL)
    shouted = [(f"{text.upper()}!", y) for text, y in LEARNED[:70] + VAL[:10]]
    flags = ["--recipe", recipe, "--heads", "ngram", "--out", "out", "--json", "--test-on"]
    found = cli("ablate", data, *flags, splits("other.csv", test=FRESH + shouted)).json
    [file] = Path("out/predictions").glob("*ngram*")
    [row] = (row for row in found["results"] if row["verdict"] == "baseline")
    assert found["scored"] == len(scores(file)) == 40
    assert row["mean"] == pytest.approx(auroc_of_fresh(file))
    assert any("are not scored: 80 of 120" in note for note in found["notes"])
    assert not any("copies" in warning or "case" in warning for warning in found["warnings"])
    assert "80 of 80 memes" in cli("ablate", data, *flags, splits("all.csv", test=shouted)).error


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((5, 5), {"auroc", "recall", "accuracy"}),
        ((161, 1), set()),
        ((0, 5), {"accuracy"}),
        ((0, 4), set()),
        ((0, 0), set()),
        ((9, 2, 9), {"accuracy"}),
    ],
)
def test_a_figure_takes_five_groups_of_each_class_that_it_rests_on(sizes, expected):
    y = np.repeat(range(len(sizes)), sizes)
    truth = GroundTruth.of(np.tile(y, 3), np.tile(np.arange(len(y)), 3))  # Copies do not count.
    metrics = ("auroc", "recall", "accuracy")
    assert {m for m in metrics if has_enough_groups(m, truth, len(sizes))} == expected


def test_memes_in_a_fold_of_one_class_do_not_count_towards_an_auroc():
    y, folds = np.repeat([0, 1], [9, 5]), np.repeat([0, 1], [10, 4])
    assert not has_enough_groups("auroc", GroundTruth(y, np.arange(14), folds), 2)


def test_a_slice_that_rests_on_one_hateful_meme_has_no_figure(cli, recipe):
    test = sorted(noise(3, 60), key=lambda row: row[1])
    rows = [(*row, s, "") for s, own in (("train", LEARNED), ("val", VAL)) for row in own]
    rows += [(*row, "test", "lone" if 10 <= n <= 30 else "mixed") for n, row in enumerate(test)]
    data = write_csv(Path("memes.csv"), [("text", "label", "split", "source"), *rows])
    assert cli("ablate", data, "--recipe", recipe, "--heads", "ngram", "--out", "out").code == 0
    page = Path("out/report.html").read_text()
    lone, mixed = (re.search(rf"{n}</td><td>\d+</td>(.*)", page)[1] for n in ("lone", "mixed"))
    assert re.search(r"\d\.\d{3}", mixed) and not re.search(r"\d", lone)


def test_a_split_with_too_few_groups_shows_no_figure_anywhere(cli, recipe):
    data = splits("memes.csv", train=LEARNED, val=noise(1, 8), test=noise(2, 8))
    figure = re.compile(r"\b[01]\.\d{3}\b")
    printed = cli("train", data, "--head", "ngram", "--out", "runs/a").out
    assert "AUROC on test: too few memes to say" in printed
    printed += Path("runs/a/README.md").read_text() + load_model("runs/a").describe_threshold()
    assert len({*figure.findall(printed)}) == 1  # The threshold.
    printed = cli("ablate", data, "--recipe", recipe, "--heads", "ngram", "--out", "runs/b").out
    page = Path("runs/b/report.html").read_text()
    assert not figure.search(printed + Path("runs/b/results.md").read_text())
    assert "<svg" not in page and not figure.search(page.rpartition("Labels to check")[0])
    assert {row["too_few"] for row in read_csv(Path("runs/b/results.csv"))} == {"ranked_by,mean"}
    assert [entry["score"] for entry in list_runs()] == [None, None]


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.parametrize(
    ("flags", "head"),
    [
        (["--heads", "linear"], "linear"),
        (["--heads", "ridge,linear", "--baseline", "all features, linear"], "linear"),
        (["--heads", "ngram,ridge"], "ridge"),
    ],
)
def test_the_single_modalities_take_the_baselines_head(ablate, flags, head):
    found = ablate(*flags).json
    assert {row["head"] for row in found["results"] if "alone" in row["variant"]} == {head}
    assert f"The head for “image alone” and “text alone” is {head}." in found["notes"]


@pytest.mark.usefixtures("filled_cache")
def test_and_its_settings(ablate, recipe):
    mine = extend(recipe, 'variants.mine = { head = "ridge", settings.penalty = 7.0 }')
    heads = ablate("--recipe", mine).json["heads"]
    assert heads["image alone"] == heads["text alone"] == heads["mine"]


@pytest.mark.parametrize("head", ["auto", "few"])
def test_predict_gives_validation_memes_the_scores_that_chose_the_threshold(cli, recipe, head):
    data = make_dataset(Path("memes"))
    assert cli("train", data, "--recipe", recipe, "--head", head, "--out", "run").code == 0
    again = scores(cli("predict", "run", data, "--split", "val").out)
    assert again == pytest.approx(scores(Path("run/predictions-val.csv")), abs=1e-5)
