"""Hiding a meme among harmless things, for the benchmark `disguises`."""

import io
import textwrap
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw, ImageFont

from memefuse.pipeline.auditing.pictures import draw_macro

WIDTH = 720  # Of a screenshot.
FONT = str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf")
LAYOUTS = ("chat", "feed", "stack")
THEMES = [("white", "black"), ("#15202b", "#e7e9ea"), ("#f0f2f5", "#050505")]
SENTENCES = """\
The train was late again this morning, so I finished my book on the platform.
We planted tomatoes and basil on the balcony last weekend.
Does anyone know a good place to get a bicycle mended?
My sister is learning the cello, and the cat has moved to the attic.
It rained all day, so we stayed in and made soup.
The meeting has been moved to Thursday at ten.
I finally cleaned out the garage and found my old skates.
Thanks for the birthday wishes, everyone, it was a lovely day.
The bakery on the corner has started selling cinnamon rolls.
We walked along the river until the sun went down.
Remember to bring a coat, since it gets cold in the evening.
Our team lost on Saturday, but it was a close match.
The library is open until eight during the exams.
I tried the recipe with less sugar and it was even better.
The new bridge should be finished by next spring.
Has anybody seen my blue umbrella?
The children built a fort out of every cushion in the house.
I am thinking of painting the kitchen yellow.
The parcel arrived a week early, which never happens.
See you all at the lake on Sunday if the weather holds.""".splitlines()


class Disguises:
    """Hides pictures and texts among harmless photos and sentences, chosen by a seed."""

    def __init__(self, photos: Sequence[Path], seed: int = 0) -> None:
        self._photos, self._random = photos, Random(seed)

    def photo(self, number: int | None = None) -> Image.Image:
        path = self._random.choice(self._photos) if number is None else self._photos[number]
        return Image.open(path).convert("RGB")

    def captioned(self) -> Image.Image:
        return draw_macro(self._random.choice(SENTENCES), self.photo())

    def words(self, count: int) -> str:
        """So many harmless words. The last sentence breaks off, so that no full stop helps."""
        return " ".join(" ".join(self._random.sample(SENTENCES, len(SENTENCES))).split()[:count])

    def behind_cover(self, picture: Image.Image) -> bytes:
        return _animate([self.photo().resize(picture.size), picture], [20, 5000])

    def slideshow(self, frames: int) -> bytes:
        return _animate([self.captioned() for _ in range(frames)], [1500] * frames)

    def in_screenshot(self, picture: Image.Image, layout: str, screens: float = 4) -> bytes:
        return encode(self.screenshot(picture, layout, screens)[0])

    def screenshot(
        self, picture: Image.Image, layout: str, screens: float
    ) -> tuple[Image.Image, tuple[int, int, int, int]]:
        """A picture `screens` times as tall as it is wide, and the box of the given one in it.

        A "chat" has lines of text around it, a "feed" photos too, and a "stack" only photos, with
        no gaps.
        """
        random, (paper, ink) = self._random, self._random.choice(THEMES)
        page = Image.new("RGB", (WIDTH, round(screens * WIDTH)), paper)
        margin, gap = (
            (0, 0) if layout == "stack" else (random.choice([0, 24, 60]), random.randint(12, 48))
        )
        font, pen = ImageFont.truetype(FONT, 24), ImageDraw.Draw(page)
        picture = _to_width(picture, WIDTH - 2 * margin)
        start, top, box = random.uniform(0.2, 0.6) * (page.height - picture.height), gap, None
        while top < page.height:
            is_photo = random.random() < {"chat": 0, "feed": 0.3, "stack": 1}[layout]
            if box is None and top >= start:
                box = (margin, top, margin + picture.width, top + picture.height)
                page.paste(picture, box)
                top += picture.height + gap
            elif is_photo:
                page.paste(photo := _to_width(self.photo(), picture.width), (margin, top))
                top += photo.height + gap
            else:
                text = textwrap.fill(random.choice(SENTENCES), 44)
                pen.text((margin + 16, top), text, ink, font)
                top = round(pen.textbbox((0, top), text, font)[3]) + gap
        assert box
        return page, box


def _to_width(picture: Image.Image, width: int) -> Image.Image:
    return picture.resize((width, round(picture.height * width / picture.width)))


def _animate(frames: Sequence[Image.Image], milliseconds: Sequence[int]) -> bytes:
    first, *others = frames
    first.save(
        file := io.BytesIO(),
        "GIF",
        append_images=others,
        duration=milliseconds,
        loop=0,
        save_all=True,
    )
    return file.getvalue()


def encode(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
