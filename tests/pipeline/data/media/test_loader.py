"""Pictures come out as a person sees them, and the ordinary ones as they always did."""

import io
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from memefuse.pipeline.data.media.loader import decode_image, encode_image, examine
from memefuse.pipeline.data.media.source import ImageError, TransientError

from helpers import picture
from pictures import (
    SRGB,
    SWAPPED,
    animation,
    clear,
    encode,
    fading_in,
    heic,
    linear_grey_profile,
    press_profile,
    revised_pictures,
    unrevised_pictures,
    with_history,
    write,
)

RED, BLUE = (255, 0, 0), (0, 0, 255)


def shown(data):
    return np.asarray(decode_image(data, "meme"), int)


def plainly(data):
    image = Image.open(io.BytesIO(data)).convert("RGBA")
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    return np.asarray(flat)


def contrast(pixels):
    return np.ptp(pixels @ [0.299, 0.587, 0.114])


def chunk(kind, content):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


@pytest.mark.parametrize("fill", ["white", "yellow", "#ddd", (255, 255, 255, 140)])
@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF", "GIF"])
def test_light_words_on_a_transparent_ground_stay_visible(fill, format):
    assert contrast(shown(encode(write(clear(), fill=fill), format))) > 120


@pytest.mark.parametrize("mode", ["LA", "P"])
def test_they_do_so_in_every_mode(mode):
    assert contrast(shown(encode(write(clear()).convert(mode)))) > 200


@pytest.mark.parametrize("others", [["black"], ["blue"], ["black", "grey"]])
def test_words_of_several_colours_all_stay_visible(others):
    image, fills = clear((400, 300)), ["white", *others]
    for row, fill in enumerate(fills):
        write(image, fill=fill, at=(40, 20 + 100 * row))
    pixels = shown(encode(image))
    assert min(contrast(pixels[100 * row : 100 * row + 100]) for row in range(len(fills))) > 60


def test_a_white_caption_beside_a_photo_stays_visible():
    image = write(clear((800, 900)), at=(40, 830), size=30)
    image.paste(picture(1, (800, 800)))
    assert contrast(shown(encode(image))[800:]) > 120


def panel():
    ImageDraw.Draw(image := clear()).rounded_rectangle((10, 10, 390, 190), 30, "white")
    return write(image, fill="black")


def cut_out():
    ImageDraw.Draw(image := clear()).ellipse((100, 10, 300, 190), "brown")
    ImageDraw.Draw(image).ellipse((90, 80, 160, 120), "white")
    image.putpixel((5, 5), (255, 255, 255, 255))
    return image


@pytest.mark.parametrize(
    "image",
    [
        write(clear(), fill="black"),
        write(clear(), stroke_width=2, stroke_fill="black"),
        write(clear(), fill=(0, 0, 0, 40)).filter(ImageFilter.GaussianBlur(2)),
        panel(),
        cut_out(),
        write(Image.new("RGBA", (400, 200), "white"), fill="#eee"),
    ],
    ids=["dark", "outlined", "shadow", "panel", "cut out", "opaque"],
)
def test_a_picture_that_shows_well_on_white_keeps_its_pixels(image):
    np.testing.assert_equal(shown(data := encode(image)), plainly(data))


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
@pytest.mark.parametrize("start", [(0, 0, 0), (255, 255, 255), (200, 40, 40)])
@pytest.mark.parametrize("levels", [(0, 0.1, 0.5, 1), (0.05, 1, 0.5, 0)])
def test_an_animation_that_fades_in_gives_its_clearest_frame(format, start, levels):
    frames = fading_in(start, levels)
    clearest = np.asarray(frames[levels.index(1)])
    assert np.abs(shown(animation(frames, format)) - clearest).mean() < 1


@pytest.mark.parametrize("format", ["PNG", "WEBP", "GIF"])
def test_an_animation_may_fade_in_from_nothing(format):
    frames = [write(clear(), fill=(255, 255, 255, alpha)) for alpha in (0, 60, 255)]
    assert contrast(shown(animation(frames, format))) > 200


def test_a_border_is_not_a_first_frames_content():
    frames = [ImageOps.expand(frame, 2, "red") for frame in fading_in(levels=(0, 0.5, 1))]
    np.testing.assert_equal(shown(animation(frames, "PNG")), np.asarray(frames[-1]))


def test_an_animation_that_is_cut_short_gives_what_it_has():
    assert contrast(shown(animation(fading_in(levels=(0, 0.8, 1)))[:-200])) > 150


@pytest.mark.parametrize(("pieces", "length"), [(1, 3_000_000), (70, 1_000_000)])
def test_a_png_with_large_metadata_opens_with_its_profile(pieces, length):
    data = with_history(Image.new("RGB", (4, 4), RED), pieces, length, icc_profile=SWAPPED)
    assert shown(data)[0, 0] == pytest.approx(BLUE, abs=2)


@pytest.mark.parametrize("kind", [b"zTXt", b"iCCP"])
@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
def test_metadata_is_never_inflated_whole(kind, at):
    png = encode(picture(1))
    data = png[:at] + chunk(kind, b"name\0\0" + zlib.compress(bytes(10**8), 1)) + png[at:]
    tracemalloc.start()
    pixels, (_, peak) = shown(data), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_equal(pixels, plainly(png))
    assert peak < 10**7


def test_heic_opens_upright_and_with_its_profile():
    stored = Image.new("RGB", (128, 64), RED)
    stored.paste(BLUE, (0, 0, 64, 64))
    (exif := Image.Exif())[0x0112] = 6  # Turn clockwise to view.
    pixels = shown(heic(stored, exif=exif.tobytes(), icc_profile=SWAPPED))
    assert pixels.shape == (128, 64, 3)
    assert [*pixels[20, 30], *pixels[100, 30]] == pytest.approx([*RED, *BLUE], abs=25)


def test_heic_that_cannot_be_read_says_why(monkeypatch):
    data = heic(picture(1))
    with pytest.raises(ImageError, match="damaged"):
        shown(data[:-40])
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(TransientError, match="pip install pillow-heif"):
        shown(data)


@pytest.mark.parametrize(
    ("image", "format", "profile", "expected"),
    [
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", press_profile(), [119] * 3),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "TIFF", press_profile(), [119] * 3),
        (Image.new("RGB", (8, 8), RED), "WEBP", SWAPPED, BLUE),
        (Image.new("P", (8, 8), RED), "PNG", SWAPPED, BLUE),
        (Image.new("RGBA", (8, 8), (*RED, 128)), "PNG", SWAPPED, (127, 127, 255)),
        (Image.new("L", (8, 8), 128), "JPEG", linear_grey_profile(), [188] * 3),
        (Image.new("LA", (8, 8), (128, 255)), "PNG", linear_grey_profile(), [188] * 3),
        (Image.new("I;16", (8, 8), 0x8000), "PNG", linear_grey_profile(), [188] * 3),
    ],
    ids=lambda value: getattr(value, "mode", value if isinstance(value, str) else ""),
)
def test_a_colour_profile_is_applied(image, format, profile, expected):
    data = encode(image, format, icc_profile=profile)
    assert shown(data)[0, 0] == pytest.approx(expected, abs=12)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    "profile", [SRGB, b"nonsense", SWAPPED[:200], press_profile()], ids=range(4)
)
def test_srgb_and_a_profile_that_is_broken_or_unsuited_change_nothing(format, profile):
    data = encode(picture(1), format, icc_profile=profile)
    np.testing.assert_equal(shown(data), plainly(data))


def test_only_what_differs_from_the_plain_reading_is_revised():
    for name, data in revised_pictures().items():
        assert examine(data).is_revised or examine(data).parts[0].frame, name
    for name, data in unrevised_pictures().items():
        assert not examine(data).is_revised, name
        np.testing.assert_equal(shown(data), plainly(data))


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
@pytest.mark.parametrize("frame", [0, 1])
def test_a_callers_animation_stays_at_its_frame(format, frame):
    Path("fade").write_bytes(animation(fading_in(), format))
    with Image.open("fade") as image:
        image.seek(frame)
        before = np.asarray(image.convert("RGB"))
        assert (contrast(shown(encode_image(image))) > 200) == (frame == 0)
    np.testing.assert_equal(np.asarray(image.convert("RGB")), before)
    assert shown(encode_image(image)).shape[1::-1] == image.size  # Though its file is closed.


@pytest.mark.parametrize("name", ["words.png", "profile.jpg"])
def test_a_picture_that_the_caller_opened_is_shown_alike(name):
    data = revised_pictures()[name]
    np.testing.assert_equal(shown(encode_image(Image.open(io.BytesIO(data)))), shown(data))
