"""What a faster precision costs in accuracy: `make bench NAME=precision DATA=FOLDER`.

FOLDER holds a folder, or a `.toml` file, for each dataset. No test split is read.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from rows import read_rows, read_suite

from memefuse.classifiers import HEADS, Inputs, Vectors, take
from memefuse.classifiers.folds import grouped_folds
from memefuse.classifiers.metrics import auroc
from memefuse.pipeline import Dataset, Options

FEATURES = ["image", "text"]
FOLDS = 5
LARGE_MOVE = 0.02


def describe_cosines(exact: Inputs, fast: Inputs) -> None:
    for name, ours in fast.items():
        theirs = exact[name]
        assert isinstance(theirs, Vectors) and isinstance(ours, Vectors)
        a, b = (x.values / np.linalg.norm(x.values, axis=1, keepdims=True) for x in (ours, theirs))
        cosines = (a * b).sum(1)
        print(f"  {name}: cosine {cosines.mean():.5f} on average, and at least {cosines.min():.5f}")


def compare(dataset: Dataset, options: Options, heads: list[str]) -> None:
    """Each head's AUROC in either precision, and how far the exact one's probabilities move."""
    exact, y, groups = read_rows(dataset, FEATURES, Options(precision="exact"))
    fast, _, _ = read_rows(dataset, FEATURES, options)
    print(f"{dataset.name}, {len(y)} memes")
    describe_cosines(exact, fast)
    for name in heads:
        scores, moves = [], []
        for kept, held in grouped_folds(y, groups, FOLDS, seed=0):
            head, own = (
                HEADS[name]().fit(take(x, kept), y[kept], groups=groups[kept])
                for x in (exact, fast)
            )
            before, after = (head.predict_proba(take(x, held)) for x in (exact, fast))
            probas = before, after, own.predict_proba(take(fast, held))
            scores.append([auroc(y[held], proba) for proba in probas])
            moves += [*np.abs(after - before)[:, 1]]
        print(
            "  {}: AUROC {:.4f} exact, {:.4f} scored fast, {:.4f} also trained fast;".format(
                name, *np.array(scores, float).mean(0)
            ),
            f"probabilities move by {np.mean(moves):.4f} on average, and at most {max(moves):.4f};",
            f"{sum(move > LARGE_MOVE for move in moves)} by over {LARGE_MOVE}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cache", help="a cache for the fast rows, which holds no exact ones")
    parser.add_argument("--precision", choices=["auto", "int8"], default="auto")
    parser.add_argument("--sample", type=int, help="so many fixed memes of each")
    parser.add_argument("--heads", nargs="+", default=["mlp", "linear", "svm", "lightgbm"])
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does, ahead of torch.
    from memefuse.features.device import has_bfloat16

    if arguments.precision == "auto" and not has_bfloat16():
        parser.error("this CPU has no bfloat16, so `auto` is float32 here")
    options = Options(cache=arguments.cache, precision=arguments.precision, device="cpu")
    for dataset in read_suite(arguments.folder, arguments.sample):
        compare(dataset, options, arguments.heads)


if __name__ == "__main__":
    main()
