"""A program that was written for a release, or copied from the docs, keeps working.

`stored/public-VERSION.json` is what `public.py` printed for that release. Never write one again.
"""

import json
import re
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from memefuse.classifiers import HEADS, load_head
from memefuse.pipeline import read_dataset, train
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.recipes.recipe import BUILT_IN

import public
from helpers import ROOT, make_dataset, save_picture
from packing import pack_zip

RELEASES = [json.loads(path.read_text()) for path in ROOT.glob("tests/stored/public-*.json")]
TARGETS = """all install detectron2 inspect features train ablate predict test test-detectron2 lint
soak bench bench-ablate bench-captions bench-job bench-ocr bench-predict bench-scale bench-few
bench-text bench-visualbert"""


def still_takes(old, new):
    """Whether every call that suited the `old` parameters means the same to the `new`."""
    placed = [each for each in old if not each.startswith("*")]
    added = {each.lstrip("*") for each in new} - {each.lstrip("*") for each in old}
    kept = {each.lstrip("*") for each in old} <= {each.lstrip("*") for each in new}
    return kept and new[: len(placed)] == placed and all("=" in each for each in added)


@pytest.mark.parametrize(
    ("new", "is_safe"),
    [("a b=1 *c=2 *d=3", True), ("a b=1 c=2", True), ("a b=2 *c=2", False), ("a *b=1 *c=2", False),
     ("a x=0 b=1 *c=2", False), ("a b=1 *c=2 *d", False), ("a b=1", False)],
)  # fmt: skip
def test_a_break_is_told_from_an_addition(new, is_safe):
    assert still_takes(["a", "b=1", "*c=2"], new.split()) == is_safe


@pytest.mark.parametrize("release", RELEASES)
def test_names_signatures_flags_and_modules_stay(release):
    now = public.python_names()
    assert release["python"].keys() - now.keys() == set()
    calls = {name: old for name, old in release["python"].items() if old is not None}
    assert [name for name, old in calls.items() if not still_takes(old, now[name])] == []
    assert release["flags"].items() - public.flags().items() == set()
    for name in release["modules"]:
        parent, _, child = name.rpartition(".")
        assert import_module(name) and hasattr(import_module(parent), child)


def test_make_keeps_its_targets():
    subprocess.run(["make", "-n", *TARGETS.split()], cwd=ROOT, check=True, capture_output=True)


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(source):
    exec(source, names := {"__name__": __name__})
    return names


@pytest.fixture
def tiny_default(whole_recipe, monkeypatch):
    """The name `default` stands for the tiny models."""
    path = whole_recipe.with_name("for-examples.toml")
    path.write_text(whole_recipe.read_text().replace("default", str(BUILT_IN["default"])))
    monkeypatch.setitem(BUILT_IN, "default", path)


def test_every_python_example_is_run_by_a_test():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    counts = {page.stem: len(found) for page in pages if (found := examples(page))}
    # The tutorial's is run with its commands, in test_tutorial.py.
    guides = {"own-idea": 2, "extending": 4, "tutorial": 1}
    assert counts == {**guides, "forms": 1, "predicting": 1, "python": 2}


def test_the_example_of_the_api(tiny_default):
    make_dataset(Path("path/to/memes"), labels=("kind", "abusive"))
    names = run(examples("docs/python.md")[0])
    assert names["run"].metrics["cv"]["auroc"] > 0.9
    assert Path("features.npz").exists()
    assert run(examples("docs/python.md")[1])["scores"].mean() > 0.9


def test_the_example_of_rows_in_memory():
    assert [meme.label for meme in run(*examples("docs/forms.md"))["dataset"].memes] == [0, 0]


def test_the_example_of_scoring(tiny_default, data):
    train(read_dataset(data), "linear", ["image", "text"], out="runs/mine")
    for name in ("meme.png", "a.jpg", "b.jpg"):
        save_picture(Path(name))
    said = run(*examples("docs/predicting.md"))["said"]
    assert (said.id, said.error) == ("b.jpg", None)


def write_own_code():
    """The files of docs/extending.md. Returns its last example, which checks them."""
    *files, checks = examples("docs/extending.md")
    for name, source in zip(("centroid", "reduced", "extractors"), files, strict=True):
        Path(f"{name}.py").write_text(source)
    Path("mine.py").write_text(examples("docs/own-idea.md")[1])
    return checks


def test_the_examples_of_ones_own_code(tiny_default, data, cli, monkeypatch):
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 56}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained("dino")
    BitImageProcessor().save_pretrained("dino")
    monkeypatch.syspath_prepend(Path.cwd())
    run(write_own_code())
    [recipe] = examples("docs/extending.md", "toml")
    Path("own.toml").write_text(recipe.replace("facebook/dinov2-small", "./dino"))
    lines = "".join(examples("docs/extending.md", "sh")).replace("DATA", data.name).splitlines()
    reduced = "--features image --head reduced.py:model --set pca__n_components=4 --out runs/pca"
    for line in [*lines, f"memefuse train {data.name} {reduced}"]:
        result = cli(*line.split()[1:])
        assert result.code == 0 and "not run" not in result.err, result.err
    for name in ("centroid", "forest", "own", "pca"):
        assert json.loads(Path("runs", name, "metrics.json").read_text())["test"]["auroc"] > 0.9


def test_a_head_can_be_added_to_the_built_in_ones(train, monkeypatch):
    head = run(examples("docs/extending.md")[0])["Centroid"]
    monkeypatch.setattr(head, "name", "centroid")
    monkeypatch.setitem(HEADS, "centroid", head)
    assert train("--head", "centroid", "--set", "sharpness=0.1").json["test"]["auroc"] > 0.9
    assert load_head(Path("run")).sharpness == 0.1


@pytest.mark.parametrize(
    "source", [each for page in sorted(ROOT.glob("docs/*.md")) for each in examples(page, "toml")]
)
def test_each_toml_file_in_the_docs_is_valid(source):
    Path("own.toml").write_text(source)
    if source.startswith("path ="):
        pack_zip("downloads/memes.zip", {"m.csv": "text,verdict\na,remove\nb,escalate\nc,keep"})
        assert [meme.label for meme in read_dataset("own.toml").memes] == [1, 1, 0]
    else:
        write_own_code()
        assert read_recipe("own.toml").stages
