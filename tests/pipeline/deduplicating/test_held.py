"""Copies within animations and tall pictures, for `copies`, the review page and the families."""

from pathlib import Path

import pytest
from PIL import Image
from reposts import meme, on_a_phone, save, template, written

from memefuse.cache.keys import digest_file
from memefuse.pipeline import Meme, Options, copies
from memefuse.pipeline.matching import Families, find_families, group_copies

from helpers import write_csv


def animate(path, frames, times=1000, size=(320, 280)):
    Path(path).parent.mkdir(exist_ok=True)
    first, *others = (frame.convert("L").resize(size) for frame in frames)
    first.save(path, save_all=True, append_images=others, duration=times, loop=0)


def strip(*panels):
    page = Image.new("RGB", (320, 300 * len(panels) - 20), "white")
    for number, panel in enumerate(panels):
        page.paste(panel, (0, 300 * number))
    return page


def pairs(found):
    return [(Path(match.id).stem, Path(match.copy_of).stem) for match in found.matches]


def memes_in(folder):
    return [Meme(path.stem, "new", path, None, None) for path in sorted(Path(folder).iterdir())]


def joined(memes, groups):
    """The memes that are not alone, by group."""
    names = {}
    for own, group in zip(memes, groups, strict=True):
        names.setdefault(group, []).append(own.id)
    return [own for own in names.values() if len(own) > 1]


def on_the_page(folder):
    return joined(memes := memes_in(folder), group_copies(memes, Options()).tolist())


def families(folder, kind="copies"):
    memes = [(digest_file(own.image), own) for own in memes_in(folder)]
    found = find_families(memes, None, Options(), Path(folder))
    kin = [getattr(found.kin_of(picture, None), kind) for picture, _ in memes]
    return joined(memes_in(folder), kin)


def test_a_cover_frame_is_no_part_of_the_meme():
    animate("in/a.gif", [template(9), meme(0)], [20, 5000])
    animate("in/b.gif", [template(9), meme(1)], [20, 5000])
    save("in", c=meme(0), d=template(9))
    assert pairs(copies("in")) == [("c", "a")]
    assert pairs(copies(["in/a.gif", "in/b.gif"], of=["in/c.png", "in/d.png"])) == [("a", "c")]
    assert on_the_page("in") == families("in") == families("in", "template") == [["a", "c"]]


def test_animations_are_copies_only_if_they_share_every_frame():
    animate("in/a.gif", [template(9), template(8), meme(0)])
    animate("in/b.gif", [template(9), template(8), meme(0, "TIME FOR TEA")])
    animate("in/c.gif", [template(9), template(8), meme(0)], size=(240, 210))
    assert pairs(copies("in")) == [("c", "a")]
    assert on_the_page("in") == families("in") == [["a", "c"]]
    save("still", x=meme(0))
    assert pairs(copies("in", of="still")) == [("a", "x"), ("c", "x")]
    assert pairs(copies("still", of="in")) == []


def test_a_clip_is_found_though_other_frames_of_it_were_sampled():
    scene = template(0).resize((480, 420))
    frames = [scene.crop((4 * n, 2 * n, 4 * n + 320, 2 * n + 280)) for n in range(30)]
    clip = [written(frame, "MONDAY AGAIN") for frame in frames]
    animate("known/a.gif", clip, 100, (160, 140))
    animate("new/b.gif", clip, [140] + [100, 130, 100] * 9 + [100] * 2, (160, 140))
    ending = [written(frame, "TIME FOR TEA") for frame in frames[15:]]
    animate("new/c.gif", clip[:15] + ending, 100, (160, 140))
    assert pairs(copies("new", of="known")) == [("b", "a")]


@pytest.fixture
def tall():
    """The meme lies at the top, where only a panel finds it."""
    return strip(meme(0), template(8), template(9))


def test_a_tall_picture_holds_a_meme_and_not_the_other_way_round(tall):
    save("in", a=tall, b=meme(0), c=meme(0, "TIME FOR TEA"))
    assert pairs(copies("in")) == pairs(copies("in/a.png", of=["in/c.png", "in/b.png"]))
    assert pairs(copies("in")) == [("a", "b")] and not copies("in/b.png", of="in/a.png").matches
    assert on_the_page("in") == families("in") == [["a", "b"]]


def test_a_shared_panel_makes_no_copies(tall):
    save("in", a=tall, b=strip(meme(0), template(6), template(7)), c=tall.resize((240, 660)))
    assert pairs(copies("in")) == [("c", "a")] and families("in") == [["a", "c"]]
    save("in", d=meme(0))
    assert pairs(copies("in")) == [("a", "d"), ("b", "d"), ("c", "a")]
    assert on_the_page("in") == [["a", "c"]]


def test_a_panel_is_no_copy_of_a_post_that_shows_it_too(tall):
    save("in", a=tall, b=on_a_phone(meme(0)).crop((0, 100, 540, 900)))
    assert pairs(copies("in")) == families("in") == []


def test_a_picture_of_two_memes_joins_one_and_hides_no_label():
    both = strip(meme(0), template(8), meme(1))
    save("in", a=both, b=both.resize((240, 660)), c=meme(0), d=meme(1))
    assert families("in") == families("in", "template") == [["a", "b", "c"]]
    assert on_the_page("in") == [["a", "b"]]
    for labels, named in (("01", "cd"), ("11", "c")):
        rows = [[name, f"in/{name}.png", label] for name, label in zip("cd", labels, strict=True)]
        known = write_csv(Path("known.csv"), [["id", "image", "label"], *rows])
        found = copies("in/a.png", of=known)
        assert (pairs(found), found.copies) == ([("a", name) for name in named], 1)


def test_a_transcript_of_a_screenshot_must_have_the_held_memes_words(tall):
    save("in", a=tall, b=meme(0))
    rows = [["a", "a.png", "Monday again. 12 likes, so true"], ["x", "a.png", "time for tea"]]
    table = write_csv(Path("in/memes.csv"), [["id", "image", "text"], *rows])
    known = write_csv(
        Path("known.csv"), [["id", "image", "text"], ["b", "in/b.png", "monday again"]]
    )
    assert pairs(copies(table, of=known, text_is="transcript")) == [("a", "b")]


def test_an_animation_that_only_the_cache_has_is_known_by_its_frames(monkeypatch):
    monkeypatch.setattr("memefuse.cache.memo.SETTLED_SECONDS", -1)
    animate("old/a.gif", [template(9), meme(0)], [20, 5000])
    [new], old = memes_in(save("new", b=meme(0))), digest_file(Path("old/a.gif"))
    families("old")
    found = Families({old: None}).plus(
        [(own := digest_file(new.image), new)], Options(), Path("new")
    )
    assert found.is_complete and found.kin_of(own, None).copies == old
