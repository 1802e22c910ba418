"""`predict` and `load_model`, with runs on the tiny models."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from memefuse.classifiers import HEADS
from memefuse.features.image_encoder import ImageEncoder
from memefuse.pipeline import InputError, Options, Prediction, load_model, read_dataset, train
from memefuse.pipeline.predicting import review
from memefuse.pipeline.runs import stage_records

from helpers import (
    MEMEFUSE,
    edit_row,
    flip_byte,
    lettered,
    make_dataset,
    picture,
    read_csv,
    save_picture,
    scores,
    write_csv,
    write_jsonl,
)

pytestmark = pytest.mark.usefixtures("filled_cache")

FEW_EPOCHS = ["--set", "epochs=1"]
FLAGS = {
    "coattention": [*FEW_EPOCHS, "--features", "regions.features,bert.tokens,text"],
    "finetune": [*FEW_EPOCHS, "--features", "image,caption-sat"],
    "visualbert": [*FEW_EPOCHS, "--features", "sentiment"],
    "mlp": ["--features", "image.grid,agreement,caption-butd-bert", "--set", "auxiliary=label"],
    **dict.fromkeys(["mute", "bilstm-cnn", "bilstm-attention"], FEW_EPOCHS),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, recipe):
    folder = tmp_path_factory.mktemp("trained")
    dataset = read_dataset(make_dataset(folder / "memes"))
    options = Options(cache=folder / "cache", recipe=recipe)
    for name, features in (("run", ["image", "text"]), ("looker", ["image"])):
        train(dataset, "linear", features, out=folder / name, options=options)
    return folder


@pytest.fixture
def run(trained):
    return shutil.copytree(trained / "run", Path("run"))


@pytest.fixture
def looker(trained):
    """A run that reads the picture alone."""
    return trained / "looker"


def lines(result):
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.mark.parametrize("head", HEADS)
def test_every_head_gives_its_training_scores_again_and_explains_them(head, train, cli, data):
    assert train("--head", head, "--seeds", 2, *FLAGS.get(head, [])).code == 0
    shutil.move("run", "copy")
    assert (
        cli("predict", "copy", data, "--split", "test", "--cache", "new", "--out", "s.csv").code
        == 0
    )
    expected = Path("copy/predictions-test.csv")
    assert scores(Path("s.csv")) == pytest.approx(scores(expected), abs=1e-4)
    assert [(r["id"], r["label"]) for r in read_csv(Path("s.csv"))] == [
        (r["id"], r["label"]) for r in read_csv(expected)
    ]
    [said] = lines(
        cli("predict", "copy", data / "img/3.png", "--text", "meme 3 la la la", "--explain")
    )
    assert said["baseline"] + sum(said["contributions"].values()) == pytest.approx(said["proba"])
    assert said["neighbours"][0] | {"similarity": 1} == {
        "id": "train-2",
        "label": 0,
        "label_name": "not hateful",
        "text": "meme 3 la la la",
        "similarity": 1,
    }
    assert said["neighbours"][0]["similarity"] > 0.999


def test_an_explanation_has_the_captions_the_objects_and_the_sentiment(cli, data, whole_recipe):
    assert (
        cli("train", data, "--recipe", whole_recipe, "--head", "linear", "--out", "run").code == 0
    )
    said = lines(cli("predict", "run", data / "test.jsonl", "--explain"))[0]
    assert list(said["captions"]) == ["caption-sat", "caption-butd"]
    assert list(said["sentiment"]) == ["text-sentiment", "image-sentiment"]
    assert sum(said["sentiment"]["text-sentiment"].values()) == pytest.approx(1)
    assert said["objects"]
    assert all(0 <= side <= 1 for each in said["objects"] for side in each["box"])
    assert len(said["contributions"]) == 10


def test_more_classes_get_a_column_each(cli, recipe, tmp_path):
    data = make_dataset(tmp_path / "three", labels=("cat", "dog", "owl"))
    assert cli("train", data, "--recipe", recipe, "--head", "linear", "--out", "run").code == 0
    assert cli("predict", "run", data / "test.jsonl", "--out", "s.csv").code == 0
    new, old = (read_csv(Path(name)) for name in ("s.csv", "run/predictions-test.csv"))
    for a, b in zip(new, old, strict=True):
        assert a.pop("id") == b.pop("id")
        assert {n: float(v) for n, v in a.items()} == pytest.approx(
            {n: float(v) for n, v in b.items()}, abs=1e-5
        )
    assert "no threshold" in cli("predict", "run", data, "--min-recall", 0.9).error


@pytest.mark.empty_cache
def test_the_run_brings_the_users_own_small_models(cli, data, models, tmp_path):
    own = shutil.copytree(models / "resnet", tmp_path / "own")
    Path("r.toml").write_text('stages.own = { extractor = "timm", model = "./own" }')
    for _ in range(2):
        assert (
            cli("train", data, "--recipe", "r.toml", "--head", "linear", "--out", "run").code == 0
        )
    shutil.rmtree(own)
    found = scores(cli("predict", "run", data / "test.jsonl", "--cache", "new").out)
    assert found == pytest.approx(scores(Path("run/predictions-test.csv")), abs=1e-4)


@pytest.mark.empty_cache
def test_large_weights_are_found_by_a_recipe_and_no_others_stand_in(cli, data, models, monkeypatch):
    monkeypatch.setattr(stage_records, "LARGEST_COPY", 0)
    shutil.copytree(models / "resnet", "own")
    Path("r.toml").write_text('stages.own = { extractor = "timm", model = "./own" }')
    flags = ["--recipe", "r.toml", "--head", "linear", "--out", "run"]
    assert "holds no copy" in cli("train", data, *flags).err
    shutil.copytree("own", "moved")
    Path("own/notes.txt").write_text("another model")
    predict = ["predict", "run", data / "test.jsonl"]
    assert cli(*predict).code == 0  # From the cache.
    assert "absent or have changed" in cli(*predict, "--cache", "new", "--recipe", "r.toml").error
    Path("r.toml").write_text('stages.own = { extractor = "timm", model = "./moved" }')
    found = scores(cli(*predict, "--cache", "new", "--recipe", "r.toml").out)
    assert found == pytest.approx(scores(Path("run/predictions-test.csv")), abs=1e-4)


@pytest.mark.empty_cache
def test_a_stage_that_this_release_computes_otherwise_is_refused(run, cli, data, monkeypatch):
    monkeypatch.setattr(ImageEncoder, "version", 2)
    assert "its version differs" in cli("predict", run, data).error


@pytest.mark.parametrize(
    "name", ["run.json", "model.json", "model.safetensors", "validation.safetensors"]
)
@pytest.mark.parametrize("harm", ["cut", "flip"])
def test_a_damaged_run_names_its_file(name, harm, run, cli, data):
    if harm == "cut":
        (run / name).write_bytes((run / name).read_bytes()[:-9])
    else:
        flip_byte(run / name, -9)
    assert f"damaged, at {run.absolute() / name}" in cli("predict", run, data).error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 2', '"format": 3', "Upgrade memefuse"),
        ('"version": 1', '"version": 7', "does not match its key"),
        ('"image.embedding"', '"other.embedding"', "'other' is missing"),
        ('"stage": "image"', '"stage": "../image"', "damaged"),
    ],
)
def test_a_changed_record_is_refused(old, new, message, run, cli, data):
    (run / "run.json").write_text((run / "run.json").read_text().replace(old, new, 1))
    assert message in cli("predict", run, data).error


def test_what_is_not_a_whole_run_is_refused(run, cli, data):
    assert "no run at" in cli("predict", data, data).error
    (run / "model.safetensors").unlink()
    assert "model.safetensors: it is missing" in cli("predict", run, data).error


def test_a_run_shared_without_its_training_memes_still_scores(run, cli, data):
    (run / "training.safetensors").unlink()
    result = cli("predict", run, data / "test.jsonl", "--explain", "--report", "page.html")
    assert {said["neighbours"] for said in lines(result)} == {None}
    assert result.err.count("no contributions") == 1


def test_a_folder_tree_keeps_a_row_for_every_picture_in_order(looker, cli, tmp_path):
    for number, name in enumerate(["b/2.PNG", "b/deep/er/3.jpg", "=1.png", ".hidden.png", "c.png"]):
        save_picture(tmp_path / "new" / name, number)
    Path("new/c.png").rename("new/no extension")
    Path("new/a.jpg").write_text("<html>")
    Path("new/b/loop").symlink_to(tmp_path / "new")
    write_csv(Path("new/notes.csv"), [["date", "moderator"], ["today", "night shift"]])
    for _ in range(2):  # The second time, the folder holds the scores too.
        result = cli("predict", looker, "new", "--out", "new/scores.csv", "--json")
        found = scores(Path("new/scores.csv"))
        assert list(found) == ["'=1.png", "a.jpg", "b/2.PNG", "b/deep/er/3.jpg", "no extension"]
    assert [name for name, proba in found.items() if proba is None] == ["a.jpg"]
    assert "meme a.jpg failed: not an image" in result.err
    assert (result.json["scored"], result.json["failed"], result.json["read_by_ocr"]) == (4, 1, 0)


def test_pictures_that_a_table_leaves_out_are_told_of(looker, cli):
    for name in ("new/a.png", "new/b.png", "more/a.png"):
        save_picture(Path(name))
    write_csv(Path("new/notes.csv"), [["file", "note"], ["a.png", "seen"]])
    assert "which are scored too: 1" in cli("predict", looker, "new").err
    found = scores(cli("predict", looker, "new", "more", "--pictures").out)
    assert list(found) == ["new/a.png", "new/b.png", "more/a.png"]


def test_a_sure_harmless_meme_never_crowds_out_another_class(monkeypatch):
    monkeypatch.setattr(review, "MOST_REVIEWED", 6)
    picked = review.Shortlist(["mild", "not harmful", "severe"])
    for index, said in enumerate([("not harmful", 0.99)] * 9 + [("severe", 0.4), ("severe", 0.6)]):
        picked.add(index, None, Prediction("", said[1], None, said[0], None, None, None, None))
    assert [*picked.ranked()] == [10, 9, 0, 1]


def test_a_precision_out_of_reach_is_an_error_and_the_run_is_kept(train, cli, data):
    for index in range(12):
        edit_row(data / "val.jsonl", index, label=1 - index % 2)
    assert "is saved in" in train("--head", "linear", "--min-precision", 0.9).error
    assert cli("predict", "run", data / "val.jsonl").code == 0


def test_a_manifests_labels_are_ignored_and_its_failures_keep_their_rows(run, cli, data):
    rows = [["id", "img", "text", "label", "hate"]]
    rows += [
        [f"00{n}", f"img/{n}.png" if n < 12 else "gone.png", "hi", "?", "x"] for n in range(1, 30)
    ]
    said = lines(cli("predict", run, write_csv(data / "new.csv", rows), "--json"))
    assert [each["id"] for each in said] == [row[0] for row in rows[1:]]
    assert [each["proba"] is None for each in said] == [False] * 11 + [True] * 18
    assert "no image file" in said[-1]["error"]


@pytest.mark.weights
def test_a_bare_picture_scores_as_it_does_with_its_text(run, cli):
    lettered({(20, 20): "fresh bread"}, outlined=False).save("a.png")
    [bare], [typed], [other] = (
        lines(cli("predict", run, "a.png", "--json", *flags))
        for flags in ([], ["--text", " fresh bread\n"], ["--text", ""])
    )
    assert bare == typed | {"text_source": "ocr"}
    assert other["proba"] != bare["proba"]
    assert "texts cut to" in cli("predict", run, "a.png", "--text", "very long " * 40).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to score"),
        (["nowhere"], "no file or folder 'nowhere'"),
        (["run"], "holds no pictures"),
        (["memes/img", "--text", "hi"], "one meme's text"),
        (["--text", "hi"], "reads each meme's picture"),
        (["memes", "--split", "dev_seen"], "no split 'dev_seen'"),
        (["memes", "--out", "memes/test.jsonl"], "would be lost"),
        (["memes", "--out", "run/predictions-test.csv"], "would be lost"),
        (["memes", "--out", "a.csv", "--report", "a.csv"], "would be lost"),
        (["memes", "--out", "a.csv", "--explain"], "ends in .jsonl"),
        (["memes/img/2.png", "--out", "memes/img/1.png"], "the name of the table"),
        (["memes", "--out", "memes"], "is a folder"),
        (["memes", "--min-precision", "90"], "from 0 to 1"),
        (["memes", "--threshold", "nan"], "from 0 to 1"),
        (["memes", "--min-precision", "0.5", "--min-recall", "0.5"], "only one"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message, run, cli, data):
    assert message in cli("predict", run, *arguments).error


def test_with_no_score_at_all_the_earlier_file_stays(looker, cli):
    Path("a.png").write_bytes(b"")
    Path("s.csv").write_text(earlier := "id,proba,label\na,0.5,1\n")
    assert "the image file is empty" in cli("predict", looker, "a.png", "--out", "s.csv").error
    assert Path("s.csv").read_text() == earlier


def test_a_wanted_recall_sets_the_threshold_and_is_told_what_it_gave(train, cli, data):
    for index in (0, 1, 2, 3):
        edit_row(data / "val.jsonl", index, label=1 - index % 2)
    usual = train("--head", "linear").json
    result = cli("predict", "run", data / "val.jsonl", "--min-recall", 1, "--out", "s.csv")
    strict = train("--head", "linear", "--min-recall", 1).json
    assert usual["val"]["recall"] < strict["val"]["recall"] == 1
    assert f"precision {strict['val']['precision']:.3f} and recall 1.000" in result.err
    new, old = (read_csv(Path(name)) for name in ("s.csv", "run/predictions-val.csv"))
    assert [row["label"] for row in new] == [row["label"] for row in old]


def test_the_test_labels_do_not_shape_the_calibration(train, data):
    before = train("--head", "linear").json["calibration"], scores(Path("run/predictions-test.csv"))
    for index in range(12):
        edit_row(data / "test.jsonl", index, label=1 - index % 2)
    after = train("--head", "linear").json["calibration"], scores(Path("run/predictions-test.csv"))
    assert before[0] is not None
    assert after == before


@pytest.mark.empty_cache
def test_in_python_a_model_loads_once_and_takes_paths_and_pil_images(run, monkeypatch):
    loads, load = [], ImageEncoder.load
    monkeypatch.setattr(ImageEncoder, "load", lambda *given: loads.append(1) or load(*given))
    (exif := Image.Exif())[0x0112] = 6
    picture(5).convert("RGBA").save("turned.png", exif=exif)
    model = load_model(run)
    with Image.open("turned.png") as opened:
        by_image, by_path = (model.predict(each, "hello") for each in (opened, "turned.png"))
        assert opened.size == (40, 30)
    assert by_image.proba == pytest.approx(by_path.proba, abs=1e-5)
    assert by_image.proba != pytest.approx(model.predict(picture(5), "hello").proba, abs=1e-5)
    assert (by_image.image, by_path.image, loads) == (None, Path("turned.png").absolute(), [1])
    assert "no pixels" in model.predict(Image.new("RGB", (0, 0)), "hello").error
    long, short = model.predict_many([("turned.png", "a" * 10**6), ("turned.png", "hello")])
    assert (long.error, short.proba) == ("its text has over 131,072 characters", by_path.proba)
    with pytest.raises(InputError, match="meme 0 is 7"):
        next(model.predict_many([7]))


def test_memes_are_taken_only_a_chunk_ahead_of_their_scores(looker):
    taken = []
    endless = (taken.append(n) or picture(n % 3) for n in range(10**9))
    for done, prediction in zip(range(800), load_model(looker).predict_many(endless), strict=False):
        assert prediction.id == str(done)
        assert len(taken) - done <= min(done + 8, 256)


def test_a_reader_that_stops_early_ends_it_quietly(looker, trained):
    write_jsonl(Path("many.jsonl"), [{"img": str(trained / "memes/img/1.png")}] * 5000)
    command = [*MEMEFUSE, "predict", looker, "many.jsonl", "--cache", trained / "cache"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"id,proba,label\n"
        process.stdout.close()
        assert b"rror" not in process.stderr.read()
