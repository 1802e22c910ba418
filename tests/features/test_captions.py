"""Beam search, what the decoders see, and captions as features."""

import itertools
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from memefuse.features.captions.checkpoint import (
    END,
    START,
    UNKNOWN,
    Design,
    Vocabulary,
    split_words,
)
from memefuse.features.captions.decoders import DECODERS, beam_search, stack_views
from memefuse.features.captions.views import View, coarsen, pool_boxes
from memefuse.features.device import Device
from memefuse.features.vlm import VisionLanguageModel

import references
from helpers import cosines, edit_row, extend, picture, read_jsonl, run_without, write_jsonl

WORDS = [3, 4, 5]
DEFAULT_FEATURES = [
    "image.embedding",
    "text.embedding",
    "regions.pooled",
    "caption-sat-bert.embedding",
    "caption-butd-bert.embedding",
    "agreement.scores",
    "text-sentiment.logits",
    "image-sentiment.logits",
    "sentiment.sum",
    "hate-text.score",
]


@pytest.fixture(params=DECODERS)
def decoder(request):
    torch.manual_seed(0)
    design = Design(decoder=request.param, summary_width=5, part_width=7, width=8, hidden=6)
    decoder = DECODERS[request.param](design, 6).eval().requires_grad_(False)
    for weight in decoder.parameters():
        weight.normal_(std=0.7)
    return decoder


def remember(decoder, counts):
    random = [np.random.default_rng(count) for count in counts]
    views = [
        View(r.normal(size=5), r.normal(size=(n, 7))) for r, n in zip(random, counts, strict=True)
    ]
    return decoder.remember(**stack_views(views))


def log_probability(decoder, memory, words):
    tokens = torch.tensor([[START, *words]])
    logits, _ = decoder(memory, tokens[:, :-1])
    return logits.log_softmax(-1).gather(2, tokens[:, 1:, None]).sum()


def words_of(row):
    return tuple(word for word in row.tolist() if word != END)


@pytest.mark.parametrize("penalty", [0, 1, 2])
def test_a_wide_beam_finds_the_best_of_all_captions(decoder, penalty):
    counts = [1, 4, 2, 9]
    found = beam_search(decoder, remember(decoder, counts), 200, 4, penalty)
    every = [words for n in (1, 2, 3) for words in itertools.product(WORDS, repeat=n)]
    for count, row in zip(counts, found, strict=True):
        alone = remember(decoder, [count])
        ranks = [
            log_probability(decoder, alone, [*w, END]) / (len(w) + 1) ** penalty for w in every
        ]
        assert words_of(row) == every[np.argmax(ranks)]


def test_where_no_beam_ends_the_best_unfinished_one_is_given(decoder):
    decoder.word_bias[END] = -1e4
    decoder.word_bias[UNKNOWN] = 5
    memory = remember(decoder, [3])
    every = list(itertools.product(WORDS, repeat=3))
    best = max(every, key=lambda words: log_probability(decoder, memory, words))
    assert words_of(beam_search(decoder, memory, 9, 3, 1)[0]) == best


def test_padding_gets_no_attention_and_only_soft_attention_has_a_penalty(decoder):
    memory = remember(decoder, [2, 4])
    _, attention = decoder(memory, torch.tensor([[START, 3, 4]] * 2))
    assert attention[0, :, 2:].eq(0).all() and attention[1].gt(0).all()
    even = torch.tensor([[[0.5, 0.5, 0, 0]] * 2, [[0.5, 0.5, 0, 0], [0, 0, 1, 0]]])
    expected = (0.25 + 0.25 + 1) / 6 if hasattr(decoder, "gate") else 0
    assert decoder.penalty(even, memory.mask) == pytest.approx(expected)


def test_a_box_pools_the_cells_under_it():
    grid = np.arange(16.0)[:, None]  # Four rows of four.
    boxes = [[0, 0, 1, 1], [0.75, 0, 1, 0.25], [0, 0.5, 0.375, 0.75], [0.3, 0.9, 0.3, 0.9], [2] * 4]
    expected = [7.5, 3, (2 * 8 + 9) / 3, 13, 15]
    np.testing.assert_allclose(pool_boxes(grid, np.array(boxes))[:, 0], expected, rtol=1e-5)


def test_a_fine_grid_is_averaged_down_and_inceptions_stays():
    grid = np.random.default_rng(0).normal(size=(196, 3))
    expected = grid.reshape(7, 2, 7, 2, 3).mean((1, 3)).reshape(49, 3)
    np.testing.assert_allclose(coarsen(grid), expected, atol=1e-5)
    assert coarsen(grid[:64]).shape == (64, 3)


def test_words_lose_their_punctuation_and_keep_their_vowel_signs():
    assert split_words('The dog \'s "T-shirt" , too .') == ["the", "dog's", "t-shirt", "too"]
    assert split_words("নীল আকাশে।") == ["নীল", "আকাশে"]


def test_the_vocabulary_keeps_the_commonest_words():
    captions = [list("aaabbbbccd")]
    assert Vocabulary.count(captions, least=2).words == ["b", "a", "c"]
    vocabulary = Vocabulary.count(captions, least=1, most=2)
    assert vocabulary.encode("adb") == [START, 4, UNKNOWN, 3, END]
    assert vocabulary.decode([4, 3, END, END]) == "a b"
    assert len(Vocabulary.count([map(str, range(11_000))], least=1).words) == 10_000


@pytest.mark.parametrize("prompt", [None, "a"])
def test_a_model_that_is_no_chat_model_captions_as_in_transformers(prompt, models):
    images = [picture(1), picture(2)]
    encoder = VisionLanguageModel(model=str(models / "blip"), prompt=prompt).load(Device("cpu"))
    captions = encoder([{"image": image} for image in images])["caption"]
    assert captions.tolist() == [references.caption(models / "blip", i, prompt) for i in images]


def test_the_default_features_train_and_a_second_run_loads_nothing(cli, data, whole_recipe):
    flags = [data, "--recipe", whole_recipe, "--json"]
    assert cli("train", *flags, "--head", "linear").json["features"] == DEFAULT_FEATURES
    stages = run_without(["torch", "transformers"], "features", *flags).json["stages"]
    assert {"regions", "caption-sat", "caption-butd"} < {*stages}
    assert {counts["cached"] for counts in stages.values()} == {72}


def test_a_captions_features_are_those_of_its_words(cli, data, recipe, models, cache, tmp_path):
    stages = "caption-sat,caption-butd,caption-butd-bert,agreement,image,text"
    for out in ("x.npz", "x.jsonl"):
        cli("cache", "export", data, "--recipe", recipe, "--stages", stages, "--out", out)
    stored = np.load("x.npz")
    sat, butd = (stored[f"caption-{name}.caption"].tolist() for name in ("sat", "butd"))
    assert butd == [row["caption-butd.caption"] for row in read_jsonl(tmp_path / "x.jsonl")]
    assert len(set(sat)) > 3 < len(set(butd))
    states = references.token_states(models / "bert", [{"text": text} for text in butd])
    assert (
        cosines(stored["caption-butd-bert.embedding"], [s.mean(0) for s in states]).min() > 0.9999
    )
    memes = [{"image": picture(0), "text": text} for text in sat[:9] + butd[:9]]
    said = np.split(references.siglip(models / "siglip", memes)[1], 2)
    spaces = [stored["image.embedding"][:9], stored["text.embedding"][:9], *said]
    expected = np.transpose([cosines(a, b) for a, b in itertools.combinations(spaces, 2)])
    np.testing.assert_allclose(stored["agreement.scores"][:9], expected, atol=1e-4)
    with h5py.File(next(cache.glob("caption-sat-" + "?" * 16 + "/*.h5"))) as shard:
        assert shard["columns/caption"].asstr()[:].tolist() == sat


def test_only_what_lies_downstream_of_a_change_is_computed_again(cli, data, whole_recipe):
    def computed(recipe):
        stages = cli("features", data, "--recipe", recipe, "--json").json["stages"]
        return {name: counts["computed"] for name, counts in stages.items() if counts["computed"]}

    computed(whole_recipe)
    edit_row(data / "train.jsonl", 0, text="new words")
    assert computed(whole_recipe) == dict.fromkeys(
        ["text", "agreement", "text-sentiment", "sentiment", "hate-text"], 1
    )
    again = computed(extend(whole_recipe, "stages.regions.max_boxes = 1"))
    assert (again["regions"], again["caption-butd"]) == (72, 72)
    assert not {"image", "text", "caption-sat", "caption-sat-bert"} & {*again}


def test_a_broken_picture_fails_downstream_and_is_reported_once(cli, data, whole_recipe):
    (data / "img/2.png").write_bytes(b"<html>")
    done = cli("features", data, "--recipe", whole_recipe, "--json")
    failed = {name: counts["failed"] for name, counts in done.json["stages"].items()}
    of_text = [failed.pop(stage) for stage in ("text", "text-sentiment", "hate-text")]
    assert (of_text, set(failed.values())) == ([0, 0, 0], {1})
    assert done.err.count("meme train-1 failed") == 1


def test_pictures_with_no_text_still_get_caption_features(cli, data, whole_recipe):
    path = write_jsonl(data / "bare.jsonl", [{"img": "img/1.png"}])
    done = cli("features", path, "--recipe", whole_recipe, "--ocr", "none", "--json")
    assert "caption-butd-bert" in done.json["stages"]
    assert "agreement: skipped, since the dataset has no text" in done.err


def test_a_head_is_pointed_from_a_caption_to_its_features(train):
    assert "name caption-sat-bert or" in train("--features", "image,caption-sat").error


@pytest.mark.parametrize(
    ("line", "stage", "message"),
    [
        (
            'caption-sat.grid = "resnet50"',
            "caption-sat",
            "was trained on features with the weights",
        ),
        ('caption-sat.model = "flickr8k-sat"', "caption-sat", "weights google/siglip2"),
        ('caption-sat.model = "flickr8k-butd"', "caption-sat", "is a bottom-up-top-down model"),
        ('caption-sat.model = "absent"', "caption-sat", "`memefuse fit captioner` wrote"),
        ('caption-sat.grid = "bert"', "caption-sat", "stage bert gives no 'grid'"),
        ('caption-butd.features = "detector"', "caption-butd", "and stage regions has"),
        ('caption-butd.grid = "resnet50"', "caption-butd", "crops the picture"),
        ('agreement.between = ["image", "bert"]', "agreement", "share no space"),
        ('caption-sat.grid = "absent"', "caption-sat", "no stage 'absent'"),
    ],
)
def test_a_stage_refuses_inputs_that_it_was_not_made_for(line, stage, message, cli, recipe, cache):
    own = extend(recipe, f"stages.{line}")
    assert message in cli("features", "--recipe", own, "--features", f"text,{stage}").error
    assert not list(cache.glob("text-*"))


def test_a_swapped_backbone_skips_the_built_in_captions_aloud(cli, data, whole_recipe, models):
    swap = f'[stages.image]\nextractor = "timm"\nmodel = "{models / "resnet"}"'
    done = cli("features", data, "--recipe", extend(whole_recipe, swap), "--json")
    assert list(done.json["stages"]) == ["image", "text", "regions", "text-sentiment", "hate-text"]
    assert "warning: caption-sat-bert: skipped" in done.err
    listed = extend(whole_recipe, f'features = ["image", "caption-sat-bert"]\n{swap}')
    assert "was trained on features" in cli("features", data, "--recipe", listed).error


def test_a_captioner_of_a_newer_format_is_refused(cli, recipe, models, tmp_path):
    path = shutil.copytree(models / "sat", tmp_path / "sat") / "captioner.json"
    path.write_text(json.dumps({"format": 99}))
    own = extend(recipe, 'stages.caption-sat.model = "./sat"')
    assert "Upgrade memefuse" in cli("features", "--recipe", own, "--features", "caption-sat").error


def test_a_copied_cache_needs_no_captioner_and_an_emptied_one_is_refused(cli, data, recipe, models):
    folder = shutil.copytree(models / "sat", "sat")
    own = extend(recipe, 'stages.caption-sat.model = "./sat"')
    command = ["features", data, "--recipe", own, "--features", "caption-sat", "--json"]
    cli(*command)
    Path(folder, "captioner.json").unlink()
    assert "No such file" in cli(*command).error
    shutil.rmtree(folder)
    assert cli(*command).json["stages"]["caption-sat"]["cached"] == 72


def test_a_cache_of_embeddings_alone_is_pointed_to_when_a_model_is_lacking(cli, data, whole_recipe):
    Path("empty").mkdir()
    own = extend(whole_recipe, 'stages.regions.model = "./empty"')
    assert "--features image,text" in cli("train", data, "--recipe", own).error
