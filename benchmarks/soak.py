"""Kill two writers of one cache at random moments, and see that no finished row is lost or changed.

make soak ARGS="--kills 200"

The writers run the real `extract`, with a stand-in model whose every row can be checked. They are
forks of this process, so that a kill falls in their work and not in seconds of importing torch.
"""

import logging
import multiprocessing
import os
import random
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
from soak_flags import start_soak

from memefuse.cache import StageStore, find_damage, writer
from memefuse.features import EXTRACTORS, Encoder, Extractor
from memefuse.pipeline import Dataset, Meme, Options, extract
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.stage import open_stage

MEMES, WIDTH = 1500, 2048
LONGEST_WAIT = 0.6  # Seconds between kills.


def vector(text: str) -> Any:
    return np.random.default_rng(zlib.crc32(text.encode())).random(WIDTH, np.float32)


class Checkable(Extractor):
    reads = ("text",)

    def identify(self, digest: Callable[[Path], str]) -> str:
        return self.model

    def load(self, device: Any, sequences: Collection[str] = ()) -> Encoder:
        def run(rows: Sequence[Any]) -> dict[str, Any]:
            return {"embedding": np.array(rows)}

        return Encoder(lambda inputs: vector(inputs["text"]), run)


def write(dataset: Dataset, options: Options, receipts: Path, seed: int) -> None:
    """Extract in an order of its own, and note the keys of each shard once it is written."""
    store_rows, memes = StageStore.write, list(dataset.memes)

    def write_and_tell(store: StageStore, keys: Sequence[str], *rest: Any) -> None:
        store_rows(store, keys, *rest)
        with receipts.open("a") as file:
            file.write(f"\n{' '.join(keys)} .")

    StageStore.write = write_and_tell  # type: ignore[method-assign, assignment]
    random.Random(seed).shuffle(memes)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # Its progress bar.
    extract(dataset.with_memes(memes), options=options)


class Round:
    """One cache, from empty until it is full."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        (recipe := folder / "recipe.toml").write_text('stages.s = {extractor="check", model="m"}')
        memes = tuple(Meme(str(n), "train", None, f"meme {n}", None) for n in range(MEMES))
        self.dataset = Dataset("soak", folder, memes, (), {})
        self.root, self.receipts = folder / "cache", folder / "receipts"
        self.options = Options(cache=self.root, recipe=recipe, batch_size=16)
        keys = map(str, HashedMemes(self.dataset.memes).keys(Checkable(model="none")))
        self.truth = {key: vector(meme.text or "") for key, meme in zip(keys, memes, strict=True)}
        self.seen: set[str] = set()
        self.receipts.touch()

    def start(self) -> BaseProcess:
        arguments = (self.dataset, self.options, self.receipts, random.getrandbits(32))
        process = multiprocessing.get_context("fork").Process(target=write, args=arguments)
        process.start()
        return process

    def check(self) -> None:
        lines = self.receipts.read_text().split("\n")
        finished = self.seen.union(*(line.split()[:-1] for line in lines if line.endswith(".")))
        store = open_stage(
            "s", read_recipe(self.options.recipe).stages["s"], self.root, "exact"
        ).store
        keys = store.keys("embedding")
        lost, damaged = finished - set(keys), find_damage(self.root)[1]
        rows = zip(keys, store.read(keys, "embedding"), strict=True)
        changed = [key for key, row in rows if not np.array_equal(row, self.truth[key])]
        if lost or changed or damaged:
            sys.exit(
                f"rows lost: {len(lost)}; changed: {len(changed)}; shards damaged: {len(damaged)}"
            )
        self.seen = set(keys)


def soak(round_: Round, most_kills: int) -> int:
    """Returns how many writers it killed before the cache was full."""
    writers, kills = [round_.start(), round_.start()], 0
    while kills < most_kills and len(round_.seen) < MEMES:
        time.sleep(random.uniform(0, LONGEST_WAIT))
        random.shuffle(writers)
        (victim := writers.pop()).kill()
        victim.join()
        if (victim.exitcode or 0) > 0:
            sys.exit("a writer failed by itself")
        kills += bool(victim.exitcode)
        round_.check()
        writers.append(round_.start())
    for process in writers:
        process.join()
    round_.check()
    if len(round_.seen) < MEMES or any(process.exitcode for process in writers):
        sys.exit("the last writers did not fill the cache")
    return kills


def main() -> None:
    most_kills = start_soak(__doc__)
    logging.disable(logging.INFO)
    import_module("memefuse.features.int8.device")  # With torch, once for all the forks.
    EXTRACTORS["check"], writer.FLUSH_SECONDS = Checkable, 0  # A shard for every batch.
    kills = rounds = halfway = 0
    while kills < most_kills:
        with tempfile.TemporaryDirectory() as scratch:
            kills += soak(Round(Path(scratch, "round")), most_kills - kills)
            halfway += len(list(Path(scratch).rglob(".*.tmp")))
        rounds += 1
    print(
        f"{kills} kills over {rounds} caches of {MEMES} rows, {halfway} of them in the middle of "
        "writing a file. No finished row was lost or changed."
    )


if __name__ == "__main__":
    main()
