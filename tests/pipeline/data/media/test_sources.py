"""A picture serves alike from a file, from within another file, and from memory."""

import os
import threading
import tracemalloc
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from memefuse.cache import digest_bytes, memo
from memefuse.pipeline import (
    InputError,
    Options,
    ablate,
    export,
    extract,
    load_model,
    predict,
    read_dataset,
    train,
)
from memefuse.pipeline.data.media import decoders, source
from memefuse.pipeline.data.media.decoders import check_pictures
from memefuse.pipeline.data.media.source import InMemory
from memefuse.pipeline.workers import WORKERS

from helpers import edit_row, picture, read_jsonl, scores
from packed import Cell, Piece, pack, take_reads
from pictures import encode

pytestmark = [pytest.mark.decode_workers, pytest.mark.usefixtures("blank_plots")]

every_kind = pytest.mark.parametrize("kind", [Piece, Cell, InMemory])


@pytest.fixture
def box(tmp_path):
    return tmp_path / "pictures.bin"


@pytest.fixture
def options(recipe):
    return Options(recipe=recipe)


def passes(reads):
    """How often a streamed container was read from its start, all in this thread."""
    assert {read[1:] for read in reads} == {(os.getpid(), threading.get_ident())}
    return 1 + sum(later <= earlier for earlier, later in pairwise(reads))


@every_kind
def test_the_same_bytes_have_the_same_rows(kind, data, box, recipe, options, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 3000)
    stages, loose = ["image", "regions"], read_dataset(data)
    export(pack(loose, box, kind), "packed.npz", stages, options=options)
    assert [each.cached for each in extract(loose, stages, options=options).values()] == [72, 72]
    export(loose, "loose.npz", stages, options=Options(recipe=recipe, cache="other"))
    for name in ("image.embedding", "regions.pooled"):
        np.testing.assert_allclose(
            *(np.load(f"{n}.npz")[name] for n in ("packed", "loose")), 0, 1e-3
        )


@pytest.mark.parametrize("stage", ["image", "regions", "resnet50"])
def test_a_streamed_container_is_read_forwards_once_to_hash_and_once_for_a_stage(
    stage, data, box, options, monkeypatch
):
    monkeypatch.setattr(memo, "SETTLED_SECONDS", -1)
    for number in range(1, 20):
        picture(number, (30 + 7 * number % 40, 30)).save(data / f"img/{number}.png")
    edit_row(data / "test.jsonl", 5, img="img/2.png")
    assert (
        extract(pack(read_dataset(data), box, Cell), [stage], options=options)[stage].computed == 71
    )
    assert passes(take_reads(box)) == 3  # The sketches of labelled memes are a stage too.


@pytest.mark.parametrize("kind", [Piece, Cell])
def test_a_cached_run_reads_no_picture_until_the_container_changes(
    kind, data, box, options, monkeypatch
):
    monkeypatch.setattr(memo, "SETTLED_SECONDS", -1)
    packed = pack(read_dataset(data), box, kind)
    extract(packed, options=options)
    assert (os.getpid() in {pid for _, pid, _ in take_reads(box)}) == kind.is_streamed
    assert extract(packed, options=options)["image"].cached == 72
    train(packed, "linear", out="run", options=options)
    assert take_reads(box) == []
    picture(500).save(data / "img/1.png")
    assert extract(pack(read_dataset(data), box, kind), options=options)["image"].computed == 1


@pytest.mark.parametrize("stage", ["image", "regions"])
@pytest.mark.slow
def test_memory_does_not_grow_with_a_streamed_dataset(stage, data, box, options, monkeypatch):
    each, loose = 2**17, read_dataset(data)
    extract(loose, [stage], options=options)  # So that all is imported.
    monkeypatch.setattr(source, "CHUNK_BYTES", each)
    monkeypatch.setattr(decoders, "BYTES_PER_SCAN", each)
    memes = []
    for number in range(count := 200 + 40 * WORKERS):
        Path(f"{number}.png").write_bytes(encode(picture(1000 + number)).ljust(each))
        memes.append(replace(loose.memes[0], id=str(number), image=Path(f"{number}.png")))
    packed = pack(loose.with_memes(memes), box, Cell)
    tracemalloc.start()
    done = extract(packed, [stage], options=replace(options, batch_size=2))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert done[stage].computed == count
    assert peak < count * each / 2


@every_kind
@pytest.mark.slow
def test_training_scoring_and_both_pages(kind, data, box, options):
    (data / "img/3.png").write_text("<html>")
    loose = read_dataset(data)
    packed = pack(loose, box, kind)
    for name, dataset in (("loose", loose), ("packed", packed)):
        train(dataset, "linear", out=name, options=options)
    expected = scores(Path("loose/predictions-test.csv"))
    assert scores(Path("packed/predictions-test.csv")) == expected

    take_reads(box)
    model = load_model("packed", options=replace(options, cache="empty"))
    assert predict(model, packed, out="scores.jsonl", report="review.html").failed == 1
    said = read_jsonl(Path("scores.jsonl"))
    assert [row["image"] for row in said] == [str(meme.image) for meme in packed.memes]
    assert {r["id"]: r["proba"] for r in said[-12:]} == pytest.approx(expected, abs=1e-4)
    assert Path("review.html").read_text().count("data:image/jpeg") == 71
    if kind is Cell:
        assert passes(take_reads(box)) == 2
    last = packed.memes[-1]
    assert model.predict(last.image, last.text).proba == pytest.approx(said[-1]["proba"])

    done = ablate(packed, [["text"]], heads=["linear"], seeds=1, out="out", options=options)
    assert "data:image/jpeg" in done.report.read_text()


def test_scores_are_never_written_over_a_container(data, box, options):
    packed = pack(read_dataset(data), box, Piece)
    train(packed, "linear", out="run", options=options)
    before = box.read_bytes()
    with pytest.raises(InputError, match="would be lost"):
        predict("run", packed, out=box)
    assert box.read_bytes() == before


def test_pictures_in_an_arrow_table_score_as_their_files_do(data, options):
    import pyarrow

    train(dataset := read_dataset(data), "linear", out="run", options=options)
    some = dataset.with_memes(dataset.memes[:4])
    rows = [{"id": m.id, "image": m.image.read_bytes(), "text": m.text} for m in some.memes]
    predict("run", some, out="files.csv")
    predict("run", read_dataset(pyarrow.Table.from_pylist(rows)), out="table.csv")
    assert Path("table.csv").read_text() == Path("files.csv").read_text()


@pytest.mark.parametrize("kind", [Piece, Cell])
def test_a_picture_that_cannot_be_read_fails_alone_and_is_named(kind, data, box, options):
    packed = pack(read_dataset(data), box, kind)
    gone = replace(packed.memes[0], image=kind(box, -1, 9, "a.png"))
    done = extract(packed.with_memes([gone, *packed.memes[1:]]), options=options)
    assert done["image"].failures == [(gone, f"cannot read {box}:a.png: Invalid argument")]


@every_kind
def test_checking_gives_each_digest_or_the_fault(kind, data, box):
    (data / "img/2.png").write_text("<html>")
    loose = read_dataset(data)
    sources = [meme.image for meme in pack(loose, box, kind).memes]
    first, second, *others, last = check_pictures([*sources, data / "absent.png"])
    sound = [meme.image.read_bytes() for meme in loose.memes if meme.image.name != "2.png"]
    assert [first, *others] == [digest_bytes(each) for each in sound]
    assert "not an image" in str(second)
    assert "no image file" in str(last)
