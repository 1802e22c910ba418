"""How the time and memory of `best`'s head grow with the memes: `make bench NAME=scale_head`.

The features are made up, with `best`'s widths. So are the texts. The scores mean nothing.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from memefuse.classifiers import Block, Inputs, Texts, Vectors
from memefuse.classifiers.auto import AutoHead
from memefuse.classifiers.blocks import RAW_TEXT, Integers

WIDTHS = {"image": 768, "text": 768, "mpnet": 768, "toxicity": 768, "labse": 768}
WIDTHS |= {"toxicity.logits": 6, "zero-shot": 2}
CAUSES, WORDS, WORDS_PER_TEXT = 32, 30_000, 16


def make_memes(count: int) -> tuple[Inputs, Integers]:
    """A few hidden causes, with noise, give every feature and the label."""
    random = np.random.default_rng(0)
    causes = random.standard_normal((count, CAUSES), np.float32)
    y = (causes[:, 0] + causes[:, 1] * causes[:, 2] + random.normal(size=count) > 0.5).astype(int)
    words = ["".join(map(chr, random.integers(97, 123, 2 + n % 7))) for n in range(WORDS)]
    chosen = random.zipf(1.2, (count, WORDS_PER_TEXT)) % WORDS
    inputs: dict[str, Block] = {RAW_TEXT: Texts([" ".join(words[n] for n in c) for c in chosen])}
    for name, width in WIDTHS.items():
        values = causes @ random.standard_normal((CAUSES, width), np.float32)
        inputs[name] = Vectors(values + 6 * random.standard_normal(values.shape, np.float32))
    return inputs, y


def train(count: int) -> str:
    inputs, y = make_memes(count)
    start = time.process_time()
    head = AutoHead().fit(inputs, y)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    size = sum(array.nbytes for array in head.state()[1].values())
    tried = (head.report.choices or {})["tried"]
    return (
        f"{count:7} memes: {seconds:5.0f} CPU seconds, {peak / 1e9:4.1f} GB, a model of "
        f"{size / 1e6:.1f} MB. " + ", ".join(f"{t['head']} {t['share']:.0%}" for t in tried)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[25_000, 50_000, 100_000])
    arguments = parser.parse_args()
    # A process for each size, so that each has its own peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in arguments.sizes:
            print(pool.submit(train, size).result(), flush=True)


if __name__ == "__main__":
    main()
