"""`memefuse demo`: the sample files, and what an ablation of them shows."""

import shutil
from pathlib import Path

import pytest

from memefuse.pipeline import ablate, copies, read_dataset, write_demo
from memefuse.pipeline.data.demo import make_memes
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import read_recipe


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("sample"))


def test_the_memes_are_read_with_no_flags_and_no_warnings(sample, cli):
    done = cli("inspect", sample.memes)
    assert (done.code, done.err) == (0, "") and "No problems found" in done.out
    memes = read_dataset(sample.memes).memes
    assert len({meme.text for meme in memes}) == len(memes) == sample.labelled
    assert len([*sample.inbox.iterdir()]) == sample.unlabelled


def test_the_reposts_are_copies_of_labelled_memes(sample):
    known = [sample.memes / f"{number:03}.jpg" for number in range(1, 7)]
    found = copies([*sample.inbox.glob("repost-*"), sample.inbox / "01.jpg"], of=known)
    assert sorted(Path(match.id).stem for match in found.matches) == ["repost-1", "repost-2"]


def test_a_few_labels_break_the_rule():
    labelled, inbox = make_memes()
    rainy = [meme.label for meme in labelled if meme.rainy]
    assert 0.9 < sum(rainy) / len(rainy) < 0.95
    assert not {meme.text for meme in labelled} & {meme.text for meme in inbox}


def test_a_second_run_restores_what_is_missing_and_keeps_the_users_files(sample, cli):
    folder = Path(shutil.copytree(sample.memes.parent, "demo"))
    theirs = {Path("memes/labels.csv"): b"edited", Path("inbox/mine.jpg"): b"added"}
    for name, content in theirs.items():
        (folder / name).write_bytes(content)
    (folder / "memes/001.jpg").unlink()
    done = cli("demo", "--json")
    assert (done.json["written"], done.json["kept"]) == (1, ["demo/memes/labels.csv"])
    assert "were kept" in done.err
    assert contents(folder) == contents(sample.memes.parent) | theirs


@pytest.mark.parametrize(
    ("theirs", "message"),
    [("here/memes/001.jpg", "holds files of your own"), ("here/inbox", "is a file")],
)
def test_the_demo_is_not_mixed_into_a_users_dataset(theirs, message, cli):
    Path(theirs).parent.mkdir(parents=True)
    Path(theirs).write_text("mine")
    done = cli("demo", "here")
    assert done.code == 2 and message in done.err
    assert [*contents(Path("here")).values()] == [b"mine"]


def test_the_recipe_needs_one_model():
    recipe = read_recipe("demo")
    names = {name for variant in recipe.variants.values() for name in variant.features or []}
    names |= {*recipe.features, *recipe.stages["agreement"].extractor.between}
    models = {recipe.stages[name].extractor.model for name in names - {"agreement"}}
    assert models == {recipe.stages["image"].extractor.model}


@pytest.mark.weights
def test_the_ablation_has_winners_losers_and_ties(sample):
    done = ablate(read_dataset(sample.memes), folds=5, options=Options(recipe="demo"))
    assert {row["variant"]: row["verdict"] for row in done.results} == {
        "text alone": "baseline",
        "image + text": "better",
        "image alone": "better",
        "text, logistic regression": "within noise",
        "text, character n-grams": "within noise",
        "image-text similarity alone": "worse",
        "majority class": "worse",
    }
    assert max(row["mean"] for row in done.results) < 0.96
    assert done.record["warnings"] == []
