"""What the `fit` commands for text share, apart from training: the base encoder, and scoring."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.features import Encoder, Extractor
from memefuse.features.text_encoder import TextEncoder
from memefuse.features.visualbert import VisualBert
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.stage import open_stage

BATCH = 16


class Split(NamedTuple):
    texts: list[str]
    y: Integers

    @classmethod
    def of(cls, pairs: Sequence[tuple[str, int]]) -> Self:
        return cls([text for text, _ in pairs], np.array([label for _, label in pairs], int))


def open_base(name: str, options: Options) -> Extractor:
    """The text encoder of the recipe's stage `name`, with its weights pinned."""
    recipe = read_recipe(options.recipe).stage_of(name, TextEncoder, asker="--base")
    if isinstance(recipe.extractor, VisualBert):
        raise InputError(f"--base: stage {name} reads regions too. Name a text encoder.")
    stage = open_stage(name, recipe, cache_root(options.cache), options.precision)
    stage.require_weights()
    return stage.extractor


def score_splits(
    encoder: Encoder,
    column: str,
    measure: Callable[[Integers, Floats], dict[str, Any]],
    **splits: Split,
) -> dict[str, Any]:
    """For each split that has texts, their number, and `measure` of their labels and `column`."""
    metrics = {}
    for name, (texts, y) in splits.items():
        order = np.argsort([len(text) for text in texts], kind="stable")
        if texts:
            batches = np.array_split(order, -(-len(order) // BATCH))
            values = [encoder([{"text": texts[row]} for row in rows])[column] for rows in batches]
            metrics[name] = {"texts": len(texts), **measure(y[order], np.concatenate(values))}
    return metrics
