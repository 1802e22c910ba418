"""Several datasets in one command: their mean, the transfer matrix, and one model for all."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from memefuse.classifiers import HEADS
from memefuse.classifiers.metrics import GroundTruth, Predictions
from memefuse.classifiers.statistics import Scored, compare, compare_means
from memefuse.pipeline import import_features, read_dataset

from helpers import (
    make_dataset,
    read_csv,
    read_jsonl,
    save_picture,
    scores,
    spelled_for,
    write_csv,
    write_jsonl,
)

pytestmark = pytest.mark.usefixtures("blank_plots", "filled_cache")

WORDS = {"first": ("apple", "pear"), "second": ("apple", "pear"), "opposite": ("pear", "apple")}
NGRAM = ("--head", "ngram", "--set", "c=10.0")


def texts(name, count=60, words=None, split=None):
    """Rows in which one word gives the label, and whose texts no other dataset has."""
    words, random = words or WORDS[name], np.random.default_rng([*name.encode()])
    return [
        [f"{n}", f"{words[n % 2]} {random.integers(10**9)}", n % 2, *([split] if split else [])]
        for n in range(count)
    ]


def save(name, rows, header=("id", "text", "label")):
    return write_csv(Path(f"{name}.csv"), [header, *rows])


@pytest.fixture
def run(cli, recipe):
    def run(command, *arguments):
        return cli(command, *arguments, "--recipe", recipe, "--out", "out", "--json")

    return run


@pytest.fixture
def three():
    return [save(name, texts(name, 80)) for name in WORDS]


@pytest.fixture
def fitted(monkeypatch):
    """The training and the validation texts of each fit of the ngram head."""
    fit, seen = HEADS["ngram"].fit, []

    def spy(head, inputs, y, validation=None, groups=None):
        seen.append([own["raw-text"].values for own in (inputs, validation.inputs)])
        return fit(head, inputs, y, validation, groups)

    monkeypatch.setattr(HEADS["ngram"], "fit", spy)
    return seen


def cells(variant="raw-text, ngram"):
    rows = read_csv(Path("out/transfer.csv"))
    return {(r["trained_on"], r["tested_on"]): r for r in rows if r["variant"] == variant}


def test_each_dataset_has_the_figures_of_its_own_ablation_and_counts_equally(run, cli, recipe):
    noisy = [[i, t, y if n % 5 else 1 - y] for n, (i, t, y) in enumerate(texts("second", 120))]
    paths = save("first", texts("first")), save("second", noisy)
    flags = [*NGRAM, "--folds", 3, "--seeds", 2]
    rows = {
        (r["variant"], r["dataset"]): r
        for r in run("ablate", *paths, *spelled_for("ablate", flags)).json["results"]
    }
    alone = cli(
        "ablate", paths[1], *spelled_for("ablate", flags), "--recipe", recipe, "--json"
    ).json["results"]
    for row in alone:
        assert rows[row["variant"], "second"] | {"seconds": 0} == row | {"seconds": 0}
    first, second, mean = (rows["raw-text, ngram", name] for name in ("first", "second", "mean"))
    assert first["mean"] == 1 > second["mean"]
    assert mean["mean"] == pytest.approx((1 + second["mean"]) / 2)
    assert second["low"] < mean["low"] < mean["mean"] < mean["high"]
    assert [r["dataset"] for r in read_csv(Path("out/results.csv"))] == [d for _, d in rows]
    assert "variant & first & second & " in Path("out/results.tex").read_text()
    links = re.findall(r'<li><a href="([^#].*?)"', Path("out/report.html").read_text())
    assert len(links) == 2 and all(Path("out", link).exists() for link in links)
    assert run("ablate", *paths, *spelled_for("ablate", flags)).json["trained"] == []


def test_each_datasets_page_shows_the_errors_of_the_variant_that_is_best_over_all(run):
    paths = [save(name, texts(name, words=("plum", "plum"))) for name in WORDS]
    random = np.random.default_rng(0)
    for path, signals in zip(paths, [(1.5, 0), (1.5, 0), (1, 6)], strict=True):
        for name, signal in zip(("steady", "local"), signals, strict=True):
            np.save("own.npy", random.normal(size=(60, 2)) + signal * (np.arange(60)[:, None] % 2))
            import_features(read_dataset(path), "own.npy", name=name)
    flags = ["--features=local", "--features=steady", "--heads=linear", "--folds=3"]
    assert run("ablate", *paths, *flags).json["best"]["variant"] == "steady, linear"
    folder = Path("out/by-dataset/opposite")
    record, page = json.loads((folder / "ablation.json").read_text()), folder / "report.html"
    assert (record["best"]["variant"], record["overall"]) == ("local, linear", "steady, linear")
    assert record["summary"].startswith("“local, linear” ranks first on this dataset alone")
    page = page.read_text()
    assert "The worst errors of “steady, linear”" in page and "Show the text" in page
    assert re.findall('class="recommended"><td.*?>(.*?)<', page) == ["steady, linear"]
    assert (folder / re.search('id="back"><a href="(.*?)"', page)[1]).samefile("out/report.html")


def test_with_no_variant_in_common_each_dataset_still_has_its_report(run, data):
    for path in data.glob("*.jsonl"):
        write_jsonl(path, [row | {"text": None} for row in read_jsonl(path)])
    flags = ["--features=image", "--features=text", "--heads=linear", "--ocr=none"]
    assert "own reports" in run("ablate", data, save("first", texts("first")), *flags).error
    pages = [path.read_text() for path in Path("out/by-dataset").glob("*/report.html")]
    assert len(pages) == 2 and all("Not run" in p and 'id="back"' not in p for p in pages)


def test_a_gain_on_one_dataset_alone_is_named(run):
    chance = [[i, t, n // 2 % 2] for n, (i, t, _) in enumerate(texts("second"))]
    paths = save("first", texts("first")), save("second", chance)
    done = run(
        "ablate",
        *paths,
        *spelled_for("ablate", NGRAM),
        "--folds",
        3,
        "--baseline",
        "majority class",
    ).json
    told = "“raw-text, ngram” beats the baseline only on first"
    assert any(note.startswith(told) for note in done["notes"])
    assert told in Path("out/report.html").read_text()
    assert r"1.000 $\uparrow$" in (latex := Path("out/results.tex").read_text())
    assert "only on first" in latex


def test_the_interval_of_a_mean_covers_it_and_is_paired():
    random, covered = np.random.default_rng(0), []

    def dataset(count, gap):
        y = np.arange(count) % 2
        score = random.normal(size=count) + gap * y
        proba = np.stack([-score, score], 1)[None]
        return Scored(GroundTruth.of(y), {n: Predictions(proba, y[None]) for n in ("a", "twin")})

    for _ in range(60):  # The true AUROCs are 0.5 and 0.760.
        parts = [dataset(60, 0), dataset(200, 1)]
        means, gaps = compare_means("auroc", parts, "a", resamples=200)
        covered.append(means["a"].low < 0.63 < means["a"].high)
    assert np.mean(covered) > 0.88
    assert (gaps["twin"].low, gaps["twin"].high) == (0, 0)
    small = compare("auroc", *parts[0][:2], "a")[0]["a"]
    assert means["a"].high - means["a"].low < 0.7 * (small.high - small.low)


@pytest.mark.parametrize("folds", [(), ("--folds", 3)])
def test_transfer_tests_each_datasets_model_on_the_others(run, three, folds, fitted):
    done = run("ablate", *three, *spelled_for("ablate", NGRAM), "--transfer", *folds).json
    found = cells()
    assert list(next(iter(found.values())))[:6] == [
        *("variant", "trained_on", "tested_on", "mean", "low", "high")
    ]
    assert {pair: float(cell["mean"]) for pair, cell in found.items()} == {
        (a, b): float(WORDS[a] == WORDS[b]) for a in WORDS for b in WORDS
    }
    assert len({cell["scored"] for (_, b), cell in found.items() if b == "second"}) == 1
    assert len(fitted) == 3 * (folds[1] if folds else 1) + 3
    assert len(done["transfer"]) == 9 * 2  # The text alone is the other variant.
    page = Path("out/report.html").read_text()
    assert re.search("Training on (first|second) carries over best", page)
    assert page.count('<figure class="matrix">') == 2 and "<script" not in page
    run("ablate", *three, *spelled_for("ablate", NGRAM), *folds)
    assert not Path("out/transfer.csv").exists()


def test_a_meme_of_two_datasets_does_not_test_a_model_that_learned_it(run):
    first = texts("first")
    # Only the copies would be answered rightly, and they differ in case.
    second = [[f"c{i}", text.upper(), y] for i, text, y in first[:20]] + texts("opposite", 40)
    paths = save("first", first), save("second", second), save("part", first[:30])
    assert (
        run("ablate", *paths, *spelled_for("ablate", NGRAM), "--transfer", "--folds", 3).code == 0
    )
    found = cells()
    assert [found["first", "second"][n] for n in ("mean", "scored", "shared")] == [
        "0.0",
        "40",
        "20",
    ]
    assert [found["first", "part"][n] for n in ("mean", "scored", "shared")] == ["", "0", "30"]
    assert "first to part: 30 of 30" in Path("out/report.html").read_text()


def test_nor_does_one_that_is_too_common_to_group(run):
    common = [[f"same{n}", "apple again", 0] for n in range(30)]
    paths = [save(name, texts(name) + common) for name in ("first", "second")]
    assert (
        run("ablate", *paths, *spelled_for("ablate", NGRAM), "--transfer", "--folds", 3).code == 0
    )
    assert [cells()["first", "second"][n] for n in ("scored", "shared")] == ["60", "30"]


def test_datasets_that_share_memes_get_a_warning(run):
    first = texts("first")
    paths = save("first", first), save("second", texts("second")), save("part", first[:30])
    result = run("ablate", *paths, *spelled_for("ablate", NGRAM), "--folds", 3)
    _, warning = [line for line in result.json["warnings"] if "too narrow" in line]
    assert warning.startswith("Scored memes of part that have a duplicate in first: 30 of 30.")
    assert warning in result.err and warning in Path("out/report.html").read_text()


def test_a_variant_that_one_dataset_cannot_run_has_no_mean(run, data):
    done = run(
        "ablate", data, save("first", texts("first")), *spelled_for("ablate", NGRAM), "--transfer"
    ).json
    rows = {(row["variant"], row["dataset"]): row for row in done["results"]}
    assert rows["image alone", "memes"]["status"] == "ok"
    assert rows["image alone", "mean"]["status"].startswith("on first: ")
    assert {cell["variant"] for cell in done["transfer"]} == {"raw-text, ngram", "text alone"}


def test_one_model_learns_evenly_and_is_scored_on_each_dataset(run, cli, fitted):
    sets = {"first": texts("first", 200), "small": texts("small", 40, ("plum", "fig"))}
    paths = [save(name, rows) for name, rows in sets.items()]
    metrics = run("train", *paths, *NGRAM, "--folds", 3).json
    for taught, held in fitted:
        for part in (taught, held):
            assert 2 * sum(text.startswith(("plum", "fig")) for text in part) == len(part)
    said = scores(Path("out/predictions-test.csv"))
    for name, rows in sets.items():
        own = metrics["datasets"][name]
        pairs = [(y, said[f"{name}/{i}"]) for i, _, y in rows if f"{name}/{i}" in said]
        assert own["test"]["auroc"] == roc_auc_score(*zip(*pairs, strict=True)) == 1
        assert (own["test"]["used"], own["cv"]["used"]) == (len(pairs), len(rows))
    assert scores(cli("predict", "out", paths[1]).out).keys() == {row[0] for row in sets["small"]}
    assert cli("runs", "out", "--json").json[0]["dataset"] == "first+small"


def test_one_model_never_learns_a_meme_that_another_dataset_holds_out(run, fitted):
    header = "id", "text", "label", "split"
    rows = texts("first", 80)
    first = [[*row, "train" if n < 60 else ("val", "test")[n // 70]] for n, row in enumerate(rows)]
    copies = [[f"c{i}", text, y, "train"] for i, text, y in rows[50:]]
    second = [*texts("second", 40, split="train"), *copies]
    done = run("train", save("first", first, header), save("second", second, header), *NGRAM)
    text_of = {f"first/{r[0]}": r[1] for r in first} | {f"second/{r[0]}": r[1] for r in second}
    tested = {text_of[name] for name in scores(Path("out/predictions-test.csv"))}
    [(taught, held)] = fitted
    assert not {*taught} & {*held} and not {*taught, *held} & tested
    assert any("another dataset holds out" in warning for warning in done.json["warnings"])

    fitted.clear()
    run("train", "first.csv", "second.csv", *NGRAM, "--folds", 3)
    known = {row[1] for row in [*first[:70], *second]}
    left_out = [known - {*taught, *held} for taught, held in fitted[:3]]
    assert sum(map(len, left_out)) == len(known) == len(set().union(*left_out))


def test_each_dataset_keeps_its_imported_vectors(run):
    paths = [save(name, texts(name)) for name in ("first", "second")]
    for path in paths:
        np.save("own.npy", np.eye(2, dtype=np.float32)[np.arange(60) % 2])
        import_features(read_dataset(path), "own.npy", name="own")
    metrics = run("train", *paths, "--head", "linear", "--features", "own").json
    assert [own["test"]["auroc"] for own in metrics["datasets"].values()] == [1, 1]


def test_datasets_of_one_name_are_told_apart_and_take_the_same_flags(run):
    a = write_csv(Path("a/memes.csv"), [("id", "text", "rude"), *texts("first")])
    b = write_csv(Path("b/memes.csv"), [("id", "text", "rude"), *texts("second")])
    done = run("train", a, b, *NGRAM, "--label-column", "rude")
    assert list(done.json["datasets"]) == ["a-memes", "b-memes"]
    write_csv(b, [("id", "text", "label"), *texts("second")])
    error = run("train", a, b, *NGRAM, "--label-column", "rude").error
    assert "no labels in a column 'rude'" in error and "give each a .toml file" in error


@pytest.mark.parametrize("command", ["train", "ablate"])
def test_classes_that_differ_are_refused_with_a_way_that_works(run, three, command):
    kinds = [
        [i, text, ("cat", "dog", "fox")[n % 3]] for n, (i, text, _) in enumerate(texts("first"))
    ]
    error = run(command, three[1], save("kinds", kinds), *spelled_for(command, NGRAM)).error
    keys = re.search(r'(path = ".*") and (hateful = \[.*\])', error)
    Path("mapped.toml").write_text("\n".join(keys.groups()))
    assert run(command, three[1], "mapped.toml", *spelled_for(command, NGRAM)).code == 0


@pytest.mark.empty_cache
def test_mistakes_are_refused_before_any_work(run, three, cache):
    assert "two datasets or more" in run("ablate", three[0], "--transfer").error
    assert "--transfer" in run("ablate", *three, "--test-on", three[0]).error
    assert "given twice" in run("train", three[0], three[0]).error
    assert ".toml" in run("train", *three, "--images", ".").error
    assert "no split 'dev'" in run("ablate", *three, "--val", "dev").error
    assert not Path("out").exists() and not list(cache.glob("text-*"))


def test_a_dataset_of_pictures_and_one_of_texts_share_what_both_have(run, data):
    done = run("train", data, save("first", texts("first")), "--head", "linear")
    assert done.json["features"] == ["text.embedding"]
    assert "image.embedding" in done.err
    assert json.loads(Path("out/run.json").read_text())["stages"].keys() == {"text"}


def test_a_picture_of_two_datasets_is_shared_whatever_its_text(run, data):
    other = make_dataset(Path("other"), labels=(1, 0))
    for number in range(13, 73):
        save_picture(other / f"img/{number}.png", 1000 + number)
    for path in other.glob("*.jsonl"):
        path.write_text(path.read_text().replace("meme", "other"))
    run("ablate", data, other, *spelled_for("ablate", NGRAM), "--transfer", "--folds", 2)
    assert int(cells()["memes", "other"]["shared"]) >= 12
