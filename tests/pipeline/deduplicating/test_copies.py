"""`copies`, its matcher, and the leakage audit's use of it."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from reposts import meme, on_a_phone, save, template, with_bar, written

from memefuse.features.sketch import Sketch, describe
from memefuse.pipeline import Meme, Options, copies
from memefuse.pipeline.data import text as text_module
from memefuse.pipeline.data.demo_pictures import draw_landscape
from memefuse.pipeline.data.text import same_words
from memefuse.pipeline.matching import group_copies
from memefuse.pipeline.matching.comparison import Pair
from memefuse.pipeline.matching.orientation import ORIENTATIONS

from helpers import edit_row, save_picture, write_csv

pytestmark = pytest.mark.usefixtures("blank_plots")


def compressed(picture):
    picture.save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file)


def marked(picture, opacity, angle):
    mask = written(Image.new("L", picture.size), "sample mark", (160, 140), 44, opacity, 0)
    return Image.composite(Image.new("RGB", picture.size, "white"), picture, mask.rotate(angle))


EDITS = {
    "halved": lambda p: p.resize((160, 140)),
    "compressed": compressed,
    "grey": lambda p: p.convert("L"),
    "mirrored": ImageOps.mirror,
    "cropped": lambda p: p.crop((16, 14, 304, 266)),
    "wider": lambda p: p.resize((352, 280)),
    "flatter": lambda p: p.resize((320, 252)),
    "tilted": lambda p: p.rotate(3, Image.Resampling.BICUBIC),
    "tilted on a page": lambda p: p.rotate(-3, expand=True, fillcolor="white"),
    "turned left": lambda p: p.rotate(90, expand=True),
    "turned right": lambda p: p.rotate(-90, expand=True),
    "upside down": lambda p: p.rotate(180),
    "bordered": lambda p: ImageOps.expand(p, (0, 0, 90, 0), "black"),
    "signed": lambda p: written(p, "@someone", (270, 265), 18),
    "translucent": lambda p: marked(p, 128, 0),
    "slanted": lambda p: marked(p, 255, 30),
    "screenshot": on_a_phone,
}
NEAR_MISSES = {
    "other words": lambda: meme(text="TIME FOR TEA"),
    "one other word": lambda: meme(text="FRIDAY AGAIN"),
    "no words": lambda: template(0),
    "more words": lambda: written(meme(), "BUT WHY", (160, 235)),
    "a caption's bar": lambda: with_bar(meme()),
    "another picture": lambda: meme(1),
    "one other word, wider": lambda: EDITS["wider"](meme(text="FRIDAY AGAIN")),
    "one other word, tilted": lambda: EDITS["tilted"](meme(text="FRIDAY AGAIN")),
    "one other word, turned": lambda: EDITS["turned left"](meme(text="FRIDAY AGAIN")),
    "a caption's bar, tilted": lambda: EDITS["tilted on a page"](with_bar(meme())),
    "other words on a phone": lambda: on_a_phone(meme(text="TIME FOR TEA")),
}


def pairs(found):
    return [(match.id, match.copy_of) for match in found.matches]


def test_edits_are_copies_and_other_words_are_not_whichever_is_the_known_one():
    edited = {name: edit(meme()) for name, edit in EDITS.items()}
    save("new", **edited, **{name: make() for name, make in NEAR_MISSES.items()})
    save("known", first=meme(), second=meme(2, "GOOD MORNING"))
    expected = {(f"{name}.png", "first.png") for name in EDITS}
    found = copies("new", of="known")
    assert {*pairs(found)} == expected
    assert (found.searched, found.copies) == (len(EDITS) + len(NEAR_MISSES), len(EDITS))
    assert all(0.4 < match.similarity <= 1 for match in found.matches)
    for name in [*EDITS, *NEAR_MISSES]:
        assert copies("known", of=f"new/{name}.png").copies == (name in EDITS)


def test_a_copy_is_found_among_many_captions_of_its_template():
    words = ["CATS", "DOGS", "RAIN", "TEA", "SLEEP", "WORK"]
    save("known", **{f"{a}-{b}": meme(text=f"{a} OR {b}") for a in words for b in words})
    save("new", shot=on_a_phone(meme(text="TEA OR SLEEP")))
    assert pairs(copies("new", of="known")) == [("shot.png", "TEA-SLEEP.png")]


def test_small_print_in_a_corner_is_no_watermark_if_it_replaces_other_print():
    page = ImageOps.expand(template(0), (0, 50, 0, 0), "white")
    lines = {"a": "me at work", "b": "when the tea is cold"}
    posts = {n: written(page, line, (75, 22), 14, "black", 0) for n, line in lines.items()}
    assert pairs(copies(save("in", **posts, c=posts["b"].resize((240, 248))))) == [
        ("c.png", "b.png")
    ]


def test_plain_drawings_that_are_unlike_are_no_copies():
    for number in range(20):
        draw_landscape(number // 2, stormy=number % 2).save(f"{number}.png")
    for number in range(20, 50):
        save_picture(Path(f"{number}.png"), number)
    assert copies([f"{number}.png" for number in range(50)]).matches == []


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_a_sketch_can_be_turned_in_place_of_its_picture(orientation):
    grey = np.asarray(meme().convert("L"))
    codes, turned = (describe(each)[1] for each in (grey, orientation.picture(grey)))
    assert len({*codes}) > 50
    assert np.median(np.bitwise_count(orientation.codes(codes)[:, None] ^ turned).min(1)) <= 4
    assert np.array_equal(orientation.undo(orientation.picture(grey)), grey)


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000), (40, 30)])
def test_a_plain_picture_of_any_size_matches_only_its_own_file(size):
    red, blue = (Image.new("RGB", size, colour) for colour in ("red", "blue"))
    assert pairs(copies(save("in", a=red, b=blue, c=red))) == [("c.png", "a.png")]


@pytest.mark.decode_workers
def test_the_command_gives_each_copy_once_and_reads_the_cache_again(cli, monkeypatch):
    save("in", **{"=a": meme(), "b": ImageOps.mirror(meme()), "c": meme(), "d": meme(1)})
    Path("in/broken.png").write_bytes(b"no picture")
    result = cli("copies", "in")
    header, *rows = csv.reader(io.StringIO(result.out))
    assert header == ["id", "copy_of", "similarity"]
    assert [row[:2] for row in rows] == [["b.png", "'=a.png"], ["c.png", "'=a.png"]]
    assert rows[1][2] == "1.0000" and "broken.png failed" in result.err
    monkeypatch.setattr(Sketch, "load", None)
    for _ in range(2):  # It may replace its own file.
        counts = cli("copies", "in", "--out", "found.csv", "--json").json
    assert counts == {"searched": 4, "copies": 2, "matches": 2, "failed": 1}
    assert Path("found.csv").read_text() == result.out
    lines = cli("copies", "in/c.png", "--of", "in/=a.png", "--of", "in/d.png", "--json").out
    assert json.loads(lines) == {"id": "in/c.png", "copy_of": "in/=a.png", "similarity": 1}
    assert cli("copies", "in/d.png", "--of", "in/c.png").out == "id,copy_of,similarity\n"


def counted(monkeypatch, owner, name):
    """A list that grows with each call of a function."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(None) or function(*given))
    return calls


def save_reposts(folder, widths):
    Path(folder).mkdir()
    for number, width in enumerate(widths):
        picture = meme().resize((width, width * 7 // 8))
        picture.save(f"{folder}/{number:03}.jpg", quality=60 + width % 30)
    return folder


@pytest.mark.parametrize("most_read", [512, 8])  # With 8, the reposts overfill the index's buckets.
def test_edited_reposts_cost_a_linear_number_of_comparisons(most_read, monkeypatch):
    monkeypatch.setattr("memefuse.pipeline.matching.index.MOST_READ", most_read)
    monkeypatch.setattr("memefuse.pipeline.matching.matcher.LEAST_BLOCK", 16)
    known, new = save_reposts("known", range(320, 240, -2)), save_reposts("new", range(241, 321, 2))
    names, calls = [f"{n:03}.jpg" for n in range(40)], counted(monkeypatch, Pair, "similarity")
    assert pairs(copies(known)) == [(name, "000.jpg") for name in names[1:]]
    assert len(calls) == 39
    memes = [Meme(name, "new", Path(known, name), None, None) for name in names]
    assert group_copies(memes, Options()).tolist() == [0] * 40 and len(calls) == 2 * 39
    calls.clear()
    assert pairs(copies(new, of=known)) == [(name, "000.jpg") for name in names]
    assert 40 <= len(calls) <= 3 * 40


def test_identical_files_are_compared_once_whichever_side_they_are_on(monkeypatch):
    save("in", a=meme(), b=ImageOps.mirror(meme()))
    rows = [[n, "b.png" if n else "a.png"] for n in range(3000)]
    table = write_csv(Path("in/memes.csv"), [["id", "image"], *rows])
    calls = counted(monkeypatch, Pair, "similarity")
    assert pairs(copies(table)) == [(f"{n}", "0") for n in range(1, 3000)] and len(calls) == 1
    assert pairs(copies(table, of=table)) == [(f"{n}", "0") for n in range(3000)]
    assert len(calls) <= 3


def test_one_picture_under_many_texts_costs_a_linear_number_of_comparisons(monkeypatch):
    save("in", a=template(0))
    words = np.random.default_rng(0).integers(10**8, size=(500, 3)).tolist()
    texts = [f"when the {a:x} is {b:x} and {c:x}" for a, b, c in words]
    rows = enumerate([*texts, *(f"{text} lol" for text in texts)])
    table = [["id", "image", "text"], *([n, "a.png", text] for n, text in rows)]
    calls = counted(monkeypatch, text_module, "same_words")
    found = copies(write_csv(Path("in/memes.csv"), table))
    assert pairs(found) == [(f"{500 + n}", f"{n}") for n in range(500)]
    assert len(calls) <= 40 * 1000


def test_a_known_repost_is_not_exchanged_for_one_with_another_label():
    save("known", a=meme().convert("L"), b=ImageOps.mirror(meme()), c=meme())
    save("new", x=meme())
    for labels, first in (("110", "c"), ("100", "b"), ("000", "a")):
        rows = [[name, f"{name}.png", label] for name, label in zip("abc", labels, strict=True)]
        write_csv(Path("known/train.csv"), [["id", "image", "label"], *rows])
        assert pairs(copies("new", of="known")) == [("x.png", first)]


def test_given_texts_decide_between_memes_of_one_picture():
    save("in", a=template(0), b=template(0).convert("L"))
    rows = "1,a.png,I love rain\n2,a.png,I hate rain\n3,b.png,i love rain!\n"
    Path("in/memes.csv").write_text(f"id,image,text\n{rows}")
    assert pairs(copies("in")) == [("3", "1")]
    assert pairs(copies("in", pictures=True)) == [("b.png", "a.png")]


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ("We all LOVE our new neighbours, next door!", True),
        ("we all love our new neighbors nextdoor", True),
        ("we all love our new neighbours next door funpics", True),
        ("next door we all love our new neighbours", True),
        ("we all hate our new neighbours next door", False),
        ("we all never love our new neighbours next door", False),
        ("we all love our", False),
        ("?", False),
    ],
)
def test_transcripts_may_differ_where_the_words_do_not(other, is_same):
    text = "we all love our new neighbours next door"
    assert same_words(text, other) == same_words(other, text) == is_same


def test_a_group_has_one_wording_and_a_meme_with_no_picture_goes_by_its_text():
    save("in", a=meme(), b=ImageOps.mirror(meme()), c=meme(text="TIME FOR TEA"))
    parts = [("a", None), ("b", "one"), ("c", None), ("a", "two"), ("gone", "one"), ("gone", "one")]
    memes = [Meme("", "new", Path(f"in/{name}.png"), text, None) for name, text in parts]
    memes += [Meme("", "new", None, text, None) for text in ("one", "One!", "", "")]
    groups = group_copies(memes, Options()).tolist()
    assert groups[0] in (groups[1], groups[3]) and groups[1] != groups[3]
    assert groups[6] == groups[7] and len({*groups}) == len(memes) - 2
    assert group_copies([], Options()).size == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to search"),
        (["in", "--of", "absent"], "no file or folder 'absent'"),
        (["in", "--out", "notes.csv"], "would be lost"),
        (["in", "--of", "texts.csv", "--out", "texts.csv"], "is in use"),
        (["in", "--of", "texts.csv"], "only one of INPUT and --of has pictures"),
        (["in", "--of", "broken.png"], "no known meme could be read"),
        (["broken.png"], "no meme could be read"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(cli, arguments, message):
    save("in", a=meme())
    files = {"notes.csv": "mine\n", "texts.csv": "id,text\n1,hello\n", "broken.png": "no picture"}
    for name, content in files.items():
        Path(name).write_text(content)
    result = cli("copies", *arguments)
    assert (result.code, result.out) == (2, "") and message in result.err
    assert {name: Path(name).read_text() for name in files} == files


def test_the_leakage_audit_counts_edited_copies(ablate, data, monkeypatch):
    monkeypatch.setattr("memefuse.pipeline.evaluation.duplicates.NEAR_COSINE", 2)  # It finds none.
    pictures = {"a": meme(), "b": on_a_phone(meme()), "c": meme(1)}
    save(data / "img", **pictures)
    shutil.copy(data / "img/b.png", data / "img/d.png")
    edit_row(data / "train.jsonl", 0, img="img/a.png", text="monday again")
    edit_row(data / "test.jsonl", 0, img="img/b.png", text="Monday again")
    edit_row(data / "test.jsonl", 1, img="img/c.png", text="monday again")
    edit_row(data / "test.jsonl", 2, img="img/d.png", text="quite another joke")
    result = ablate("--features", "image", "--heads", "linear")
    assert result.json["leakage"] == {"exact": 0, "near": 1, "picture": 2}
