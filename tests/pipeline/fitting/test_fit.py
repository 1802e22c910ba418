"""`fit captioner`: its corpora, its scores, and going on after a kill."""

import json
import math

import pytest
import torch
from safetensors.torch import load_file

from memefuse.pipeline import InputError
from memefuse.pipeline.fitting.caption_training import dropout_seed
from memefuse.pipeline.fitting.captioner import score_captions
from memefuse.pipeline.fitting.corpus import read_corpus

import tiny_models
from helpers import extend, read_jsonl, save_picture

TINTS = {"red": (127, 0, 0), "green": (0, 127, 0), "blue": (0, 0, 127)}
SPLITS = ["train"] * 30 + ["val"] * 6 + ["test"] * 6
PICTURES = [(f"{n}.png", split, list(TINTS)[n % 3]) for n, split in enumerate(SPLITS)]
QUICK = ["--width", 32, "--hidden", 32, "--captions-per-step", 10, "--learning-rate", 0.02]


def said(colour):
    return [f"A {colour} wall in the sun .", f"A {colour} wall in the sun, all day."]


def save_flickr(folder):
    lines = [f"{name}#{n}\t{text}" for name, _, c in PICTURES for n, text in enumerate(said(c))]
    (folder / "Flickr8k.token.txt").write_text("\n".join([*lines, "stray.jpg.1#0\tIn no split"]))
    for split, word in {"train": "train", "val": "dev", "test": "test"}.items():
        names = [name for name, own, _ in PICTURES if own == split]
        (folder / f"Flickr_8k.{word}Images.txt").write_text("\n".join(names))
    return folder


def save_karpathy(folder):
    images = [
        {
            "filepath": "photos",
            "filename": name,
            "split": "restval" if name == "3.png" else split,
            "sentences": [{"raw": text} for text in said(colour)],
        }
        for name, split, colour in PICTURES
    ]
    (folder / "dataset_coco.json").write_text(json.dumps({"images": images}))
    return folder / "dataset_coco.json"


def save_coco(folder):
    (folder / "annotations").mkdir()
    for split in ("train", "val", "test"):
        own = {n: picture for n, picture in enumerate(PICTURES) if picture[1] == split}
        content = {
            "images": [{"id": n, "file_name": name} for n, (name, _, _) in own.items()],
            "annotations": [{"image_id": n, "caption": t} for n in own for t in said(own[n][2])],
        }
        (folder / f"annotations/captions_{split}2017.json").write_text(json.dumps(content))
    return folder


@pytest.fixture
def photos(tmp_path):
    for seed, (name, _, colour) in enumerate(PICTURES):
        save_picture(tmp_path / "corpus/photos" / name, seed, tint=TINTS[colour])
    return tmp_path / "corpus"


@pytest.fixture
def fit(cli, photos, recipe):
    corpus = save_flickr(photos)
    return lambda *flags: cli("fit", "captioner", corpus, "--recipe", recipe, *QUICK, *flags)


def content(corpus):
    memes = corpus.pictures.memes
    return sorted((m.image, m.split, c) for m, c in zip(memes, corpus.captions, strict=True))


@pytest.mark.parametrize("save", [save_flickr, save_karpathy, save_coco])
def test_every_format_gives_the_same_corpus(save, photos):
    words = {c: [f"a {c} wall in the sun{end}".split() for end in ("", " all day")] for c in TINTS}
    expected = sorted((photos / "photos" / name, split, words[c]) for name, split, c in PICTURES)
    assert content(read_corpus(save(photos))) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_corpus_saved_on_windows_reads_like_a_clean_one(encoding, photos):
    clean = content(read_corpus(save_flickr(photos)))
    for path in photos.glob("*.txt"):
        path.write_bytes((path.read_text() + "\n\n").replace("\n", " \r\n").encode(encoding))
    assert content(read_corpus(photos)) == clean


def test_a_corpus_with_no_dev_split_gets_one(photos):
    corpus = read_corpus(save_coco(photos) / "annotations/captions_train2017.json")
    assert sorted(meme.split for meme in corpus.pictures.memes) == ["train"] * 27 + ["val"] * 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("Flickr8k.token.txt", "0.png#0\tA wall\nwall", r"token\.txt, line 2: not IMAGE#NUMBER"),
        ("Flickr8k.token.txt", "a.png#0\tA wall\nb.png#0\tA wall", "found none of its pictures"),
        ("Flickr8k.token.txt", "", "has 0 training pictures"),
        ("captions.json", '{"images":\n[', "line 2: not valid JSON"),
        ("captions.json", "[1]", "in neither COCO's"),
        ("captions.json", '{"images": [{"filename": "0.png"}]}', r"images\[0\]: no 'split'"),
        ("captions.json", '{"images": [], "annotations": [{"image_id": 7}]}', "has the id 7"),
        ("notes.txt", "", "holds no captions"),
    ],
)
def test_a_bad_corpus_names_the_place(name, text, message, photos):
    (photos / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_corpus(photos)


def test_a_picture_in_two_splits_is_refused(photos):
    (save_flickr(photos) / "Flickr_8k.testImages.txt").write_text("0.png")
    with pytest.raises(InputError, match=r"0\.png is in another split too"):
        read_corpus(photos)


def test_bleu_is_over_the_corpus_with_a_penalty_for_brevity():
    references = [[list("abcdef"), list("abcdefghi")], [list("uvwxy")]]
    scores = score_captions(["A b c d z.", "u v w x"], references)
    brevity = math.exp(1 - 11 / 9)
    assert scores["bleu1"] == pytest.approx(100 * brevity * 8 / 9)
    assert scores["bleu4"] == pytest.approx(100 * brevity * (8 / 9 * 6 / 7 * 4 / 5 * 2 / 3) ** 0.25)
    assert score_captions(["a b c d", "e f g h"], [[list("abcd")], [list("efgh")]])["cider"] == (
        pytest.approx(1000)
    )


@pytest.mark.parametrize(
    ("stage", "line"),
    [
        ("caption-sat", ""),
        ("caption-sat", 'grid = "inception"'),
        ("caption-butd", ""),
        ("caption-butd", 'features = "detector"'),
    ],
)
@pytest.mark.slow
def test_a_fitted_captioner_describes_new_pictures(stage, line, fit, cli, recipe, data, tmp_path):
    lines = f'stages.inception.model = "./cnn"\n[stages.{stage}]\nmodel = "models/{stage}"\n{line}'
    own = extend(recipe, lines)
    tiny_models.save_timm(tmp_path / "cnn")
    metrics = fit("--stage", stage, "--recipe", own, "--epochs", 16, "--json").json
    assert metrics["test"]["pictures"] == 6
    assert metrics["test"]["bleu4"] > 85
    cli("cache", "export", data, "--recipe", own, "--stages", stage, "--out", "x.jsonl")
    colours = [row[f"{stage}.caption"].split()[1] for row in read_jsonl(tmp_path / "x.jsonl")]
    assert sum(colour == ("red", "green")[n % 2] for n, colour in enumerate(colours)) > 60


@pytest.mark.parametrize("step", [4, 6, 9])
def test_an_interrupted_training_ends_with_the_weights_of_an_unbroken_one(step, fit, interrupt):
    fit("--epochs", 2, "--out", "whole")
    steps = interrupt(step)
    assert fit("--epochs", 2, "--out", "broken").code == 1
    assert "other settings" in fit("--epochs", 3, "--out", "broken").error
    assert f"going on from step {step}" in fit("--epochs", 2, "--out", "broken").err
    assert next(steps) == 12 + 1
    whole, broken = (load_file(f"{name}/model.safetensors") for name in ("whole", "broken"))
    assert all(whole[name].equal(broken[name]) for name in whole)


def test_the_test_split_decides_nothing_and_can_be_scored_last(fit, photos, tmp_path):
    assert "test" not in fit("--epochs", 1, "--dev-only", "--json").json
    weights = (tmp_path / "models/caption-sat/model.safetensors").read_bytes()
    scored = fit("--epochs", 1)
    assert "epoch" not in scored.err
    assert scored.out.splitlines()[2].split()[:2] == ["test", "6"]
    (photos / "Flickr_8k.testImages.txt").unlink()
    fit("--epochs", 1, "--out", "other")
    assert (tmp_path / "other/model.safetensors").read_bytes() == weights


def test_what_would_be_lost_or_cannot_be_trained_is_refused(fit, models):
    assert "would be lost" in fit("--out", models / "bert").error
    assert "holds a captioner from another corpus" in fit("--out", models / "sat").error
    assert "Use caption-sat, caption-butd" in fit("--stage", "caption-vlm").error
    assert "--words" in fit("--words", 10_001).error
    assert "Lower --min-count" in fit("--min-count", 999).error


def test_each_seed_and_step_has_its_own_dropout():
    seeds = [dropout_seed(seed, step) for seed in range(3) for step in range(3)]
    draws = {torch.rand(1, generator=torch.Generator().manual_seed(n)).item() for n in seeds}
    assert len(draws) == 9


def test_boxes_are_not_laid_on_the_grid_of_a_model_that_crops(fit, recipe, models):
    clip = extend(recipe, f'stages.image.model = "{models / "clip"}"')
    assert "crops the picture" in fit("--recipe", clip, "--stage", "caption-butd").error
