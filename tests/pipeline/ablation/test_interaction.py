"""What an ablation says of whether its variants combine picture and words."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from memefuse.features import EXTRACTORS
from memefuse.features.formulas import Formula, one_by_one

from helpers import extend, read_csv, write_jsonl
from pictures import animation

pytestmark = pytest.mark.usefixtures("blank_plots")


class Colour(Formula):
    reads = ("image",)
    model: str = "colour"

    def load(self, device, sequences=()):
        return one_by_one(lambda meme: {"embedding": np.mean(meme["image"], (0, 1))})


class Words(Formula):
    reads = ("text",)
    model: str = "words"

    def load(self, device, sequences=()):
        return one_by_one(lambda meme: {"embedding": [*map(float, meme["text"].split()[1:])]})


def write_memes(name, label, is_animated=False):
    """Memes in fours: a red and a blue picture, each under a text that says red or blue."""
    random, rows = np.random.default_rng([*name.encode()]), []
    Path(name).mkdir()
    for four in range(48):
        texts = [f"{name} {says + random.normal(0, 0.1):.3f} {four % 5}" for says in (0, 1)]
        for is_blue in (0, 1):
            colours = random.integers(0, 50, (2, 3)) + np.roll([200, 0, 0], 2 * is_blue)
            frames = [Image.new("RGB", (16, 16), tuple(each)) for each in colours.tolist()]
            file = Path(name, f"{four}-{is_blue}.gif")
            file.write_bytes(animation(frames[: 1 + is_animated]))
        split = "train" if four < 28 else "val" if four < 36 else "test"
        rows += [
            {"img": f"{four}-{b}.gif", "text": texts[s], "label": label(b, s), "split": split}
            for b, s in product((0, 1), repeat=2)
        ]
    write_jsonl(Path(name, "memes.jsonl"), rows)
    return name


@pytest.fixture
def compare(cli, recipe, monkeypatch):
    monkeypatch.setitem(EXTRACTORS, "colour", Colour)
    monkeypatch.setitem(EXTRACTORS, "words", Words)
    Path("own.toml").write_text(
        """stages.colour.extractor = "colour"
        stages.words.extractor = "words"
        [variants]
        svm = { features = ["colour", "words"], head = "svm" }
        late = { features = ["colour", "words"], head = "linear", fusion = "late" }
        linear = { features = ["colour", "words"], head = "linear" }"""
    )

    def run(*data):
        flags = ["--recipe", "own.toml", "--text-is", "transcript", "--out", "out", "--json"]
        record = cli("ablate", *data, *flags).json
        return record, {row["variant"]: row for row in reversed(record["results"])}

    return run


def test_where_picture_and_words_must_disagree_only_a_head_that_combines_them_can_tell(compare):
    record, rows = compare(write_memes("xor", lambda blue, says: blue ^ says))
    svm, linear, alone = rows["svm"], rows["linear"], rows["image alone"]
    assert svm["auroc"] == 1 and svm["additive"] == pytest.approx(0.5, abs=0.1)
    assert svm["interaction"] == pytest.approx(1 - svm["additive"]) and svm["interaction_low"] > 0.3
    assert (linear["interaction"], linear["interaction_high"]) == (0, 0)
    assert alone["additive"] is None
    assert "lead over an additive model of picture and text" in record["summary"]
    assert record["best"]["over_additive"]["verdict"] == "better"

    assert record["confounders"] == {"confounders": 48, "same_picture": 24, "same_text": 24}
    assert svm["confounders"] == 1 and 0.6 < svm["confounders_low"] < 0.9
    assert alone["same_picture"] == rows["text alone"]["same_text"] == 0.5
    assert read_csv(Path("out/results.csv"))[0]["confounders"] == "1.0"
    for text in (Path("out", name).read_text() for name in ("report.html", "results.md")):
        assert "combines" in text and "100% (" in text


def test_needing_both_is_not_combining_them(compare):
    _, rows = compare(write_memes("and", lambda blue, says: blue & says))
    assert rows["image alone"]["verdict"] == rows["text alone"]["verdict"] == "worse"
    assert rows["svm"]["additive"] == rows["linear"]["additive"] == 1


def test_linear_and_late_fusion_are_additive_though_they_pool_frames(compare):
    random = np.random.default_rng(0)
    noisy = write_memes("noisy", lambda *parts: int(sum(parts) + random.normal() > 1), True)
    rows = compare(noisy)[1]
    linear = rows["linear"]
    assert (rows["late"]["interaction_low"], rows["late"]["interaction_high"]) == (0, 0)
    assert 0.6 < linear["auroc"] < 0.95 and linear["interaction"] == pytest.approx(0, abs=1e-3)


def test_several_datasets_have_the_mean_lead_and_all_their_pairs(compare):
    labels = {"xor": lambda blue, says: blue ^ says, "and": lambda blue, says: blue & says}
    record, rows = compare(*(write_memes(*pair) for pair in labels.items()))
    leads = [row["interaction"] for row in record["results"] if row["variant"] == "svm"]
    assert (
        leads == pytest.approx([leads[1] / 2, 0.5, 0], abs=0.1) and rows["svm"]["confounders"] == 1
    )
    assert record["confounders"]["confounders"] == 48 + 24


@pytest.mark.usefixtures("filled_cache")
def test_a_feature_of_both_parts_is_named_and_a_caption_is_of_the_picture(ablate, whole_recipe):
    variants = """[variants]
    captioned = { features = ["caption-sat-bert", "sentiment"], head = "linear" }
    pictured = { features = ["image", "caption-sat-bert"], head = "linear" }"""
    record = ablate("--recipe", extend(whole_recipe, variants)).json
    assert record["joint_features"] == ["sentiment.sum"]
    assert [row["variant"] for row in record["results"] if row["additive"]] == ["captioned"]
