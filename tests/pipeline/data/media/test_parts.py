"""The frames and panels that a picture is divided into."""

import io

import numpy as np
import pytest
from PIL import Image

from memefuse.pipeline.data.media import parts
from memefuse.pipeline.data.media.loader import decode_image, encode_image, examine
from memefuse.pipeline.data.media.parts import WHOLE

from helpers import picture
from pictures import encode, photo, screenshot, timed, write

SIZE = (200, 150)


def frames_of(data):
    return [(part.frame, part.weight) for part in examine(data).parts]


def best_overlap(data, box):
    """The largest intersection over union of any panel with this box."""
    found = examine(data)
    boxes = np.array([part.box for part in found.parts[1:]]) * (found.size * 2)
    sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    shared, areas = sides.clip(0).prod(1), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return max(shared / (areas + (box[2] - box[0]) * (box[3] - box[1]) - shared))


@pytest.mark.parametrize("size", [(400, 300), (300, 600), (750, 300), (20, 400)])
@pytest.mark.parametrize("format", ["JPEG", "GIF"])
def test_an_ordinary_still_has_one_part(size, format):
    assert examine(encode(picture(1, size), format))[2:] == ([WHOLE], False)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_the_frame_that_shows_longest_is_first_and_a_glimpse_counts_less(format):
    cover, meme = picture(1, SIZE), picture(2, SIZE)
    data = timed([cover, meme], [20, 5000], format)
    assert frames_of(data) == frames_of(encode_image(Image.open(io.BytesIO(data))))
    assert frames_of(data) == [(1, 1), (0, 0.04)]
    np.testing.assert_equal(np.asarray(decode_image(data, None)), np.asarray(meme))
    shown = decode_image(data, None, part=examine(data).parts[1])
    np.testing.assert_equal(np.asarray(shown), np.asarray(cover))


def test_a_frame_that_comes_back_is_one_with_all_its_time_and_a_blank_is_none():
    a, b, blank = picture(1, SIZE), picture(2, SIZE), Image.new("RGB", SIZE, "white")
    assert frames_of(timed([blank, a, b, a], [9000, 200, 250, 200])) == [(1, 0.8), (2, 0.5)]


def test_the_last_frame_stays_if_the_animation_does_not_loop():
    frames = [picture(1, SIZE), picture(2, SIZE)]
    assert dict(frames_of(timed(frames, [1000, 20])))[1] == 0.04
    assert dict(frames_of(timed(frames, [1000, 20], loop=1)))[1] == 1


def test_one_changed_word_makes_another_frame():
    texts = ["it is a good day", "it is a not good day"]
    frames = [write(Image.new("RGB", (480, 360), "navy"), text, size=24) for text in texts]
    assert len(frames_of(timed(frames, [900, 900]))) == 2


def test_so_does_a_small_outlined_word_on_a_photo():
    style = {"size": 14, "stroke_width": 1, "stroke_fill": "black"}
    texts = ["it is a good day", "it is a cold day"]
    frames = [write(photo(1, (600, 600)), text, **style) for text in texts]
    assert len(frames_of(timed(frames, [900, 900]))) == 2


def test_a_film_clip_gets_a_few_frames_and_a_picture_within_it_is_one():
    scene = photo(1, (400, 150))
    frames = [scene.crop((left, 0, left + 200, 150)) for left in range(0, 200, 5)]
    frames.insert(17, picture(2, SIZE, tint=(127, 0, 0)))
    found = examine(timed(frames, [60] * len(frames), "PNG"))
    assert (len(found.parts), found.has_more) == (parts.MOST_BRIEF_FRAMES, False)
    assert 17 in [part.frame for part in found.parts]


def test_frames_past_the_limits_are_owned_up_to(monkeypatch):
    data = timed([picture(seed, (16, 12)) for seed in range(40)], [900] * 40)
    assert (len(examine(data).parts), examine(data).has_more) == (parts.MOST_FRAMES, True)
    monkeypatch.setattr(parts, "MOST_DECODED", 5)
    assert (len(examine(data).parts), examine(data).has_more) == (5, True)


@pytest.mark.parametrize("around", ["nothing", "text", "photos"])
@pytest.mark.parametrize("is_wide", [False, True])
def test_a_picture_within_a_long_one_is_a_panel(around, is_wide):
    page = screenshot(["see you on Sunday" * (around == "text")] * 40, 300, spacing=36)
    for top in range(0, page.height, 220) if around == "photos" else ():
        page.paste(photo(top, (300, 220)), (0, top))
    page.paste(photo(1, (300, 220)), box := (0, 660, 300, 880))
    if is_wide:
        page, box = page.transpose(Image.Transpose.TRANSPOSE), (660, 0, 880, 300)
    # A line of text beside it is too short to be cut off.
    assert best_overlap(encode(page, "JPEG"), box) > (0.75 if around == "text" else 0.85)


def test_a_long_photo_is_covered_by_overlapping_squares():
    _, *strips = examine(encode(photo(1, (200, 800)))).parts
    assert [part.box[1::2] for part in strips] == [(n / 8, (n + 2) / 8) for n in range(7)]


def test_panels_are_those_of_the_upright_picture():
    page = Image.new("RGB", (200, 900), "white")
    page.paste(meme := photo(1, (200, 200)), (0, 100))
    (exif := Image.Exif())[0x0112] = 6  # Turn clockwise to view.
    data = encode(page.transpose(Image.Transpose.ROTATE_90), exif=exif)
    _, panel = examine(data).parts
    np.testing.assert_equal(
        np.asarray(decode_image(data, None, part=panel))[1:-1], np.asarray(meme)
    )


def test_a_rule_or_an_icon_is_no_panel():
    page = Image.new("RGB", (400, 1600), "white")
    page.paste(photo(1, (400, 300)), (0, 0))
    page.paste("black", (0, 800, 400, 802))
    page.paste("black", (20, 1400, 40, 1420))
    assert len(examine(encode(page)).parts) == 2


def test_panels_past_the_limit_are_owned_up_to():
    found = examine(encode(photo(1, (100, 4000))))
    assert (len(found.parts), found.has_more) == (parts.MOST_PARTS, True)
