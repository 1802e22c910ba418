"""Synthetic memes: in memory for comparing devices, and as JPEG files for measuring throughput."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from memefuse.features import Extractor, Inputs
from memefuse.pipeline.data import Dataset, read_dataset
from memefuse.pipeline.data.demo_pictures import draw_landscape

GRID_WIDTH, REGION_WIDTH = 768, 2048
SIZE = (640, 480)
TEXTS = ("Good morning!", "When the bus is late again, and it starts to rain: আজ বৃষ্টি")
SCENES = 16


def draw_picture(seed: int) -> Image.Image:
    """A landscape with grain, without which its JPEG would be too quick to decode."""
    scene = np.asarray(draw_landscape(seed, stormy=seed % 2 == 1).resize(SIZE))
    grain = np.random.default_rng(seed).integers(-12, 13, (*scene.shape[:2], 1))
    return Image.fromarray((scene + grain).clip(0, 255).astype(np.uint8))


def make_inputs(extractor: Extractor, seed: int) -> Inputs:
    """One meme's inputs for the extractor, with random values in place of upstream stages."""
    random, regions = np.random.default_rng(seed), 36 - seed  # Unequal, so that a batch is padded.
    columns = {
        "embedding": random.standard_normal(GRID_WIDTH, np.float32),
        "grid": random.normal(size=(196, GRID_WIDTH)).astype(np.float16),
        "features": random.normal(size=(regions, REGION_WIDTH)).astype(np.float16),
        "boxes": np.sort(random.random((regions, 2, 2)) * SIZE, 1).reshape(-1, 4),
        "size": np.array(SIZE),
    }
    own = {"image": draw_picture(seed), "text": TEXTS[seed % len(TEXTS)]}
    earlier = {part: columns[name.split(".")[1]] for part, name in extractor.sources().items()}
    return {**{part: own[part] for part in extractor.reads}, **earlier}


def write_dataset(folder: Path, count: int) -> Dataset:
    """Write a few scenes repeatedly. Each file has its path appended, so its digest is unique."""
    folder.mkdir()
    scenes = [io.BytesIO() for _ in range(min(count, SCENES))]
    for seed, scene in enumerate(scenes):
        draw_picture(seed).save(scene, "JPEG", quality=80)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(scenes[number % SCENES].getvalue() + bytes(path))
    return read_dataset([{"image": path.name, "text": TEXTS[0]} for path in paths], images=folder)
