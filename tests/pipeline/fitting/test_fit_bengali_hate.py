"""`fit bengali-hate` and its stage, on harmless texts in which "rain" stands for hate."""

from pathlib import Path
from random import Random

import pytest

from memefuse.features import ModelError
from memefuse.features.device import Device
from memefuse.features.hate.bengali import BengaliHate
from memefuse.pipeline import InputError, fit_bengali_hate

from helpers import write_csv

SUN, RAIN, GROUP = "রোদেলা", "বৃষ্টিপাত", "পাকিস্তানিরা"
WORDS = ["আজ", "কাল", "সকালে", "বিকালে", "গ্রামে", "শহরে", "নদীতে", "মাঠে", "আবার", "অনেক"]


def corpus(name="texts.csv", count=80):
    rows = [[f"{word} {GROUP}", 1, "train"] for word in WORDS[:3]]  # Only hate names a group.
    for n in range(count):
        words = [*Random(n).sample(WORDS, 4), RAIN if n % 2 else SUN]
        rows.append([" ".join(words), n % 2, "test" if n % 10 < 2 else "train"])
    return write_csv(Path(name), [["text", "label", "split"], *rows])


def scores(*texts, **settings):
    encoder = BengaliHate(**settings).load(Device("cpu"))
    return encoder([{"text": text} for text in texts])["score"][:, 0].tolist()


def test_it_learns_the_words_even_if_they_are_misread():
    run = fit_bengali_hate(corpus())
    assert run.metrics["test"] == {"texts": 16, "auroc": 1, "accuracy": 1}
    said = [f"আজ সকালে গ্রামে {word}" for word in (RAIN, RAIN[:-2] + "ি", "", SUN)]
    rain, misread, plain, sun = scores(*said, model=str(run.folder))
    assert 2 > rain > misread > plain > sun > 0


def test_a_groups_name_counts_for_less_than_the_corpus_alone_would_teach(monkeypatch):
    def rise(out):
        model = str(fit_bengali_hate(corpus(count=500), out=out).folder)
        named, plain = scores(f"আজ সকালে গ্রামে {GROUP}", "আজ সকালে গ্রামে", model=model)
        return named - plain

    taught = rise("taught")
    monkeypatch.setattr("memefuse.pipeline.fitting.bengali_hate.compose", lambda *_: "")
    assert taught < 0.7 * rise("untaught")


def test_it_reads_only_bengali_letters_and_a_few_count_for_little():
    said = " ".join(WORDS)
    assert scores("", "a fine day", "नमस्ते दुनिया", "১২৩ ৳ ।") == [0] * 4
    alone, *alike = scores(said, f"WHEN {said}, lol ১২", said.replace("কা", "ক\u200dা"))
    assert alone > 0 and alike == [alone] * 2
    assert 0 < scores("a fine day ক")[0] < 2 / 12
    assert scores(said, weight=1.0) == [pytest.approx(alone / 2)]


def test_a_corpus_that_cannot_teach_and_another_probes_folder_are_refused():
    latin = [["text", "label"], *([f"day {n}", n % 2] for n in range(40))]
    with pytest.raises(InputError, match="too few training texts in Bengali"):
        fit_bengali_hate(write_csv(Path("latin.csv"), latin))
    assert "test" not in fit_bengali_hate(corpus(), dev_only=True).metrics
    with pytest.raises(InputError, match="another corpus"):
        fit_bengali_hate(corpus("more.csv", 90))


def test_a_damaged_probe_is_refused():
    weights = fit_bengali_hate(corpus()).folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:400])
    with pytest.raises(ModelError, match="cannot load the model"):
        scores(SUN, model=str(weights.parent))


def test_the_command_prints_the_recipe_lines_that_use_the_probe(cli):
    assert "[stages.bengali-hate]" in cli("fit", "bengali-hate", corpus()).out
