"""A program that was copied from the docs keeps working."""

from pathlib import Path

import pytest

from memefuse.classifiers import HEADS, load_head
from memefuse.pipeline import read_dataset
from memefuse.pipeline.recipes import read_recipe

from packing import pack_zip
from pages import PAGES, RELEASED, examples, run, write_files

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


TOML = {s for page in PAGES + RELEASED if page.stem != "own-data" for s in examples(page, "toml")}


@pytest.mark.parametrize("source", sorted(TOML))
def test_each_toml_file_in_the_docs_is_valid(source):
    if source.startswith("path ="):
        Path("own.toml").write_text(source)
        pack_zip("downloads/memes.zip", {"m.csv": "text,verdict\na,remove\nb,escalate\nc,keep"})
        assert [meme.label for meme in read_dataset("own.toml").memes] == [1, 1, 0]
    else:
        write_files("guides/extend.md")
        Path("own.toml").write_text(source)
        assert read_recipe("own.toml").stages
