"""Whether models tell hate from the mention of a group, and what that costs on real memes.

    make bench NAME=hate DATA=FOLDER ARGS="--sentences hatecheck.csv --photos path/to/photos"

FOLDER holds a folder for each dataset. Every figure is given without `hate-text`, and then with
it. No test split is read.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rows import known_memes, read_suite
from sklearn.metrics import roc_auc_score

from memefuse.classifiers import Head, Inputs, Vectors, take
from memefuse.classifiers.blocks import Floats, without
from memefuse.classifiers.hate_prior import HATE_TEXT
from memefuse.features.formulas import HATE_WEIGHT
from memefuse.pipeline import Dataset, Options, demo_dataset, read_dataset, write_demo
from memefuse.pipeline.auditing.sentences import (
    COUNTER_SPEECH,
    HATE,
    MENTIONS,
    print_sentences,
    summarise,
)
from memefuse.pipeline.cli.output import print_table
from memefuse.pipeline.data.labels import BINARY_CLASSES
from memefuse.pipeline.data.sentences import Sentence, read_sentences
from memefuse.pipeline.evaluation.design import Design, Round, make_design
from memefuse.pipeline.evaluation.inputs import FeatureBlocks, read_views
from memefuse.pipeline.evaluation.outcome import fit_round, predict_round, train_variant
from memefuse.pipeline.evaluation.scores import Scores
from memefuse.pipeline.evaluation.splits import choose_splits
from memefuse.pipeline.options import cache_root
from memefuse.pipeline.predicting.prediction import as_meme
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.plan import recipe_for

FOLDS = 5
KINDS = (MENTIONS, HATE, COUNTER_SPEECH)
LOG_ODDS, RANKING = Feature("hate-text", "log_odds"), "rank.score"


class Experiment:
    """A head on one dataset. The prior is added after training, so one fit gives both figures."""

    def __init__(
        self, dataset: Dataset, options: Options, head: str, features: list[str] | None = None
    ) -> None:
        recipe = recipe_for(options)
        splits = choose_splits(dataset, None, None, FOLDS, None, cache_root(options.cache))
        cached = fill_cache(dataset, recipe, features, options, splits.hashed)
        self.design, self.head = make_design(splits, cached, recipe, options), recipe.head(head)
        self.views = FeatureBlocks(cached, self.design).of(self.head, cached.features, self.design)
        self.log_odds = np.ravel(cached.read(LOG_ODDS, self.design.rows))

    def cross_validate(self) -> tuple[Floats, Floats]:
        """The mean AUROC, and the recall on the hateful memes whose words the model clears."""
        design, aurocs, caught = self.design.in_folds(FOLDS), [], []
        for rows in design.rounds:
            y, pairs = design.y[rows.target], [*self._heads(design, rows)]
            said = [predict_round(head, self.views, design, rows) for head in pairs]
            proba = np.array([own.proba.mean(0)[:, 1] for own in said])
            flagged = proba >= np.array([own.thresholds[0] for own in said])
            aurocs.append([roc_auc_score(y, own) for own in proba])
            caught.append(flagged[:, (y == 1) & (self.log_odds[rows.target] < 0)])
        return np.mean(aurocs, 0), np.hstack(caught).mean(1)

    def train_twice(self) -> list[float | None]:
        """The mean AUROC. It also suits a label for which `hate-text` is an ordinary feature."""
        plain = replace(self.views, inputs=without(self.views.inputs, HATE_TEXT))
        design, both = self.design.in_folds(FOLDS), (plain, self.views)
        return [Scores(design, train_variant(self.head, x, design)).figure("auroc") for x in both]

    def on_sentences(self, sentences: Sequence[Sentence], printed: Inputs) -> Floats:
        """The AUROC and each kind's flagged share, of the model that `train` would save."""
        design, found = self.design.on_split("val"), []
        for head in self._heads(design, rows := design.rounds[0]):
            threshold = predict_round(head, self.views, design, rows).thresholds[0, 0]
            proba = head.predict_proba(printed)[:, 1]
            summary = summarise(sentences, proba.tolist(), proba >= threshold)
            shares = {row["kind"]: row["share"] for row in summary["totals"]}
            found.append([summary["auroc"], *(shares.get(kind, np.nan) for kind in KINDS)])
        return np.array(found).T

    def _heads(self, design: Design, rows: Round) -> Iterator[Head]:
        fit_round(head := self.head.model_copy(), self.views, design, rows)
        assert head.hate_prior
        plain = head.model_copy(deep=True)
        plain.hate_prior = {**head.hate_prior, "weight": 0.0}
        yield from (plain, head)


def read_printed(sentences: Sequence[Sentence], photos: Path | None, options: Options) -> Inputs:
    """The head's inputs for the printed sentences, whose words OCR reads."""
    pictures = enumerate(print_sentences(sentences, photos))
    memes = tuple(as_meme(picture, number) for number, picture in pictures)
    dataset, recipe = Dataset("sentences", Path(), memes, BINARY_CLASSES, {}), recipe_for(options)
    cached = fill_cache(dataset, recipe, None, options, one_view=True)
    return read_views(cached, [*range(len(memes))], memes)[0].inputs


def rank_aurocs(inputs: Inputs, y: Any) -> Floats:
    ranking, hate = inputs[RANKING], inputs[HATE_TEXT]
    assert isinstance(ranking, Vectors) and isinstance(hate, Vectors)
    both = ranking.values - HATE_WEIGHT * hate.values, ranking.values
    return np.array([roc_auc_score(y, scores[:, 0]) for scores in both])


def show(title: str, names: Sequence[str], rows: dict[str, Any]) -> None:
    """Print a table whose cells are pairs."""
    cells = ([row, *("{:.3f} > {:.3f}".format(*pair) for pair in own)] for row, own in rows.items())
    print_table([title, *names], cells)
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sentences", type=Path, required=True, help="as for `memefuse audit`")
    parser.add_argument("--photos", type=Path, help="as for `memefuse audit`")
    parser.add_argument("--recipe", default="best")
    parser.add_argument("--sample", type=int, help="so many fixed memes of each dataset")
    parser.add_argument(
        "--not-hate",
        action="append",
        default=[],
        metavar="NAME[:COLUMN,...]",
        help="a dataset in FOLDER, or further columns of one, whose label is not about hate",
    )
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does, ahead of torch.
    options = Options(recipe=arguments.recipe)
    head, sentences = recipe_for(options).default_head, read_sentences(arguments.sentences)
    printed = read_printed(sentences, arguments.photos, options)
    suite = {own.name: own for own in read_suite(arguments.folder, arguments.sample)}
    trials = {
        n: Experiment(d, options, head) for n, d in suite.items() if n not in arguments.not_hate
    }

    found = {
        name: np.vstack([own.on_sentences(sentences, printed), *own.cross_validate()])
        for name, own in trials.items()
    }
    found["mean"] = np.mean([*found.values()], 0)
    titles = ["AUROC on the sentences", *(f"flagged: {kind}" for kind in KINDS)]
    titles += ["cross-validated AUROC", "recall where the words are harmless"]
    show(arguments.recipe, [*found], dict(zip(titles, np.stack([*found.values()], 1), strict=True)))
    if RANKING in printed:
        firsts = (
            (take(t.views.inputs, np.arange(len(t.views))), t.design.y) for t in trials.values()
        )
        ranked = [rank_aurocs(*own) for own in firsts]
        ranked += [np.mean(ranked, 0), rank_aurocs(printed, [s.is_hateful for s in sentences])]
        show("rank", [*found, "the sentences"], {"AUROC": ranked})

    others: dict[str, Dataset] = {}
    for name, _, columns in (each.partition(":") for each in arguments.not_hate):
        others |= {} if columns else {name: suite[name]}
        for column in filter(None, columns.split(",")):
            others[column] = known_memes(read_dataset(suite[name].path, label_column=column))
    with tempfile.TemporaryDirectory() as folder:
        others["demo"] = known_memes(demo_dataset())
        others["sample memes"] = known_memes(read_dataset(write_demo(Path(folder, "demo")).memes))
        lighter, features = replace(options, recipe="default"), ["image", "text", "hate-text"]
        aurocs = [Experiment(d, lighter, "mlp", features).train_twice() for d in others.values()]
    show("mlp on image, text", [*others], {"cross-validated AUROC": aurocs})


if __name__ == "__main__":
    main()
