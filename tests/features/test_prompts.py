"""`prompts`: cosines of cached embeddings to a recipe's sentences."""

from pathlib import Path

import numpy as np
from PIL import Image

from memefuse.pipeline import Options, export, read_dataset
from memefuse.pipeline.runs import stage_records

import references
import tiny_models
from helpers import cosines, extend


def test_its_scores_are_the_models_own_cosines(data, recipe, models):
    sentences, dataset = ["A cat", "rain at last", "আজ"], read_dataset(data / "val.jsonl")
    own = extend(recipe, f"stages.prompts.sentences = {sentences}")
    export(dataset, "p.npz", ["prompts"], options=Options(recipe=own))
    memes = [{"image": Image.open(meme.image), "text": meme.text} for meme in dataset.memes]
    said = references.siglip(models / "siglip", [memes[0] | {"text": each} for each in sentences])[
        1
    ]
    for part, rows in zip(
        ("image", "text"), references.siglip(models / "siglip", memes), strict=True
    ):
        found = np.load("p.npz")[f"prompts.{part}"]
        np.testing.assert_allclose(found, cosines(rows[:, None], said), atol=1e-4)


def test_another_list_computes_no_embedding_and_a_run_scores_with_its_own(cli, data, recipe, train):
    assert train("--features", "prompts", "--head", "linear").code == 0
    own = extend(recipe, 'stages.prompts.sentences = ["a cat"]')
    stages = cli("features", data, "--recipe", own, "--features", "prompts", "--json").json[
        "stages"
    ]
    assert {n: each["computed"] for n, each in stages.items()} == {
        "image": 0,
        "text": 0,
        "prompts": 72,
    }
    assert (
        cli("predict", "run", data, "--split", "test", "--cache", "new", "--out", "p.csv").code == 0
    )
    scores = [
        np.loadtxt(Path(p), delimiter=",", skiprows=1, usecols=1)
        for p in ("p.csv", "run/predictions-test.csv")
    ]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_embeddings_of_two_models_are_refused(cli, data, recipe):
    own = extend(recipe, 'stages.prompts.text = "bert"')
    assert "share no space" in cli("features", data, "--recipe", own, "--features", "prompts").error


def test_a_run_never_reads_its_sentences_with_other_weights(
    cli, data, recipe, tmp_path, monkeypatch
):
    monkeypatch.setattr(stage_records, "LARGEST_COPY", 0)
    folder = tiny_models.save_siglip(tmp_path / "siglip")
    own = extend(recipe, f'stages.image.model = "{folder}"\nstages.text.model = "{folder}"')
    flags = [data, "--recipe", own, "--features"]
    assert cli("train", *flags, "prompts", "--head", "linear", "--out", "run").code == 0
    assert cli("features", *flags, "image,text", "--cache", "other").code == 0
    tiny_models.save_siglip(folder, seed=1)
    assert "absent or have changed" in cli("predict", "run", data, "--cache", "other").error


def test_zero_shot_is_the_difference_of_two_lists_mean_cosines(data, recipe):
    lists = 'stages.zero-shot = {sentences = ["a cat", "a dog"], against = ["rain"]}'
    own = extend(recipe, f'stages.prompts.sentences = ["a cat", "a dog", "rain"]\n{lists}')
    dataset = read_dataset(data / "val.jsonl")
    export(dataset, "p.npz", ["prompts", "zero-shot"], options=Options(recipe=own))
    found = np.load("p.npz")
    expected = [found[f"prompts.{part}"] @ [0.5, 0.5, -1] for part in ("image", "text")]
    np.testing.assert_allclose(found["zero-shot.scores"].T, expected, atol=1e-6)
