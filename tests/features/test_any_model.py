"""The general extractors, over several families of model, each against its own library."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from memefuse.cache import digest_json
from memefuse.cache.keys import digest_file
from memefuse.features import EXTRACTORS, ModelError
from memefuse.features.image_encoder import IRREGULAR_GRID
from memefuse.pipeline import Options, export, read_dataset
from memefuse.pipeline.recipes import StageRecipe, read_recipe
from memefuse.pipeline.stages.stage import open_stage

import references
import tiny_models
from contract import MEMES, TEXTS, check_contract
from helpers import cosines, extend, picture, scores
from tiny_extractors import load, tiny

# A strip loses its ends before it is scaled, which moves its crop by part of a pixel.
PICTURES = [{"image": picture(i, size)} for i, size in enumerate([(40, 30), (90, 200), (32, 32)])]


def pixels(folder, meme):
    return AutoImageProcessor.from_pretrained(folder)(meme["image"], return_tensors="pt")


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def stage(kind, folder, cache):
    recipe = StageRecipe(kind, EXTRACTORS[kind](model=folder.name), (), folder.parent)
    return open_stage("any", recipe, cache, "exact")


@pytest.mark.parametrize("family", ["clip", "metaclip_2", "chinese_clip"])
@torch.no_grad()
def test_dual_encoders_give_the_space_that_transformers_compares_in(family, tmp_path):
    folder = tiny_models.save_dual_encoder(tmp_path / "model", family)
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    images = load("image-encoder", folder)(PICTURES)
    texts = load("text-tower", folder)(MEMES[2:])["embedding"]
    for row, (meme, text) in enumerate(zip(PICTURES, TEXTS[2:], strict=True)):
        tokens = tokenizer(text, truncation=True, max_length=32, return_tensors="pt")
        output = model(**tokens, **pixels(folder, meme))
        assert cosines(images["embedding"][row], output.image_embeds[0].numpy()) > 0.99999
        assert cosines(texts[row], output.text_embeds[0].numpy()) > 0.99999
        patches = output.vision_model_output.last_hidden_state[0, 1:]
        np.testing.assert_allclose(images["grid"][row], patches, atol=1e-4)


def test_naflex_matches_transformers_and_its_grid_has_no_padding(tmp_path):
    folder = tiny_models.save_dual_encoder(tmp_path / "model", "siglip2")
    images, texts = references.siglip(folder, MEMES)
    encoder = load("siglip-image", folder)
    columns = encoder(MEMES)
    assert cosines(columns["embedding"], images).min() > 0.99999
    assert cosines(load("siglip-text", folder)(MEMES)["embedding"], texts).min() > 0.99999
    counts = [int(pixels(folder, meme).pixel_attention_mask.sum()) for meme in MEMES]
    assert [len(grid) for grid in columns["grid"]] == counts != [16] * 5
    assert encoder.legend[IRREGULAR_GRID]
    check_contract(EXTRACTORS["image-encoder"](model=str(folder)))


@pytest.mark.parametrize(
    ("family", "head", "pool", "cells"),
    [
        ("dinov2", "AutoModel", lambda output: output.pooler_output, 16),
        ("dinov2_with_registers", "AutoModel", lambda output: output.pooler_output, 16),
        ("vit", "AutoModelForImageClassification", lambda output: output[0][:, 0], 16),
        ("vit_mae", "AutoModel", lambda output: output[0][:, 0], 16),
        ("ijepa", "AutoModel", lambda output: output[0].mean(1), 16),
        ("swin", "AutoModel", lambda output: output.pooler_output, 16),
        ("resnet", "AutoModel", lambda output: output.pooler_output, 16),
    ],
)
@torch.no_grad()
def test_image_encoders_match_transformers(family, head, pool, cells, tmp_path):
    folder = tiny_models.save_image_model(tmp_path / "model", family, head)
    model = AutoModel.from_pretrained(folder)
    model.config.mask_ratio = 0.0
    encoder = load("image-encoder", folder)
    columns = encoder(PICTURES)
    for row, meme in enumerate(PICTURES):
        expected = pool(model(**pixels(folder, meme))).flatten()
        np.testing.assert_allclose(columns["embedding"][row], expected, atol=1e-4)
        assert columns["grid"][row].shape == (cells, len(expected))
    np.testing.assert_equal(encoder(PICTURES), columns)


def test_swapping_the_default_stages_to_clip_serves_agreement_and_product(cli, data, models):
    lines = [f'stages.{name}.model = "{models / "clip"}"' for name in ("image", "text")]
    recipe = extend("default", "\n".join([*lines, 'stages.agreement.between = ["image", "text"]']))
    export(
        read_dataset(data), "x.npz", ["image", "text", "agreement"], options=Options(recipe=recipe)
    )
    rows = np.load("x.npz")
    expected = cosines(rows["image.embedding"], rows["text.embedding"])
    np.testing.assert_allclose(rows["agreement.scores"][:, 0], expected, atol=1e-5)
    flags = ["--features", "image,text", "--fusion", "product", "--set", "max_checks=1"]
    assert cli("train", data, "--recipe", recipe, *flags).code == 0


def test_a_processor_whose_pictures_cannot_be_batched_is_refused(models, tmp_path):
    folder = shutil.copytree(models / "clip", tmp_path / "model")
    edit(folder / "preprocessor_config.json", lambda old: old | {"do_center_crop": False})
    with pytest.raises(ModelError, match="unequal sizes"):
        load("image-encoder", folder)


def test_pictures_prepared_by_a_whole_processor_reach_the_cache(data, tmp_path):
    """Those come from the decoders as several arrays, and not as one of bytes."""
    folder = tiny_models.save_dual_encoder(tmp_path / "naflex", "siglip2")
    options = Options(recipe=extend("default", f'stages.image.model = "{folder}"'))
    export(dataset := read_dataset(data), "x.npz", ["image"], options=options)
    memes = [{"image": Image.open(meme.image).convert("RGB")} for meme in dataset.memes]
    expected = load("image-encoder", folder)(memes)["embedding"]
    np.testing.assert_allclose(np.load("x.npz")["image.embedding"], expected, atol=1e-4)


def test_both_names_of_an_extractor_find_the_same_rows(models, cache):
    for names in (("siglip-image", "image-encoder"), ("siglip-text", "text-tower")):
        earlier, later = (stage(name, models / "siglip", cache) for name in names)
        assert earlier.store.folder == later.store.folder
        assert earlier.signature["extractor"] == names[0]


def require_logits_of_embedding(columns, layer):
    with torch.no_grad():
        logits = layer(torch.from_numpy(columns["embedding"]))
    np.testing.assert_allclose(columns["logits"], logits, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "layer"),
    [("bert", "classifier"), ("roberta", "classifier.out_proj"), ("gpt2", "score")],
)
def test_text_classifiers_match_transformers(family, layer, tmp_path):
    names = {"id2label": dict(enumerate(["rude", "kind", "dull"])), "initializer_range": 0.3}
    sizes = {**tiny_models.SIZES, **tiny_models.IDS, "max_position_embeddings": 130}
    sizes |= {"pad_token_id": None} if family == "gpt2" else {}
    config = transformers.AutoConfig.for_model(family, **sizes, **names)
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    model.save_pretrained(tmp_path)
    tiny_models.save_tokenizer(tmp_path)
    encoder = load("text-classifier", tmp_path)
    columns = encoder(MEMES)
    np.testing.assert_allclose(
        columns["logits"], references.text_logits(tmp_path, TEXTS), atol=1e-4
    )
    require_logits_of_embedding(columns, model.get_submodule(layer))
    assert encoder.legend == {"classes": ["rude", "kind", "dull"]}
    assert encoder.notes == {"texts cut to 128 tokens": 1}


@pytest.mark.parametrize(
    ("family", "layer"),
    [("vit", "classifier"), ("resnet", "classifier.1"), ("timm", "timm_model.fc")],
)
@torch.no_grad()
def test_image_classifiers_match_transformers(family, layer, tmp_path):
    folder = tmp_path / "model"
    if family == "timm":
        tiny_models.save_timm(folder)
        # Released configs have none, and transformers cannot read those that timm now saves.
        edit(folder / "config.json", lambda old: old | {"model_args": {}})
    else:
        tiny_models.save_image_model(folder, family)
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    encoder = load("image-classifier", folder)
    columns = encoder(PICTURES)
    expected = [model(**pixels(folder, meme)).logits[0] for meme in PICTURES]
    np.testing.assert_allclose(columns["logits"], np.array(expected), atol=1e-4)
    require_logits_of_embedding(columns, model.get_submodule(layer))
    assert encoder.legend["classes"] == [*model.config.id2label.values()]


def test_a_classifier_with_two_output_layers_is_refused(tmp_path):
    head = "DeiTForImageClassificationWithTeacher"
    with pytest.raises(ModelError, match=r"one linear layer.*image-encoder"):
        load("image-classifier", tiny_models.save_image_model(tmp_path / "model", "deit", head))


PROMPTS = {"prompts": {"query": "Query: ", "topic": "On: "}, "default_prompt_name": "query"}


@pytest.mark.parametrize(
    ("saved", "asked"),
    [
        ({}, {}),
        ({"pooling": "mean", "include_prompt": False, **PROMPTS}, {}),
        ({"pooling": "lasttoken", "truncate_dim": 8, **PROMPTS}, {"prompt_name": "topic"}),
        ({"pooling": "max", **PROMPTS}, {"prompt": "A meme: "}),
    ],
)
def test_sentence_encoders_match_sentence_transformers(saved, asked, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder = tiny_models.save_sentence_encoder(tmp_path / "model", **saved)
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, **asked)
    encoder = load("sentence-encoder", folder, **asked)
    np.testing.assert_allclose(encoder(MEMES)["embedding"], expected, atol=1e-5)
    assert encoder.notes == {"texts cut to 40 tokens": 1}


@pytest.fixture
def sentences(models, tmp_path):
    return shutil.copytree(tiny("sentence-encoder", models).model, tmp_path / "model")


@pytest.mark.parametrize("part", [".", "2_Dense"])
def test_a_sentence_encoder_that_lacks_a_weight_is_refused(part, sentences):
    weights = load_file(path := sentences / part / "model.safetensors")
    del weights[min(weights)]
    save_file(weights, path, {"format": "pt"})
    with pytest.raises(ModelError, match=f"cannot load the model {sentences}"):
        load("sentence-encoder", sentences)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "modules.json",
            lambda old: [*old, {"type": "own.Dense", "path": ""}],
            "own.Dense is code",
        ),
        ("modules.json", lambda old: [*old[:3], old[3] | {"path": "../x"}], "points outside"),
        ("2_Dense/config.json", lambda old: old | {"activation_function": "own.Gate"}, "own.Gate"),
    ],
)
def test_a_sentence_encoder_runs_only_known_modules(file, change, message, sentences):
    edit(sentences / file, change)
    with pytest.raises(ModelError, match=message):
        load("sentence-encoder", sentences)


def test_a_prompt_that_the_model_lacks_is_refused(sentences):
    with pytest.raises(ModelError, match="no prompt named 'verse'"):
        load("sentence-encoder", sentences, prompt_name="verse")


def test_only_a_sentence_encoders_key_covers_its_subfolders(sentences, cache):
    def weights(kind):
        return stage(kind, sentences, cache).signature["weights"]

    before = weights("sentence-encoder")
    path = sentences / "2_Dense/model.safetensors"
    save_file({name: -values for name, values in load_file(path).items()}, path)
    assert weights("sentence-encoder") != before
    top = {path.name: digest_file(path) for path in sentences.iterdir() if path.is_file()}
    assert weights("text-encoder") == f"folder@{digest_json(top)}"


def test_the_shipped_vgg_probe_suits_the_default_vgg16(cache):
    stages = read_recipe("default").stages
    signature = open_stage("vgg16", stages["vgg16"], cache, "exact").signature
    probe = stages["vgg-sentiment"].extractor
    probe.check_sources({"vgg16": signature})
    encoder = load("sentiment-probe", probe.model)
    assert encoder([{"embedding": np.ones(4096, np.float32)}])["logits"].shape == (1, 3)


def test_a_run_carries_a_sentence_encoders_subfolders(cli, data, recipe, tmp_path):
    folder = tiny_models.save_sentence_encoder(tmp_path / "sentences")
    own = extend(recipe, f'stages.labse-sentence.model = "{folder}"')
    flags = ["--features", "labse-sentence", "--head", "linear", "--out", "run"]
    assert cli("train", data, "--recipe", own, *flags).code == 0
    shutil.rmtree(folder)
    said = cli("predict", "run", data, "--split", "test", "--cache", "new").out
    assert scores(said) == pytest.approx(scores(Path("run/predictions-test.csv")), abs=1e-4)
