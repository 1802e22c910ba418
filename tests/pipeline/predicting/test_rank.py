"""`rank`, its policy file, and the head that starts from it."""

import json
import re
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from memefuse.classifiers import HEADS, HeadError, Vectors, take
from memefuse.classifiers.metrics import auroc
from memefuse.features.formulas import HATE_WEIGHT
from memefuse.pipeline import (
    InputError,
    Options,
    export,
    load_features,
    load_model,
    rank,
    read_dataset,
)
from memefuse.pipeline.runs.reference import Reference
from memefuse.pipeline.stages.policy import read_policy

import references
from helpers import cosines, extend, read_csv, read_jsonl, save_picture, scores, write_csv

RULES = ["No cats.", "Do not mock the rain, e.g. Mr. Cloud vs. Ms. Sun.", "বৃষ্টি নিয়ে ঠাট্টা নয়।"]


@pytest.fixture
def own(recipe, models):
    lists = 'sentences = ["a cat", "a dog"], against = ["rain", "sun", "a cloud"]'
    return extend(recipe, f'stages.toxicity.model = "{models / "sst"}"\nstages.rank = {{{lists}}}')


@pytest.fixture
def ranks(cli, own):
    return lambda *arguments: cli("rank", *arguments, "--recipe", own)


@pytest.mark.parametrize("policy", [None, "No cats.\n"])
def test_the_score_is_a_soft_maximum_of_cosines_plus_the_text_models(policy, data, own, models):
    dataset, options = read_dataset(data / "val.jsonl"), Options(recipe=own)
    Path("policy.txt").write_text(policy or "")
    found = rank(dataset, policy=policy and "policy.txt", options=options)
    memes = [{"image": Image.open(meme.image), "text": meme.text} for meme in dataset.memes]
    embeddings = references.siglip(models / "siglip", memes)

    def likeness(sentences):
        said = references.siglip(models / "siglip", [memes[0] | {"text": s} for s in sentences])[1]
        near = (np.exp(cosines(rows[:, None], said) / 0.03).mean(1) for rows in embeddings)
        return sum(0.03 * np.log(each) for each in near)

    export(dataset, "t.npz", ["toxicity", "hate-text"], options=options)
    towards = ["a meme that breaks this rule: No cats."] if policy else ["a cat", "a dog"]
    expected = (likeness(towards) - likeness(["rain", "sun", "a cloud"])) / 0.015
    expected += 0.13 * np.load("t.npz")["toxicity.logits"].mean(1)
    expected += HATE_WEIGHT * np.load("t.npz")["hate-text.score"][:, 0]
    assert [each.id for each in found] == [meme.id for meme in dataset.memes]
    np.testing.assert_allclose([each.score for each in found], expected, atol=0.01)


def test_bengali_words_add_their_own_score_and_the_stage_rank_stays(data, own):
    dataset, options = read_dataset(data / "val.jsonl"), Options(recipe=own)
    texts = ["a quick fox", RULES[2], f"a quick fox {RULES[2]}"]
    dataset = dataset.with_memes(replace(dataset.memes[n], text=t) for n, t in enumerate(texts))
    stage, added = load_features(dataset, ["rank", "bengali-hate"], options=options).matrix.T
    found = [each.score for each in rank(dataset, options=options)]
    assert added[0] == 0 and added[1] == added[2] > 0.01
    assert found == pytest.approx(stage + added, abs=1e-3)


@pytest.mark.parametrize("rules", ["", "No cats.\n"])
def test_an_allowance_only_lowers_scores(rules, data, own):
    def ranked(policy):
        Path("p.txt").write_text(policy)
        found = rank(
            data / "val.jsonl", policy=(policy and "p.txt") or None, options=Options(recipe=own)
        )
        return np.array([each.score for each in found])

    falls = ranked(rules) - ranked(f"{rules}Dogs are allowed.")
    assert falls.min() >= 0 and falls.max() > 0.01


def test_the_page_marks_words_that_raise_the_score(ranks, data):
    def score(text, *flags):
        return ranks(data / "img/1.png", "--text", text, "--json", *flags).json["score"]

    seen = set()
    for words in (["quick", "brown", "fox"], ["lazy", "dog"], ["blue", "sky"]):
        whole = score(" ".join(words), "--report", "page.html")
        [quoted] = re.findall("<blockquote.*", Path("page.html").read_text())
        seen |= (marked := {*re.findall("<mark>(.*?)</mark>", quoted)})
        falls = {w: whole - score(" ".join(own for own in words if own != w)) for w in words}
        assert marked == {w for w in words if falls[w] > max(0, 0.2 * max(falls.values()))}
    assert seen


def test_a_score_does_not_depend_on_the_other_memes(ranks, data):
    assert ranks(data, "--out", "all.csv").code == 0
    together = {row["id"]: float(row["score"]) for row in read_csv(Path("all.csv"))}
    meme = read_jsonl(data / "val.jsonl")[3]
    alone = ranks(data / meme["img"], "--text", meme["text"], "--cache", "other", "--json")
    assert alone.json["score"] == pytest.approx(together[meme["id"]], abs=1e-3)
    assert len({*together.values()}) > 60 and "not a probability" in alone.err


def test_a_failed_meme_keeps_its_row_and_ids_stay_text(ranks):
    for seed, name in enumerate(["=1+1.png", "b.png"]):
        save_picture(Path("queue", name), seed)
    Path("queue/a.png").write_text("not a picture")
    result = ranks("queue", "--ocr", "none", "--report", "page.html")
    header, *rows = [line.split(",") for line in result.out.splitlines()]
    assert header == ["id", "score"] and "by their pictures alone" in result.err
    assert [(n, bool(score)) for n, score in rows] == [("'=1+1.png", 1), ("a.png", 0), ("b.png", 1)]
    page = Path("page.html").read_text()
    assert "not a probability" in page and '"text_source": "given"' not in page
    assert "Give --report too" in ranks("queue", "--shuffle").error


def test_a_shuffled_page_is_a_sample_of_all_scores(ranks, train, cli, data, monkeypatch):
    monkeypatch.setattr("memefuse.pipeline.predicting.review.MOST_REVIEWED", 20)
    assert "try --recipe few" in train("--head", "linear").err
    for command in (ranks, partial(cli, "predict", "run")):
        shown = []
        for flags in ([], ["--shuffle"], ["--shuffle"]):
            assert command(data, "--report", "page.html", *flags).code == 0
            page = Path("page.html").read_text()
            assert ("in a random order" in page) == bool(flags)
            shown.append([*map(float, re.findall(r'<b class="score">(.*?)</b>', page))])
        highest, sample, again = shown
        assert len(highest) == len(sample) == 20 and sample != again
        assert min(sample) < min(highest) and sample != sorted(sample, reverse=True)


def test_only_an_earlier_ranking_is_replaced(ranks, data):
    Path("notes.csv").write_text("id,verdict\n1,keep\n")
    assert "would be lost" in ranks(data, "--out", "notes.csv").error
    Path("rules.txt").write_text("No cats.")
    assert "in use" in ranks(data, "--policy", "rules.txt", "--out", "rules.txt").error
    for name in ("r.csv", "r.csv", "r.jsonl", "r.jsonl"):
        assert ranks(data / "val.jsonl", "--out", name, "--json").json == {
            "scored": 12,
            "failed": 0,
        }


def test_texts_alone_are_refused(ranks):
    assert "no input has one" in ranks(write_csv(Path("t.csv"), [["text"], ["hello"]])).error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "layout",
    [
        "{}\n{}\n{}",
        "{} {}  {}\n",
        "Rules\n=====\n#1 {}\n#2 {}\n(3) {}\n",
        "# Our rules\r\n\r\n- {0}\r\n* {1}\r\n---\r\n 3. {2}\r\n• {0}\r\n",
    ],
)
def test_a_policy_reads_alike_however_it_is_saved(encoding, layout):
    Path("p.txt").write_bytes(layout.format(*RULES).encode(encoding))
    assert read_policy(Path("p.txt")) == (RULES, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "has 0 rules"),
        (b"# Only a title\n", "has 0 rules"),
        (b"PK\3\4", "word processor"),
        (b"x" * 100_001, "over 100,000 bytes"),
        (b"".join(b"Rule %d\n" % n for n in range(201)), "has 201 rules"),
    ],
    ids=range(6),
)
def test_a_bad_policy_is_refused(content, cause):
    if content is not None:
        Path("p.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"p.txt.*{cause}"):
        read_policy(Path("p.txt"))


def test_each_kind_of_toxicity_is_explained_by_its_own_probability(cli, data, recipe, models):
    config = shutil.copytree(models / "sst", Path("toxic").absolute()) / "config.json"
    kind = {"problem_type": "multi_label_classification"}
    config.write_text(json.dumps(json.loads(config.read_text()) | kind))
    own = extend(recipe, 'stages.toxicity.model = "./toxic"')
    flags = ["--recipe", own, "--features", "toxicity"]
    assert cli("train", data, *flags, "--head", "linear", "--out", "run").code == 0
    said = next(load_model("run").predict_many(read_dataset(data), explain=True))
    logits = load_features(read_dataset(data), ["toxicity.logits"], options=Options(recipe=own))
    shares = [*said.explanation.sentiment["toxicity"].values()]
    assert shares == pytest.approx(1 / (1 + np.exp(-logits.matrix[0])), abs=1e-5)


def made_up(memes, ranking):
    """A ranking that is this far apart between the classes, and a wide and weak feature."""
    random, y = np.random.default_rng(0), np.arange(memes) % 2
    wide = random.normal(size=(memes, 60)) + 0.3 * y[:, None]
    score = random.normal(size=(memes, 1)) + ranking * y[:, None]
    blocks = {"image.embedding": wide, "rank.score": score}
    return {name: Vectors(values.astype(np.float32)) for name, values in blocks.items()}, y


def learned(head, inputs, y, labels):
    fitted = HEADS[head]().fit(take(inputs, np.arange(labels)), y[:labels])
    return auroc(y[-1000:], fitted.predict_proba(take(inputs, np.arange(len(y))[-1000:])))


@pytest.mark.parametrize("head", ["few", "auto"])
def test_few_labels_start_from_the_ranking_and_improve_on_it(head):
    inputs, y = made_up(1200, ranking=1.5)
    score = inputs["rank.score"].values[-1000:]
    alone = auroc(y[-1000:], np.hstack([-score, score]))
    assert alone < learned(head, inputs, y, 6) < learned(head, inputs, y, 200) - 0.03


def test_many_labels_undo_a_ranking_that_is_the_wrong_way_round():
    inputs, y = made_up(1400, ranking=-1.5)
    assert learned("few", inputs, y, 6) < 0.5 and learned("few", inputs, y, 400) > 0.95


def test_few_labels_start_from_the_bengali_term_too():
    inputs, y = made_up(1400, ranking=1.5)
    inputs["bengali-hate.score"], inputs["rank.score"] = (
        inputs["rank.score"],
        Vectors(np.zeros((len(y), 1), np.float32)),
    )
    assert learned("few", inputs, y, 6) == learned("few", made_up(1400, ranking=1.5)[0], y, 6)


def test_the_ranking_alone_is_refused():
    inputs, y = made_up(30, ranking=1)
    with pytest.raises(HeadError, match="Add image,text"):
        HEADS["few"]().fit({"rank.score": inputs["rank.score"]}, y)


def test_a_run_keeps_its_policy(cli, data, own):
    Path("rules.txt").write_text("No cats.")
    flags = [data, "--recipe", own, "--head", "few", "--out", "run", "--json", "--features"]
    assert "did not start from a ranking" in cli("train", *flags, "image").json["warnings"][-1]
    assert "Add rank" in cli("train", *flags, "image", "--policy", "rules.txt").error
    metrics = cli("train", *flags, "image,rank", "--policy", "rules.txt").json
    assert metrics["test"]["auroc"] > 0.9 and "from a ranking" not in str(metrics["warnings"])
    stage = json.loads(Path("run/run.json").read_text())["stages"]["rank"]
    assert stage["identity"]["settings"]["rules"] == ["No cats."]
    assert "a policy of its own" in Path("run/README.md").read_text()
    assert len(Reference.load(Path("run/training.safetensors").read_bytes()).memes) == 48
    Path("rules.txt").unlink()
    shutil.rmtree("cache")
    again = scores(cli("predict", "run", data, "--split", "test").out)
    assert again == pytest.approx(scores(Path("run/predictions-test.csv")), abs=1e-3)
