"""How `predict`'s time and memory grow with a folder of pictures: `make bench NAME=stream`.

The encoder is a tiny SigLIP with random weights, so that all else shows. Its scores mean nothing.
"""

import argparse
import tempfile
from pathlib import Path

from made_up import make_dataset, tiny_recipe
from PIL import Image
from timing import measure


def add_pictures(folder: Path, numbers: range, per_folder: int) -> None:
    """Each picture differs from every other, so none is found in the cache."""
    for number in numbers:
        path = folder / f"{number // per_folder:04}" / f"{number:07}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), number).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--per-folder", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        recipe = tiny_recipe(Path(scratch))
        data, run, inbox = make_dataset(Path(scratch, "memes"), 200), f"{scratch}/run", "inbox"
        flags = ["--recipe", str(recipe), "--head", "linear", "--cache", f"{scratch}/cache"]
        measure(["train", str(data), *flags, "--out", run])
        made = 0
        for size in sorted(arguments.sizes):
            add_pictures(Path(scratch, inbox), range(made, made := size), arguments.per_folder)
            flags = ["--cache", f"{scratch}/{size}", "--out", f"{scratch}/{size}.csv"]
            done = measure(["predict", run, f"{scratch}/{inbox}", "--batch-size", "64", *flags])
            print(
                f"{done.result['scored']:9,} pictures: {done.seconds:5.0f} s, "
                f"{done.cpu_seconds:5.0f} s of CPU, {done.peak_gb:.3f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
