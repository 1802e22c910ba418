"""Kill `cache forget`, `cache import` and `predict`, and end commands by signals.

make soak ARGS="--kills 200"

The commands are forks of this process. One kills itself before a random one of its changes to the
disk, since a kill at a random moment would seldom fall between two of them.
"""

import base64
import io
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import chdir, redirect_stderr
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.dtypes import StringDType
from soak_flags import start_soak

from memefuse.cache import StageStore, digest_bytes, find_damage, row_keys
from memefuse.pipeline import cli, import_features, import_regions, read_dataset

MEMES, PER_SHARD, IMPORTS = 48, 6, 4
CACHE = Path("cache")
FORK = multiprocessing.get_context("fork")


def start(*arguments: object, changes: int = 0) -> BaseProcess:
    """Start a command, which dies before that many changes to the disk. With 0, it lives."""

    def count(event: str, _: Any) -> None:
        nonlocal changes
        if event in ("os.rename", "os.remove") and (changes := changes - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def run() -> None:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.addaudithook(count)
        cli.main([*map(str, arguments), "--cache", str(CACHE)])

    (process := FORK.Process(target=run)).start()
    return process


def finish(*processes: BaseProcess) -> int:
    """Wait for them, and return how many were killed."""
    for process in processes:
        process.join()
        if (process.exitcode or 0) > 0:
            sys.exit("a command failed by itself")
    return sum(bool(process.exitcode) for process in processes)


def write_pictures() -> None:
    for number in range(MEMES):
        Path(f"{number}.png").write_text(f"picture {number}")  # Only its digest is read.


def rows_of(numbers: Sequence[int]) -> list[tuple[StageStore, list[str], str, Any]]:
    """Each meme's text as OCR's row, and its number as the row of that text."""
    texts = [f"<the address of {number}>" for number in numbers]
    by_picture = row_keys({"image": [digest_bytes(f"picture {n}".encode()) for n in numbers]})
    by_text = row_keys({"text": [digest_bytes(text.encode()) for text in texts]})
    ocr = StageStore(CACHE, "ocr", {"extractor": "rapidocr"})
    encoder = StageStore(CACHE, "text", {"extractor": "text-encoder"})
    return [
        (ocr, by_picture, "text", np.array(texts, StringDType())),
        (encoder, by_text, "embedding", np.array(numbers, np.float32)[:, None]),
    ]


def write_rows(numbers: range) -> None:
    for first in range(0, len(numbers), PER_SHARD):
        for store, keys, column, values in rows_of(numbers[first : first + PER_SHARD]):
            store.write(keys, {column: values}, {}, {})


def check_rows(numbers: Sequence[int]) -> None:
    for store, keys, column, values in rows_of(numbers):
        if store.missing(keys, [column]) or not np.array_equal(store.read(keys, column), values):
            sys.exit("another meme's row was lost or changed")


def forget_round() -> int:
    """Forget some memes beside a merge, a writer and a reader, until no kill cuts that short."""
    write_pictures()
    write_rows(range(MEMES))
    gone = random.sample(range(MEMES), 5)
    kept, kills = [number for number in range(MEMES) if number not in gone], 0
    while True:
        new = range(kept[-1] + MEMES, kept[-1] + 2 * MEMES)
        (writer := FORK.Process(target=write_rows, args=[new])).start()
        merger = start("cache", "compact", changes=random.randint(1, 40))
        forgetter = start(
            "cache", "forget", *(f"{n}.png" for n in gone), changes=random.randint(1, 25)
        )
        while forgetter.is_alive():
            check_rows(kept)
        finish(writer, merger)
        check_rows(kept := [*kept, *new])
        if not finish(forgetter):
            break
        kills += 1
    traces = [key for _, keys, _, _ in rows_of(gone) for key in keys]
    traces += [f"<the address of {number}>" for number in gone]
    data = b"".join(path.read_bytes() for path in CACHE.rglob("*") if path.is_file())
    if any(trace.encode() in data for trace in traces) or find_damage(CACHE)[1]:
        sys.exit("a forgotten row is still on the disk, or a shard is damaged")
    return kills


def import_round() -> int:
    """Import several files at once under one name. Each import that succeeds must be whole."""
    write_pictures()
    Path("memes.csv").write_text("id,image\n" + "".join(f"m{n},{n}.png\n" for n in range(MEMES)))
    suffix = random.choice(["npz", "tsv"])
    store: Callable[..., Any] = import_features if suffix == "npz" else import_regions
    files = [Path(f"{part}.{suffix}") for part in range(IMPORTS)]
    box = base64.b64encode(np.arange(4, dtype=np.float32).tobytes()).decode()
    for part, file in enumerate(files):
        ids = [f"m{number}" for number in range(part, MEMES, IMPORTS)]
        if suffix == "npz":
            np.savez(file, id=ids, embedding=np.ones((len(ids), 2)))
        else:
            file.write_text("".join(f"{name}\t9\t9\t1\t{box}\t{box}\n" for name in ids))
    importers = [
        start("cache", "import", "memes.csv", file, changes=random.randint(1, 20)) for file in files
    ]
    kills, dataset = finish(*importers), read_dataset("memes.csv")
    for file, importer in zip(files, importers, strict=True):
        with redirect_stderr(io.StringIO()):  # Its progress bar.
            done = store(dataset, file, cache=CACHE)
        if done.imported and not importer.exitcode:
            sys.exit("an import reported success, and was lost")
    if done.missing:
        sys.exit("importing again did not complete the name")
    return kills


def journals() -> list[Path]:
    return [*Path().glob(".*.partial")]


def train_on_texts(count: int) -> tuple[list[str], list[str]]:
    """Train a run on made-up texts. Returns that command, and the one that scores them."""
    rows = [f"{random.getrandbits(40):x} {n % 4},{n % 2}\n" for n in range(count)]
    Path("texts.csv").write_text("text,label\n" + "".join(rows))
    Path("recipe.toml").write_text('stages.s = {extractor="timm", model="./unused"}')
    train = ["train", "texts.csv", "--head", "ngram", "--recipe", "recipe.toml", "--out", "run"]
    finish(start(*train))
    return train, ["predict", "run", "texts.csv", "--out", "scores.csv"]


def predict_round() -> int:
    """Kill `predict` at random moments until it ends. Its output must always be a whole one."""
    _, predict = train_on_texts(2000)
    finish(start(*predict))
    kills, whole = 0, Path("scores.csv").read_bytes()
    while True:
        earlier, process = journals(), start(*predict)
        while process.is_alive() and {*journals()} <= {*earlier}:
            time.sleep(0.001)
        process.join(random.uniform(0, 0.03 * (kills + 1)))
        process.kill()
        is_killed = finish(process)
        if Path("scores.csv").read_bytes() != whole or (journals() and not is_killed):
            sys.exit("`predict` damaged its output, or left its journal")
        if not is_killed:
            return kills
        kills += 1


def signal_round() -> int:
    """Send SIGTERM or SIGHUP to `predict` or `train`, once it has a temporary file or a draft."""
    train, predict = train_on_texts(200)
    kills = 0

    def temporary() -> list[Path]:
        return [*Path().glob(".*.tmp"), *Path("run").glob(".draft-*")]

    for command in [train, *[predict] * 9]:
        for path in journals():
            path.unlink()
        process, number = start(*command), random.choice([signal.SIGTERM, signal.SIGHUP])
        while process.is_alive() and not (temporary() or journals()):
            time.sleep(0.001)
        time.sleep(random.uniform(0, 0.02))
        if process.pid and process.is_alive():
            os.kill(process.pid, number)
        process.join()
        if temporary() or process.exitcode not in (0, 128 + number, -number):
            sys.exit(f"{command[0]} ended with {process.exitcode}, and left {temporary()}")
        kills += bool(process.exitcode)
    return kills


def soak(round_: Callable[[], int], most_kills: int) -> int:
    kills = 0
    while kills < most_kills:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            kills += round_()
    return kills


def main() -> None:
    most_kills = start_soak(__doc__)
    logging.disable(logging.WARNING)
    for round_, result in {
        forget_round: "kills of `cache forget`. The memes' rows went, and no others.",
        import_round: f"kills among {IMPORTS} imports at once. No finished import was lost.",
        predict_round: "kills of `predict`. Its output stayed whole, and it went on to the same.",
        signal_round: "signals to `predict` and `train`. None left a temporary file.",
    }.items():
        print(soak(round_, most_kills), result, flush=True)


if __name__ == "__main__":
    main()
