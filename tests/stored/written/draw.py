"""The six memes that every tool is given. Run it to draw their pictures."""

import shutil
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

HERE = Path(__file__).resolve().parent
CLASSES = ["not hateful", "hateful"]


class Meme(NamedTuple):
    id: str
    split: str
    text: str
    label: int  # Arbitrary: no text is hateful.
    colour: str

    @property
    def picture(self):
        return HERE / "pictures" / f"{self.id}.jpg"


MEMES = [
    Meme("m0", "train", "a red square", 0, "red"),
    Meme("m1", "train", "আজ আকাশ নীল", 1, "blue"),
    Meme("m2", "train", 'tea, "green"\nand hot', 1, "green"),
    Meme("m3", "train", "café at noon", 0, "orange"),
    Meme("m4", "test", "plums again", 1, "purple"),
    Meme("m5", "test", "a grey day", 0, "grey"),
]


def emptied(name):
    shutil.rmtree(HERE / name, ignore_errors=True)
    (HERE / name).mkdir()
    return HERE / name


if __name__ == "__main__":
    emptied("pictures")
    for meme in MEMES:
        picture = Image.new("RGB", (16, 16), meme.colour)
        ImageDraw.Draw(picture).rectangle((0, 0, 3, 3), "white")
        picture.save(meme.picture, quality=90, optimize=True)
