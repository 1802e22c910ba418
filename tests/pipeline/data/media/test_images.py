import io
import threading
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import psutil
import pytest
from PIL import Image

from memefuse.cache import digest_bytes
from memefuse.pipeline.data.media import decoders
from memefuse.pipeline.data.media.decoders import decode_pictures
from memefuse.pipeline.data.media.loader import FORMATS, decode_image
from memefuse.pipeline.data.media.source import (
    ImageError,
    InMemory,
    Picture,
    TransientError,
    UnavailableFileError,
)
from memefuse.pipeline.workers import WORKERS

pytestmark = pytest.mark.decode_workers

RED, BLUE, WHITE = (200, 30, 30), (30, 30, 200), (255, 255, 255)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def picture_of(data, name):
    return Picture(name, digest_bytes(data), InMemory(data, name))


def decode_in_worker(data, name):
    [image] = decode_pictures([picture_of(data, name)])
    if isinstance(image, ImageError):
        raise image
    return image


def colour(data, place=(0, 0)):
    image = decode_in_worker(data, "meme.jpg")
    assert image.mode == "RGB"
    return pytest.approx(image.getpixel(place), abs=6)


def noisy_jpeg():
    noise = np.random.default_rng(0).integers(0, 256, (320, 64, 3), np.uint8)
    return encode(Image.fromarray(noise), "JPEG")


@pytest.mark.parametrize("format", FORMATS)
def test_the_format_comes_from_the_content(format):
    assert colour(encode(Image.new("RGB", (8, 8), RED), format)) == RED


def test_exif_rotation_is_applied():
    stored = Image.new("RGB", (64, 32), RED)
    stored.paste(BLUE, (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to view.
    data = encode(stored, "JPEG", exif=exif)
    assert decode_in_worker(data, "meme.jpg").size == (32, 64)
    assert (colour(data, (16, 4)), colour(data, (16, 60))) == (BLUE, RED)


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), {}, WHITE),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 128)), {}, (127, 127, 127)),
        (Image.new("LA", (4, 4), (0, 0)), {}, WHITE),
        (Image.new("P", (4, 4), RED), {"transparency": 0}, WHITE),
        (Image.new("P", (4, 4), RED), {}, RED),
        (Image.new("I;16", (4, 4), 0x4000), {}, (64, 64, 64)),
        (Image.new("I", (4, 4), 64), {"format": "TIFF"}, (64, 64, 64)),
        (Image.new("I", (4, 4), 0x4000), {"format": "TIFF"}, (64, 64, 64)),
        (Image.new("1", (1, 1), 1), {}, WHITE),
        (Image.new("RGB", (8, 8), RED).convert("CMYK"), {"format": "JPEG"}, RED),
    ],
)
def test_every_mode_looks_as_in_a_viewer(image, options, expected):
    assert colour(encode(image, **options)) == expected


def test_only_large_images_take_turns(monkeypatch):
    monkeypatch.setattr(decoders, "LARGE_PIXELS", 1000)
    monkeypatch.setattr(decoders, "_large_turns", turn := threading.Lock())
    pictures = [picture_of(encode(Image.new("1", (n, n))), "a") for n in (30, 300, 20)]
    seen = decode_pictures(pictures, attrgetter("width"), lambda width: (width, turn.locked()))
    assert seen == [(30, False), (300, True), (20, False)]


def test_a_picture_gives_only_the_bytes_that_it_was_hashed_with(tmp_path):
    (path := tmp_path / "a.png").write_bytes(data := encode(Image.new("RGB", (4, 4), RED)))
    picture = Picture.from_file(path)
    assert (picture.read(), picture.digest) == (data, picture_of(data, "b").digest)
    path.write_bytes(encode(Image.new("RGB", (4, 4), BLUE)))
    [changed] = decode_pictures([picture])
    assert (type(changed), str(changed)) == (TransientError, f"{path} changed during the run")
    path.unlink()
    assert type(decode_pictures([picture])[0]) is UnavailableFileError


@pytest.mark.parametrize("forks", sorted({False, decoders.FORKS}))
def test_a_worker_answers_until_its_input_closes(forks, monkeypatch, caplog):
    monkeypatch.setattr(decoders, "FORKS", forks)
    decoders.stop_workers()
    assert decode_in_worker(noisy_jpeg()[:-300], "meme.jpg").width == 64
    assert "meme.jpg is slightly truncated" in caplog.text
    # The second must not hold the first's input.
    first, second = decoders.Worker(), decoders.Worker()
    first.process.stdin.close()
    assert first.process.stdout.read() == b""
    for stop in (first.stop, second.stop, decoders.stop_workers):
        stop()


@pytest.mark.parametrize("stops", [False, True])
def test_many_threads_share_a_few_workers_and_each_gets_its_own_picture(stops):
    def widths(width):
        picture = picture_of(encode(Image.new("RGB", (width, 4))), "a")
        [image] = decode_pictures([picture])
        [(_, scanned)] = decoders.scan(decode_image, [picture.source])
        if stops and width % 10 == 0:
            decoders.stop_workers()
        return image.width, scanned.width

    before = {*psutil.Process().children()}
    with ThreadPoolExecutor(threads := 8 * WORKERS) as pool:
        assert [*pool.map(widths, range(1, 4 * threads))] == [(n, n) for n in range(1, 4 * threads)]
    assert len({*psutil.Process().children()} - before) <= 2 * WORKERS
    decoders.stop_workers()
    assert {*psutil.Process().children()} <= before


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF", "TIFF"])
def test_an_animation_is_its_first_frame(format):
    first, second = (Image.new("RGB", (16, 16), shade) for shade in (RED, BLUE))
    assert colour(encode(first, format, save_all=True, append_images=[second])) == RED


@pytest.mark.parametrize("size", [(1, 1), (1, 60_000), (60_000, 1)])
def test_a_dot_and_a_strip_keep_their_size(size):
    assert decode_in_worker(encode(Image.new("RGB", size, RED)), "meme.jpg").size == size


def test_a_slightly_truncated_jpeg_is_used_with_a_warning(caplog):
    data = noisy_jpeg()
    whole, cut = (np.asarray(decode_in_worker(part, "meme.jpg")) for part in (data, data[:-300]))
    np.testing.assert_equal(cut[:280], whole[:280])
    assert "meme.jpg is slightly truncated" in caplog.text


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "not an image"),
        (noisy_jpeg()[:4000], "truncated"),
        (encode(Image.new("RGB", (400, 400), RED))[:200], "damaged"),
        (encode(Image.new("1", (8100, 8100))), "more than 64 million pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_image_has_a_reason(data, reason):
    with pytest.raises(ImageError, match=reason):
        decode_in_worker(data, "meme.jpg")
