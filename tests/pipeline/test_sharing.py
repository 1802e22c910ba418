"""`share`: the folder scores the same, and holds nothing of a meme or of this machine."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from memefuse.cache.imports import write_version
from memefuse.cache.keys import digest_file
from memefuse.classifiers import HEADS, load_head
from memefuse.pipeline import InputError, Options, import_features, load_model, read_dataset, share
from memefuse.pipeline.runs import run_folder

import own_code
from helpers import ROOT, extend, flip_byte, make_dataset, read_jsonl, scores, write_jsonl

NAME, BENGALI_NAME, NUMBER, PLACE = "Quillfeather", "মৃণালিনী", "07700900461", "/srv/vaultwick/case"
MEMORIES = {"knn", "svm"}
FLAGS = {
    "few": ["--features", "image,text,rank", "--policy", f"{NAME}-rules.txt"],
    "coattention": ["--features", "image.grid,bert.tokens", "--set", "epochs=1"],
    **{name: ["--set", "epochs=1"] for name in ("finetune", "visualbert")},
}


def plant(folder, skipped=0):
    """A dataset with the secrets in one text, and in every id, file name and column value."""
    make_dataset(folder, [("skipped", skipped), ("train", 48), ("val", 12), ("test", 12)])
    (folder / "skipped.jsonl").unlink()
    for split in ("train", "val", "test"):
        rows = read_jsonl(folder / f"{split}.jsonl")
        for number, row in enumerate(rows):
            picture = (folder / row["img"]).rename(folder / f"img/{NAME}-{row['id']}.png")
            row |= {"id": f"{PLACE}/{NUMBER}-{row['id']}", "img": f"img/{picture.name}"}
            row |= {"annotator": f"{NAME} {split} {number // 2}", "pet": number // 2 % 2}
            row |= {NAME: row["label"], "text": f"{row['text']} {('sun', 'rain')[row['label']]}"}
        rows[0]["text"] += f" {NAME} {BENGALI_NAME} {NUMBER} {PLACE}"
        rows[1]["img"] = f"img/{NAME}-missing.png"
        write_jsonl(folder / f"{split}.jsonl", rows)
    return folder


@pytest.fixture
def private(tmp_path, monkeypatch, models):
    """The working folder is a home, which has the dataset, the models and a policy."""
    home = tmp_path / "home" / NAME
    own = shutil.copytree(models, home / f"{NAME}-models")
    for variable, value in {"HOME": home, "USER": NAME, "MEMEFUSE_CACHE": home / "cache"}.items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.chdir(home)
    Path(f"{NAME}-rules.txt").write_text("No cats.")
    (own / "bert/README.md").write_text(f"By {NAME}")
    (own / "bert/training_args.bin").write_text(PLACE)
    config = json.loads((own / "bert/config.json").read_text())
    config |= {"_name_or_path": f"{NAME}/bert", "cache_dir": PLACE}
    (own / "bert/config.json").write_text(json.dumps(config))
    (own / "probe/metrics.json").write_text(json.dumps({"corpus": PLACE}))
    plant(home / f"{NAME}-memes")
    return home


@pytest.fixture
def train(cli, recipe, private):
    lists = 'sentences = ["a cat", "a dog"], against = ["rain", "sun"]'
    lines = f'stages.toxicity.model = "./{NAME}-models/sst"\nstages.rank = {{{lists}}}'
    flags = ["--recipe", extend(f"{NAME}-models/tiny.toml", lines), "--out", f"{NAME}-run"]
    flags += ["--seeds", 1, "--group-column", "annotator", "--json"]

    def run(*more):
        assert cli("train", f"{NAME}-memes", *flags, *more).json
        return private / f"{NAME}-run"

    return run


def files(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def leaks(folder, home):
    """The files that have a secret in their name or bytes: whole, escaped, in part or hashed."""
    record = json.loads((home / f"{NAME}-run/run.json").read_text())
    words = [NAME, BENGALI_NAME, NUMBER, "vaultwick", str(home.parents[1]), record["date"][:10]]
    words += [NAME[:5], NAME[3:8], BENGALI_NAME[:3], '"07700', "vault"]
    words += re.findall(r"[0-9a-f]{32}", json.dumps(record["dataset"]))
    words += map(digest_file, home.glob("*-memes/img/*"))
    forms = {form.lower().encode() for word in words for form in (word, json.dumps(word)[1:-1])}
    return [
        name
        for name, data in files(folder).items()
        if any(map((name.encode() + data).lower().__contains__, forms))
    ]


@pytest.fixture
def hand_over(cli, private, tmp_path, monkeypatch):
    """Share a run, search it, and score with it once the owner's home is gone."""

    def run(folder, sharing=(), scoring=()):
        new = make_dataset(tmp_path / "new", [("test", 6)])
        before = cli("predict", folder, new, "--cache", "fresh", *sharing, *scoring)
        assert cli("share", folder, "--out", "shared", "--json", *sharing).json
        assert {"run.json", "metrics.json", "training.safetensors"} <= {*leaks(folder, private)}
        assert leaks("shared", private) == []
        moved = Path("shared").rename(tmp_path / "partner")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("MEMEFUSE_CACHE", str(tmp_path / "empty"))
        shutil.rmtree(private)
        after = cli("predict", moved, new, *sharing, *scoring)
        assert (after.code, after.out) == (0, before.out), after.err
        assert "warning" not in after.err
        return moved, before, after

    return run


@pytest.mark.parametrize("head", [*HEADS, "sklearn.linear_model:LogisticRegression"])
def test_a_head_is_shared_without_a_secret_or_is_refused(head, train, hand_over, cli):
    run = train("--head", head, "--label-column", NAME, *FLAGS.get(head, ()))
    card = (run / "README.md").read_text()
    assert all(f"`{name}`" in card for name in ("training.safetensors", "predictions-*.csv"))
    if memorised := load_head(run).memorised:
        assert head not in ("mlp", "linear", "lightgbm", "auto", "few", "ngram")
        assert f"holds {memorised}. Train again" in cli("share", run, "--out", "shared").error
        assert f"`model.safetensors` holds {memorised}" in card and not Path("shared").exists()
        return
    assert head not in MEMORIES and "`model.safetensors` holds" not in card
    shared, _, _ = hand_over(run)
    names = {name for name in files(shared) if not name.startswith("model-")}
    assert names == {"README.md", "run.json", "metrics.json", "model.json", "model.safetensors"}
    card = (shared / "README.md").read_text()
    assert "training.safetensors" not in card and ("a policy of its own" in card) == (head == "few")


def test_several_labels_of_several_datasets_are_shared(train, hand_over, private):
    other = plant(private / f"{NUMBER}-memes", skipped=72)
    flags = ["--head", "linear", "--label-columns", "label,pet", "--folds", 2]
    shared, _, after = hand_over(train(other, *flags, "--features", "bert"))
    assert "proba_pet" in after.out and not [*shared.rglob(".*")]
    card = (shared / "README.md").read_text()
    assert "## Label: pet" in card and "| dataset 2 | 2 folds" in card


def test_fitted_models_follow_their_cleaned_backbone(train, hand_over, private, cli):
    """A probe and a captioner name the weights that they read, which lose a file here."""
    (private / f"{NAME}-models/siglip/notes.txt").write_text(NAME)
    first = json.loads((train("--head", "linear") / "run.json").read_text())
    for file in ("probe/sentiment.json", "sat/captioner.json"):
        description = json.loads((path := private / f"{NAME}-models" / file).read_text())
        description["trained_on"]["weights"] = first["stages"]["image"]["identity"]["weights"]
        path.write_text(json.dumps(description | {"training": {"corpus": PLACE}}))
    features = "image-sentiment,caption-sat-bert,hate-text"
    shared, _, _ = hand_over(train("--head", "linear", "--features", features))
    assert "with its vocabulary" in (shared / "README.md").read_text()


def test_own_code_must_be_named_and_vouch_for_itself(train, hand_over, cli, private, tmp_path):
    (file := tmp_path / "near.py").write_text(own_code.HEAD)
    run = train("--head", f"{file}:Near")
    assert "pass --head" in cli("share", run, "--out", "shared").error
    naming = ["--head", f"{file}:Near"]
    assert "whatever its own code keeps" in cli("share", run, "--out", "shared", *naming).error
    more = "    notes: str = ''\n\n    @property\n    def memorised(self):\n        return None\n"
    file.write_text(own_code.HEAD + more)
    run = train(*naming, "--set", f"notes={PLACE}")
    assert f"names {PLACE}" in cli("share", run, "--out", "shared", *naming).error
    shared, _, _ = hand_over(train(*naming), naming)
    assert "its code, as --head near.py:Near" in (shared / "README.md").read_text()


def test_an_own_extractor_is_asked_for(train, hand_over, cli, tmp_path):
    (tmp_path / "colour.py").write_text(own_code.EXTRACTOR)
    (recipe := tmp_path / "colour.toml").write_text(
        'extends = "default"\nstages.colour.extractor = "colour.py:Colour"'
    )
    run = train("--recipe", recipe, "--head", "linear", "--features", "colour")
    shared, _, _ = hand_over(run, scoring=["--recipe", recipe])
    assert "a --recipe with the extractor colour.py:Colour" in (shared / "README.md").read_text()
    assert "pass a --recipe" in cli("predict", shared, "new").error


def test_weights_that_the_run_lacks_are_asked_for(train, hand_over, cli, recipe, monkeypatch):
    monkeypatch.setattr("memefuse.pipeline.runs.stage_records.LARGEST_COPY", 0)
    run = train("--head", "linear")
    assert "for image, whoever scores" in cli("share", run, "--out", "shared").err
    shared, _, _ = hand_over(run, scoring=["--recipe", recipe])
    assert "| image | a --recipe that points to" in (shared / "README.md").read_text()
    assert "Give a --recipe" in cli("predict", shared, "new", "--cache", "another").error


def test_an_adapter_of_a_local_model_is_refused(train, cli, private):
    rows = [{"text": f"{'zo'[n % 2] * 3} {n}", "label": n % 2} for n in range(60)]
    corpus = write_jsonl(private / "corpus.jsonl", rows)
    flags = ["--recipe", "mine.toml", "--epochs", 1, "--out", "adapter", "--json"]
    assert cli("fit", "text-sentiment", corpus, *flags).json
    (recipe := private / "adapted.toml").write_text(
        'extends = "mine.toml"\nstages.text-sentiment.model = "./adapter"'
    )
    run = train("--recipe", recipe, "--head", "linear", "--features", "text-sentiment")
    assert f"{NAME}-models/bert, which only this" in cli("share", run, "--out", "shared").error
    assert files("shared") == {}


def test_the_partner_imports_vectors_of_their_own_memes_alone(cli):
    stored = shutil.copytree(ROOT / "tests/stored/imports-1", Path("stored"))
    memes, run = stored / "memes/val.jsonl", stored / "runs/linear"
    owner = shutil.copytree(stored / "cache", Path("owner"))
    record = json.loads((run / "run.json").read_text())["stages"]["mine"]
    write_version(owner, "mine", record["identity"]["settings"]["parts"])
    flags = ["--stages", "mine", "--out", "own.npz", "--cache", owner]
    assert cli("cache", "export", memes, *flags).code == 0
    assert "cache import --name mine" in cli("share", run, "--out", "shared").err
    assert "no import named 'mine'" in cli("predict", "shared", memes).error
    own = np.load("own.npz")
    np.savez("new.npz", id=own["id"], embedding=own["mine.embedding"])
    import_features(read_dataset(memes), "new.npz", name="mine")
    expected = scores(run / "predictions-val.csv")
    assert scores(cli("predict", "shared", memes).out) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("flags", [[], ["--prevalence", 0.05], ["--min-recall", 0.9]])
def test_the_threshold_is_described_as_before(flags, train, hand_over):
    _, before, after = hand_over(train("--head", "linear", *flags))
    [said], [says] = (re.findall("Threshold.*", each.err) for each in (before, after))
    assert says == said.replace(f"“{NAME}-memes”", "the training dataset") and "recall" in says


def test_the_other_commands_work_or_say_why_not(train, hand_over, cli):
    shared, _, _ = hand_over(train("--head", "linear"))
    for flag in ("--min-precision", "--min-recall", "--prevalence"):
        error = cli("predict", shared, "new", flag, 0.3).error
        assert flag in error and "a shared run keeps no meme's label or score" in error
    assert load_model(shared, threshold=0.25).threshold == 0.25
    explained = cli("predict", shared, "new", "--explain", "--report", "page.html")
    assert (explained.code, "warning" in explained.err) == (0, False)
    assert explained.err.count("keeps no training memes") == 1
    [listed] = cli("runs", ".", "--json").json
    assert (listed["dataset"], listed["score"]) == (None, 1)
    assert cli("runs", ".").code == 0
    audited = cli("audit", shared, "new", "--json")
    assert audited.json["errors"]["used"] == 6 and "cannot be left out" in audited.err
    share(shared, "again")
    assert files("again") == files(shared)


@pytest.mark.parametrize(
    "run",
    sorted((ROOT / "tests/stored").glob("*/runs/*")),
    ids=lambda path: f"{path.parent.parent.name}-{path.name}",
)
def test_a_stored_run_is_shared_unless_it_is_a_memory(run):
    stored = shutil.copytree(run.parent.parent, Path("stored"))
    if load_head(run).memorised:
        with pytest.raises(InputError, match="cannot be shared"):
            share(stored / "runs" / run.name, "shared")
        return
    share(stored / "runs" / run.name, "shared")
    model = load_model("shared", options=Options(cache=stored / "cache"))
    found = {p.id: p.proba for p in model.predict_many(read_dataset(stored / "memes/val.jsonl"))}
    assert found == pytest.approx(scores(run / "predictions-val.csv"), abs=1e-4)
    assert model.describe_threshold() and b"/tmp" not in b"".join(files("shared").values())


@pytest.fixture
def run():
    return shutil.copytree(ROOT / "tests/stored/hate-1/runs/linear", Path("run"))


def test_out_may_hold_only_an_earlier_shared_run(run, cli):
    shutil.copytree(run, "earlier")
    for name, file in {"noted": "notes.txt", "edited": "README.md"}.items():
        (share(run, name).folder / file).write_text("Mine")
    Path("link").symlink_to("run")
    before = files(".")
    for out in ("run", "run/inside", "link", "link/inside"):
        assert "is within the run" in cli("share", run, "--out", out).error
    for out, named in {"earlier": "README.md", "noted": "notes.txt", "edited": "README.md"}.items():
        assert f"holds {named}" in cli("share", run, "--out", out).error
    assert "needs a folder" in cli("share", run, "--out", "noted/notes.txt").error
    assert files(".") == before
    share(ROOT / "tests/stored/runs-2/runs/mlp", "twice")
    assert files(share(run, "twice").folder) == files(share(run, "once").folder)


def test_a_users_file_beside_another_label_stays(train, cli):
    run = train("--head", "linear", "--label-columns", "label,pet")
    for _ in range(2):
        shared = share(run, "shared").folder
    (shared / "task-pet/notes.txt").write_text("Mine")
    assert "holds task-pet/notes.txt" in cli("share", run, "--out", shared).error


def test_the_rules_that_its_labels_answer_go_along_and_the_card_says_so(run):
    question = {"name": "policy-no-cats-123456", "rules": "No cats."}
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"question": question}))
    assert vars(load_model(share(run, "shared").folder).question) == question
    assert "a policy of its own" in Path("shared/README.md").read_text()


def test_an_edited_card_stays_behind(run, cli):
    assert "warning" not in cli("share", run, "--out", "shared").err
    with (run / "README.md").open("a") as card:
        card.write(NAME)
    assert "was edited, and is not copied" in cli("share", run, "--out", "shared").err
    assert NAME not in Path("shared/README.md").read_text()


@pytest.mark.parametrize("file", ["model.safetensors", "model-*/model.safetensors", "metrics.json"])
def test_damage_is_not_passed_on(file, run, cli):
    flip_byte(next(run.glob(file)), -1)
    assert "the run is damaged" in cli("share", run, "--out", "shared").error


def test_a_kill_at_any_step_leaves_nothing_private_and_sharing_again_mends_it(run, monkeypatch):
    """The folder is copied before each rename in it, as a kill there would have left it."""
    whole, killed = files(share(run, "shared").folder), []
    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):

            def step(path, target, move=getattr(Path, name)):  # noqa: B008
                killed.append(shutil.copytree("shared", Path(f"killed/{len(killed)}")))
                return move(path, target)

            patch.setattr(Path, name, step)
        share(run, "shared")
    assert any((folder / run_folder.NEXT).exists() for folder in killed)
    for folder in killed:
        assert not any(b"train.jsonl" in data for data in files(folder).values())
        assert files(share(run, folder).folder) == whole
