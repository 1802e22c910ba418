"""A dataset as the arrays that a head is given."""

from typing import Any

import numpy as np

from memefuse.classifiers import Inputs, Vectors
from memefuse.pipeline import Dataset, Options
from memefuse.pipeline.evaluation.groups import find_groups
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.extract import fill_cache
from memefuse.pipeline.stages.inputs import Digests


def known_memes(dataset: Dataset) -> Dataset:
    """All that is labelled and is not for testing."""
    return dataset.with_memes(m for m in dataset.memes if m.split != "test" and m.label is not None)


def read_rows(
    dataset: Dataset, stages: list[str] | None, options: Options
) -> tuple[Inputs, Any, Any]:
    """The features, labels and groups of the known memes."""
    dataset = known_memes(dataset)
    cached = fill_cache(dataset, read_recipe(options.recipe), stages, options)
    if cached.failures:
        raise SystemExit(f"{len(cached.failures)} memes failed. Use a dataset where none does.")
    memes = dataset.memes
    values = {str(f): np.asarray(cached.read(f, range(len(memes)))) for f in cached.features}
    groups = find_groups(memes, Digests(dataset, None).image, values.get("image.embedding"))
    y = np.array([meme.label != 0 for meme in memes], int)
    return {name: Vectors(block) for name, block in values.items()}, y, groups.ids
