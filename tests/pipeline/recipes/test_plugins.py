"""Heads and extractors from the user's own files and packages, and scikit-learn's classifiers."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from memefuse import pipeline
from memefuse.cache import digest_json
from memefuse.classifiers import HeadError, Vectors, check_head, load_head
from memefuse.classifiers.estimator import _rename
from memefuse.features import check_extractor
from memefuse.pipeline.data.media import decoders
from memefuse.pipeline.recipes import read_recipe

from helpers import run_python, scores
from own_code import ESTIMATOR, EXTRACTOR, HEAD

pytestmark = pytest.mark.usefixtures("blank_plots")

DIGEST = """\
import json, sys
from memefuse.pipeline.recipes import read_recipe
print(json.dumps(read_recipe(sys.argv[1]).head(sys.argv[2]).source_digest))
"""
TRAP = "open('sprung', 'w').close()\nclass Near: pass\nclass Colour: pass\n"
NEAR = "code/near.py:Near"


@pytest.fixture(autouse=True)
def code(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (folder := Path("code")).mkdir()
    for name, source in {"near": HEAD, "colour": EXTRACTOR, "margin": ESTIMATOR}.items():
        (folder / f"{name}.py").write_text(source)
    (folder / "own.toml").write_text(
        'stages.colour.extractor = "colour.py:Colour"\nheads.mlp.max_checks = 1\n'
    )
    return folder


@pytest.fixture
def recipe(code):
    """In place of the tiny models, which these tests can do without."""
    return code / "own.toml"


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def edit_json(path, change=lambda record: None):
    """As a forger would, who mends the run's digests too."""
    for file, step in ((path, change), ("run/run.json", lambda record: record.pop("digests", 0))):
        step(record := json.loads(Path(file).read_text()))
        Path(file).write_text(json.dumps(record))


def assert_predicts_as_trained(cli, data, *flags):
    result = cli("predict", "run", data, "--split", "test", "--cache", "other", *flags)
    assert result.code == 0, result.err
    assert scores(result.out) == pytest.approx(scores(Path("run/predictions-test.csv")), abs=1e-5)
    return result


def test_predict_needs_the_code_named_again_wherever_it_lies(train, cli, data, code, recipe):
    assert train("--head", NEAR, "--set", "width=2").json["test"]["auroc"] > 0.9
    assert f"pass --head {NEAR}" in cli("predict", "run", data, "--recipe", recipe).error
    error = cli("predict", "run", data, "--head", NEAR).error
    assert 'pass a --recipe that has extractor = "colour.py:Colour"' in error
    assert f"trained with the head {NEAR}" in cli("predict", "run", data, "--head", "mlp").error
    with pytest.raises(HeadError, match="Give its class"):
        load_head(Path("run"))
    code.rename("moved")
    flags = ["--head", "moved/near.py:Near", "--recipe", "moved/own.toml"]
    assert "changed" not in assert_predicts_as_trained(cli, data, *flags).err
    edit("moved/near.py", "1.0", "3.0")
    assert "near.py:Near has changed" in assert_predicts_as_trained(cli, data, *flags).err
    edit("moved/colour.py", ".mean(", ".max(")
    assert "colour.py:Colour has changed" in cli("predict", "run", data, *flags).error


@pytest.mark.parametrize("place", ["trap.py", "trap"])
def test_a_run_folder_cannot_name_code(place, train, cli, data, recipe, monkeypatch):
    Path("trap.py").write_text(TRAP)
    monkeypatch.syspath_prepend(Path.cwd())
    assert train("--head", NEAR).code == 0

    def forge_stage(record):
        stage = record["stages"]["colour"]
        stage["identity"]["extractor"] = f"{place}:Colour"
        stage["key"] = digest_json(stage["identity"])[:16]

    edit_json("run/run.json", forge_stage)
    assert "cannot name code" in cli("predict", "run", data, "--head", NEAR).error
    for more in ({}, {"saved_with": "skops"}, {"source_digest": None}):
        forged = {"head": f"{place}:Near", **more}
        edit_json("run/model.json", lambda record, forged=forged: record.update(forged))
        assert cli("predict", "run", data).error
    assert not Path("sprung").exists()


@pytest.mark.decode_workers
def test_an_edit_is_trained_and_extracted_again(ablate, features, code):
    def trained():
        return ablate("--heads", f"linear,{NEAR}").json["trained"]

    own, every = ["all features, near.py:Near"], trained()
    assert every == ["all features, linear", *own] and trained() == []
    edit(code / "near.py", ".mean(2)", ".sum(2)")
    assert trained() == own
    edit(code / "colour.py", ".mean(", ".std(")
    assert features("--features", "colour").json["stages"]["colour"]["computed"] == 72
    assert trained() == every


def test_an_edit_to_what_a_file_imports_counts(code, recipe):
    def head():
        return read_recipe(recipe).head(NEAR)

    (code / "near_width.py").write_text("WIDTH = 2.0")
    edit(code / "near.py", "class Near", "from near_width import WIDTH\nclass Near")
    before = head().source_digest
    (code / "unrelated.py").write_text("")
    assert head().source_digest == before
    (code / "near_width.py").write_text("WIDTH = 30.0")
    with pytest.raises(pipeline.InputError, match=r"near_width\.py has changed since it was"):
        head()
    assert run_python(DIGEST, recipe, NEAR).json not in (before, None)
    shutil.copytree(code, "copy")
    with pytest.raises(pipeline.InputError, match=r"copy/near_width\.py is hidden by"):
        read_recipe(recipe).head("copy/near.py:Near")


def test_a_worker_never_runs_other_code_than_the_senders(code, recipe):
    packed = pickle.dumps(head := read_recipe(recipe).head(NEAR))
    del sys.modules[type(head).__module__]
    edit(code / "near.py", "1.0", "2.0")
    with pytest.raises(pipeline.InputError, match="has changed since the command began"):
        pickle.loads(packed)
    (code / "near.py").unlink()
    with pytest.raises(pipeline.InputError, match=r"a worker does not see .*near\.py"):
        pickle.loads(packed)


def test_a_recipe_names_heads_from_its_own_folder(ablate, train, cli, data, recipe):
    lines = 'heads."near.py:Near".width = 4.0\nvariants.near.head = "./near.py:Near"\n'
    recipe.write_text(f'head = "near.py:Near"\n{recipe.read_text()}{lines}')
    done = ablate().json
    assert done["heads"]["near"]["width"] == 4
    assert {row["variant"]: row["head"] for row in done["results"]}["near"] == "near.py:Near"
    assert train().json["head"] == NEAR
    assert_predicts_as_trained(cli, data, "--recipe", recipe)


def test_a_package_and_its_entry_points(train, cli, data, code, recipe, monkeypatch):
    (site := Path("site")).mkdir()
    shutil.copytree(code, site / "own_plugins")
    (info := site / "own_plugins-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own-plugins\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[memefuse.heads]\nnear = own_plugins.near:Near\n"
        "[memefuse.extractors]\ncolour = own_plugins.colour:Colour\n"
    )
    monkeypatch.syspath_prepend(site.absolute())
    edit(recipe, "colour.py:Colour", "colour")
    assert train("--head", "near").code == 0
    assert_predicts_as_trained(cli, data)
    assert train("--head", "own_plugins.near:Near").code == 0
    assert "--head own_plugins.near:Near" in cli("predict", "run", data).error
    assert_predicts_as_trained(cli, data, "--head", "own_plugins.near.Near")


@pytest.mark.parametrize(
    ("head", "change", "message"),
    [
        ("absent.py:Near", None, "there is no file"),
        ("code/near.py", None, "Name a class in it"),
        ("code/near.py:Far", None, "has no 'Far'. Its classes are Near"),
        ("code/colour.py:Colour", None, "neither a subclass"),
        ("absent.module:Near", None, "there is no module 'absent'"),
        ("sklearn.linear_model:Ridge", None, "neither a subclass"),
        ("sklearn.ensemble:VotingClassifier", None, "name an instance"),
        ("sklearn.svm.SVC --set c=1", None, "`c`: no such setting. Choose from C,"),
        ("sklearn.svm.SVC --set C=-1", None, "The 'C' parameter of SVC"),
        ("sklearn.svm.SVC --set random_state=1", None, "Give --seed"),
        (NEAR, ("import numpy as np", "import absent"), "near.py, line 1: ModuleNotFoundError"),
        (NEAR, ("(FusedHead):", "(FusedHead)"), "near.py, line 5: SyntaxError"),
        (NEAR, ("def _fit", "def fitting"), "it must define _fit"),
        (NEAR, ("task.train.y", "task.y"), "near.py, line 10: AttributeError"),
    ],
)
def test_a_wrong_head_is_told_with_its_place(head, change, message, train):
    if change:
        edit("code/near.py", *change)
    assert message in train("--head", *head.split()).error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("Colour(Extractor)", "Colour"), "[stages.colour]: code/colour.py:Colour is no subclass"),
        (('("image",)', '"image"'), "`reads` as a tuple"),
        (("np.stack", "np.pile"), "colour.py, line 15: AttributeError"),
    ],
)
def test_a_wrong_extractor_is_told_with_its_place(change, message, features):
    edit("code/colour.py", *change)
    assert message in features().error


def test_a_stock_classifier_predicts_with_no_flag(train, cli, data, recipe):
    flags = ["--set", "n_estimators=3", "--set", "max_depth=None", "--seed", 7, "--seeds", 2]
    assert train("--head", "sklearn.ensemble.RandomForestClassifier", *flags).code == 0
    forests = load_head(Path("run"))._arrays["estimators"]
    assert [(each.random_state, len(each)) for each in forests] == [(7, 3), (8, 3)]
    assert_predicts_as_trained(cli, data, "--recipe", recipe)

    Path("trap.py").write_text(TRAP)
    sys.path.append(str(Path.cwd()))
    arrays = load_file("run/model.safetensors")
    for module in ("sklearn.ensemble._forest", "sklearn.tree._tree"):
        forged = np.frombuffer(_rename(arrays["estimators"].tobytes(), module, "trap"), np.uint8)
        save_file(arrays | {"estimators": forged}, "run/model.safetensors")
        edit_json("run/run.json")
        assert "not trusted: trap." in cli("predict", "run", data, "--recipe", recipe).error
    assert not Path("sprung").exists()


def test_an_estimator_is_loaded_only_with_the_types_that_are_named(train, cli, data, code):
    assert train("--head", "code/margin.py:Margin").json["test"]["auroc"] > 0.9
    assert len({*scores(Path("run/predictions-test.csv")).values()}) == 12
    code.rename("moved")
    flags = ["--recipe", "moved/own.toml"]
    assert "pass --head code/margin.py:Margin" in cli("predict", "run", data, *flags).error
    flags += ["--head", "moved/margin.py:Margin"]
    assert "pass --trust own_module.Memory." in cli("predict", "run", data, *flags).error
    assert_predicts_as_trained(cli, data, *flags, "--trust", "own_module.Memory")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("svm:LinearSVC", {}),
        ("neighbors:KNeighborsClassifier", {"fusion": "late"}),
        ("naive_bayes:MultinomialNB", {}),
        ("ensemble:HistGradientBoostingClassifier", {"max_iter": 2}),
    ],
)
def test_classifiers_of_each_sort_keep_the_contract(name, settings, recipe):
    check_head(read_recipe(recipe).head(f"sklearn.{name}", seeds=1, **settings))


@pytest.mark.parametrize("name", ["linear_model:LogisticRegression", "neighbors:NearestCentroid"])
def test_class_weights_lift_an_estimators_rare_class(name, recipe):
    y = (np.arange(400) < 40).astype(int)
    inputs = {"a": Vectors(np.random.default_rng(0).normal(size=(400, 2)) + y[:, None])}
    heads = (read_recipe(recipe).head(f"sklearn.{name}", class_weights=w) for w in (True, False))
    weighted, plain = (head.fit(inputs, y).predict_proba(inputs)[:, 1].mean() for head in heads)
    assert weighted > plain + 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((", 1)[None]", ", 1)"), "predicts the shape"),
        ((", 1)[None]", ", 0)[None]"), "must give probabilities"),
        (("softmax(-", "softmax("), "does not learn"),
        (("x[:, None]", "(x - x.mean(0))[:, None]"), "different scores alone"),
        (("k].mean(0)", "k].mean(0) + np.random.rand() / 9"), "same seed"),
    ],
)
def test_check_head_names_the_broken_rule(change, message, recipe):
    edit("code/near.py", *change)
    with pytest.raises(AssertionError, match=f"Near .*{message}"):
        check_head(type(read_recipe(recipe).head(NEAR)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('"embedding"', '"colour"'), "gives the columns"),
        (("np.float32", "float"), "float32"),
        (("np.stack(batch)", "np.stack(batch) * np.nan"), "NaN"),
        (("np.stack(batch)", "np.stack(batch) * 0"), "the same `embedding`"),
        (("np.stack(batch)", "np.stack(batch) * np.random.rand()"), "loaded again"),
        (("np.stack(batch)", "np.stack(batch) * len(batch)"), "alone than in a batch"),
        (("Picture(colour)", "Picture(lambda image: colour(image))"), "decode worker"),
    ],
)
def test_check_extractor_names_the_broken_rule(change, message, recipe):
    edit("code/colour.py", *change)
    with pytest.raises(AssertionError, match=f"Colour .*{message}"):
        check_extractor(read_recipe(recipe).stages["colour"].extractor)


@pytest.mark.decode_workers
@pytest.mark.slow
def test_a_decode_worker_that_is_no_fork_finds_the_file(features, monkeypatch):
    monkeypatch.setattr(decoders, "FORKS", False)
    assert features().json["stages"]["colour"] == {"computed": 72, "cached": 0, "failed": 0}


def test_set_reaches_the_chosen_heads_that_have_the_setting(ablate, data, recipe):
    heads = ablate("--heads", f"linear,{NEAR}", "--set", "width=3", "--set", "c=2").json["heads"]
    assert heads["all features, linear"]["c"] == 2
    assert heads["all features, near.py:Near"]["width"] == 3
    assert "--set depth: no such setting in mlp" in ablate("--set", "depth=3").error
    assert "head linear: `c`" in ablate("--heads", "linear", "--set", "c=-1").error
    options = pipeline.Options(recipe=recipe)
    done = pipeline.ablate(
        pipeline.read_dataset(data),
        heads=["mlp"],
        settings={"width": 3},
        options=options,
    )
    assert [each["width"] for each in done.record["heads"].values()] == [3, 3]
    assert "width=3" in done.record["best"]["flags"]


def with_extractor(recipe, source, *lines):
    Path("mine.py").write_text(source)
    own = [f'extends = "{recipe}"', 'stages.colour.extractor = "mine.py:Colour"', *lines]
    Path("own.toml").write_text("\n".join(own))
    return ["--recipe", "own.toml"]


def test_a_setting_may_be_a_tuple(cli, data, recipe):
    pair = "    pair: tuple[int, int] = (4, 2)\n"
    Path("head.py").write_text(HEAD.replace("    stops_early", pair + "    stops_early"))
    flags = with_extractor(recipe, EXTRACTOR.replace("    reads", pair + "    reads"))
    flags += ["--head", "head.py:Near"]
    trained = cli(
        "train", data, *flags, "--features", "colour", "--set", "pair=[1,2]", "--out", "run"
    )
    assert trained.code == 0, trained.err
    said = scores(cli("predict", "run", data, "--split", "test", *flags).out)
    assert said == pytest.approx(scores(Path("run/predictions-test.csv")), abs=1e-4)


@pytest.mark.parametrize(
    "slip", [('"embedding"', '"vector"'), ("np.stack(batch)", "np.stack(batch).mean(0)")]
)
def test_an_extractor_that_gives_other_columns_gets_one_message(slip, cli, data, recipe):
    flags = with_extractor(recipe, EXTRACTOR.replace(*slip))
    error = cli("features", data, *flags, "--features", "colour").error
    assert "stage colour" in error and "Colour must give a row each of `embedding`" in error


def test_a_cosine_with_ones_own_embeddings_is_doubted_and_needs_one_width(cli, data, whole_recipe):
    flags = with_extractor(whole_recipe, EXTRACTOR, 'stages.agreement.between = ["colour", "text"]')
    result = cli("features", data, *flags, "--features", "agreement")
    assert "cannot tell what space colour is in" in result.err
    assert "colour has 3, text has 32 columns" in result.error
