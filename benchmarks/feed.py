"""How fast `features` feeds a model that costs almost nothing, beside a tuned DataLoader loop.

Both run as whole processes, in turn, and give the same embeddings. The loop keeps them in memory.
The model is a tiny SigLIP with random weights that reads 224 x 224 pixels, as the real one does.
"""

import argparse
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from timing import compare

SIDE, BATCH = 224, 64
RECIPE = 'stages.image = { extractor = "siglip-image", model = "./siglip" }'


def save_model(scratch: Path, device: str) -> None:
    import torch
    from transformers import SiglipImageProcessor, SiglipVisionConfig, SiglipVisionModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config: Any = {**sizes, "num_hidden_layers": 1, "image_size": SIDE, "patch_size": 56}
    SiglipVisionModel(SiglipVisionConfig(**config)).save_pretrained(scratch / "siglip")
    processor: Any = SiglipImageProcessor(size={"height": SIDE, "width": SIDE}, resample=2)
    processor.save_pretrained(scratch / "siglip")


def plain_loop(scratch: Path, device: str) -> None:
    """A worker for each core decodes and resizes to bytes, and the device normalises."""
    import numpy as np
    import torch
    from PIL import Image
    from torchvision.transforms.v2.functional import resize
    from transformers import SiglipVisionModel

    paths = [row["image"] for row in csv.DictReader((scratch / "memes.csv").open())]

    class Pictures(torch.utils.data.Dataset[torch.Tensor]):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> Any:
            pixels = torch.from_numpy(np.array(Image.open(paths[index]).convert("RGB")))
            return resize(pixels.permute(2, 0, 1), [SIDE, SIDE])

    on_gpu = device.startswith("cuda") or (device == "auto" and torch.cuda.is_available())
    device = "cuda" if on_gpu else "cpu"
    model: Any = SiglipVisionModel.from_pretrained(scratch / "siglip")
    model, cores = model.to(device).eval(), len(os.sched_getaffinity(0))
    loader = torch.utils.data.DataLoader(
        Pictures(), BATCH, num_workers=cores, pin_memory=on_gpu, multiprocessing_context="fork"
    )
    rows = []
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=on_gpu):
        for batch in loader:
            pixels = batch.to(device, non_blocking=True).float().sub_(127.5).div_(127.5)
            rows.append(model(pixel_values=pixels).pooler_output)
    np.save(scratch / "theirs.npy", torch.cat(rows).float().cpu().numpy())


def ours(scratch: Path, device: str) -> None:
    """The command, with an empty cache."""
    from memefuse.pipeline.cli import main

    cache = tempfile.mkdtemp(dir=scratch)
    (scratch / "last-cache").write_text(cache)
    flags = ["--recipe", str(scratch / "recipe.toml"), "--cache", cache, "--device", device]
    main(["features", str(scratch / "memes.csv"), *flags, "--json"])


def serial_work(scratch: Path, device: str) -> None:
    """What one process spends on a meme besides the model: that is all that cores cannot share."""
    from dataclasses import replace

    import numpy as np

    from memefuse.features import EXTRACTORS
    from memefuse.features.image_encoder import ImageEncoder
    from memefuse.pipeline import Options, extract, read_dataset

    class NoModel(ImageEncoder):
        def load(self, device: Any, sequences: Any = ()) -> Any:
            def run(batch: Any) -> Any:
                return {"embedding": np.zeros((len(batch), 768), np.float32)}

            return replace(super().load(device, sequences), run=run, batch_size=BATCH)

    def spent(count: int | None) -> tuple[float, float, int]:
        cache = tempfile.mkdtemp(dir=scratch)
        options = Options(recipe=scratch / "recipe.toml", cache=cache, device=device)
        thread, process = time.thread_time(), resource.getrusage(resource.RUSAGE_SELF).ru_utime
        dataset = read_dataset(scratch / "memes.csv")
        done = extract(dataset.with_memes(dataset.memes[:count]), options=options)["image"]
        process = resource.getrusage(resource.RUSAGE_SELF).ru_utime - process
        return time.thread_time() - thread, process, done.computed

    EXTRACTORS["siglip-image"] = NoModel
    spent(BATCH)  # For the imports.
    thread, process, count = spent(None)
    print(
        f"besides the model, a meme takes {1000 * thread / count:.3f} ms of the main thread, and "
        f"{1000 * process / count:.3f} ms of user time in all the process's threads",
        file=sys.stderr,
    )


def least_cosine(scratch: Path, device: str) -> None:
    import numpy as np

    from memefuse.pipeline import Options, export, read_dataset

    options = Options(recipe=scratch / "recipe.toml", cache=(scratch / "last-cache").read_text())
    export(read_dataset(scratch / "memes.csv"), scratch / "ours.npz", options=options)
    a, b = np.load(scratch / "ours.npz")["image.embedding"], np.load(scratch / "theirs.npy")
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    print(f"least cosine between the two sides: {cosines.min():.6f}", file=sys.stderr)


STEPS = {step.__name__: step for step in (save_model, plain_loop, ours, serial_work, least_cosine)}


def run_apart(step: str, scratch: Path, device: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, __file__, "--step", json.dumps([step, str(scratch), device])]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def draw_pictures(folder: Path, count: int) -> list[Path]:
    from memefuse.pipeline.data.demo_pictures import draw_landscape

    paths = [folder / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        draw_landscape(number, stormy=bool(number % 2)).resize((480, 400)).save(path, quality=90)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="of pictures; or it draws its own")
    parser.add_argument("--count", type=int, default=11_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        step, name, device = json.loads(arguments.step)
        STEPS[step](Path(name), device)
        return
    with tempfile.TemporaryDirectory() as name:
        scratch, device = Path(name), arguments.device
        paths = [path for folder in arguments.folders for path in sorted(folder.iterdir())]
        paths = paths[: arguments.count] or draw_pictures(scratch, arguments.count)
        with (scratch / "memes.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["image"], *([path.resolve()] for path in paths)])
        (scratch / "recipe.toml").write_text(RECIPE)
        run_apart("save_model", scratch, device)
        rounds = [
            [run_apart(side, scratch, device) for side in ("plain_loop", "ours")]
            for _ in range(arguments.rounds)
        ]
        theirs, mine = zip(*rounds, strict=True)
        compare(f"{len(paths)} pictures: DataLoader", theirs, mine)
        run_apart("least_cosine", scratch, device)
        run_apart("serial_work", scratch, device)


if __name__ == "__main__":
    main()
