"""The contract, over every head that reads text; and what each adds to it."""

import shutil
from functools import cache, partial

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from memefuse.classifiers import (
    HEADS,
    HeadError,
    Sequences,
    Texts,
    Validation,
    Vectors,
    check_head,
    load_head,
    take,
)
from memefuse.classifiers.base import FineTuningContext
from memefuse.classifiers.metrics import auroc
from memefuse.classifiers.neural import loop, pretrained
from memefuse.classifiers.neural.networks import MuteFusion, first_token
from memefuse.features.text_encoder import TextEncoder, VisualBert

import references
import tiny_models
from contract import inputs_for

every_head = pytest.mark.parametrize("name", [n for n in HEADS if HEADS[n]().needs.text])
TUNED = {"epochs": 5, "learning_rate": 3e-3, "new_learning_rate": 3e-3}
QUICK = {"ngram": {}, "finetune": TUNED, "visualbert": TUNED}
WORDS = ["মেঘ", "ফুল", "নদী"]


def problem(name, count=96, classes=2, seed=0, signal="raw-text", extra=()):
    """Only the block `signal` tells the classes apart."""
    random, y = np.random.default_rng(seed), np.arange(count) % classes

    def labels(block):
        return y if block == signal else random.integers(classes, size=count)

    def texts(block):
        return Texts(
            [" ".join([WORDS[k], *["la"] * random.integers(12), WORDS[k]]) for k in labels(block)]
        )

    regions = [random.normal(size=(1 + random.integers(3), 16)) + 3 * k for k in labels("regions")]
    blocks = {
        "raw-text": texts("raw-text"),
        "regions.features": Sequences(lambda rows: [regions[r] for r in rows], np.arange(count)),
        "a.caption": texts("a.caption"),
        "v": Vectors(random.normal(size=(count, 3)) + 3 * labels("v")[:, None]),
    }
    return {n: blocks[n] for n in ("raw-text", *HEADS[name]().needs.always, *extra)}, y


def loader(extractor):
    return lambda _: (extractor.load_network(), extractor.load_tokenizer().to_json())


@pytest.fixture(scope="module")
def new_head(models):
    bert, visual = (
        TextEncoder(model=str(models / "bert")),
        VisualBert(model=str(models / "visualbert")),
    )

    def make(name, start=None, **settings):
        start = start or (visual if name == "visualbert" else bert)
        context = FineTuningContext(
            backbones={"encoder": loader(start), "caption_encoder": loader(bert)}
        )
        quick = QUICK.get(name, {"epochs": 6, "learning_rate": 0.01})
        return HEADS[name](**{"seeds": 1, **quick, **settings}).set_context(context)

    return make


@pytest.fixture(scope="module")
def fitted(new_head):
    return cache(lambda name, classes: new_head(name).fit(*problem(name, classes=classes)))


@every_head
def test_keeps_the_contract(name, new_head):
    check_head(new_head(name), partial(problem, name), min_auroc=0.95)


@every_head
def test_a_prediction_depends_on_its_own_row_alone(name, fitted):
    head, (inputs, _) = fitted(name, 2), problem(name, count=6, seed=1)
    inputs["raw-text"] = Texts(["", "?!", "মেঘ", "unheard of", "ফুল la " * 200, "নদী la"])
    alone = [head.predict_proba(take(inputs, np.array([row])))[0] for row in range(6)]
    np.testing.assert_allclose(np.log(alone), np.log(head.predict_proba(inputs)), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "has_it", "trains_in"),
    [
        ("finetune", True, "bfloat16"),
        ("finetune", False, "float32"),
        ("bilstm-cnn", True, "float32"),
    ],
)
def test_only_fine_tunings_steps_use_bfloat16(name, has_it, trains_in, new_head, monkeypatch):
    forward, seen = loop._forward, set()

    def watched(network, *arguments):
        logits = forward(network, *arguments)
        seen.add((network.training, str(logits.dtype).removeprefix("torch.")))
        return logits

    monkeypatch.setattr(loop, "has_bfloat16", lambda _: has_it)
    monkeypatch.setattr(loop, "_forward", watched)
    new_head(name, epochs=1).fit(*problem(name, count=32))
    assert seen == {(True, trains_in), (False, "float32")}


@every_head
def test_what_a_head_cannot_use_is_refused(name, fitted, new_head):
    inputs, y = problem(name)
    with pytest.raises(HeadError, match="has not been trained"):
        HEADS[name]().predict_proba(inputs)
    with pytest.raises(HeadError, match="no training meme has class 1"):
        new_head(name).fit(inputs, 0 * y)
    with pytest.raises(HeadError, match="raw-text"):
        new_head(name).fit({"v": Vectors(np.ones((len(y), 2)))}, y)
    with pytest.raises(HeadError, match=r"got raw-text, .*v"):
        fitted(name, 2).predict_proba(problem(name, extra=["v"])[0])


def test_each_seed_of_a_tuned_head_starts_from_the_pretrained_weights(new_head):
    training, validation = problem("finetune", 32), Validation(*problem("finetune", 16, seed=1))
    both = new_head("finetune", seeds=2, layers=1).fit(*training, validation)
    second = new_head("finetune", seed=1, layers=1).fit(*training, validation)
    seeds = both.predict_seeds(validation.inputs)
    np.testing.assert_equal(seeds[1], second.predict_seeds(validation.inputs)[0])
    assert abs(seeds[0] - seeds[1]).max() > 1e-3


@pytest.mark.parametrize(
    ("name", "signal", "settings"),
    [
        ("finetune", "v", {}),
        ("visualbert", "regions", {}),
        ("visualbert", "a.caption", {}),
        ("visualbert", "v", {"fusion": "bilinear"}),
    ],
)
def test_every_side_reaches_the_prediction(name, signal, settings, new_head):
    options = {"signal": signal, "extra": ["a.caption", "v"]}
    head = new_head(name, **settings).fit(*problem(name, **options))
    inputs, y = problem(name, seed=1, **options)
    assert auroc(y, head.predict_proba(inputs)) > 0.9


@pytest.mark.parametrize(
    ("layers", "learning"),
    [(0, []), (1, ["layer.1"]), (None, ["layer.0", "layer.1", "word_embeddings"])],
)
def test_only_the_top_layers_and_a_new_projection_learn(
    layers, learning, new_head, models, tmp_path
):
    folder = shutil.copytree(models / "bert", tmp_path / "bert")
    head = new_head("visualbert", TextEncoder(model=str(folder)), layers=layers)
    head.fit(*problem("visualbert", signal="regions")).save(tmp_path / "run")
    start, saved = (load_file(f / "model.safetensors") for f in (folder, tmp_path / "run"))
    now = {name.split("encoders.encoder.")[-1]: weight for name, weight in saved.items()}
    changed = {n for n in now if f"bert.{n}" in start and (now[n] != start[f"bert.{n}"]).any()}
    parts = ["layer.0", "layer.1", "word_embeddings"]
    assert [part for part in parts if any(part in name for name in changed)] == learning
    assert "seed0/encoders.encoder.embeddings.visual_projection.weight" in saved
    shutil.rmtree(folder)
    inputs, y = problem("visualbert", seed=1, signal="regions")
    assert auroc(y, load_head(tmp_path / "run").predict_proba(inputs)) > 0.9


def test_closing_up_the_padding_leaves_visualberts_output_as_it_was(models):
    extractor = VisualBert(model=str(models / "visualbert"))
    memes = inputs_for(extractor)
    block = Sequences(lambda rows: [memes[row]["regions"] for row in rows], np.arange(len(memes)))
    regions, mask = map(torch.from_numpy, block.read(slice(None)))
    tokens = extractor.load_tokenizer()([meme["text"] for meme in memes], "longest")
    found = first_token(
        extractor.load_network(), **tokens, visual_embeds=regions, visual_attention_mask=mask.long()
    )
    expected = [states[0] for states in references.visualbert_states(extractor.model, memes)]
    np.testing.assert_allclose(found.detach(), expected, atol=1e-4)


def test_visualbert_from_bert_is_bert_until_it_is_given_regions(models):
    bert = TextEncoder(model=str(models / "bert")).load_network().eval()
    config, weights = pretrained.bert_to_visual(*pretrained.describe(bert), 16)
    visual = pretrained.build(config, None).eval()
    missing = visual.load_state_dict(weights, strict=False).missing_keys
    assert missing == [f"embeddings.visual_projection.{part}" for part in ("weight", "bias")]
    ids = torch.tensor([[0, 9, 30, 2]])
    torch.testing.assert_close(visual(ids).last_hidden_state, bert(ids).last_hidden_state)


@pytest.mark.parametrize("kind", ["xlm-roberta", "electra"])
def test_other_encoders_are_tuned_but_are_no_start_for_visualbert(kind, new_head, tmp_path):
    start = TextEncoder(model=str(tiny_models.save_text_encoder(tmp_path / kind, kind)))
    inputs, y = problem("finetune")
    assert auroc(y, new_head("finetune", start).fit(inputs, y).predict_proba(inputs)) > 0.95
    with pytest.raises(HeadError, match=f"holds a {kind} model"):
        new_head("visualbert", start).fit(*problem("visualbert"))


def test_the_networks_have_the_papers_sizes(fitted):
    def shapes(network):
        return [tuple(w.shape) for w in network.parameters() if w.ndim > 1]

    assert shapes(MuteFusion([768, 512], 0, 2)) == [(100, 768), (100, 512), (32, 200), (1, 32)]
    assert shapes(MuteFusion([768], 0, 2)) == [(32, 768), (1, 32)]
    lstm = [(4, 64), *[(4 * 64, 64)] * 4]
    assert shapes(fitted("bilstm-cnn", 2)._build(2)) == [*lstm, (32, 128, 2), (1, 32)]
    assert shapes(fitted("bilstm-attention", 2)._build(2)) == [
        *lstm,
        (128, 128),
        (1, 128),
        (1, 128),
    ]
