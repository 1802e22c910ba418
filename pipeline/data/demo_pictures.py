"""The first demo's pictures: simple landscapes, in sun or in a storm."""

import math
import random

from PIL import Image, ImageDraw, ImageEnhance

SIZE = 256


def draw_landscape(seed: int, stormy: bool) -> Image.Image:
    """A landscape whose hills, trees and houses depend on `seed` alone, not on the weather."""
    rng = random.Random(seed)
    sky = (rng.randint(90, 150), rng.randint(170, 210), 250)
    image = Image.new("RGB", (SIZE, SIZE), (120, 125, 145) if stormy else sky)
    _draw_land(ImageDraw.Draw(image), rng)
    if stormy:
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.55, 0.75))
    (_draw_storm if stormy else _draw_sun)(ImageDraw.Draw(image), rng)
    return image


def _draw_land(pen: ImageDraw.ImageDraw, rng: random.Random) -> None:
    horizon = rng.randint(150, 180)
    for _ in range(3):
        x, top = rng.randint(0, SIZE), horizon - rng.randint(10, 35)
        pen.ellipse((x - 120, top, x + 120, top + 160), fill=(70, rng.randint(130, 170), 80))
    pen.rectangle((0, horizon, SIZE, SIZE), fill=(rng.randint(80, 170), rng.randint(170, 200), 80))
    for x in rng.sample(range(25, SIZE, 50), rng.randint(2, 4)):
        y = rng.randint(horizon + 25, SIZE - 10)
        if rng.random() < 0.4:
            wall = (rng.randint(180, 255), rng.randint(140, 240), rng.randint(120, 220))
            pen.rectangle((x - 18, y - 28, x + 18, y), fill=wall)
            pen.polygon([(x - 24, y - 28), (x, y - 48), (x + 24, y - 28)], fill=(160, 60, 50))
            pen.rectangle((x - 5, y - 16, x + 5, y), fill=(90, 60, 40))
        else:
            pen.rectangle((x - 3, y - 30, x + 3, y), fill=(100, 70, 40))
            pen.circle((x, y - 40), rng.randint(14, 22), fill=(30, rng.randint(100, 140), 50))


def _draw_sun(pen: ImageDraw.ImageDraw, rng: random.Random) -> None:
    x, y, radius = rng.randint(45, SIZE - 45), rng.randint(45, 70), rng.randint(16, 26)
    for ray in range(12):
        dx, dy = math.cos(ray * math.tau / 12), math.sin(ray * math.tau / 12)
        pen.line((x, y, x + dx * radius * 1.7, y + dy * radius * 1.7), (255, 215, 50), 3)
    pen.circle((x, y), radius, fill=(255, 225, 60))


def _draw_storm(pen: ImageDraw.ImageDraw, rng: random.Random) -> None:
    for _ in range(120):
        x, y = rng.randint(0, SIZE), rng.randint(40, SIZE)
        pen.line((x, y, x - 4, y + 12), (175, 195, 225))
    x = rng.randint(50, SIZE - 50)
    pen.line([(x, 50), (x - 14, 92), (x + 6, 90), (x - 12, 140)], (255, 245, 150), 4)
    for x in range(0, SIZE + 1, 28):
        grey = rng.randint(35, 60)
        pen.circle((x, rng.randint(10, 40)), rng.randint(24, 36), fill=(grey, grey, grey + 8))
