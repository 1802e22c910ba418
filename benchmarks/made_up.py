"""A dataset of any size: small pictures of noise, and texts of random words."""

import csv
import string
from pathlib import Path

import numpy as np
from PIL import Image

PER_FOLDER = 10_000
SPLITS = ["train"] * 8 + ["val", "test"]


def make_dataset(folder: Path, count: int) -> Path:
    """Each meme differs from every other. The harmful ones are a little redder."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice([*string.ascii_lowercase], 5)) for _ in range(5000)]
    rows = [["image", "text", "label", "split"]]
    for number in range(count):
        path, label = Path(str(number // PER_FOLDER), f"{number}.png"), int(rng.random() < 0.35)
        pixels = rng.integers(0, 216, (4, 4, 3), np.uint8) + np.array([40 * label, 0, 0], np.uint8)
        (folder / path.parent).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((32, 32), Image.Resampling.NEAREST).save(folder / path)
        text = " ".join(words[index] for index in rng.integers(len(words), size=6))
        rows.append([str(path), text, str(label), SPLITS[number % len(SPLITS)]])
    with (folder / "memes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder
