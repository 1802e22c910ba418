"""A cache from before some pictures were read better: only those pictures get new rows."""

import io
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from memefuse.cache import memo
from memefuse.features.ocr import engines
from memefuse.pipeline.data.media import decoders, loader
from memefuse.pipeline.evaluation import duplicates
from memefuse.pipeline.stages import keys, posts, views

from helpers import edit_row, read_csv, scores
from pictures import encode, revised_pictures, screenshot, unrevised_pictures
from region_files import tsv_line


@pytest.fixture
def earlier(data, monkeypatch):
    """Five memes are revised, and a sixth has panels. `earlier()` reads pictures plainly."""
    monkeypatch.setattr(memo, "SETTLED_SECONDS", -1)
    # The few printed words among them would make its texts posts.
    monkeypatch.setattr(posts, "vote", lambda *_: None)
    for row, (name, content) in enumerate((revised_pictures() | unrevised_pictures()).items()):
        (data / "img" / name).write_bytes(content)
        edit_row(data / "train.jsonl", row, img=f"img/{name}")

    def open_plainly(content):
        return Image.open(io.BytesIO(content), formats=loader.FORMATS), False

    @contextmanager
    def reading_plainly():
        with monkeypatch.context() as patch:
            decoders.stop_workers()
            patch.setattr(keys, "REVISED", "")
            patch.setattr(keys, "TALL", "")
            patch.setattr(views, "LONGEST", views.LONGEST_TEXT)  # No text has windows.
            patch.setattr(loader, "may_be_animated", lambda image: False)
            patch.setattr(loader, "may_have_panels", lambda size: False)
            patch.setattr(engines, "is_tall", lambda *size: False)
            patch.setattr(loader, "open_image", open_plainly)
            patch.setattr(loader, "choose_background", lambda image: loader.WHITE)
            yield
            decoders.stop_workers()

    return reading_plainly


@pytest.fixture
def own(recipe, models):
    """The flags for a recipe whose models can be taken away."""
    shutil.copytree(models, "models", ignore=shutil.ignore_patterns("*.pth"))
    with Path("models", recipe.name).open("a") as file:
        file.write("stages.caption-vlm.max_tokens = 6\n")
    return ["--recipe", Path("models", recipe.name).absolute(), "--json"]


def test_only_revised_pictures_are_computed_again_and_old_failures_go(earlier, features):
    flags = ["--features", "image,text,image-sentiment"]
    with earlier():
        assert features(*flags).json["stages"]["image"]["failed"] == 2
    stages = features(*flags).json["stages"]
    assert stages["image"] == {"computed": 6, "cached": 66, "failed": 0}
    assert (stages["image-sentiment"]["computed"], stages["text"]["computed"]) == (6, 0)
    assert features(*flags).json["stages"]["image"]["cached"] == 72


@pytest.mark.parametrize("absent", ["siglip", "probe", "bert"])
@pytest.mark.slow
def test_without_weights_the_earlier_rows_serve_with_a_warning(absent, earlier, own, cli, data):
    command = ["features", data, *own, "--features", "image-sentiment,caption-vlm-bert"]
    with earlier():
        assert cli(*command).code == 0
    Path("models", absent).rename("away")
    stage = {"siglip": "image", "probe": "image-sentiment", "bert": "caption-vlm-bert"}[absent]
    for _ in range(2):
        result = cli(*command)
        assert result.json["stages"][stage]["computed"] == 0
        assert f"{stage}: memes that are now read better" in result.err
    Path("away").rename(Path("models", absent))
    result = cli(*command)
    assert (result.json["failures"], "now read better" in result.err) == ([], False)


def test_a_model_that_cannot_be_downloaded_or_a_read_only_cache_does_the_same(
    earlier, features, monkeypatch
):
    def offline(*_):
        raise engines.ModelError("no network")

    with earlier():
        features()
    for name, fault in (
        ("memefuse.features.image_encoder.ImageEncoder.load", offline),
        ("os.access", None),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(name, fault or (lambda *_: False))
            result = features()
        assert result.json["stages"]["image"] == {"computed": 0, "cached": 70, "failed": 2}
        assert "now read better" in result.err


def test_a_new_picture_still_needs_the_weights(earlier, own, cli, data):
    with earlier():
        cli("features", data, *own)
    shutil.rmtree("models/siglip")
    Image.new("RGB", (9, 9), "teal").save(data / "img/60.png")
    assert "cannot load the model" in cli("features", data, *own).error


@pytest.mark.weights
def test_an_earlier_run_scores_as_it_did_without_its_weights(earlier, own, cli, data):
    (data / "img/tall.png").write_bytes(encode(screenshot([f"line {n}" for n in range(60)], 200)))
    for row in (0, 4, 10):
        edit_row(data / "train.jsonl", row, text=None)
    with earlier():
        assert cli("train", data, *own, "--head", "linear", "--out", "run").code == 0
        before = scores(cli("predict", "run", data).out)
    for folder in ("models/siglip", *Path("run").glob("model-*")):
        shutil.rmtree(folder)
    result = cli("predict", "run", data)
    assert scores(result.out) == pytest.approx(before)
    assert "text: memes that are now read better" in result.err
    assert cli("train", data, *own, "--head", "linear", "--out", "again").code == 0


@pytest.mark.weights
def test_ocr_reads_a_tall_picture_again(earlier, features, data):
    for row in (5, 10):
        edit_row(data / "train.jsonl", row, text=None)
    with earlier():
        features()
    stages = features().json["stages"]
    assert stages["ocr"] == {"computed": 1, "cached": 1, "failed": 0}
    assert stages["image"]["computed"] == 6


def test_imported_regions_and_made_splits_stay(earlier, cli, data, features, train, monkeypatch):
    monkeypatch.setattr(duplicates, "NEAR_COSINE", 2)  # To a tiny model, most pictures look alike.
    for split in ("val", "test"):
        (data / f"{split}.jsonl").unlink()
    Path("a.tsv").write_text("".join(tsv_line(f"train-{row}", row) for row in range(48)))

    def held_out():
        assert train("--head", "linear", "--features", "text").code == 0
        return [row["id"] for row in read_csv(Path("run/predictions-test.csv"))]

    with earlier():
        assert cli("cache", "import", data, "a.tsv").code == 0
        before = held_out()
    regions = features("--features", "regions", "--detector", "imported").json["stages"]["regions"]
    assert (regions["cached"], held_out()) == (48, before)
