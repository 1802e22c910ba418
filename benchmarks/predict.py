"""One meme's time with a loaded model, and memory against the number of pictures.

make bench NAME=predict DATA=path/to/harmeme
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from timing import measure

from memefuse.pipeline import Options, demo_dataset, load_model, read_dataset, train

TIMED = 20
# Past 504 pictures, the pieces in which they are scored have their full size.
COUNTS = (512, 4096)
# What grows with the pictures is the same for any encoder, and this one takes minutes less.
SMALL_RECIPE = 'stages.small = { extractor = "timm", model = "timm/resnet18.a1_in1k" }'


def time_single_memes(data: str | None, cache: str | None, scratch: Path) -> None:
    dataset = read_dataset(data) if data else demo_dataset(cache)
    run = train(
        dataset, "mlp", ["image", "text"], out=scratch / "run", options=Options(cache=cache)
    )
    model = load_model(run.folder, options=Options(cache=scratch / "empty"))
    distinct = {meme.text: meme for meme in {m.image: m for m in dataset.memes}.values()}
    memes = iter(reversed(distinct.values()))

    def seconds(with_text: bool, explain: bool = False) -> float:
        meme, start = next(memes), time.perf_counter()
        model.predict(meme.image, meme.text if with_text else None, explain=explain)
        return time.perf_counter() - start

    print(f"the first meme, which loads the models: {seconds(False, True):.1f} s")
    for name, flags in (("text", (True,)), ("text, explained", (True, True)), ("OCR", (False,))):
        times = [seconds(*flags) for _ in range(min(TIMED, len(distinct) // 4))]
        print(
            f"one meme with {name}: median {statistics.median(times):.2f} s, most {max(times):.2f}"
        )


def weigh_folders(scratch: Path) -> None:
    (recipe := scratch / "small.toml").write_text(SMALL_RECIPE)
    run = str(scratch / "small")
    measure(["train", "--recipe", str(recipe), "--cache", str(scratch / "demo"), "--out", run])
    for count in COUNTS:
        (folder := scratch / str(count)).mkdir()
        for number, noise in enumerate(np.random.default_rng(0).random((count, 8, 8, 3))):
            picture = Image.fromarray((255 * noise).astype(np.uint8))
            picture.resize((480, 480)).save(folder / f"{number}.jpg")
        flags = ["--cache", f"{folder}-cache", "--out", f"{folder}.csv"]
        done = measure(["predict", run, str(folder), *flags])
        print(f"{done.result['scored']} pictures: {done.seconds:.0f} s, {done.peak_gb:.3f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="a dataset; without it, the demo")
    parser.add_argument("--cache", help="the cache, if it is not the usual one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # First, since a child's peak memory starts from its parent's.
        weigh_folders(Path(scratch))
        time_single_memes(arguments.data, arguments.cache, Path(scratch))


if __name__ == "__main__":
    main()
