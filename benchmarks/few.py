"""The `best` recipe beside the linear head, on few training memes: `make bench NAME=few DATA=...`.

Each fold gives one sample of its training memes, and all of its held-out ones to score.
"""

import argparse
import os

import numpy as np
from rows import known_memes, read_rows

from memefuse.classifiers import HEADS, Texts, take
from memefuse.classifiers.blocks import RAW_TEXT
from memefuse.classifiers.folds import grouped_folds
from memefuse.classifiers.metrics import auroc
from memefuse.pipeline import Options, read_dataset

FOLDS = 5
PAIR = ["image.embedding", "text.embedding"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--cache", help="the cache, if it is not the usual one")
    parser.add_argument("--sizes", nargs="+", type=int, default=[20, 100, 300])
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does, ahead of torch.
    dataset = known_memes(read_dataset(arguments.data))
    features, y, groups = read_rows(dataset, None, Options(cache=arguments.cache, recipe="best"))
    texts = Texts([meme.text or "" for meme in dataset.memes])
    sides = {
        "auto": ("auto", {RAW_TEXT: texts, **features}),
        "linear": ("linear", features),
        "linear on SigLIP": ("linear", {n: features[n] for n in PAIR if n in features}),
    }
    rng, folds = np.random.default_rng(0), grouped_folds(y, groups, FOLDS, seed=0)
    for size in arguments.sizes:
        samples = [(rng.choice(kept, size, replace=False), held) for kept, held in folds]
        for title, (name, inputs) in sides.items():
            scores = []
            for few, held in samples:
                head = HEADS[name]().fit(take(inputs, few), y[few], groups=groups[few])
                scores.append(auroc(y[held], head.predict_proba(take(inputs, held))))
            each = np.array(scores)
            print(f"{size} memes, {title:17} AUROC {each.mean():.3f}  {each.round(3)}", flush=True)


if __name__ == "__main__":
    main()
