"""Made-up memes in any number, and a tiny encoder, for timing all that is not a model."""

import csv
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from memefuse.features.sketch import KEYPOINTS
from memefuse.pipeline import Meme
from memefuse.pipeline.matching.sketches import RECIPE, STAGE, Sketches
from memefuse.pipeline.options import AUTO
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.stage import open_stage

PER_FOLDER, PER_SHARD = 10_000, 2000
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


def tiny_recipe(folder: Path, stages: tuple[str, ...] = ("image",)) -> Path:
    """A recipe of these towers of a tiny SigLIP with random weights. Its scores mean nothing."""
    # In another process, since a child's peak memory starts from its parent's.
    script = f"import tiny_models; tiny_models.save_siglip({str(folder / 'siglip')!r})"
    tests = Path(__file__).parents[1] / "tests/support"
    subprocess.run([sys.executable, "-c", script], cwd=tests, check=True)
    lines = (f'stages.{s} = {{ extractor = "siglip-{s}", model = "./siglip" }}\n' for s in stages)
    (path := folder / "tiny.toml").write_text("".join(lines))
    return path


def add_fillers(folder: Path, count: int, real: Sketches, cache: Path) -> None:
    """Tiny files, whose rows in the cache are made up, since real ones would take long.

    Each has the patches of random real memes with a few bits flipped, so that the index's buckets
    fill as unevenly as with real pictures, and it borrows a real thumbnail.
    """
    random = np.random.default_rng(0)
    for number in range(count):
        Image.frombytes("L", (4, 1), number.to_bytes(4)).save(folder / f"filler-{number}.png")
    stage = open_stage(STAGE, RECIPE.stages[STAGE], cache, AUTO)
    files = [Meme("", "", path, None, None) for path in folder.glob("filler-*")]
    keys = HashedMemes(files).keys(stage.extractor)
    thumbnails = stage.store.read(stage.store.keys("thumbnail")[:PER_SHARD], "thumbnail")
    patches = {name: getattr(real, name)[real.used] for name in ("points", "codes", "weak_bits")}
    for start in range(0, count, PER_SHARD):
        own = [*map(str, keys[start : start + PER_SHARD])]
        drawn = random.integers(len(patches["codes"]), size=(len(own), KEYPOINTS))
        columns = {name: values[drawn] for name, values in patches.items()}
        for bits in random.integers(64, size=(6, *drawn.shape), dtype=np.uint64):
            columns["codes"] ^= np.uint64(1) << bits
        columns["thumbnail"] = [thumbnails[n % len(thumbnails)] for n in range(len(own))]
        stage.store.write(own, columns, {}, {})
