"""How many flipped labels the list of labels to check finds: `make bench NAME=labels DATA=FOLDER`.

FOLDER is as for the suite. The memes' own wrong labels stay, and count as misses of the list.
"""

import argparse
import csv
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from rows import read_suite

from memefuse.pipeline import Options, ablate
from memefuse.pipeline.runs.ablation_folder import LABELS_FILE

FLIPPED, FOLDS = 0.05, 5
READ = (0.05, 0.1)  # Shares of the dataset that someone checks, from the top of the list.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--head", default="ridge")
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does, ahead of torch.
    for dataset in read_suite(arguments.folder):
        memes, count = list(dataset.memes), len(dataset.memes)
        rows = np.random.default_rng(0).choice(count, round(FLIPPED * count), replace=False)
        for row in rows:
            memes[row] = replace(memes[row], label=int(not memes[row].label))
        with tempfile.TemporaryDirectory() as out:
            noisy, options = dataset.with_memes(memes), Options(recipe="best")
            ablate(noisy, heads=[arguments.head], folds=FOLDS, seeds=1, out=out, options=options)
            with Path(out, LABELS_FILE).open(encoding="utf-8", newline="") as file:
                listed = [(each["split"], each["id"]) for each in csv.DictReader(file)]
        flipped = {(memes[row].split, memes[row].id) for row in rows}
        for size in (*(round(share * count) for share in READ), len(listed)):
            found = len(flipped & {*listed[:size]}) / len(flipped)
            print(
                f"{dataset.name}: the first {size} of {count} memes ({size / count:.0%}) "
                f"hold {found:.0%} of the {len(flipped)} flipped labels",
                flush=True,
            )


if __name__ == "__main__":
    main()
