"""What people do to a meme that they pass on, and captions for making near misses.

Each edit draws its layout, fonts and colours from the generator that it is given.
"""

import io
from collections.abc import Callable
from pathlib import Path
from random import Random

import matplotlib
from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageOps

from memefuse.classifiers.words import split_words

Picture = Image.Image
Edit = Callable[[Picture, Random], Picture]

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
FACES = [
    "DejaVuSans-Bold",
    "DejaVuSans",
    "DejaVuSerif-Bold",
    "DejaVuSansMono-Bold",
    "STIXGeneralBol",
]
WORDS = split_words(
    "when you the my cat dog coffee monday friday finally sleep again never always pizza homework "
    "weekend garden train late early nobody everyone wants more rain summer is not that our tea"
)
MARKS = [
    "@daily_laughs",
    "funpics.example",
    "MEMES",
    "made with an app",
    "@lol",
    "SAMPLE",
    "© page",
]


def font(random: Random, size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONTS / f"{random.choice(FACES)}.ttf", max(8, round(size)))


def words(random: Random, least: int, most: int) -> str:
    return " ".join(random.choices(WORDS, k=random.randint(least, most)))


def as_jpeg(picture: Picture, quality: int) -> Picture:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def halve(picture: Picture, random: Random) -> Picture:
    method = random.choice(["LANCZOS", "BICUBIC", "BILINEAR"])
    return picture.resize((picture.width // 2, picture.height // 2), Image.Resampling[method])


def crop(picture: Picture, _: Random) -> Picture:
    x, y = (round(0.05 * side) for side in picture.size)
    return picture.crop((x, y, picture.width - x, picture.height - y))


def stretch(picture: Picture, random: Random) -> Picture:
    x, y = random.choice([(1.1, 1), (0.9, 1), (1, 1.1), (1, 0.9)])
    return picture.resize((round(x * picture.width), round(y * picture.height)))


def tilt(picture: Picture, random: Random) -> Picture:
    """On white or black. Half of the time the canvas is enlarged, so that no corner is lost."""
    method = Image.Resampling[random.choice(["BICUBIC", "BILINEAR", "NEAREST"])]
    paper = random.choice(["white", "black"])
    return picture.rotate(random.choice([3, -3]), method, random.random() < 0.5, fillcolor=paper)


def turn(picture: Picture, random: Random) -> Picture:
    return picture.rotate(random.choice([90, 180, 270]), expand=True)


def mark_corner(picture: Picture, random: Random) -> Picture:
    """A name, a name on a plate, or a round logo. It is opaque half of the time."""
    layer = Image.new("RGBA", picture.size)
    draw, side = ImageDraw.Draw(layer), min(picture.size)
    alpha = random.choice([255, random.randint(100, 220)])
    text, kind = random.choice(MARKS), random.choice(["plain", "outlined", "plate", "logo"])
    face = font(random, side * random.uniform(0.035, 0.07))
    width, height = draw.textbbox((0, 0), text, face)[2:]
    if kind == "logo":
        width = height = side * random.uniform(0.1, 0.2)
    margin = side * random.uniform(0.005, 0.04)
    x = random.choice([margin, *[picture.width - width - margin] * 2])
    y = random.choice([margin, *[picture.height - height - margin] * 2])
    if kind == "logo":
        red, green, blue = random.choices(range(256), k=3)
        draw.ellipse((x, y, x + width, y + height), (red, green, blue, alpha))
        middle = x + width / 2, y + height / 2
        draw.text(middle, "M", (255, 255, 255, alpha), font(random, height / 2), "mm")
    else:
        if kind == "plate":
            draw.rectangle((x - 3, y - 1, x + width + 3, y + height + 3), (0, 0, 0, alpha))
        outline = (kind == "outlined") * max(1, side // 300)
        ink, edge = (255, 255, 255, alpha), (0, 0, 0, alpha)
        draw.text((x, y), text, ink, face, stroke_width=outline, stroke_fill=edge)
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def mark_across(picture: Picture, random: Random) -> Picture:
    """Translucent words through the middle or in rows, or a name on a strip along the bottom."""
    (width, height), text = picture.size, random.choice(MARKS)
    kind = random.choice(["middle", "middle", "middle", "rows", "strip"])
    mask, shade = Image.new("L", picture.size), random.choice([255, 255, 255, 200, 128, 76, 0])
    draw, alpha = ImageDraw.Draw(mask), random.randint(60, 180)
    if kind == "strip":
        strip, shade = height * random.uniform(0.06, 0.1), 255
        picture = picture.copy()
        ImageDraw.Draw(picture, "RGBA").rectangle(
            (0, height - strip, width, height), (0, 0, 0, alpha)
        )
        draw.text((width / 2, height - strip / 2), text, 230, font(random, 0.65 * strip), "mm")
    else:
        size = min(width / 5, 1.6 * width / len(text)) * random.uniform(0.5, 1)
        face = font(random, size if kind == "middle" else width / 16)
        for row in [0.5] if kind == "middle" else [0.1, 0.3, 0.5, 0.7, 0.9]:
            line = text if kind == "middle" else "    ".join([text] * 5)
            draw.text((width / 2, row * height), line, alpha, face, "mm")
        mask = mask.rotate(random.choice([0, 20, 30, 45, -30]), Image.Resampling.BICUBIC)
        if shade == 255 and random.random() < 0.3:
            shadow = ImageChops.offset(mask, max(1, width // 250))
            picture = Image.composite(Image.new("RGB", picture.size), picture, shadow)
    return Image.composite(Image.new("RGB", picture.size, (shade,) * 3), picture, mask)


def screenshot(picture: Picture, random: Random) -> Picture:
    """A feed on a phone: status bar, header, the meme, buttons and comments."""
    width = random.choice([540, 720, 750, 1080, max(300, round(1.1 * picture.width))])
    inner = round(width * random.choice([1, 1, 0.94, 0.9, 0.8, 0.7]))
    shown = picture.resize((inner, round(inner * picture.height / picture.width)))
    unit = width / 24
    top = round(unit * random.uniform(4, 14))
    height = max(round(width * random.uniform(1.6, 2.2)), top + shown.height + round(4 * unit))
    paper, ink = random.choice(
        [("white", "black"), ("black", "white"), ("#15202b", "#ddd"), ("#eee", "#333")]
    )
    page = Image.new("RGB", (width, height), paper)
    draw, face = ImageDraw.Draw(page), font(random, unit * random.uniform(0.7, 1))
    draw.rectangle((0, 0, width, 1.5 * unit), random.choice([paper, "#36a", "#222"]))
    draw.text((unit, 0.3 * unit), f"{random.randint(1, 12)}:{random.randint(10, 59)}", ink, face)
    draw.rectangle((width - 2.5 * unit, 0.4 * unit, width - unit, 1.1 * unit), ink)
    below = range(top + shown.height + round(unit), height, round(unit * random.uniform(2.5, 5)))
    for y in [top - 2.3 * unit, *below[: random.choice([1, 3, 20])]]:
        red, green, blue = random.choices(range(60, 220), k=3)
        draw.ellipse((unit / 2, y, 2.5 * unit, y + 2 * unit), (red, green, blue))
        draw.text(
            (3 * unit, y), f"{random.choice(WORDS)}_{int(y)}\n{words(random, 2, 7)}", ink, face
        )
    page.paste(shown, ((width - inner) // 2, top))
    return page


EDITS: dict[str, Edit] = {
    "halved": halve,
    "JPEG quality 50": lambda picture, _: as_jpeg(picture, 50),
    "grey": lambda picture, _: picture.convert("L").convert("RGB"),
    "mirrored": lambda picture, _: ImageOps.mirror(picture),
    "cropped by 5%": crop,
    "stretched by 10%": stretch,
    "tilted by 3 degrees": tilt,
    "turned": turn,
    "watermark in a corner": mark_corner,
    "watermark across": mark_across,
    "screenshot": screenshot,
}


def caption(picture: Picture, style: int, text: str, kind: str) -> Picture:
    """With `text` at the top or the bottom. One `style` gives one font, size and place.

    The `kind` is "over" for outlined letters on the picture, "paint" for a band painted over
    both of its ends, and "bar" for a band that is added to it.
    """
    random = Random(style)
    width, height = picture.size
    face = font(random, min(width, height) * random.uniform(0.045, 0.11))
    at_top, band = random.random() < 0.5, round(height * random.uniform(0.18, 0.25))
    paper, ink = random.choice([("white", "black"), ("black", "white")])
    page = ImageOps.expand(
        picture, (0, band * at_top, 0, band * (not at_top)) if kind == "bar" else 0, paper
    )
    draw = ImageDraw.Draw(page)
    if kind == "paint":
        draw.rectangle((0, 0, width, band), paper)
        draw.rectangle((0, height - band, width, height), paper)
    face = face.font_variant(size=max(8, min(face.size, 2.2 * width / len(text))))
    lines = [""]
    for word in (text.upper() if random.random() < 0.6 else text).split():
        if lines[-1] and face.getlength(f"{lines[-1]} {word}") > 0.94 * width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".strip()
    middle = width / 2, band / 2 if at_top else page.height - band / 2
    outline = (kind == "over") * max(1, round(face.size / 14))
    fill, block = "white" if outline else ink, "\n".join(lines)
    draw.text(
        middle, block, fill, face, "mm", 1, "center", stroke_width=outline, stroke_fill="black"
    )
    return page


def recaptioned(kind: str, least: int, most: int) -> Callable[[Picture, Random], list[Picture]]:
    """Makes two memes of one picture, in one style and with different words."""

    def make(picture: Picture, random: Random) -> list[Picture]:
        style, texts = random.getrandbits(32), set[str]()
        while len(texts) < 2:
            texts.add(words(random, least, most))
        return [caption(picture, style, text, kind) for text in sorted(texts)]

    return make


def one_word_changed(picture: Picture, random: Random) -> list[Picture]:
    style, start = random.getrandbits(32), words(random, 2, 3)
    return [caption(picture, style, f"{start} {w}", "over") for w in random.sample(WORDS, 2)]


def small_print(picture: Picture, random: Random) -> list[Picture]:
    """Two posts that quote one picture, each under a line of its own."""
    picture = ImageOps.contain(picture, (600, 600))
    face, posts = font(random, picture.width * random.uniform(0.03, 0.05)), []
    for count in random.sample(range(2, 7), 2):
        posts.append(ImageOps.expand(picture, (0, 80, 0, 0), "white"))
        ImageDraw.Draw(posts[-1]).text((15, 25), words(random, count, count), "black", face)
    return posts


def captioned(kind: str) -> Callable[[Picture, Random], list[Picture]]:
    """Makes a meme of a picture, and pairs the two."""
    return lambda picture, random: [
        picture,
        caption(picture, random.getrandbits(32), words(random, 3, 7), kind),
    ]


NEAR_MISSES = {
    "caption painted over": captioned("paint"),
    "caption added": captioned("over"),
    "caption added in a bar": captioned("bar"),
    "two captions": recaptioned("over", 3, 7),
    "two captions in a bar": recaptioned("bar", 3, 7),
    "two short captions": recaptioned("over", 1, 2),
    "one word changed": one_word_changed,
    "two lines of small print": small_print,
}
