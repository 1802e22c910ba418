"""`rank` with no labels, and how labels improve on it: `make bench-rank DATA=FOLDER`.

Each sample of labels comes from four of five grouped folds, and is scored on the fifth. An eighth
of it is not learned from, since `train` holds that out as a test split.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from rows import read_rows, read_suite

from memefuse.classifiers import HEADS, Inputs, Vectors, take
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.folds import grouped_folds
from memefuse.classifiers.memory.few import RANKING
from memefuse.classifiers.metrics import auroc
from memefuse.pipeline import Options
from memefuse.pipeline.cli.output import print_table

FOLDS, SIZES = 5, (20, 40, 100, 300, 1000)
ROUND, ROUNDS = 50, 4
PAIR = ("image.embedding", "text.embedding")
# From the probabilities of the unlabelled memes, which are in a random order: the lowest go first.
ORDERS: dict[str, Callable[[Floats], Any]] = {
    "random": np.zeros_like,
    "highest score": np.negative,
    "least sure": lambda proba: abs(proba - 0.5),
}


class Trial:
    """One fold of one dataset, with its training memes shuffled."""

    def __init__(self, inputs: Inputs, y: Integers, groups: Integers, pool: Any, held: Any) -> None:
        self.inputs, self.y, self.groups, self.pool, self.held = inputs, y, groups, pool, held
        ranking = inputs[RANKING]
        assert isinstance(ranking, Vectors)
        self.ranking = ranking.values[:, 0]

    def learn(self, rows: Integers, head: str = "few") -> Floats:
        """Every meme's probability, after these are labelled."""
        inputs = self.inputs if head == "few" else {name: self.inputs[name] for name in PAIR}
        rows = np.delete(rows, np.s_[::8])
        if len(set(self.y[rows])) < 2:  # No run can be trained, so the ranking stays.
            return as_proba(self.ranking)
        model = HEADS[head]().fit(take(inputs, rows), self.y[rows], groups=self.groups[rows])
        return model.predict_proba(inputs)[:, 1]

    def score(self, proba: Floats) -> float:
        return auroc(self.y[self.held], np.c_[1 - proba, proba][self.held]) or np.nan

    def in_rounds(self, order: Callable[[Floats], Any]) -> list[float]:
        proba, labelled, scores = as_proba(self.ranking), self.pool[:0], []
        for _ in range(ROUNDS):
            rest = self.pool[~np.isin(self.pool, labelled)]
            labelled = np.r_[labelled, rest[np.argsort(order(proba[rest]), kind="stable")[:ROUND]]]
            scores.append(self.score(proba := self.learn(labelled)))
        return scores


def as_proba(ranking: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.median(ranking) - ranking)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of datasets")
    parser.add_argument("--repeats", type=int, default=4, help="shuffles of the five folds")
    arguments = parser.parse_args()
    trials, alone, random = {}, [], np.random.default_rng(0)
    for dataset in read_suite(arguments.data):
        inputs, y, groups = read_rows(dataset, None, Options(recipe="few"))
        trials[dataset.name] = [
            Trial(inputs, y, groups, random.permutation(kept), held)
            for seed in range(arguments.repeats)
            for kept, held in grouped_folds(y, groups, FOLDS, seed)
        ]
        whole = Trial(inputs, y, groups, None, slice(None))
        alone.append(whole.score(as_proba(whole.ranking)))
    print_table(["AUROC", *trials, "mean"], [["rank, on all memes", *alone, np.mean(alone)]])

    def each(measure: Callable[[Trial], Any]) -> Floats:
        """Shape (datasets, trials, ...)."""
        return np.array([[measure(trial) for trial in own] for own in trials.values()])

    start = each(lambda trial: trial.score(as_proba(trial.ranking)))
    curves = each(lambda t: [t.score(t.learn(t.pool[:size])) for size in SIZES])
    plain = each(lambda t: [t.score(t.learn(t.pool[:size], "linear")) for size in SIZES])
    rows: list[list[object]] = [[0, *start.mean(1), start.mean(), None, None]]
    for size, few, linear in zip(SIZES, curves.T, plain.T, strict=True):
        rows.append([size, *few.mean(0), few.mean(), (few > start.T).mean(), linear.mean()])
    print()
    print_table(["labels", *trials, "mean", "share above rank", "linear on image,text"], rows)

    rounds = {name: each(lambda t, o=order: t.in_rounds(o)) for name, order in ORDERS.items()}  # type: ignore[misc]
    rows = []
    for name, scores in rounds.items():
        gains = (scores - rounds["random"]).mean(2)
        rows.append([name, *scores.mean((0, 1)), *gains.mean(1)])
    print()
    sizes = [f"{ROUND * (n + 1)} labels" for n in range(ROUNDS)]
    print_table(["labelled first", *sizes, *(f"gain on {name}" for name in trials)], rows)


if __name__ == "__main__":
    main()
