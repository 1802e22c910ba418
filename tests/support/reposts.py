"""Memes with enough texture for the matcher, and what people do to them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps


def template(seed):
    random = np.random.default_rng(seed)
    layers = (random.integers(0, 256, (n, n, 3), np.uint8) for n in (7, 24))
    return Image.blend(*(Image.fromarray(each).resize((320, 280)) for each in layers), 0.4)


def written(picture, text, place=(160, 40), size=30, fill="white", outline=2):
    picture, font = picture.copy(), ImageFont.load_default(size)
    draw = ImageDraw.Draw(picture)
    draw.text(place, text, fill, font, "mm", stroke_width=outline, stroke_fill="black")
    return picture


def meme(seed=0, text="MONDAY AGAIN"):
    return written(template(seed), text)


def on_a_phone(picture):
    page = Image.new("RGB", (540, 1100), "#15202b")
    page.paste(picture.resize((480, 420)), (30, 250))
    for y, line in ((20, "9:41"), (200, "a friend posted"), (720, "12 likes"), (800, "so true")):
        page = written(page, line, (200, y), 26, outline=0)
    return page


def with_bar(picture):
    page = ImageOps.expand(picture, (0, 60, 0, 0), "white")
    return written(page, "me, every week", (160, 30), fill="black", outline=0)


def save(folder, **pictures):
    Path(folder).mkdir(exist_ok=True)
    for name, picture in pictures.items():
        picture.save(Path(folder, f"{name}.png"), compress_level=1)
    return folder
