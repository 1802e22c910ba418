"""`features`: what is computed, and what is not computed again."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from memefuse.features.device import Device
from memefuse.pipeline import Options, export, read_dataset

import references
import tiny_models
from helpers import cosines, edit_row, read_jsonl, run_without, save_picture, write_csv, write_jsonl

MODEL_LIBRARIES = ["torch", "transformers", "timm", "huggingface_hub"]


def computed(result):
    return {stage: counts["computed"] for stage, counts in result.json["stages"].items()}


def own_recipe(tmp_path, models, settings=""):
    shutil.copytree(models / "bert", tmp_path / "bert", dirs_exist_ok=True)
    path = tmp_path / "own.toml"
    path.write_text(f'[stages.words]\nextractor = "text-encoder"\nmodel = "./bert"\n{settings}')
    return path


def test_a_second_run_computes_nothing_and_imports_no_model(features, data, recipe):
    first = {"computed": 72, "cached": 0, "failed": 0}
    assert features().json["stages"] == {"image": first, "text": first}
    again = run_without(MODEL_LIBRARIES, "features", data, "--recipe", recipe, "--json")
    second = {"computed": 0, "cached": 72, "failed": 0}
    assert again.json["stages"] == {"image": second, "text": second}


def test_only_changed_content_is_computed_again(features, data):
    features()
    edit_row(data / "train.jsonl", 3, text="new words")
    assert computed(features()) == {"image": 0, "text": 1}
    save_picture(data / "img/5.png", seed=500)
    assert computed(features()) == {"image": 1, "text": 0}
    (data / "img/1.png").rename(data / "img/renamed.png")
    edit_row(data / "train.jsonl", 0, img="img/renamed.png", id="other", label=1)
    (data / "val.jsonl").rename(data / "dev_seen.jsonl")
    assert computed(features()) == {"image": 0, "text": 0}


def test_duplicates_are_computed_once(features, data):
    shutil.copy(data / "img/1.png", data / "img/2.png")
    for row, text in enumerate(["Café", "Cafe\u0301", " Café\n"]):
        edit_row(data / "train.jsonl", row, text=text)
    assert computed(features()) == {"image": 71, "text": 70}


def test_settings_and_weights_are_in_the_key_and_batch_size_is_not(cli, data, models, tmp_path):
    def run(recipe, *flags):
        return computed(cli("features", data, "--recipe", recipe, "--json", *flags))["words"]

    assert run(own_recipe(tmp_path, models)) == 72
    assert run(own_recipe(tmp_path, models, "max_tokens = 128"), "--batch-size", 3) == 0
    assert run(own_recipe(tmp_path, models, "max_tokens = 9")) == 72
    tiny_models.save_text_encoder(tmp_path / "bert", seed=1)
    assert run(tmp_path / "own.toml") == 72


def test_a_copied_cache_trains_with_no_weights(cli, data, models, cache, tmp_path):
    recipe = own_recipe(tmp_path, models)
    here = cli("train", data, "--recipe", recipe, "--head", "linear", "--json").json
    laptop = tmp_path / "laptop"
    shutil.move(cache, laptop / "cache")
    shutil.move(data, laptop / "memes")
    shutil.copy(recipe, laptop)
    shutil.rmtree(tmp_path / "bert")
    command = ["train", laptop / "memes", "--recipe", laptop / "own.toml", "--head", "linear"]
    command += ["--cache", laptop / "cache", "--json"]
    assert run_without(MODEL_LIBRARIES, *command).json["test"] == here["test"]
    edit_row(laptop / "memes/train.jsonl", 0, text="new words")
    assert "cannot load the model" in cli(*command).error


@pytest.mark.decode_workers
@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_stored_rows_belong_to_their_memes(batch_size, data, recipe, models):
    dataset, options = read_dataset(data), Options(recipe=recipe, batch_size=batch_size)
    export(dataset, "out.npz", ["image", "text", "bert"], options=options)
    stored = np.load("out.npz")
    memes = [{"image": Image.open(meme.image), "text": meme.text} for meme in dataset.memes]
    images, texts = references.siglip(models / "siglip", memes)
    means = [row.mean(0) for row in references.token_states(models / "bert", memes)]
    assert stored["id"].tolist() == [meme.id for meme in dataset.memes]
    for stage, expected in {"image": images, "text": texts, "bert": means}.items():
        assert cosines(stored[f"{stage}.embedding"], expected).min() > 0.999999


def test_texts_are_batched_by_length(features, monkeypatch):
    masks, run = [], Device.run_rows

    def watched(self, forward, **inputs):
        masks.append(inputs["attention_mask"])
        return run(self, forward, **inputs)

    monkeypatch.setattr(Device, "run_rows", watched)
    assert computed(features("--features", "bert")) == {"bert": 72}
    lengths = torch.cat([mask.sum(1) for mask in masks]).tolist()
    assert lengths == sorted(lengths, reverse=True)


def test_a_grid_is_stored_only_when_asked_for(features, cli):
    def columns():
        return cli("cache", "list", "--json").json["stages"][0]["columns"]

    features("--features", "image")
    assert columns() == ["embedding"]
    assert computed(features("--features", "image.grid")) == {"image": 72}
    assert columns() == ["embedding", "grid"]


def test_a_dataset_of_text_alone(cli, recipe, tmp_path):
    path = write_csv(tmp_path / "m.csv", [["text"], ["hello"], ["bye"]])
    assert computed(cli("features", path, "--recipe", recipe, "--json")) == {"text": 2}
    refused = cli("features", path, "--recipe", recipe, "--features", "image")
    assert "stage image reads each meme's image" in refused.error


def test_a_dataset_of_images_alone(cli, data, recipe):
    rows = [{"img": row["img"]} for row in read_jsonl(data / "val.jsonl")]
    path = write_jsonl(data / "pictures.jsonl", rows)
    flags = ["--recipe", recipe, "--ocr", "none", "--json"]
    assert computed(cli("features", path, *flags)) == {"image": 12}
