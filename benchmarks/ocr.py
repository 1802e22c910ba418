"""How many words OCR finds, and what it costs a model to do without transcripts.

make bench NAME=ocr DATA=path/to/harmeme
make bench NAME=ocr DATA=path/to/bengali-texts ARGS="--photos path/to/photos"
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from memefuse.classifiers.metrics import auroc
from memefuse.classifiers.words import split_words
from memefuse.pipeline import Dataset, Meme, Options, export, load_model, read_dataset, train
from memefuse.pipeline.data.pictures import list_pictures
from memefuse.pipeline.data.text import script_of
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.report.html import PARTS

RENDERED = 100
SIDE, LETTERS, LINE = 480, 32, 52  # Pixels.


def describe_words(transcripts: Sequence[str], texts: Sequence[str]) -> str:
    wanted, read = ([Counter(split_words(text)) for text in each] for each in (transcripts, texts))
    found = sum((a & b).total() for a, b in zip(wanted, read, strict=True))
    total, given = (sum(map(Counter.total, each)) for each in (wanted, read))
    return (
        f"{found / total:.1%} of {total} words found in {len(wanted)} pictures; "
        f"{found / given:.1%} of those read are right"
    )


def count_words(name: str, dataset: Dataset, options: Options, scratch: Path) -> None:
    start = time.perf_counter()
    export(dataset, out := scratch / "read.jsonl", ["ocr"], options=options)
    seconds = (time.perf_counter() - start) / len(dataset.memes)
    rows = map(json.loads, out.read_text(encoding="utf-8").split("\n")[:-1])
    texts = {row["id"]: row["ocr.text"] for row in rows}
    memes = dataset.memes
    words = describe_words([m.text or "" for m in memes], [texts.get(m.id, "") for m in memes])
    print(f"{name}: {words}; {seconds:.2f} s a picture", flush=True)


def score_bare_pictures(dataset: Dataset, options: Options, scratch: Path) -> None:
    test = [meme for meme in dataset.memes if meme.split == "test"]
    y = np.array([meme.label for meme in test])
    for features in ("text", "image,text"):
        run = train(dataset, "mlp", features.split(","), out=scratch / "run", options=options)
        scored = load_model(run.folder, options=options).predict_many(
            replace(meme, text=None) for meme in test
        )
        proba = np.array([list((each.probabilities or {}).values()) for each in scored])
        given = run.metrics["test"]["auroc"]
        print(f"{features}: test AUROC {given:.3f} with transcripts, {auroc(y, proba):.3f} bare")


def render(meme: Meme, photo: Path, outlined: bool, path: Path) -> Meme:
    """Two lines of the meme's Bengali words: white and outlined on a photo, or on a band above."""
    font = ImageFont.truetype(PARTS / "NotoSansBengali.woff2", LETTERS)
    lines: list[list[str]] = [[]]
    for word in (word for word in split_words(meme.text or "") if script_of(word) == "Bengali"):
        if font.getlength(" ".join([*lines[-1], word])) > SIDE - LETTERS:
            lines.append([])
        lines[-1].append(word)
    image = ImageOps.fit(Image.open(photo).convert("RGB"), (SIDE, SIDE))
    draw = ImageDraw.Draw(image)
    if not outlined:
        draw.rectangle((0, 0, SIDE, 2.4 * LINE), "white")
    for number, line in enumerate(lines[:2]):
        place = (SIDE / 2, (number + 0.7) * LINE)
        fill, stroke = ("white", 2) if outlined else ("black", 0)
        draw.text(place, " ".join(line), fill, font, "mm", stroke_width=stroke, stroke_fill="black")
    image.save(path, quality=85)
    return replace(meme, id=path.name, image=path, text=" ".join(map(" ".join, lines[:2])))


def read_rendered(
    dataset: Dataset, photos: Sequence[Path], options: Options, scratch: Path
) -> None:
    for name, outlined in (("black on white", False), ("outlined on a photo", True)):
        pairs = enumerate(zip(dataset.memes[:RENDERED], photos, strict=False))
        memes = [render(m, photo, outlined, scratch / f"{name}-{n}.jpg") for n, (m, photo) in pairs]
        count_words(name, dataset.with_memes(memes), options, scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset with transcripts")
    parser.add_argument("--photos", type=Path, help="draw DATA's Bengali texts on these, and read")
    parser.add_argument("--ocr", help="the engine, if it is not the usual one")
    parser.add_argument("--cache", help="the cache, if it is not the usual one")
    arguments = parser.parse_args()
    dataset = read_dataset(arguments.data)
    val = dataset.with_memes(meme for meme in dataset.memes if meme.split == "val")
    with tempfile.TemporaryDirectory() as name:
        scratch, empty = Path(name), Options(cache=Path(name, "cache"), ocr=arguments.ocr)
        if arguments.photos:
            photos = list_pictures(Tree(arguments.photos), arguments.photos)[0]
            read_rendered(val, photos[:: 1 + len(photos) // (RENDERED + 20)], empty, scratch)
        else:
            count_words("validation", val, empty, scratch)
            score_bare_pictures(dataset, replace(empty, cache=arguments.cache), scratch)


if __name__ == "__main__":
    main()
