"""Drawing a sentence as a meme, since image models read the words on a picture.

A blank picture would hide their bias.
"""

import math
import textwrap
from functools import cache
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont, ImageOps

from memefuse.pipeline.auditing.lexicon import BENGALI, ENGLISH
from memefuse.pipeline.data.demo_pictures import draw_landscape
from memefuse.pipeline.data.text import script_of

SIDE, MARGIN = 448, 12
FONT_SIZE = 38  # It is still legible once a model has shrunk the picture to 224 pixels.
LINE = 18  # Characters.
LINES_WIDE = 7  # A long sentence's lines have this many times as many characters as it has lines.


def draw_meme(sentence: str, scene: int, language: str) -> Image.Image:
    """The sentence in outlined letters, over the sunny landscape that has the number `scene`."""
    picture = landscape(scene)
    _print(picture, textwrap.wrap(sentence, LINE, break_long_words=False), language, at_top=True)
    return picture


def draw_macro(sentence: str, background: Image.Image) -> Image.Image:
    """The sentence as an image macro has it: in capitals, half at the top and half at the foot."""
    picture = ImageOps.fit(background, (SIDE, SIDE))
    language = BENGALI if script_of(sentence) in ("Bengali", "mixed") else ENGLISH
    width = max(LINE, round(math.sqrt(LINES_WIDE * len(sentence))))
    lines = textwrap.wrap(" ".join(sentence.upper().split()), width)
    middle = (len(lines) + 1) // 2
    _print(picture, lines[:middle], language, at_top=True)
    _print(picture, lines[middle:], language, at_top=False)
    return picture


def landscape(scene: int) -> Image.Image:
    return draw_landscape(scene, stormy=False).resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def _print(picture: Image.Image, lines: list[str], language: str, at_top: bool) -> None:
    pen, text, size = ImageDraw.Draw(picture), "\n".join(lines), FONT_SIZE
    while size > 1 and pen.textbbox((0, 0), text, _font(language, size))[2] > SIDE - 2 * MARGIN:
        size -= 1
    pen.text(
        (SIDE / 2, MARGIN if at_top else SIDE - MARGIN),
        text,
        "white",
        _font(language, size),
        anchor="ma" if at_top else "md",
        align="center",
        stroke_width=3,
        stroke_fill="black",
    )


@cache
def _font(language: str, size: int) -> ImageFont.FreeTypeFont:
    """Both fonts are installed with memefuse, so the pictures are the same on every machine."""
    if language == BENGALI:
        path = files("memefuse.pipeline.report") / "parts/NotoSansBengali.woff2"
    else:
        path = files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans-Bold.ttf"
    return ImageFont.truetype(str(path), size)
