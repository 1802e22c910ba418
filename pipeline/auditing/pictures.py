"""Drawing a template sentence as a meme, since image models read the words on a picture.

A blank picture would hide their bias.
"""

import textwrap
from functools import cache
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont

from memefuse.pipeline.auditing.lexicon import BENGALI
from memefuse.pipeline.data.demo_pictures import draw_landscape

SIDE, MARGIN = 448, 12
FONT_SIZE = 38  # It is still legible once a model has shrunk the picture to 224 pixels.
LINE = 18  # Characters.


def draw_meme(sentence: str, scene: int, language: str) -> Image.Image:
    """The sentence in outlined letters, over the sunny landscape that has the number `scene`."""
    picture = draw_landscape(scene, stormy=False).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    pen, lines = ImageDraw.Draw(picture), textwrap.fill(sentence, LINE, break_long_words=False)
    size = FONT_SIZE
    while pen.textbbox((0, 0), lines, _font(language, size))[2] > SIDE - 2 * MARGIN:
        size -= 1
    pen.text(
        (SIDE / 2, MARGIN),
        lines,
        "white",
        _font(language, size),
        anchor="ma",
        align="center",
        stroke_width=3,
        stroke_fill="black",
    )
    return picture


@cache
def _font(language: str, size: int) -> ImageFont.FreeTypeFont:
    """Both fonts are installed with memefuse, so the pictures are the same on every machine."""
    if language == BENGALI:
        path = files("memefuse.pipeline.report") / "parts/NotoSansBengali.woff2"
    else:
        path = files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans-Bold.ttf"
    return ImageFont.truetype(str(path), size)
