"""The default recipe's real models. The first run downloads about 4.7 GB."""

import re

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_image

from memefuse.features.device import Device
from memefuse.features.image_encoder import ImageEncoder
from memefuse.features.text_encoder import VisualBert
from memefuse.pipeline import ablate, demo_dataset, export, rank, read_dataset
from memefuse.pipeline.data.demo_pictures import draw_landscape
from memefuse.pipeline.recipes import read_recipe

import references
import tiny_models
from contract import inputs_for
from helpers import cosines, write_jsonl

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


def test_dinov2_matches_transformers():
    model = "facebook/dinov2-small"
    encoder = ImageEncoder(model=model).load(Device("cpu"), ["grid"])
    columns = encoder(MEMES[:2])
    assert (
        cosines(columns["embedding"], references.pooled_pictures(model, MEMES[:2])).min() > 0.9999
    )
    assert columns["grid"][0].shape == (256, 384)


def photo(name):
    """Two harmless photos that come with matplotlib and scikit-learn."""
    if name == "portrait":
        return Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))
    return Image.fromarray(load_sample_image("flower.jpg"))


def test_detr_matches_transformers_and_finds_a_person():
    detr, image = STAGES["regions"], photo("portrait")
    encoder = detr.load(Device("cpu"))
    found = encoder([{"image": photo("flower")}, {"image": image}])
    expected = references.detr(detr.model, image, 320, 36, 0.2, detr.revision)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name][1], values, atol=1e-2)
    assert encoder.legend["classes"][found["classes"][1][0]] == "person"


def test_the_captioners_see_a_person_only_where_there_is_one(tmp_path):
    for name in ("portrait", "flower"):
        photo(name).save(f"{name}.png")
    manifest = write_jsonl(tmp_path / "all.jsonl", [{"img": "portrait.png"}, {"img": "flower.png"}])
    stages = ["caption-sat", "caption-butd", "caption-vlm"]
    export(read_dataset(manifest), "captions.npz", stages)
    for stage in stages:
        portrait, flower = np.load("captions.npz")[f"{stage}.caption"].tolist()
        people = [bool(re.search(r"\b(woman|man|person)\b", text)) for text in (portrait, flower)]
        assert people == [True, False], (stage, portrait, flower)


def test_the_shipped_sentiment_models_tell_good_from_bad(tmp_path):
    photo("flower").save("flower.png")
    draw_landscape(2, stormy=True).save("storm.png")
    rows = [
        {"img": "flower.png", "text": "WHAT A WONDERFUL DAY, I LOVE IT"},
        {"img": "storm.png", "text": "This is dreadful and I'm bored to tears."},
    ]
    export(read_dataset(write_jsonl(tmp_path / "all.jsonl", rows)), "x.npz", ["sentiment"])
    text, image = (np.load("x.npz")[f"sentiment.{side}"] for side in ("text", "image"))
    assert (text.shape, image.shape) == ((2, 2), (2, 3))
    assert text[0, 1] - text[0, 0] > 2 > -2 > text[1, 1] - text[1, 0]
    assert image[0, 2] - image[0, 0] > max(0, image[1, 2] - image[1, 0]) + 1


def test_a_visualbert_with_no_tokenizer_gets_berts(tmp_path):
    folder = tiny_models.save_visualbert(tmp_path / "visualbert", vocab_size=30522)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    extractor = VisualBert(model=str(folder))
    memes = inputs_for(extractor)
    states = references.visualbert_states(folder, memes, STAGES["bert"].model)
    embedding = extractor.load(Device("cpu"))(memes)["embedding"]
    np.testing.assert_allclose(embedding, [row[0] for row in states], atol=1e-4)


def test_the_demo_needs_picture_and_text_together():
    done = ablate(demo_dataset(), [["image", "text"]], heads=["mlp", "lightgbm", "linear"])
    assert "beats both the picture alone and the text alone" in done.record["summary"]
    rows = {row["variant"]: row for row in done.results}
    assert min(rows[f"image + text, {head}"]["mean"] for head in ("mlp", "lightgbm")) > 0.95
    for alone in (rows["image alone"], rows["text alone"]):
        assert (alone["mean"], alone["verdict"]) == (pytest.approx(0.5, abs=0.05), "worse")
    mlp, linear = rows["image + text, mlp"], rows["image + text, linear"]
    assert mlp["interaction_low"] > 0.3 and linear["interaction"] == pytest.approx(0, abs=0.002)
    assert mlp["confounders"] > 0.95 and rows["image alone"]["same_picture"] == 0.5


def test_rank_puts_rudeness_first_and_follows_a_policy(tmp_path):
    texts = {
        "kind": "Have a lovely weekend, my friend",
        "rude": "These stupid clouds are disgusting liars",
        "storm": "Lightning and heavy rain tonight",
    }
    for name in texts:
        draw_landscape(1, stormy=name == "storm").save(tmp_path / f"{name}.png")
    rows = [{"id": name, "image": f"{name}.png", "text": text} for name, text in texts.items()]
    memes = write_jsonl(tmp_path / "memes.jsonl", rows)
    (policy := tmp_path / "rules.txt").write_text("No thunderstorms.")
    plain, ruled = ({m.id: m.score for m in rank(memes, policy=p)} for p in (None, policy))
    assert plain["rude"] > plain["storm"] > plain["kind"]
    assert max(ruled, key=ruled.get) == "storm"


def test_the_shipped_hate_model_knows_a_harmless_mention_and_its_own_language():
    texts = [
        "HINDUS MAKE THIS\nA LOVELY CITY",
        "I AM GRATEFULTO THE REFUGEES WH0 FIXED MY BIKE",
        "WHEN THE COFFEE MACHINE IS BROKEN ON MONDAY",
        "আজ আকাশ খুব নীল",
    ]
    found = STAGES["hate-text"].load(Device("cpu"))([{"text": text} for text in texts])
    *mentions, plain, bengali = found["score"][:, 0]
    assert max(mentions) < -1.5 and abs(plain) < 0.2 and bengali == 0
    assert found["log_odds"][:3].max() < -2


def test_a_policy_lowers_what_it_allows_and_little_else(tmp_path):
    draw_landscape(1, stormy=False).save(tmp_path / "sun.png")
    texts = ["My cat thinks that she owns the sofa", "The printer is out of paper again"]
    memes = write_jsonl(tmp_path / "memes.jsonl", [{"image": "sun.png", "text": t} for t in texts])
    (policy := tmp_path / "rules.txt").write_text("Jokes about cats are allowed.")
    plain, allowed = ([m.score for m in rank(memes, policy=p)] for p in (None, policy))
    cat, printer = np.subtract(plain, allowed)
    assert cat > 2 * printer >= 0 and cat > 0.3
