"""Kill two trainings and an ablation that share one folder, and see that it holds one whole run.

make soak ARGS="--kills 200"

A writer kills itself before a random one of its changes to the folder, since a kill at a random
moment would seldom fall within the milliseconds that a replacement takes.
"""

import csv
import json
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from soak_flags import start_soak

from memefuse.pipeline import Options, ablate, list_runs, load_model, read_dataset, train

MOST_CHANGES = 40  # Somewhat more than a writer makes.
NOTES = "a user's own notes"


def write(scratch: Path, longest: int | None, changes: int) -> None:
    """Train on n-grams of this length, or with None ablate. Die after so many changes."""

    def count(event: str, arguments: Any) -> None:
        nonlocal changes
        if event in ("os.rename", "os.remove", "os.rmdir") and (changes := changes - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    dataset, out = read_dataset(scratch / "texts.csv"), scratch / "out"
    options = Options(cache=scratch / "cache", recipe=scratch / "recipe.toml")
    if changes > 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # Its progress bar.
        sys.addaudithook(count)
    if longest:
        train(dataset, "ngram", settings={"longest": longest, "c": 1.0}, out=out, options=options)
    else:
        ablate(dataset, heads=["ngram"], out=out, options=options)


def check(scratch: Path) -> None:
    out = scratch / "out"
    model = load_model(out, options=Options(cache=scratch / "cache"))
    said = {each.id: each.proba for each in model.predict_many(read_dataset(scratch / "texts.csv"))}
    with (out / "predictions-test.csv").open() as file:
        stored = {row["id"]: float(row["proba"]) for row in csv.DictReader(file)}
    is_mixed = any(abs((said[name] or 0) - proba) > 1e-6 for name, proba in stored.items())
    is_mixed |= json.loads((out / "metrics.json").read_bytes())["threshold"] != model.threshold
    if is_mixed or (out / "notes.txt").read_text() != NOTES or list_runs(out) == []:
        sys.exit("the folder mixes two runs, or has lost a file")


def main() -> None:
    most_kills = start_soak(__doc__)
    logging.disable(logging.WARNING)
    kills = rounds = halfway = 0
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        rows = [f"{random.getrandbits(40):x} {n % 4},{n % 2}\n" for n in range(80)]
        (scratch / "texts.csv").write_text("text,label\n" + "".join(rows))
        (scratch / "recipe.toml").write_text('stages.s = {extractor="timm", model="./unused"}')
        for longest in (1, None):  # This also imports all that the forks need.
            write(scratch, longest, -1)
        (scratch / "out/notes.txt").write_text(NOTES)
        while kills < most_kills:
            jobs = [(scratch, n, random.randint(1, MOST_CHANGES)) for n in (2, 3, None)]
            writers = [
                multiprocessing.get_context("fork").Process(target=write, args=job) for job in jobs
            ]
            for writer in writers:
                writer.start()
            early = load_model(scratch / "out", options=Options(cache=scratch / "cache"))
            for writer in writers:
                writer.join()
                if (writer.exitcode or 0) > 0:
                    sys.exit("a writer failed by itself")
                kills += bool(writer.exitcode)
            early.predict(None, "a reader that came earlier", explain=True)
            halfway += (scratch / "out/.memefuse-next").exists()
            rounds += 1
            check(scratch)
        write(scratch, 1, -1)
        if left := [*scratch.glob("out/.draft-*")]:
            sys.exit(f"{left[0].name} was left behind")
    print(
        f"{kills} kills in {rounds} rounds of three writers, {halfway} of which ended in the "
        "middle of a replacement. A reader always found one whole run."
    )


if __name__ == "__main__":
    main()
