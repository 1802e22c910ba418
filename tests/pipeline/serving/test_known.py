"""`--known`: an answer names the judged memes that its upload copies."""

import gc
import shutil
import weakref
from pathlib import Path

import pytest
from PIL import ImageOps
from reposts import meme, on_a_phone, save

from memefuse.cache import digest_bytes, memo
from memefuse.pipeline import Options
from memefuse.pipeline.data.decisions import COLUMNS, meme_key
from memefuse.pipeline.predicting.prediction import as_meme
from memefuse.pipeline.serving import watching

from helpers import write_csv
from pictures import encode, timed
from servers import image_part, until

HATEFUL, HARMLESS = ("0.png", 1, "hateful"), ("1.png", 0, "not hateful")


@pytest.fixture(autouse=True)
def pictures(monkeypatch):
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(memo, "SETTLED_SECONDS", 0)
    return save("memes", **{str(seed): meme(seed) for seed in range(3)})


def repost(seed):
    return encode(ImageOps.scale(meme(seed), 0.8), "JPEG", quality=70)


def named(server, picture):
    found = server.score(picture)["copy_of"]
    return found and [(each["id"], each["label"], each["label_name"]) for each in found]


def label(*rows):
    write_csv(Path("memes/labels.csv"), [["id", "image", "label"], *([n, n, y] for n, y in rows)])


def decide(number, name, verdict):
    path = Path("memes", name).absolute()
    key = meme_key(digest_bytes(path.read_bytes()), None)
    row = [name, path, "", verdict, "ocr", f"2027-01-0{number}T00:00:00Z", key]
    write_csv(Path(f"decided/decisions-hate-{number}.csv"), [COLUMNS, row])


def test_a_copy_is_named_as_the_command_names_it_and_keeps_its_score(serve, cli):
    label(("0.png", 1), ("1.png", 0), ("2.png", ""))
    server = serve("looker", "--known", "memes")
    assert named(server, repost(0)) == named(server, encode(on_a_phone(meme(0)))) == [HATEFUL]
    assert named(server, Path("memes/1.png").read_bytes()) == [HARMLESS]
    assert named(server, repost(2)) == named(server, encode(meme(0, "OTHER WORDS NOW"))) == []
    assert server.figure("copies_total") == 3

    Path("new.jpg").write_bytes(repost(0))
    answer = server.score(repost(0))
    [copy] = answer.pop("copy_of")
    assert (
        copy["similarity"] == cli("copies", "new.jpg", "--of", "memes", "--json").json["similarity"]
    )
    assert answer == serve().score(repost(0))
    [result] = server.moderate([image_part(repost(2)), image_part(repost(0))]).json()["results"]
    assert result["copy_of"] == [copy]


def test_a_picture_that_was_judged_both_ways_has_both_labels(serve):
    shutil.copy("memes/0.png", "memes/1.png")
    label(("1.png", 0), ("0.png", 1))
    assert named(serve("looker", "--known", "memes"), repost(0)) == [HARMLESS, HATEFUL]


def test_new_decisions_count_with_no_restart(serve):
    Path("decided").mkdir()
    server = serve("looker", "--known", "decided")
    assert named(server, repost(0)) == []
    decide(1, "0.png", "hateful")
    until(lambda: named(server, repost(0)) == [HATEFUL])
    decide(2, "1.png", "not hateful")
    decide(3, "0.png", "not hateful")
    until(lambda: named(server, repost(0)) == [("0.png", 0, "not hateful")])
    assert named(server, repost(1)) == [HARMLESS] and server.figure("known_memes") == 2


@pytest.mark.parametrize("given", ["decided", "memes"])
def test_a_verdict_outlives_its_picture_until_that_is_forgotten(given, serve, cli):
    def judge(*names):
        for number, name in enumerate(names, 1):
            if given == "decided" and Path("memes", name).exists():
                decide(number, name, "hateful")
        label(*((name, 1) for name in names))

    judge("0.png")
    server = serve("looker", "--known", given)
    Path("memes/0.png").unlink()
    judge("0.png", "1.png")
    until(lambda: named(server, repost(1)))
    assert named(server, repost(0)) == [HATEFUL]
    if given == "decided":  # With no picture left at all.
        Path("memes/1.png").unlink()
    assert named(serve("looker", "--known", given), repost(0)) == [HATEFUL]
    assert cli("cache", "forget", "memes/0.png").code == 0
    server = serve("looker", "--known", given)
    assert named(server, repost(0)) == [] and "not in the cache: 1 (0.png)" in server.log


def test_nothing_holds_an_upload_or_an_earlier_reading():
    label(("0.png", 1), ("1.png", 0))
    watched = watching.WatchedMemes("memes", Options())
    upload = as_meme(timed([meme(0), meme(2)], [900, 900], "PNG"), 0)
    held = [weakref.ref(upload.image), weakref.ref(watched._judged.index._known.sketches)]
    gc.disable()
    try:
        assert watched.find([upload])[0][0]["id"] == "0.png"
        del upload
        watched._read_again()
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("given", ["memes", "memes/labels.csv", "known.toml"])
def test_a_table_that_cannot_be_read_leaves_the_earlier_memes(given, serve):
    label(("0.png", 1))
    Path("known.toml").write_text('path = "memes"')
    server = serve("looker", "--known", given)
    label(("0.png", 1), ("1.png", "hatef"))
    until(lambda: server.figure("known_stale"))
    assert named(server, repost(0)) == [HATEFUL] and "the earlier memes serve" in server.log
    label(("0.png", 1), ("1.png", 0))
    until(lambda: named(server, repost(1)) == [HARMLESS] and not server.figure("known_stale"))


def test_a_picture_that_is_put_in_a_classs_folder_counts(serve):
    Path("sorted").mkdir()
    save("sorted/hateful", a=meme(0))
    save("sorted/not hateful", b=meme(1))
    server = serve("looker", "--known", "sorted")
    save("sorted/hateful", c=meme(2))
    assert until(lambda: named(server, repost(2)))[0][1:] == HATEFUL[1:]


def test_a_cache_that_is_emptied_fails_no_request_and_is_filled_again(serve, cache):
    label(("0.png", 1), ("1.png", 0))
    server = serve("looker", "--known", "memes")
    shutil.rmtree(cache)
    assert named(server, repost(0)) is None
    until(lambda: named(server, repost(0)) == [HATEFUL])
