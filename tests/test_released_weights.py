"""The default recipe's real models. The first run downloads about 3.8 GB."""

import numpy as np
import pytest

from memefuse.features.device import Device
from memefuse.pipeline import demo_dataset, train
from memefuse.pipeline.data.demo_pictures import draw_landscape
from memefuse.pipeline.recipes import read_recipe

import references
from helpers import cosines

pytestmark = pytest.mark.weights

STAGES = {name: stage.extractor for name, stage in read_recipe("default").stages.items()}
MEMES = [
    {"image": draw_landscape(1, stormy=False), "text": "A drawing of a SUNNY day"},
    {"image": draw_landscape(2, stormy=True).resize((400, 150)), "text": "A thunderstorm and rain"},
    {"image": draw_landscape(3, stormy=False), "text": "আজ আকাশ খুব নীল, so nice " * 30},
]


def embed(stage, expected):
    """The stage's embeddings, having checked them in one batch and one by one."""
    encoder = STAGES[stage].load(Device("cpu"))
    together = encoder(MEMES)["embedding"]
    apart = np.concatenate([encoder([meme])["embedding"] for meme in MEMES])
    assert cosines(together, expected).min() > 0.9999
    assert cosines(apart, expected).min() > 0.9999
    return together


def test_siglip_matches_transformers_and_its_towers_agree():
    images, texts = references.siglip(STAGES["image"].model, MEMES, STAGES["image"].revision)
    images, texts = embed("image", images)[:2], embed("text", texts)[:2]
    assert cosines(images[:, None], texts).argmax(1).tolist() == [0, 1]


def test_xlmr_matches_transformers():
    states = references.token_states(STAGES["xlmr"].model, MEMES, STAGES["xlmr"].revision)
    assert embed("xlmr", [row.mean(0) for row in states]).shape == (3, 768)


def test_resnet50_matches_timm():
    source = f"hf-hub:{STAGES['resnet50'].model}@{STAGES['resnet50'].revision}"
    assert embed("resnet50", references.timm_features(source, MEMES)).shape == (3, 2048)


def test_the_demo_needs_picture_and_text_together():
    def auroc(head, features):
        return train(demo_dataset(), head, features).metrics["test"]["auroc"]

    assert auroc("mlp", ["image", "text"]) > 0.95
    assert auroc("lightgbm", ["image", "text"]) > 0.95
    assert auroc("mlp", ["image"]) == pytest.approx(0.5, abs=0.05)
    assert auroc("mlp", ["text"]) == pytest.approx(0.5, abs=0.05)
