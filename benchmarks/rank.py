"""`rank` with no labels, and how labels improve on it: `make bench NAME=rank DATA=FOLDER`.

Each sample of labels comes from four of five grouped folds, and is scored on the fifth. An eighth
of it is not learned from, nor an eighth of the rest, since `train` holds those out.

With `ARGS="--photos FOLDER"`, DATA is a dataset of Bengali texts. Some of its test split are
printed on those photos, and `rank` gets only the pictures.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rows import read_rows, read_suite
from sklearn.metrics import roc_auc_score

from memefuse.classifiers import HEADS, Inputs, Vectors, take
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.folds import grouped_folds
from memefuse.classifiers.kernel_heads import RANKING
from memefuse.pipeline import Dataset, Options, rank, read_dataset
from memefuse.pipeline.auditing.sentences import print_sentences, summarise
from memefuse.pipeline.cli.output import print_table
from memefuse.pipeline.data.sentences import Sentence
from memefuse.pipeline.data.text import script_of
from memefuse.pipeline.predicting.prediction import as_meme

POLICY = Path(__file__).with_name("policy.txt")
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
        rows = np.delete(np.delete(rows, np.s_[::8]), np.s_[::8])
        if len(set(self.y[rows])) < 2:  # No run can be trained, so the ranking stays.
            return as_proba(self.ranking)
        model = HEADS[head]().fit(take(inputs, rows), self.y[rows], groups=self.groups[rows])
        return model.predict_proba(inputs)[:, 1]

    def score(self, proba: Floats) -> float:
        return float(roc_auc_score(self.y[self.held], proba[self.held]))

    def on_sample(self, size: int, head: str) -> float:
        return self.score(self.learn(self.pool[:size], head))

    def in_rounds(self, order: Callable[[Floats], Any]) -> list[float]:
        proba, labelled, scores = as_proba(self.ranking), self.pool[:0], []
        for _ in range(ROUNDS):
            rest = self.pool[~np.isin(self.pool, labelled)]
            labelled = np.r_[labelled, rest[np.argsort(order(proba[rest]), kind="stable")[:ROUND]]]
            scores.append(self.score(proba := self.learn(labelled)))
        return scores


Trials = dict[str, list[Trial]]  # By dataset.


def as_proba(ranking: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.median(ranking) - ranking)))


def without_labels(datasets: list[Dataset]) -> None:
    def measure(dataset: Dataset, **keywords: Any) -> float:
        y = [meme.label != 0 for meme in dataset.memes]
        return float(roc_auc_score(y, [each.score for each in rank(dataset, **keywords)]))

    bare = [own.with_memes(replace(meme, text=None) for meme in own.memes) for own in datasets]
    found = {
        "pictures and texts": [measure(own) for own in datasets],
        "pictures alone": [measure(own, options=Options(ocr="none")) for own in bare],
        POLICY.name: [measure(own, policy=POLICY) for own in datasets],
    }
    rows = ([name, *each, np.mean(each)] for name, each in found.items())
    print_table(["rank", *(own.name for own in datasets), "mean"], rows)


def printed(texts: Dataset, photos: Path, sample: int) -> None:
    tested = [m for m in texts.memes if m.split == "test" and script_of(m.text or "") != "other"]
    chosen = (tested[row] for row in np.random.default_rng(0).permutation(len(tested))[:sample])
    sentences = [Sentence(str(m.text), m.label != 0, "", str(m.text)) for m in chosen]
    pictures = enumerate(print_sentences(sentences, photos))
    memes = texts.with_memes(as_meme(picture, number) for number, picture in pictures)
    hateful = np.array([each.is_hateful for each in sentences])
    rows: list[list[object]] = []
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain.toml")
        plain.write_text('extends = "default"\nstages.bengali-hate.weight = 0.0\n')
        for policy in (None, POLICY):
            for name, recipe in {"without bengali-hate": str(plain), "with it": "default"}.items():
                ranked = rank(memes, policy=policy, options=Options(recipe=recipe))
                scores = np.array([each.score for each in ranked], float)
                found = summarise(sentences, scores.tolist(), scores > 0)
                figures = [found["auroc"], *found["auroc_interval"]]
                means = [scores[hateful].mean(), scores[~hateful].mean()]
                rows.append([name, policy and policy.name, *figures, *means])
    titles = ["policy", "AUROC", "low", "high", "mean if hateful", "if harmless"]
    print_table([f"{len(sentences)} printed texts", *titles], rows)


def learning_curve(trials: Trials) -> None:
    start = each(trials, lambda t: t.score(as_proba(t.ranking)))
    rows: list[list[object]] = [[0, *start.mean(1), start.mean(), None, None]]
    for size in SIZES:
        few, linear = (each(trials, Trial.on_sample, size, head) for head in ("few", "linear"))
        rows.append([size, *few.mean(1), few.mean(), (few > start).mean(), linear.mean()])
    print_table(["labels", *trials, "mean", "share above rank", "linear on image,text"], rows)


def labelling_orders(trials: Trials) -> None:
    found = {name: each(trials, Trial.in_rounds, order) for name, order in ORDERS.items()}
    rows = (
        [name, *scores.mean((0, 1)), *(scores - found["random"]).mean((1, 2))]
        for name, scores in found.items()
    )
    sizes = [f"{ROUND * (n + 1)} labels" for n in range(ROUNDS)]
    print_table(["labelled first", *sizes, *(f"gain on {name}" for name in trials)], rows)


def each(trials: Trials, measure: Callable[..., Any], *arguments: object) -> Floats:
    """Shape (datasets, trials, ...)."""
    return np.array([[measure(trial, *arguments) for trial in own] for own in trials.values()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder of datasets, or with --photos, one of texts"
    )
    parser.add_argument("--repeats", type=int, default=4, help="shuffles of the five folds")
    parser.add_argument("--photos", type=Path, help="as for `memefuse audit`")
    parser.add_argument("--sample", type=int, default=400, help="texts to print on them")
    arguments = parser.parse_args()
    if arguments.photos:
        printed(read_dataset(arguments.data), arguments.photos, arguments.sample)
        return
    without_labels(datasets := read_suite(arguments.data))
    trials, random = {}, np.random.default_rng(0)
    for dataset in datasets:
        inputs, y, groups = read_rows(dataset, None, Options(recipe="few"))
        trials[dataset.name] = [
            Trial(inputs, y, groups, random.permutation(kept), held)
            for seed in range(arguments.repeats)
            for kept, held in grouped_folds(y, groups, FOLDS, seed)
        ]
    for table in (learning_curve, labelling_orders):
        print(flush=True)
        table(trials)


if __name__ == "__main__":
    main()
