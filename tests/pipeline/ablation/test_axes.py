"""A setting with several values is an axis of an ablation's grid."""

import json
import shutil
from pathlib import Path

import pytest

from memefuse import pipeline
from memefuse.pipeline import InputError, Options, read_dataset

from helpers import extend, read_csv

pytestmark = pytest.mark.usefixtures("blank_plots", "filled_cache")

PAIR = ("--features", "image,text")
ALWAYS = {"image alone", "text alone", "majority class"}


def sets(*pairs):
    return [word for pair in pairs for word in ("--set", pair)]


def chosen(record):
    return [name for name in record["heads"] if name not in ALWAYS]


def test_axes_multiply_in_the_heads_that_have_them(ablate):
    axes = sets("c=1", "class_weights=true", "c=0.01", "class_weights=false", "c=1.0", "c=0.010")
    baseline = "image + text, linear, c=0.01, class_weights=false"
    record = ablate(*PAIR, "--heads", "linear,knn", *axes, "--baseline", baseline).json
    assert chosen(record) == [
        "image + text, linear, c=1, class_weights=true",
        "image + text, linear, c=1, class_weights=false",
        "image + text, linear, c=0.01, class_weights=true",
        baseline,
        "image + text, knn, class_weights=true",
        "image + text, knn, class_weights=false",
    ]
    heads = record["heads"]
    assert (record["baseline"], heads[baseline]["c"]) == (baseline, 0.01)
    assert heads["image alone"] == heads["text alone"] == heads[baseline]
    assert "is linear, c=0.01, class_weights=false." in " ".join(record["notes"])


def test_a_list_is_one_value_and_the_printed_flags_train_the_winner(ablate, cli, data):
    head = ["--heads", "sklearn.neural_network:MLPClassifier"]
    axes = sets("hidden_layer_sizes=[4, 2]", "alpha=0.5", "alpha=0.1", "solver=lbfgs", "tol=0.1")
    record = ablate("--features", "image", *head, *axes).json
    assert [name.rpartition(", ")[2] for name in chosen(record)] == ["alpha=0.5", "alpha=0.1"]
    assert cli("train", data, *record["best"]["flags"], "--out", "run").code == 0
    file = json.loads(Path("out/ablation.json").read_text())["predictions"]
    predicted = read_csv(Path("out/predictions", file[record["best"]["variant"]]))
    assert predicted == read_csv(Path("run/predictions-test.csv"))


def test_a_recipes_own_variants_are_multiplied(data, recipe):
    own = extend(recipe, 'variants.a = {head = "linear", settings.c = 9}\nvariants.b.head = "knn"')
    done = pipeline.ablate(read_dataset(data), axes={"c": [1, 2, 1]}, options=Options(recipe=own))
    assert chosen(done.record) == ["a, c=1", "a, c=2", "b"]
    assert done.record["heads"]["a, c=2"]["c"] == 2


def test_axes_alone_do_not_multiply_the_default_variants(ablate, whole_recipe, data):
    flags = ["--recipe", whole_recipe, *sets("c=1", "c=2")]
    record = ablate(*flags).json
    assert chosen(record) == ["image + text, linear, c=1", "image + text, linear, c=2"]
    assert [*record["stages"]] == ["image", "text"]
    record = ablate(*sets("dropout=0.1", "dropout=0.3", "max_checks=1")).json
    assert chosen(record) == ["all features, mlp, dropout=0.1", "all features, mlp, dropout=0.3"]
    shutil.rmtree(data / "img")
    record = ablate(*flags, "--out", "words").json
    assert chosen(record) == ["text, linear, c=1", "text, linear, c=2"]


@pytest.mark.empty_cache
@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("dropout=0.1 dropout=7", "head mlp: `dropout`"),
        ("drop=0.1 drop=0.3", "no such setting in mlp. mlp has auxiliary,"),
        ("drop=0.1", "linear has c, class_weights,"),
        ("fusion=late fusion=gated", "--fusions"),
        ("seeds=1 seeds=3", "--seeds would replace"),
    ],
)
def test_a_wrong_axis_is_refused_before_any_extraction(pairs, message, ablate, cache):
    assert message in ablate(*sets(*pairs.split())).error
    assert not [*cache.glob("text-*/*.h5")]


@pytest.mark.empty_cache
@pytest.mark.parametrize("values", [0.1, "0.1", []])
def test_an_axis_in_python_needs_a_list(values, data):
    with pytest.raises(InputError, match="needs a list of values for dropout"):
        pipeline.ablate(read_dataset(data), axes={"dropout": values})


def test_train_takes_one_value_of_a_setting(train):
    assert "--set c is given with different values" in train(*sets("c=1", "c=2")).error
    assert train("--head", "linear", *sets("c=0.5", "c=0.50")).json["head"] == "linear"


@pytest.mark.empty_cache
def test_an_unknown_setting_lists_the_heads_own(train, recipe, cli):
    listed = "`x`: no such setting. Choose from c, class_weights, fusion,"
    assert listed in train("--head", "linear", "--set", "x=0").error
    for line in ("heads.linear.x = 0", 'variants.a = {head = "linear", settings.x = 0}'):
        assert listed in train("--recipe", extend(recipe, line)).error
    for command in ("train", "ablate"):
        assert "--set x=0" in " ".join(cli(command, "--help").out.split())
