"""A `Model` in a long-running program, and `predict` and `rank` as streams that can be resumed."""

import csv
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from PIL import Image

from memefuse.features import EXTRACTORS
from memefuse.features.image_encoder import ImageEncoder
from memefuse.pipeline import InputError, Options, load_model, predict, rank, read_dataset, train

from helpers import (
    MEMEFUSE,
    extend,
    lettered,
    make_dataset,
    picture,
    read_csv,
    read_jsonl,
    save_picture,
    scores,
)
from own_code import HEAD
from pictures import encode
from shortcuts import fork_command

MEMES = 60  # In chunks of 8, 16, 32 and 4.


@pytest.fixture(scope="module")
def runs(tmp_path_factory, recipe):
    folder = tmp_path_factory.mktemp("runs")
    dataset = read_dataset(make_dataset(folder / "memes"))
    options = Options(cache=folder / "cache", recipe=recipe)
    for name, features in (("both", ["image", "text"]), ("looker", ["image"])):
        train(dataset, "linear", features, out=folder / name, options=options)
    return folder


@pytest.fixture
def inbox():
    for number in range(MEMES):
        save_picture(Path("inbox", str(number % 3), f"{number:02}.png"), 1000 + number)
    return Path("inbox")


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that the image encoder was given. `loads` counts its loading."""

    class Batches(list):
        loads = 0

    class Counting(ImageEncoder):
        def load(self, device, sequences=()):
            encoder = super().load(device, sequences)
            batches.loads += 1
            return replace(encoder, run=lambda own: batches.append(len(own)) or encoder.run(own))

    batches = Batches()
    monkeypatch.setitem(EXTRACTORS, "siglip-image", Counting)
    return batches


def files_under(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*"))
    return {path: path.stat().st_mtime_ns for path in paths}


def test_a_model_writes_nothing_and_scores_as_one_that_does(runs, cache, tmp_path):
    memes = [(encode(picture(n % 5)), f"words {n % 7}") for n in range(20)] + [(b"<html>", "hi")]
    before = files_under(tmp_path, runs)
    model = load_model(runs / "both")
    held = model.score(memes, explain=True)
    assert files_under(tmp_path, runs) == before and not cache.exists()
    assert held == load_model(runs / "both", write_cache=True).score(memes, explain=True)
    assert len([*cache.glob("*/*.h5")]) == 2
    assert "not an image" in held[-1].error and held[0].explanation.words is not None


def test_a_model_reads_the_cache_and_computes_only_the_rest(runs, encoded):
    shutil.copytree(runs / "cache", "copy")
    known = [(meme.image, meme.text) for meme in read_dataset(runs / "memes").memes[:6]]
    memes = [*known[:3], (picture(900), "new words"), *known[3:]]
    before = files_under("copy")
    mixed = load_model(runs / "both", options=Options(cache="copy")).score(memes)
    assert (encoded, files_under("copy")) == ([1], before)
    anew = load_model(runs / "both").score(memes)
    assert [own.proba for own in mixed] == pytest.approx([own.proba for own in anew], abs=1e-5)


def test_bytes_score_as_their_file_does(runs):
    model, data = load_model(runs / "looker"), save_picture(Path("a.png"), 3).read_bytes()
    forms = model.score([data, bytearray(data), memoryview(data), "a.png"])
    assert len({own.proba for own in forms}) == 1 and forms[0].image is None
    assert model.predict(data).proba == pytest.approx(forms[0].proba, abs=1e-6)
    assert "empty" in model.predict(b"").error
    for one in (data, bytearray(data), picture(3)):
        with pytest.raises(InputError, match="give a list of pictures"):
            model.score(one)


def test_warming_up_loads_all_and_counts_for_nothing(runs, cache, encoded, caplog):
    model = load_model(runs / "both", write_cache=True, options=Options(ocr="none"))
    model.warm_up()
    assert encoded.loads == 1 and not [*cache.glob("*/*.h5")] and not model.notes
    caplog.clear()
    with caplog.at_level("INFO", "memefuse"):
        assert model.predict(picture(1), "hello").proba is not None
    assert "loading" not in caplog.text


@pytest.mark.weights
def test_warming_up_loads_ocr_too(runs, caplog):
    (model := load_model(runs / "both")).warm_up()
    caplog.clear()
    with caplog.at_level("INFO", "memefuse"):
        assert model.predict(picture(1)).text_source == "ocr"
    assert "loading" not in caplog.text


@pytest.mark.decode_workers
@pytest.mark.parametrize("write_cache", [False, True])
def test_threads_share_one_model(write_cache, runs, encoded):
    memes = [(encode(picture(n)), f"words {n}") for n in range(24)]
    model = load_model(runs / "both", write_cache=write_cache)
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda meme: model.predict(*meme).proba, memes))
    assert encoded.loads == 1
    alone = load_model(runs / "both", options=Options(cache="other"))
    assert together == [alone.predict(*meme).proba for meme in memes]


def test_pictures_that_vanish_meanwhile_keep_their_rows(runs, inbox):
    def lose_a_folder(_):
        shutil.rmtree(inbox / "2", ignore_errors=True)

    tally = predict(runs / "looker", inbox, out="s.csv", each=lose_a_folder)
    assert (tally.scored, tally.failed, len(read_csv(Path("s.csv")))) == (40, 20, MEMES)


def test_a_page_from_a_model_that_writes_no_cache_writes_none(runs, inbox, cache):
    predict(load_model(runs / "looker"), inbox, out="s.csv", report="page.html")
    assert Path("page.html").exists() and not cache.exists()


class Stopped(BaseException):
    pass


def stop_after(rows):
    seen = count(1)

    def each(_):
        if next(seen) == rows:
            raise Stopped

    return each


@pytest.mark.parametrize("flags", [{}, {"jsonl": True}, {"explain": True}])
def test_a_stopped_call_goes_on_from_its_rows_with_no_cache(flags, runs, inbox, encoded):
    model, out = load_model(runs / "looker"), Path("inbox/s.jsonl" if flags else "inbox/s.csv")
    whole = predict(model, inbox, out=out, **flags), out.read_bytes()
    for rows in (20, 3, 30):
        with pytest.raises(Stopped):
            predict(model, inbox, out=out, each=stop_after(rows), **flags)
        assert out.read_bytes() == whole[1] and len([*inbox.glob(".*")]) <= 2
    out.unlink()
    encoded.clear()
    assert (predict(model, inbox, out=out, each=id, **flags), out.read_bytes()) == whole
    assert sum(encoded) == 4 and not [*inbox.glob(".*")]


@pytest.mark.parametrize("change", ["picture", "new picture", "broken picture", "threshold", "run"])
def test_rows_are_not_kept_if_what_they_came_from_has_changed(change, runs, inbox, recipe):
    run, first = shutil.copytree(runs / "looker", Path("run")), inbox / "0/00.png"
    if change == "broken picture":
        first.write_text("<html>")
    with pytest.raises(Stopped):
        predict(run, inbox, out="s.csv", each=stop_after(30))
    if change == "run":
        dataset = read_dataset(runs / "memes")
        train(dataset, "ridge", ["image"], out=run, options=Options(recipe=recipe))
    elif change != "threshold":
        save_picture(first.with_name("0.png") if change == "new picture" else first, 7)
    model = load_model(run, threshold=0.0 if change == "threshold" else None)
    for out in ("s.csv", "anew.csv"):
        predict(model, inbox, out=out, each=id)
    assert Path("s.csv").read_text() == Path("anew.csv").read_text()
    assert not [*Path().glob(".*")]


@pytest.mark.decode_workers
def test_a_killed_command_keeps_the_earlier_file_and_no_text(runs, inbox, cli, cache, encoded):
    def die_in_the_third_chunk():
        append = type(encoded).append

        def counted(batches, size):
            append(batches, size)
            if sum(batches) > 24:
                os.kill(os.getpid(), signal.SIGKILL)

        type(encoded).append = counted

    for path in inbox.glob("*/*.png"):
        path.with_suffix(".txt").write_text(f"a secret of {path.stem}")
    Path("s.csv").write_text(earlier := "id,proba,label\na,0.5,1\n")
    command = ["predict", runs / "both", inbox, "--out", "s.csv"]
    (killed := fork_command(*command, prepare=die_in_the_third_chunk)).join()
    [journal] = Path().glob(".*")
    assert (killed.exitcode, Path("s.csv").read_text()) == (-signal.SIGKILL, earlier)
    assert "secret" not in journal.read_text()
    journal.write_bytes(journal.read_bytes()[:-9])  # As a power cut leaves it.
    shutil.rmtree(cache)
    result = cli(*command, "--json")
    assert (result.json["scored"], sum(encoded)) == (MEMES, MEMES - 8)
    assert Path("s.csv").read_text() == cli(*command[:3]).out


def test_a_journal_keeps_no_post_and_no_row_of_a_post_that_changed(runs, inbox):
    model, pictures = load_model(runs / "both"), sorted(inbox.absolute().glob("*/*.png"))[:12]

    def posted(post):
        return read_dataset(
            [
                {"image": p, "text": "hi", "post": post, "label": n % 2}
                for n, p in enumerate(pictures)
            ]
        )

    # The journal of a call that fails only when it writes its file.
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(csv, "writer", lambda *_, **__: stop_after(1)(None))
        predict(model, posted("a secret"), out="s.csv")
    [journal] = Path().glob(".*")
    assert journal.stat().st_size and "secret" not in journal.read_text()
    for out in ("s.csv", "anew.csv"):
        predict(model, posted("the rain is cold"), out=out)
    assert Path("s.csv").read_text() == Path("anew.csv").read_text()


def test_the_drift_counts_the_memes_that_were_scored_before_a_stop(runs):
    for number in range(MEMES):
        Image.new("RGB", (40, 30), (number, 200, 200)).save(f"{number}.png")
    with pytest.raises(Stopped):
        predict(runs / "looker", ".", out="s.csv", each=stop_after(30))
    resumed, whole = (load_model(runs / "looker") for _ in range(2))
    predict(resumed, ".", out="s.csv", each=id)
    predict(whole, ".", out="s.csv")
    assert "over 60 of them" in whole.drift_warning() == resumed.drift_warning()


@pytest.mark.weights
def test_rows_are_not_kept_if_the_ocr_engine_has_changed(runs, recipe):
    for number in range(9):
        lettered({(20, 20): f"fresh bread {number}"}, outlined=False).save(f"{number}.png")

    def texts(size, each):
        options = Options(recipe=extend(recipe, f"stages.ocr.size = {size}"))
        predict(runs / "both", ".", out="s.jsonl", each=each, pictures=True, options=options)
        return [row["text"] for row in read_jsonl(Path("s.jsonl"))]

    with pytest.raises(Stopped):
        texts(64, stop_after(8))
    assert texts(512, id) == [f"fresh bread {number}" for number in range(9)]


def test_rows_are_not_kept_if_the_heads_code_has_changed(runs, inbox, recipe, encoded):
    Path("near.py").write_text(HEAD)
    dataset, head = read_dataset(runs / "memes"), "near.py:Near"
    train(dataset, head, ["image"], out="run", options=Options(recipe=recipe, cache="other"))
    with pytest.raises(Stopped):
        predict(load_model("run", head=head), inbox, out="s.csv", each=stop_after(30))
    Path("near.py").write_text(f"{HEAD}\n# Edited.\n")
    encoded.clear()
    predict(load_model("run", head=head), inbox, out="s.csv", each=id)
    assert sum(encoded) == MEMES


def test_a_page_has_the_memes_that_were_scored_before_a_stop(runs, inbox):
    model = load_model(runs / "looker")
    predict(model, inbox, report="whole.html", out=os.devnull)
    with pytest.raises(Stopped):
        predict(model, inbox, out="s.csv", report="page.html", each=stop_after(30))
    predict(model, inbox, out="s.csv", report="page.html")
    assert Path("page.html").read_text() == Path("whole.html").read_text()


@pytest.mark.parametrize("command", ["predict", "rank"])
def test_shards_share_out_the_rows(command, runs, inbox, cli, recipe, models):
    own = extend(recipe, f'stages.toxicity.model = "{models / "sst"}"')
    start = ["predict", runs / "looker"] if command == "predict" else ["rank", "--recipe", own]

    def ids(*flags):
        assert cli(*start, inbox, "--ocr", "none", "--out", "s.csv", *flags).code == 0
        return [row["id"] for row in read_csv(Path("s.csv"))]

    whole = ids()
    assert [ids("--shard", f"{n}/3") for n in (3, 1, 2)] == [whole[n::3] for n in range(3)]
    assert ids("--shard", "70/80") == [] and Path("s.csv").read_text().startswith("id,")
    assert "I from 0 to N" in cli(*start, inbox, "--shard", "4/3").error
    if command == "rank":
        ranked = rank(inbox, shard=(1, 3), options=Options(recipe=own, ocr="none"))
        assert [each.id for each in ranked] == whole[1::3]


def test_a_deleted_picture_that_only_predict_saw_is_forgotten(runs, inbox, cli, monkeypatch):
    monkeypatch.setattr("memefuse.cache.memo.SETTLED_SECONDS", -1)
    assert cli("predict", runs / "looker", inbox).code == 0
    (inbox / "1/01.png").unlink()
    assert [*cli("cache", "forget", inbox / "1/01.png", "--json").json["rows"].values()] == [1]


@pytest.mark.ray
def test_workers_give_the_same_scores(runs, inbox, cli):
    (inbox / "1/01.png").write_text("<html>")
    command = ["predict", runs / "looker", inbox, "--json", "--out"]
    done = subprocess.run(
        [*MEMEFUSE, *command, "spread.csv", "--workers", "2"], capture_output=True, text=True
    )
    assert json.loads(done.stdout)["scored"] == MEMES - 1, done.stderr
    assert f"image: extracting {MEMES} that" in done.stderr
    cli(*command, "s.csv", "--cache", "other")
    assert scores(Path("spread.csv")) == pytest.approx(scores(Path("s.csv")), abs=1e-5)
