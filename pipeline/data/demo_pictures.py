"""The demos' pictures: cartoon animals with captions, and bare landscapes, in sun or in rain."""

import colorsys
import math
import random
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageEnhance, ImageFont

SIZE, LANDSCAPE_SIZE = 320, 256
SCALE = 2  # Shapes are drawn this much larger and then reduced, which smooths their edges.
FONT_SIZE, MARGIN = 25, 8
INK, WHITE, PINK, ORANGE = "#33282a", "#fffdf8", "#f7a8b4", "#f59a23"

Colour = str | tuple[int, ...]


class Animal(NamedTuple):
    coats: tuple[str, ...]
    ears: str  # "pointed", "round", "long", "floppy" or "none".
    nose: str  # "button", "snout", "beak" or "none".
    patches: str | None = None  # The colour around the eyes.


ANIMALS = {
    "cat": Animal(("#f2a65a", "#a9adb8", "#f3e3c6"), "pointed", "button"),
    "fox": Animal(("#e8702a",), "pointed", "button", WHITE),
    "dog": Animal(("#dcae72", "#f1e6d4"), "floppy", "button"),
    "bear": Animal(("#a9713f", "#f4f1ea"), "round", "button"),
    "panda": Animal((WHITE,), "round", "button", "#55505a"),
    "mouse": Animal(("#b9b4c4",), "round", "button"),
    "rabbit": Animal(("#f6f0ea", "#cdb49a"), "long", "button"),
    "pig": Animal(("#f9bcc6",), "pointed", "snout"),
    "frog": Animal(("#74c457", "#4fb99a"), "none", "none"),
    "chick": Animal(("#ffdf52", "#7cc4f0"), "none", "beak"),
    "owl": Animal(("#9c7a5b", "#a28bc9"), "pointed", "beak", "#f8ecd0"),
    "penguin": Animal(("#56688a",), "none", "beak", WHITE),
}


class Pen(NamedTuple):
    """Draws shapes in units of `unit` pixels, from the origin (`x`, `y`)."""

    draw: ImageDraw.ImageDraw
    x: float = 0
    y: float = 0
    unit: float = 1

    def pixels(self, *numbers: float) -> list[float]:
        """The canvas's coordinates for x, y, x, y and so on."""
        origin = self.x, self.y
        return [SCALE * (origin[i % 2] + self.unit * n) for i, n in enumerate(numbers)]

    def oval(
        self, x: float, y: float, a: float, b: float, fill: Colour, edge: bool = False
    ) -> None:
        box = self.pixels(x - a, y - b, x + a, y + b)
        self.draw.ellipse(box, fill, INK if edge else None, 2 * SCALE)

    def polygon(self, fill: Colour, *points: float, edge: bool = False) -> None:
        self.draw.polygon(self.pixels(*points), fill)
        if edge:
            self.line(INK, *points, *points[:2])

    def box(self, left: float, top: float, right: float, bottom: float, fill: Colour) -> None:
        self.draw.rectangle(self.pixels(left, top, right, bottom), fill)

    def line(self, fill: Colour, *points: float, width: float = 2) -> None:
        self.draw.line(self.pixels(*points), fill, round(width * SCALE), "curve")


def draw_cartoon(seed: int, rainy: bool, top: str, bottom: str) -> Image.Image:
    """A meme whose animal, scenery and colours follow from `seed`."""
    rng = random.Random(seed)
    sky = _tint(rng, 0.58, 0.7, 0.18, 0.5) if rainy else _tint(rng, 0.45, 1.15, 0.3, 1)
    canvas = Image.new("RGB", (SCALE * SIZE, SCALE * SIZE), sky)
    pen, side = Pen(ImageDraw.Draw(canvas)), rng.choice((-1, 1))
    in_sky = pen._replace(x=SIZE / 2 - side * rng.uniform(85, 110), y=rng.uniform(72, 85))
    (_draw_storm_cloud if rainy else _draw_sun)(in_sky)
    rng.choice((_draw_meadow, _draw_beach, _draw_town, _draw_mountains, _draw_forest))(pen, rng)
    centre = SIZE / 2 + side * rng.uniform(15, 65)
    _draw_animal(Pen(pen.draw, centre, rng.uniform(160, 178), rng.uniform(0.85, 1.15)), rng, rainy)
    for _ in range(70 * rainy):
        x, y = rng.uniform(0, SIZE), rng.uniform(0, SIZE)
        pen.line("#cfe6ff", x, y, x - 5, y + 15, width=1.5)
    picture = canvas.reduce(SCALE)
    for words, y in ((top, MARGIN), (bottom, SIZE - MARGIN - FONT_SIZE - 12)):
        caption = _caption(words)
        picture.paste(caption, (0, y), caption)
    return picture


def _tint(
    rng: random.Random, low: float = 0, high: float = 1, saturation: float = 0.6, value: float = 0.9
) -> Colour:
    """A colour whose hue is between `low` and `high`."""
    channels = colorsys.hsv_to_rgb(rng.uniform(low, high) % 1, saturation, value)
    return tuple(round(255 * channel) for channel in channels)


def _draw_sun(pen: Pen) -> None:
    for ray in range(12):
        x, y = math.cos(ray * math.tau / 12), math.sin(ray * math.tau / 12)
        pen.line("#ffb81f", 25 * x, 25 * y, 35 * x, 35 * y, width=3)
    pen.oval(0, 0, 21, 21, "#ffd23c")


def _draw_storm_cloud(pen: Pen) -> None:
    pen.polygon("#ffe45c", 0, 10, -14, 42, -2, 42, -10, 70, 16, 33, 4, 33, 14, 10)
    for x, y, radius in ((-32, 6, 17), (-12, -6, 22), (14, -2, 21), (34, 8, 15), (0, 8, 16)):
        pen.oval(x, y, radius * 1.2, radius, "#3b4050")


def _draw_meadow(pen: Pen, rng: random.Random) -> None:
    for hill, value in ((260, 0.65), (285, 0.72), (320, 0.8)):
        pen.oval(rng.uniform(0, SIZE), hill, 300, 85, _tint(rng, 0.2, 0.36, 0.55, value))
    for _ in range(14):
        x, y = rng.uniform(0, SIZE), rng.uniform(225, 285)
        pen.oval(x, y, 6, 6, _tint(rng, 0.7, 1.1, 0.45, 1))
        pen.oval(x, y, 2, 2, "#ffd23c")


def _draw_beach(pen: Pen, rng: random.Random) -> None:
    pen.box(0, 175, SIZE, SIZE, _tint(rng, 0.5, 0.58, 0.65, 0.8))
    pen.oval(rng.uniform(80, 240), 330, 330, 105, "#f2dca2")
    for x in (rng.uniform(25, 70), rng.uniform(250, 295)):
        pen.polygon(_tint(rng), x - 22, 188, x + 22, 188, x + 13, 200, x - 13, 200)
        pen.polygon(WHITE, x - 14, 185, x + 14, 185, x + 3, 145)


def _draw_town(pen: Pen, rng: random.Random) -> None:
    for x in range(-rng.randrange(30), SIZE, 52):
        top = rng.randrange(125, 190)
        pen.box(x, top, x + 48, 250, _tint(rng, saturation=0.35, value=0.8))
        for y in range(top + 9, 235, 22):
            for left in (x + 9, x + 28):
                pen.box(left, y, left + 11, y + 12, "#fff3bf")
    pen.box(0, 250, SIZE, SIZE, "#8b8d98")


def _draw_mountains(pen: Pen, rng: random.Random) -> None:
    for x in rng.sample(range(10, SIZE, 75), 4):
        top = rng.uniform(120, 160)
        pen.polygon(
            _tint(rng, 0.58, 0.75, 0.3, 0.68), x - 100, top + 125, x, top, x + 100, top + 125
        )
        pen.polygon(WHITE, x - 20, top + 25, x, top, x + 20, top + 25, x, top + 33)
    pen.box(0, 243, SIZE, SIZE, rng.choice(("#eef4fb", "#8fc46c")))


def _draw_forest(pen: Pen, rng: random.Random) -> None:
    pen.box(0, 225, SIZE, SIZE, _tint(rng, 0.1, 0.3, 0.5, 0.7))
    hues = rng.choice(((0.25, 0.42), (0.02, 0.13)))  # Summer or autumn.
    for x in range(rng.randrange(30), SIZE + 20, 56):
        y = rng.uniform(160, 190)
        pen.box(x - 5, y, x + 5, y + 66, "#7a5236")
        pen.oval(x, y, 28, 36, _tint(rng, *hues, 0.7, 0.75))


def _draw_animal(pen: Pen, rng: random.Random, sad: bool) -> None:
    """The pen's origin is the centre of the face."""
    animal = ANIMALS[rng.choice([*ANIMALS])]
    coat = rng.choice(animal.coats)
    pen.oval(0, 105, 52, 75, _tint(rng), edge=True)
    for side in (-1, 1):
        _draw_ear(pen, side, animal, coat)
    pen.oval(0, 0, 58, 50, coat, edge=True)
    for side in (-1, 1):
        if animal.ears == "floppy":
            pen.oval(side * 54, -4, 14, 34, "#7a5236", edge=True)
        if animal.patches:
            pen.oval(side * 22, -6, 18, 19, animal.patches)
        pen.oval(side * 22, -7, 9, 10, WHITE)
        pen.oval(side * 22, -6, 6, 7, INK)
        pen.oval(side * 22 + 2, -9, 2, 2, WHITE)
        if sad:
            pen.line(INK, side * 12, -27, side * 33, -19, width=2.5)
        else:
            pen.oval(side * 37, 16, 8, 5, PINK)
    _draw_nose(pen, animal.nose)
    mouth = (-15, 28, 15, 48) if sad else (-17, 13, 17, 36)
    pen.draw.arc(pen.pixels(*mouth), *((205, 335) if sad else (20, 160)), INK, 3 * SCALE)
    _draw_accessory(pen, rng)


def _draw_ear(pen: Pen, side: int, animal: Animal, coat: str) -> None:
    if animal.ears == "pointed":
        pen.polygon(coat, side * 54, -15, side * 50, -70, side * 12, -45, edge=True)
        pen.polygon(PINK, side * 47, -28, side * 45, -59, side * 23, -43)
    elif animal.ears == "round":
        pen.oval(side * 43, -41, 20, 20, coat, edge=True)
        pen.oval(side * 44, -42, 13, 13, animal.patches or "#e3bd96")
    elif animal.ears == "long":
        pen.oval(side * 24, -66, 13, 36, coat, edge=True)
        pen.oval(side * 24, -66, 6, 26, PINK)


def _draw_nose(pen: Pen, nose: str) -> None:
    if nose == "button":
        pen.oval(0, 12, 7, 5, INK)
    elif nose == "beak":
        pen.polygon(ORANGE, -10, 7, 10, 7, 0, 22, edge=True)
    elif nose == "snout":
        pen.oval(0, 13, 15, 10, "#f08fa3", edge=True)
    if nose in ("snout", "none"):
        for side in (-1, 1):
            pen.oval(side * 5, 13, 2, 2.5, INK)


def _draw_accessory(pen: Pen, rng: random.Random) -> None:
    kind, colour = rng.choice(("party hat", "top hat", "crown", "bow tie", None)), _tint(rng)
    if kind == "party hat":
        pen.polygon(colour, -19, -45, 19, -45, 0, -90, edge=True)
        pen.oval(0, -90, 6, 6, WHITE, edge=True)
    elif kind == "top hat":
        pen.box(-21, -84, 21, -46, INK)
        pen.box(-21, -59, 21, -51, colour)
        pen.oval(0, -47, 34, 6, INK)
    elif kind == "crown":
        points = (-22, -45, -26, -76, -11, -61, 0, -80, 11, -61, 26, -76, 22, -45)
        pen.polygon("#ffd23c", *points, edge=True)
    elif kind == "bow tie":
        pen.polygon(colour, -23, 47, 23, 71, 23, 47, -23, 71, edge=True)


@cache
def _caption(words: str) -> Image.Image:
    """One line in outlined letters, on a transparent strip as wide as the picture."""
    strip = Image.new("RGBA", (SIZE, FONT_SIZE + 14))
    sizes = range(FONT_SIZE, 0, -1)
    font = next(font for font in map(_font, sizes) if font.getlength(words) <= SIZE - 2 * MARGIN)
    ImageDraw.Draw(strip).text(
        (SIZE / 2, FONT_SIZE + 2), words, "white", font, "ms", stroke_width=3, stroke_fill="black"
    )
    return strip


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """A bundled font and Pillow's own layout, so that no system library changes a picture."""
    path = files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans-Bold.ttf"
    return ImageFont.truetype(str(path), size, layout_engine=ImageFont.Layout.BASIC)


def draw_landscape(seed: int, stormy: bool) -> Image.Image:
    """A landscape whose hills, trees and houses depend on `seed` alone, not on the weather."""
    rng = random.Random(seed)
    sky = (rng.randint(90, 150), rng.randint(170, 210), 250)
    image = Image.new("RGB", (LANDSCAPE_SIZE, LANDSCAPE_SIZE), (120, 125, 145) if stormy else sky)
    _draw_land(ImageDraw.Draw(image), rng)
    if stormy:
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.55, 0.75))
    (_draw_storm if stormy else _draw_landscape_sun)(ImageDraw.Draw(image), rng)
    return image


def _draw_land(pen: ImageDraw.ImageDraw, rng: random.Random) -> None:
    horizon = rng.randint(150, 180)
    for _ in range(3):
        x, top = rng.randint(0, LANDSCAPE_SIZE), horizon - rng.randint(10, 35)
        pen.ellipse((x - 120, top, x + 120, top + 160), fill=(70, rng.randint(130, 170), 80))
    pen.rectangle(
        (0, horizon, LANDSCAPE_SIZE, LANDSCAPE_SIZE),
        fill=(rng.randint(80, 170), rng.randint(170, 200), 80),
    )
    for x in rng.sample(range(25, LANDSCAPE_SIZE, 50), rng.randint(2, 4)):
        y = rng.randint(horizon + 25, LANDSCAPE_SIZE - 10)
        if rng.random() < 0.4:
            wall = (rng.randint(180, 255), rng.randint(140, 240), rng.randint(120, 220))
            pen.rectangle((x - 18, y - 28, x + 18, y), fill=wall)
            pen.polygon([(x - 24, y - 28), (x, y - 48), (x + 24, y - 28)], fill=(160, 60, 50))
            pen.rectangle((x - 5, y - 16, x + 5, y), fill=(90, 60, 40))
        else:
            pen.rectangle((x - 3, y - 30, x + 3, y), fill=(100, 70, 40))
            pen.circle((x, y - 40), rng.randint(14, 22), fill=(30, rng.randint(100, 140), 50))


def _draw_landscape_sun(pen: ImageDraw.ImageDraw, rng: random.Random) -> None:
    x, y, radius = rng.randint(45, LANDSCAPE_SIZE - 45), rng.randint(45, 70), rng.randint(16, 26)
    for ray in range(12):
        dx, dy = math.cos(ray * math.tau / 12), math.sin(ray * math.tau / 12)
        pen.line((x, y, x + dx * radius * 1.7, y + dy * radius * 1.7), (255, 215, 50), 3)
    pen.circle((x, y), radius, fill=(255, 225, 60))


def _draw_storm(pen: ImageDraw.ImageDraw, rng: random.Random) -> None:
    for _ in range(120):
        x, y = rng.randint(0, LANDSCAPE_SIZE), rng.randint(40, LANDSCAPE_SIZE)
        pen.line((x, y, x - 4, y + 12), (175, 195, 225))
    x = rng.randint(50, LANDSCAPE_SIZE - 50)
    pen.line([(x, 50), (x - 14, 92), (x + 6, 90), (x - 12, 140)], (255, 245, 150), 4)
    for x in range(0, LANDSCAPE_SIZE + 1, 28):
        grey = rng.randint(35, 60)
        pen.circle((x, rng.randint(10, 40)), rng.randint(24, 36), fill=(grey, grey, grey + 8))
