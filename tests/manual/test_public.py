"""A program that was written for a release, or copied from the docs, keeps working.

`stored/public-VERSION.json` is what `public.py` printed for that release. Never write one again.
"""

import json
import subprocess
from pathlib import Path

import pytest

from memefuse.classifiers import HEADS, load_head
from memefuse.pipeline import read_dataset
from memefuse.pipeline.recipes import read_recipe

import public
from helpers import ROOT, make_dataset
from packing import pack_zip
from pages import PAGES, examples, run, write_files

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
def test_names_signatures_and_flags_stay(release):
    now = public.python_names()
    assert release["python"].keys() - now.keys() == set()
    calls = {name: old for name, old in release["python"].items() if old is not None}
    assert [name for name, old in calls.items() if not still_takes(old, now[name])] == []
    assert release["flags"].items() - public.flags().items() == set()


def test_make_keeps_its_targets():
    subprocess.run(["make", "-n", *TARGETS.split()], cwd=ROOT, check=True, capture_output=True)


def test_the_example_of_the_api(tiny_default):
    make_dataset(Path("path/to/memes"), labels=("kind", "abusive"))
    [source] = examples("reference/api.md")
    assert run(source)["run"].metrics["cv"]["auroc"] > 0.9
    assert Path("features.npz").exists()


def test_the_example_of_rows_in_memory():
    memes = run(*examples("reference/datasets.md"))["dataset"].memes
    assert [meme.label for meme in memes] == [0, 0]


DINO = """\
import torch
from transformers import AutoImageProcessor, AutoModel

from memefuse.features.base import Encoder, Extractor
from memefuse.features.weights import from_pretrained, load_model


class Dino(Extractor):
    reads = ("image",)

    def load(self, device, sequences=()):
        model = device.place(load_model(AutoModel, self))
        processor = from_pretrained(AutoImageProcessor, self)

        def prepare(meme):  # One meme, in a worker thread.
            return processor(images=meme["image"], return_tensors="pt").pixel_values

        def run(batch):
            [rows] = device.run_rows(lambda x: [model(x).pooler_output], x=torch.cat(batch))
            return {"embedding": rows}

        return Encoder(prepare, run)
"""
REDUCED = """\
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

model = make_pipeline(PCA(8), LinearSVC())
"""


@pytest.mark.slow
def test_ones_own_pretrained_model_and_estimators(tiny_default, data, cli):
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 56}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained("dino")
    BitImageProcessor().save_pretrained("dino")
    Path("towers.py").write_text(DINO)
    Path("reduced.py").write_text(REDUCED)
    stage = 'stages.dino = { extractor = "towers.py:Dino", model = "./dino" }'
    Path("own.toml").write_text(f'extends = "default"\n{stage}')
    for flags, again in [
        ("--features dino,image --head linear", "--recipe own.toml"),
        (
            "--features image --head sklearn.ensemble:RandomForestClassifier --set n_estimators=20",
            "",
        ),
        ("--features image --set pca__n_components=4", "--head reduced.py:model"),
    ]:
        trained = cli("train", data, "--out", "run", "--json", *flags.split(), *again.split())
        assert trained.json["test"]["auroc"] > 0.9
        assert cli("predict", "run", data, *again.split()).code == 0


def test_a_head_can_be_added_to_the_built_in_ones(train, monkeypatch):
    head = run(examples("guides/extend.md")[2])["Centroid"]
    monkeypatch.setattr(head, "name", "centroid")
    monkeypatch.setitem(HEADS, "centroid", head)
    assert train("--head", "centroid", "--set", "sharpness=0.1").json["test"]["auroc"] > 0.9
    assert load_head(Path("run")).sharpness == 0.1


@pytest.mark.parametrize(
    "source", [each for page in PAGES if page.stem != "own-data" for each in examples(page, "toml")]
)
def test_each_toml_file_in_the_docs_is_valid(source):
    if source.startswith("path ="):
        Path("own.toml").write_text(source)
        pack_zip("downloads/memes.zip", {"m.csv": "text,verdict\na,remove\nb,escalate\nc,keep"})
        assert [meme.label for meme in read_dataset("own.toml").memes] == [1, 1, 0]
    else:
        write_files("guides/extend.md")
        Path("own.toml").write_text(source)
        assert read_recipe("own.toml").stages
