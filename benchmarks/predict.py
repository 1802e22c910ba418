"""One meme's time with a loaded model.

make bench NAME=predict DATA=path/to/harmeme
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from timing import timed

from memefuse.pipeline import Options, demo_dataset, load_model, read_dataset, train

TIMED = 20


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

    print(f"warming up: {timed(model.warm_up)[0]:.1f} s")
    for name, flags in (("text", (True,)), ("text, explained", (True, True)), ("OCR", (False,))):
        times = [seconds(*flags) for _ in range(min(TIMED, len(distinct) // 4))]
        print(
            f"one meme with {name}: median {statistics.median(times):.2f} s, most {max(times):.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="a dataset; without it, the demo")
    parser.add_argument("--cache", help="the cache, if it is not the usual one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        time_single_memes(arguments.data, arguments.cache, Path(scratch))


if __name__ == "__main__":
    main()
