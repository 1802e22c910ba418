"""`train` and `ablate` give one figure, let nothing leak, and say when memes are too few."""

import json
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from memefuse.classifiers.statistics import METRICS

from helpers import (
    edit_row,
    extend,
    lettered,
    make_dataset,
    read_csv,
    read_jsonl,
    spelled_for,
    write_csv,
    write_jsonl,
)

pytestmark = pytest.mark.usefixtures("blank_plots", "filled_cache")

NGRAM = ("--head", "ngram")


def noisy(folder, sizes, labels=(0, 1)):
    """A quarter of the labels are drawn again, so that no figure is perfect."""
    dice = random.Random(0)
    for path in sorted(make_dataset(folder, sizes, labels).glob("*.jsonl")):
        rows = read_jsonl(path)
        for row in dice.sample(rows, len(rows) // 4):
            row["label"] = dice.choice(labels)
        write_jsonl(path, rows)
    return folder


def coin_flips(count):
    dice = random.Random(0)
    return [("".join(dice.choices("abcdefghik ", k=24)), dice.randrange(2)) for _ in range(count)]


def texts(rows, *columns):
    return write_csv(Path("texts.csv"), [("text", "label", *columns), *rows])


def row_of(record, name):
    return next(row for row in record["results"] if row["variant"] == name)


@pytest.mark.parametrize(
    ("head", "features", "sizes", "labels"),
    [
        ("mlp", "image,text", (("train", 70), ("val", 20), ("test", 40)), (0, 1)),
        ("linear", "bert", (("train", 130),), (0, 1)),
        ("lightgbm", "image.grid", (("train", 90), ("test", 60)), ("a", "b", "c")),
    ],
)
def test_a_variant_has_one_figure_in_both_commands(head, features, sizes, labels, cli, recipe):
    data = noisy(Path("noisy"), sizes, labels)
    flags = [data, "--recipe", recipe, "--head", head, "--features", features, "--json"]
    flags += ["--seeds", 3, "--seed", 7]
    metrics = cli("train", *flags, "--folds", 3).json
    for role, more in (("test", []), ("cv", ["--folds", 3])):
        record, own = cli("ablate", *spelled_for("ablate", flags), *more).json, metrics[role]
        row = row_of(record, f"{features.replace(',', ' + ')}, {head}")
        assert 0.2 < row["mean"] < 1
        assert [row[name] for name in METRICS] == pytest.approx([own[name] for name in METRICS])
        assert (row["mean"], row["sd"]) == pytest.approx((own["auroc"], own["sd"]["auroc"]))
        assert [row["low"], row["high"]] == pytest.approx(own["auroc_interval"] or [None] * 2)
        assert (record["scored"], record["grouped_by"]) == (own["used"], metrics["grouped_by"])
    assert "similar image" in metrics["cv"]["grouped_by"]
    assert metrics["cv"]["auroc"] == pytest.approx(np.mean(metrics["cv"]["auroc_folds"]))


def test_without_the_image_model_both_commands_warn_and_record_it(train, ablate, recipe):
    own = extend(recipe, 'stages.image.model = "./absent"')
    for result in (train("--recipe", own, *NGRAM), ablate("--recipe", own, "--heads", "ngram")):
        assert "similar image" not in result.json["grouped_by"]
        assert "not grouped by look-alike pictures" in result.json["warnings"][0]
        assert result.json["warnings"][0] in result.err


def test_one_common_text_does_not_switch_grouping_off(cli):
    data = texts(coin_flips(100) * 4 + [("no text", label) for _, label in coin_flips(130)])
    result, told = cli("train", data, *NGRAM, "--folds", 5, "--json"), "130 of 530 memes are not"
    assert result.json["cv"]["auroc"] < 0.65 and result.json["test"]["auroc"] < 0.75
    assert told in result.err and told in result.json["warnings"][0]
    assert "not shown to be better than chance: in 5 folds" in result.json["warnings"][-1]
    cli(
        "ablate",
        data,
        *spelled_for("ablate", NGRAM),
        "--folds",
        2,
        "--out",
        "out",
        "--recipe",
        no_models(),
    )
    assert told in Path("out/report.html").read_text()


def no_models():
    return extend("default", 'stages.text.model = "./absent"\nfeatures = ["text"]')


def test_a_group_column_holds_in_folds_and_in_the_splits_that_are_made(cli):
    rows = [(f"{text} {n}", y, f"post {text}") for text, y in coin_flips(60) for n in range(4)]
    flags = [texts(rows, "Source"), *NGRAM, "--folds", 3, "--json"]
    assert cli("train", *flags).json["cv"]["auroc"] > 0.9
    flags += ["--group-column", "source"]
    metrics = cli("train", *flags, "--out", "run").json
    assert (metrics["cv"]["auroc"] < 0.7, metrics["cv"]["groups"]) == (True, 60)
    for split in ("val", "test"):
        numbers = [int(row["id"][6:]) - 1 for row in read_csv(Path(f"run/predictions-{split}.csv"))]
        assert len(numbers) == 4 * len({number // 4 for number in numbers}) > 0
    record = cli("ablate", *spelled_for("ablate", flags), "--recipe", no_models()).json
    assert row_of(record, "raw-text, ngram")["mean"] == metrics["cv"]["auroc"]
    assert "--group-column source" in " ".join(record["best"]["flags"])
    assert "no column 'author'" in cli("train", *flags, "--group-column", "author").error


def test_copies_that_a_group_column_parts_are_not_trained_on(cli):
    dice = random.Random(1)
    data = texts([(*row, dice.randrange(30)) for row in coin_flips(150) * 3], "author")
    metrics = cli("train", data, *NGRAM, "--folds", 5, "--group-column", "author", "--json").json
    assert (metrics["cv"]["auroc"] < 0.65, metrics["cv"]["used"]) == (True, 450)
    assert metrics["test"]["auroc"] < 0.8 and "chain 450 of 450" in metrics["warnings"][0]


def test_a_datasets_own_splits_get_a_warning_for_what_they_share(train, data):
    edit_row(data / "train.jsonl", 0, author="A")
    edit_row(data / "test.jsonl", 0, img="img/1.png", text="MEME 1, LA!")
    edit_row(data / "test.jsonl", 1, author="a")
    told = " ".join(train(*NGRAM, "--group-column", "author").json["warnings"])
    assert "only in case, spacing or punctuation: 1." in told and "their author with" in told
    (data / "test.jsonl").unlink()
    assert "scores are optimistic" in " ".join(train(*NGRAM).json["warnings"])


def test_a_group_column_is_never_set_aside(cli):
    """Two authors have a quarter of the memes each, and the other 60 have one."""
    rows = [(*row, n // 30 if n < 60 else n) for n, row in enumerate(coin_flips(120))]
    data = texts(rows, "author")
    metrics = cli("train", data, *NGRAM, "--folds", 4, "--group-column", "author", "--json").json
    assert metrics["cv"]["groups"] == 62


def test_made_splits_keep_look_alikes_together_though_the_head_reads_no_picture(train, data):
    shutil.rmtree(data)
    rows = read_jsonl(make_dataset(data, [("train", 40)]) / "train.jsonl")
    for row in rows[:]:
        Image.open(data / row["img"]).save(data / f"{row['img']}.bmp")
        rows.append(row | {"id": row["id"] + "+", "img": row["img"] + ".bmp", "text": row["id"]})
    write_jsonl(data / "train.jsonl", rows)
    assert train(*NGRAM).code == 0
    held = [row["id"] for row in read_csv(Path("run/predictions-test.csv"))]
    assert len(held) == 2 * len({name.rstrip("+") for name in held}) > 0


@pytest.mark.weights
def test_the_text_on_a_picture_groups_it_though_the_head_reads_no_text(train, data, models):
    lettered({(20, 20): "meme 1 la"}, outlined=False).save(data / "img/2.png")
    edit_row(data / "train.jsonl", 1, text=None)
    flags = ["--head", "knn", "--features", "resnet50", "--folds", 2, "--recipe"]
    Path("own.toml").write_text(f"""stages.ocr.extractor = "rapidocr"
        stages.resnet50 = {{ extractor = "timm", model = "{models}/resnet" }}""")
    groups = [train(*flags, "own.toml", *o).json["cv"]["groups"] for o in ([], ["--ocr", "none"])]
    assert groups == [59, 60]


@pytest.mark.plots
def test_two_positives_get_no_interval_and_no_verdict(train, ablate, data):
    write_jsonl(
        data / "test.jsonl",
        [r for n, r in enumerate(read_jsonl(data / "test.jsonl")) if n < 4 or n % 2 == 0],
    )
    told = "In the test split, the class 'hateful' has too few memes"
    metrics, record = train(*NGRAM).json, ablate("--features", "image", "--heads", "knn").json
    assert metrics["test"]["auroc_interval"] is None and told in " ".join(metrics["warnings"])
    assert {row["verdict"] for row in record["results"]} == {"baseline", None}
    assert {row[end] for row in record["results"] for end in ("low", "difference_high")} == {None}
    assert "too few to give any" in record["summary"]
    assert all(told in Path("out", name).read_text() for name in ("ablation.json", "results.md"))


@pytest.mark.plots
def test_an_absent_class_scores_nothing(train, ablate, data):
    make_dataset(data, labels=("a", "b", "c"))
    write_jsonl(
        data / "test.jsonl", [r for r in read_jsonl(data / "test.jsonl") if r["label"] != "c"]
    )
    flags, told = ["--features", "image", "--head", "linear"], "the class 'c' has no meme"
    metrics, record = train(*flags).json, ablate(*spelled_for("ablate", flags)).json
    for own in (metrics["test"], row_of(record, "image, linear")):
        assert [own[name] for name in METRICS] == [None, 1, 1, None]
    assert all(told in " ".join(each["warnings"]) for each in (metrics, record))
    assert record["metric"] == "f1_weighted" and "stands in for auroc" in record["warnings"][-1]


@pytest.mark.parametrize("count", [40, 400])
def test_few_labels_get_a_warning_and_enough_get_none(count, cli):
    data = texts([(f"{text} {'xy'[y] * 5}", y) for text, y in coin_flips(count)])
    result = cli("train", data, *NGRAM, "--out", "run")
    saved = " ".join(json.loads(Path("run/metrics.json").read_text())["warnings"])
    assert (
        ("no better than chance" in result.err)
        == ("no better than chance" in saved)
        == (count == 40)
    )
    assert ("95% interval" in result.out) == (count == 400)


def test_a_precision_is_not_granted_on_two_memes_and_few_get_a_warning(train, cli, data):
    flags = ["--head", "linear", "--features", "image", "--min-precision", 0.9]
    told = "rests on only 6 validation memes. On new ones, the precision may be as low as 0.61"
    assert told in train(*flags).json["warnings"][-1]
    assert told in cli("predict", "run", data / "val.jsonl", *flags[-2:]).err
    write_jsonl(data / "val.jsonl", read_jsonl(data / "val.jsonl")[:5])
    assert "the best precision is 0.4" in train(*flags).error
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["threshold_by"] is None and "no threshold gives" in metrics["warnings"][-1]


@pytest.mark.parametrize(("hateful", "folds"), [(2, 5), (3, 2), (4, 9), (4, 10**6)])
def test_the_advice_on_folds_works(hateful, folds, cli):
    data = texts([(text, int(n < hateful)) for n, (text, _) in enumerate(coin_flips(40))])
    flags = ["ablate", data, *spelled_for("ablate", NGRAM), "--recipe", no_models(), "--folds"]
    error = cli(*flags, folds).error
    if hateful == 2:
        assert "--folds" not in error and "'hateful' is in 2 of them. Add memes" in error
    else:
        assert cli(*flags, re.search(r"Use --folds (\d+)", error)[1]).code == 0
