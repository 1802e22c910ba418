"""How many words OCR finds once they are erased: `make bench NAME=erasing DATA=FOLDER`.

FOLDER holds a folder for each dataset. The words are those that OCR read before.
"""

import argparse
import io
import random
from collections import Counter
from pathlib import Path

from PIL import Image
from rows import read_suite

from memefuse.classifiers.words import split_words
from memefuse.features.device import Device
from memefuse.features.ocr.erasing import Eraser
from memefuse.features.ocr.tesseract import ByScript
from memefuse.pipeline.data.media.loader import decode_image
from memefuse.pipeline.data.media.source import read_source

CELL, COLUMNS = 200, 8


def save_sheet(pictures: list[Image.Image], path: Path) -> None:
    sheet = Image.new("RGB", (COLUMNS * CELL, -(-len(pictures) // COLUMNS) * CELL))
    for at, picture in enumerate(pictures):
        sheet.paste(picture.resize((CELL, CELL)), (at % COLUMNS * CELL, at // COLUMNS * CELL))
    sheet.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int, default=24, help="so many fixed memes of each")
    parser.add_argument("--sheets", type=Path, help="a folder for the pictures, before and after")
    arguments = parser.parse_args()
    erase, read = Eraser().load(Device("cpu")), ByScript().load(Device("cpu"))

    def words(pictures: list[Image.Image]) -> list[Counter[str]]:
        texts = read([{"image": picture} for picture in pictures])["text"]
        return [Counter(split_words(str(text))) for text in texts]

    for dataset in read_suite(arguments.folder):
        memes = random.Random(0).sample(dataset.memes, min(arguments.sample, len(dataset.memes)))
        whole = [decode_image(read_source(meme.image), None) for meme in memes if meme.image]
        files = erase([{"image": picture} for picture in whole])["picture"]
        erased: list[Image.Image] = [Image.open(io.BytesIO(file.tobytes())) for file in files]
        before, after = words(whole), words(erased)
        count = sum(own.total() for own in before)
        left = sum((a & b).total() for a, b in zip(before, after, strict=True))
        print(
            f"{dataset.name}: {left} of {count} words are left ({left / count:.1%}). "
            f"With noise and new words, OCR reads {sum(own.total() for own in after)}.",
            flush=True,
        )
        if arguments.sheets:
            pairs = zip(whole, erased, strict=True)
            save_sheet(
                [p for pair in pairs for p in pair], arguments.sheets / f"{dataset.name}.png"
            )


if __name__ == "__main__":
    main()
