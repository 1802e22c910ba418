"""Throughput of the `image` stage: the model alone, picture decoding alone, and end to end."""

import io
import time
from functools import partial
from itertools import chain, cycle, islice, repeat, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from memefuse.features.base import Encoder, PreparePicture
from memefuse.features.device import Device
from memefuse.features.errors import quietly
from memefuse.features.image_encoder import ImageEncoder
from memefuse.pipeline.checking.checkpoints import save_siglip
from memefuse.pipeline.data import Dataset, read_dataset
from memefuse.pipeline.data.demo_pictures import draw_landscape
from memefuse.pipeline.data.media.decoders import decode_pictures, start_workers, stop_workers
from memefuse.pipeline.data.media.source import Picture
from memefuse.pipeline.options import Options
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.infer import Inference
from memefuse.pipeline.workers import WORKERS, map_ahead

TASKS_PER_WORKER, PER_CHUNK = 10, 16
MODEL_SECONDS = 2.0
PIPELINE_SECONDS = 5.0  # At the model's rate.
FEWEST, MOST = 16, 8192  # Memes in the dataset.

Rate = dict[str, Any]


def measure_rates(device: Device) -> dict[str, Rate]:
    with TemporaryDirectory(prefix="memefuse-") as scratch:
        (siglip := Path(scratch, "siglip")).mkdir()
        with quietly():
            encoder = ImageEncoder(**save_siglip(siglip)).load(device)
        model = _model_rate(encoder, device)
        count = min(max(round(model["memes_per_second"] * PIPELINE_SECONDS), FEWEST), MOST)
        dataset = _write_dataset(Path(scratch, "memes"), count)
        decoders = _decoders_rate(encoder, dataset)
        del encoder
        device.release()
        pipeline = _pipeline_rate(device.name, Path(scratch), dataset)
    return {"model": model, "decoders": decoders, "pipeline": pipeline}


def _model_rate(encoder: Encoder, device: Device) -> Rate:
    """Time the model on one prepared picture, repeated in overlapping batches as in extraction."""
    meme = "", encoder.prepare({"image": draw_picture(0)})
    size = encoder.batch_size or device.batch_size
    inference = Inference(encoder, device, size, ())
    # The first calls choose kernels and reserve memory.
    list(inference.run([meme] * (size * device.streams if device.is_cuda else 1)))
    start = time.perf_counter()
    timely = takewhile(lambda _: time.perf_counter() - start < MODEL_SECONDS, repeat([meme] * size))
    done = inference.run(chain([meme] * size, chain.from_iterable(timely)))
    memes = sum(len(keys) for batch in done for keys, _ in batch)
    return _rate(memes, time.perf_counter() - start)


def _decoders_rate(encoder: Encoder, dataset: Dataset) -> Rate:
    """From JPEG files to the model's input, with no model."""
    prepare = encoder.prepare
    assert isinstance(prepare, PreparePicture)
    files = (meme.image for meme in dataset.memes if isinstance(meme.image, Path))
    pictures = cycle(map(Picture.from_file, files))
    tasks = [list(islice(pictures, PER_CHUNK)) for _ in range(TASKS_PER_WORKER * WORKERS)]
    start_workers(WORKERS)
    start = time.perf_counter()
    memes = sum(map(len, map_ahead(partial(decode_pictures, transform=prepare.transform), tasks)))
    seconds = time.perf_counter() - start
    stop_workers()
    return _rate(memes, seconds)


def _pipeline_rate(device: str, scratch: Path, dataset: Dataset) -> Rate:
    """From JPEG files to shards on disk, less the time to load the model."""
    recipe = scratch / "recipe.toml"
    recipe.write_text('stages.image = {extractor = "siglip-image", model = "./siglip"}')
    options = Options(cache=scratch / "cache", recipe=recipe, device=device)
    stages = read_recipe(recipe)
    # A warm-up: a cache hashes a model's files on first use, which must not be timed.
    fill_cache(_write_dataset(scratch / "first", 1), stages, ["image"], options)
    start = time.perf_counter()
    result = fill_cache(dataset, stages, ["image"], options).results["image"]
    seconds = time.perf_counter() - start
    if result.failures:
        raise RuntimeError(f"{result.failed} pictures failed: {result.failures[0][1]}")
    return _rate(result.computed, seconds - result.seconds["load"])


def _rate(memes: int, seconds: float) -> Rate:
    return {"memes": memes, "seconds": seconds, "memes_per_second": memes / seconds}


def draw_picture(seed: int) -> Image.Image:
    """A landscape with grain, without which its JPEG would be too quick to decode."""
    scene = np.asarray(draw_landscape(seed, stormy=seed % 2 == 1).resize((640, 480)))
    grain = np.random.default_rng(seed).integers(-12, 13, (*scene.shape[:2], 1))
    return Image.fromarray((scene + grain).clip(0, 255).astype(np.uint8))


def _write_dataset(folder: Path, count: int) -> Dataset:
    """Write one picture repeatedly. Each file has its path appended, so its digest is unique."""
    folder.mkdir()
    draw_picture(0).save(jpeg := io.BytesIO(), "JPEG", quality=80)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        path.write_bytes(jpeg.getvalue() + bytes(path))
    return read_dataset([{"image": path.name, "text": "hello"} for path in paths], images=folder)
