"""The real engines, on pictures drawn here; and how their text enters a run."""

import json
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw
from scipy.sparse.csgraph import connected_components

from memefuse.classifiers.words import split_words
from memefuse.features import OCR_ENGINES, ModelError
from memefuse.features.device import Device
from memefuse.features.ocr import tesseract
from memefuse.features.ocr.engines import Ocr, Runtime, load_rapidocr
from memefuse.features.ocr.lines import (
    Line,
    _connected,
    illegible_share,
    in_reading_order,
    read_strips,
)
from memefuse.pipeline import Options, read_dataset
from memefuse.pipeline.data.media.loader import decode_image
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.fill import read_texts
from memefuse.pipeline.stages.plan import recipe_for

from contract import check_contract
from helpers import (
    BENGALI,
    ROOT,
    edit_row,
    extend,
    font_for,
    lettered,
    needs_tesseract,
    read_jsonl,
    scores,
    write_jsonl,
)
from pictures import revised_pictures, screenshot

every_engine = pytest.mark.parametrize(
    "kind", ["rapidocr", *(pytest.param(k, marks=needs_tesseract) for k in ("auto", "tesseract"))]
)


def read(kind, *pictures):
    encoder = OCR_ENGINES[kind]().load(Device("cpu"))
    return encoder([{"image": image} for image in pictures])["text"].tolist()


@pytest.mark.weights
@every_engine
def test_keeps_the_contract(kind):
    words = ["apple", "river", "garden", "window", "summer"]
    memes = [{"image": lettered({(9, 9): word}, (160, 64), outlined=False)} for word in words]
    check_contract(OCR_ENGINES[kind](size=128), memes)


@pytest.mark.weights
def test_outlined_panels_are_read_one_after_the_other():
    places = {
        (10, 24): "when the",
        (10, 62): "rain stops",
        (290, 14): "and the sun",
        (290, 52): "comes out",
        (130, 260): "happy days",
    }
    [text] = read("rapidocr", lettered(places))
    assert text.lower() == "when the\nrain stops\nand the sun\ncomes out\nhappy days"


@pytest.mark.weights
@needs_tesseract
@pytest.mark.parametrize("kind", ["auto", "tesseract"])
@pytest.mark.parametrize("outlined", [False, True])
def test_bengali_is_read_beside_english(kind, outlined):
    places = {(30, 20): BENGALI[0], (30, 130): BENGALI[1], (30, 250): "good morning"}
    [text] = read(kind, lettered(places, outlined=outlined))
    wanted, found = split_words(" ".join(places.values())), split_words(text)
    in_order = [word for word in found if word in wanted]
    assert in_order == [word for word in wanted if word in found]
    assert len(in_order) >= 8, text


@pytest.mark.weights
@needs_tesseract
@pytest.mark.parametrize("fill", ["red", "blue", "yellow"])
def test_coloured_bengali_is_read_on_a_photo(fill):
    places = {(30, 20): BENGALI[0], (30, 130): BENGALI[1]}
    [text] = read("auto", lettered(places, fill=fill))
    assert len({*split_words(text)} & {*split_words(" ".join(BENGALI))}) >= 6, text


@pytest.mark.weights
@needs_tesseract
@pytest.mark.parametrize("line", ["when the exam is over|মামা", "very|ভালো|weather today"])
def test_a_bengali_word_within_an_english_line_is_read(line):
    picture, left = Image.new("RGB", (560, 200), "white"), 20
    for part in line.split("|"):
        font = font_for(part)
        ImageDraw.Draw(picture).text((left, 80), part, 0, font, "ls")
        left += font.getlength(f"{part} ")
    assert read("auto", picture) == [line.replace("|", " ")]


@pytest.mark.parametrize("kind", ["auto", "tesseract"])
def test_a_worker_that_lacks_a_language_reads_nothing(kind, no_tesseract):
    with pytest.raises(ModelError, match="no Tesseract for zzz"):
        OCR_ENGINES[kind](model="zzz+eng").load(Device("cpu"))
    no_tesseract()
    with pytest.raises(ModelError, match=r"no Tesseract for ben\+eng"):
        OCR_ENGINES[kind]().load(Device("cpu"))


@pytest.mark.weights
@needs_tesseract
def test_latin_letters_get_rapidocrs_text_even_where_a_line_is_doubted():
    pictures = [lettered({(20, 20): "fresh bread", (20, 200): w}) for w in ("today", "~ ^ ~ ^ ~ ^")]
    texts = read("auto", *pictures)
    assert texts == read("rapidocr", *pictures)
    assert all(text.startswith("fresh bread") for text in texts)


@pytest.mark.weights
@every_engine
def test_a_picture_without_words_has_an_empty_text_whatever_its_shape(kind):
    sizes = [(1, 1), (20000, 2), (2, 20000), (300, 200)]
    assert read(kind, *(Image.new("RGB", size, "teal") for size in sizes)) == [""] * 4


@pytest.mark.weights
@pytest.mark.parametrize(("width", "spacing", "size"), [(540, 130, 22), (300, 37, 14)])
def test_a_tall_screenshot_gives_each_line_once_and_in_order(width, spacing, size):
    lines = [f"message {number} about the weather" for number in range(3000 // spacing)]
    assert read("rapidocr", screenshot(lines, width, spacing, size)) == ["\n".join(lines)]


@pytest.mark.parametrize("height", [1100, 1280, 1281, 2240, 2241, 9000])
@pytest.mark.parametrize("scale", [0.5, 1, 1.7])
def test_strips_lose_no_line_and_repeat_none(height, scale):
    tops = range(3, height - 30, 41)
    pixels = np.zeros((height, 20), np.uint8)
    for number, top in enumerate(tops, 1):
        pixels[top : top + 30] = number

    def read_bars(strip):
        column = np.asarray(strip)[:, 0]
        runs = np.split(np.arange(len(column)), np.flatnonzero(np.diff(column)) + 1)
        return [
            Line(str(column[run[0]]), np.array([[0, run[0]]] * 2 + [[0, run[-1]]] * 2), 1)
            for run in runs
            if column[run[0]] and len(run) > 5
        ]

    strips = read_strips(Image.fromarray(pixels), scale, read_bars)
    assert [int(line.text) for lines in strips for line in lines] == [*range(1, len(tops) + 1)]


@pytest.mark.weights
def test_words_on_a_transparent_ground_and_in_a_fade_are_read():
    pictures = [decode_image(revised_pictures()[name], name) for name in ("words.png", "fade.gif")]
    assert read("rapidocr", *pictures) == ["MONDAY AGAIN"] * 2


def test_each_core_reads_a_picture_and_a_lone_picture_gets_them_all(monkeypatch):
    device, together = Device("cpu"), threading.Barrier(3, timeout=30)
    device.cores = 3

    def load_reader(_, runtime):
        def read(image):
            if runtime.cores == 1:
                together.wait()
            return [line_of(f"{image.getpixel((0, 0))[0]} on {runtime.cores}", 1, 5)]

        return read

    monkeypatch.setattr(OCR_ENGINES["rapidocr"], "load_reader", load_reader)
    encoder = OCR_ENGINES["rapidocr"]().load(device)
    memes = [{"image": Image.new("RGB", (99, 99), (red, 0, 0))} for red in range(3)]
    assert encoder(memes)["text"].tolist() == ["0 on 1", "1 on 1", "2 on 1"]
    assert encoder(memes[:1])["text"].tolist() == ["0 on 3"]


@pytest.mark.weights
def test_pictures_that_are_read_side_by_side_give_what_each_does_alone():
    device = Device("cpu")
    device.cores, words = 2, ["GOOD MORNING", "LOVELY GARDEN", "NICE WEATHER", "SEE YOU SOON"]
    encoder = OCR_ENGINES["rapidocr"]().load(device)
    memes = [{"image": lettered({(20, 100): each})} for each in words]
    alone = [encoder([meme])["text"][0] for meme in memes]
    assert encoder(memes)["text"].tolist() == alone and len({*alone}) == len(words)


@pytest.mark.parametrize(("name", "card"), [("cpu", None), ("cuda", 0), ("cuda:2", 2)])
def test_the_networks_run_on_the_card_where_onnxruntime_can(name, card, monkeypatch):
    from rapidocr.inference_engine.onnxruntime import provider_config as providers

    cuda = "CUDAExecutionProvider"
    monkeypatch.setattr(providers, "get_available_providers", lambda: [cuda])
    monkeypatch.setattr(providers, "get_device", lambda: "GPU")
    settings = load_rapidocr(Runtime(name, 1), recognise=True).cfg.EngineConfig.onnxruntime
    chosen = dict(providers.ProviderConfig(settings).get_ep_list())
    assert chosen.get(cuda, {}).get("device_id") == card


@given(arrays(bool, st.integers(1, 12).map(lambda n: (n, n)), fill=st.just(False)))
def test_blocks_are_the_connected_components(links):
    near = links | links.T | np.eye(len(links), dtype=bool)
    count, labels = connected_components(near)
    expected = [np.flatnonzero(labels == label).tolist() for label in range(count)]
    assert [block.tolist() for block in _connected(near)] == expected


def test_pieces_of_one_line_are_joined_from_the_left():
    def corners(left, top, right, bottom):
        return [[left, top], [right, top], [right, bottom], [left, bottom]]

    boxes = [corners(0, 26, 90, 46), corners(50, 0, 90, 20), corners(0, 4, 45, 24)]
    assert in_reading_order(["c", "b", "a"], np.array(boxes)) == "a b\nc"


def line_of(text, confidence, length, height=36, gap=0):
    corners = height * np.array([[0, 0], [length, 0], [length, 1], [0, 1]])
    return Line(text, corners, confidence, gap)


@pytest.mark.parametrize(
    ("line", "is_unread"),
    [
        (line_of("GHGI AGTTTA", 0.6, 8), True),
        (line_of("a very good day", 0.99, 14, gap=6), True),
        (line_of("@wtermrk_pge", 0.6, 8, height=15), False),
        (line_of("", 0.3, 5.5, height=150), False),
        (line_of("LOG0", 0.5, 3), False),
    ],
)
def test_much_english_hides_no_unread_line_and_a_watermark_is_none(line, is_unread):
    english = [line_of("the weather is fine today", 0.99, 12)] * 6
    assert (illegible_share([*english, line], 0.7) > 0.5) == is_unread


@pytest.fixture
def bare(data):
    """The first training meme has words on its picture, and no text in the manifest."""
    lettered({(20, 20): "fresh bread"}, outlined=False).save(data / "img/bread.png")
    edit_row(data / "train.jsonl", 0, img="img/bread.png", text=None)
    return data


@pytest.mark.weights
@pytest.mark.parametrize("cell", [None, ""])
def test_only_an_absent_text_is_read_and_it_counts_as_typed_text(cell, bare, features):
    edit_row(bare / "train.jsonl", 0, text=cell)
    assert features().json["stages"]["ocr"] == {"computed": 1, "cached": 0, "failed": 0}
    assert features().json["stages"]["ocr"] == {"computed": 0, "cached": 1, "failed": 0}
    edit_row(bare / "train.jsonl", 0, text="fresh bread")
    stages = features().json["stages"]
    assert (list(stages), stages["text"]["cached"]) == (["image", "text"], 72)


@pytest.mark.weights
@pytest.mark.parametrize("outlined", [False, True])
def test_a_script_that_the_engine_does_not_know_is_told_each_time(
    outlined, bare, features, train, cli, no_tesseract
):
    no_tesseract()
    assert "Tesseract" not in features().err
    lettered({(30, 20): BENGALI[0]}, outlined=outlined).save(bare / "img/sky.png")
    edit_row(bare / "train.jsonl", 2, img="img/sky.png", text=None)
    for result in (features(), features(), train("--head", "ngram"), cli("predict", "run", bare)):
        assert result.err.count("words that rapidocr could not read") == 1
        assert re.search(r"1 \(train-2\)\. .*`make tesseract`", result.err)


@pytest.mark.weights
@needs_tesseract
def test_tesseract_tells_of_a_language_that_it_was_not_given(bare, features):
    places = {(30, 20): BENGALI[0], (30, 130): BENGALI[1]}
    lettered(places, outlined=False).save(bare / "img/bread.png")
    assert "could not read" not in features("--ocr", "tesseract").err
    assert "as in --ocr tesseract:ben+eng" in features("--ocr", "tesseract:eng").err


def test_a_run_without_text_stages_reads_nothing(bare, features):
    assert list(features("--features", "image").json["stages"]) == ["image"]


def test_without_ocr_the_meme_fails(bare, features):
    edit_row(bare / "train.jsonl", 1, text="")  # An empty cell is then all that it says.
    [failure] = features("--ocr", "none").json["failures"]
    assert (failure["id"], failure["reason"]) == ("train-0", "it came with no text")
    assert "Choose from auto, rapidocr, tesseract, none" in features("--ocr", "paddle").error


@pytest.mark.weights
def test_a_broken_picture_fails_only_its_meme(bare, train):
    (bare / "img/bread.png").write_text("<html>")
    [failure] = train("--head", "ngram").json["train"]["failures"]
    assert "not an image" in failure["reason"]


@pytest.mark.weights
def test_a_head_learns_from_what_was_read(cli, tmp_path):
    places = ["beach", "field", "park", "garden", "valley", "road", "lake"]
    for split, own in (("train", places[:-1]), ("val", places[-1:])):
        rows = [
            {"img": f"{weather} {place}.png", "label": y}
            for y, weather in enumerate(["sunny", "cold"])
            for place in own
        ]
        for row in rows:
            lettered({(9, 9): row["img"][:-4]}, (240, 64)).save(row["img"])
        write_jsonl(tmp_path / f"{split}.jsonl", rows)
    recipe = extend("default", "stages.ocr.size = 128")
    flags = ["--head", "ngram", "--recipe", recipe, "--out", "run", "--json"]
    assert cli("train", ".", *flags).json["val"]["auroc"] == 1
    result = cli("predict", "run", "val.jsonl", "--cache", "empty")
    assert scores(result.out) == pytest.approx(scores(tmp_path / "run/predictions-val.csv"))


@pytest.mark.weights
def test_named_as_a_stage_it_reads_every_picture(bare, cli, recipe):
    write_jsonl(
        bare / "two.jsonl", [{"img": "img/bread.png", "text": text} for text in ("a", None)]
    )
    flags = ["--stages", "text,ocr", "--recipe", recipe, "--out", "read.jsonl"]
    assert cli("cache", "export", bare / "two.jsonl", *flags).code == 0
    assert [row["ocr.text"] for row in read_jsonl(Path("read.jsonl"))] == ["fresh bread"] * 2


@pytest.mark.weights
@needs_tesseract
@pytest.mark.parametrize("flags", [[], ["--ocr", "none"]])
def test_a_run_reads_new_bengali_memes_with_no_flag(flags, data, train, cli):
    for index in range(48):
        edit_row(data / "train.jsonl", index, text=f"{BENGALI[index % 2]} {index}")
    assert train("--head", "ngram", *flags).code == 0
    lettered({(30, 20): BENGALI[1]}, outlined=False).save("new.png")
    said = json.loads(cli("predict", "run", "new.png", "--json").out)
    assert (said["text"], said["text_source"], said["label"]) == (BENGALI[1], "ocr", 1)
    other = cli(
        "predict", "run", "new.png", "--json", "--recipe", extend("default", "stages.ocr.size = 64")
    )
    assert json.loads(other.out)["text"] != BENGALI[1]


def test_an_absent_engine_is_named_only_when_a_meme_needs_it(data, features, no_tesseract):
    no_tesseract()
    assert features("--ocr", "tesseract").code == 0
    edit_row(data / "train.jsonl", 0, text=None)
    error = features("--ocr", "tesseract").error
    assert "tesseract-ocr-ben" in error
    assert "--ocr none" in error
    assert "make tesseract" in features("--ocr", "auto:hin+eng").error


@pytest.fixture
def mixed(bare):
    """Beside `bare`'s English picture, a Bengali one."""
    lettered({(30, 20): BENGALI[1]}, outlined=False).save(bare / "img/song.png")
    edit_row(bare / "train.jsonl", 2, img="img/song.png", text=None)
    return bare


def texts_of(data, **options):
    memes = read_texts(read_dataset(data), recipe_for(Options(**options)), Options()).memes
    return [memes[0].text, memes[2].text]


@pytest.mark.weights
@needs_tesseract
def test_installing_tesseract_mends_the_texts_and_a_copied_cache_keeps_them(
    mixed, monkeypatch, no_tesseract
):
    with monkeypatch.context() as patch:
        patch.setattr(tesseract, "find_program", lambda: "absent/tesseract")
        english, garbled = texts_of(mixed)
    assert (english, garbled == BENGALI[1]) == ("fresh bread", False)
    assert texts_of(mixed) == ["fresh bread", BENGALI[1]]
    no_tesseract()
    assert texts_of(mixed) == ["fresh bread", BENGALI[1]]
    lettered({(20, 20): "warm soup"}, outlined=False).save(mixed / "img/bread.png")
    assert texts_of(mixed)[0] == "warm soup"


@pytest.mark.weights
@needs_tesseract
@pytest.mark.parametrize("kind", ["rapidocr", "tesseract"])
def test_the_texts_that_the_first_release_read_are_served(kind, bare, features, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Ocr, "remarks", ())  # It stored none.
        assert features("--ocr", kind).json["stages"]["ocr"]["computed"] == 1
    kept = features()
    assert [stage["computed"] for stage in kept.json["stages"].values()] == [0, 0, 0]
    assert "--ocr auto reads anew" in kept.err
    assert features("--ocr", "auto").json["stages"]["ocr"]["computed"] == 1
    assert "reads anew" not in features().err


def test_recipes_that_set_the_first_releases_engine_keep_their_meaning():
    named = read_recipe(extend("default", 'stages.ocr.model = "PP-OCRv6-small"'))
    sized = read_recipe(extend("default", "stages.ocr.size = 768"))
    assert (named.ocr.kind, sized.with_ocr("rapidocr").ocr.extractor.size) == ("rapidocr", 768)


@pytest.mark.weights
@needs_tesseract
def test_bengali_that_the_first_release_misread_is_read_anew(mixed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Ocr, "remarks", ())
        texts_of(mixed, ocr="rapidocr")
    assert texts_of(mixed) == ["fresh bread", BENGALI[1]]


@pytest.mark.weights
def test_a_cache_that_was_filled_without_ocr_still_trains_without_weights(cli, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")
    Image.new("RGB", (300, 200), "white").save(stored / "memes/img/blank.png")
    edit_row(stored / "memes/train.jsonl", 0, text=None, img="img/blank.png")
    flags = ["--recipe", stored / "recipe.toml", "--cache", stored / "cache", "--json"]
    result = cli("train", stored / "memes", "--head", "linear", "--features", "text", *flags)
    assert [failure["reason"] for failure in result.json["train"]["failures"]] == [
        "it came with no text"
    ]
    assert "OCR is not used" in result.err
    assert "OCR found no text on 1 of 1" in result.err
