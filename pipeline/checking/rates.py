"""How many memes a second the `image` stage takes: its model alone, and the whole pipeline."""

import time
from pathlib import Path
from typing import Any

from memefuse.features.device import Device
from memefuse.features.siglip import SiglipImage
from memefuse.pipeline.checking.memes import draw_picture, write_dataset
from memefuse.pipeline.options import Options
from memefuse.pipeline.stages import extract

MODEL_SECONDS = 2.0
PIPELINE_SECONDS = 5.0  # At the model's rate.
FEWEST_MEMES, MOST_MEMES = 16, 8192

Rate = dict[str, Any]


def measure_rates(device: str, siglip: Path, scratch: Path) -> dict[str, Rate]:
    model = _model_rate(Device(device), siglip)
    count = round(model["memes_per_second"] * PIPELINE_SECONDS)
    count = min(max(count, FEWEST_MEMES), MOST_MEMES)
    return {"model": model, "pipeline": _pipeline_rate(device, siglip, scratch, count)}


def _model_rate(device: Device, siglip: Path) -> Rate:
    """One prepared batch, again and again."""
    encoder = SiglipImage(model=str(siglip)).load(device)
    batch = [encoder.prepare({"image": draw_picture(0)})]
    batch *= encoder.batch_size or device.batch_size
    encoder.run(batch)  # The first call chooses kernels and reserves memory.
    memes, start = 0, time.perf_counter()
    while not memes or time.perf_counter() - start < MODEL_SECONDS:
        memes += len(encoder.run(batch)["embedding"])
    return _rate(memes, time.perf_counter() - start)


def _pipeline_rate(device: str, siglip: Path, scratch: Path, count: int) -> Rate:
    """From JPEG files to shards on disk, less the time to load the model."""
    recipe = siglip.with_name("recipe.toml")
    recipe.write_text(f'stages.image = {{extractor = "siglip-image", model = "./{siglip.name}"}}')
    options = Options(cache=scratch / "cache", recipe=recipe, device=device)
    # A cache hashes a model's files when it first meets them, which is no part of the rate.
    extract(write_dataset(scratch / "first", 1), ["image"], options=options)
    dataset, start = write_dataset(scratch / "memes", count), time.perf_counter()
    result = extract(dataset, ["image"], options=options)["image"]
    seconds = time.perf_counter() - start
    if result.failures:
        raise RuntimeError(f"{result.failed} of {count} pictures failed: {result.failures[0][1]}")
    return _rate(result.computed, seconds - result.seconds["load"])


def _rate(memes: int, seconds: float) -> Rate:
    return {"memes": memes, "seconds": seconds, "memes_per_second": memes / seconds}
