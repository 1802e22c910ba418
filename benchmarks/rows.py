"""The memes that benchmarks score, and the arrays that a head is given."""

from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from memefuse.classifiers import Inputs, Vectors
from memefuse.pipeline import Dataset, Options, read_dataset
from memefuse.pipeline.data.dataset import given_text
from memefuse.pipeline.evaluation.duplicates import find_groups
from memefuse.pipeline.matching import find_families
from memefuse.pipeline.options import cache_root
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.keys import HashedMemes


def known_memes(dataset: Dataset) -> Dataset:
    """All that is labelled and is not for testing."""
    return dataset.with_memes(m for m in dataset.memes if m.split != "test" and m.label is not None)


def read_suite(folder: Path, sample: int | None = None) -> list[Dataset]:
    """The known memes of each dataset in a folder. A sample goes by their ids' digests."""
    paths = (path for path in sorted(folder.iterdir()) if path.is_dir() or path.suffix == ".toml")
    datasets = []
    for dataset in (known_memes(read_dataset(path)) for path in paths):
        ids = sorted((meme.id for meme in dataset.memes), key=lambda i: sha256(i.encode()).digest())
        kept = {*ids[:sample]}
        datasets.append(dataset.with_memes(meme for meme in dataset.memes if meme.id in kept))
    return datasets


def read_rows(
    dataset: Dataset, stages: list[str] | None, options: Options
) -> tuple[Inputs, Any, Any]:
    """The features, labels and groups of the known memes."""
    dataset = known_memes(dataset)
    cached = fill_cache(dataset, read_recipe(options.recipe), stages, options, one_view=True)
    if cached.failures:
        raise SystemExit(f"{len(cached.failures)} memes failed. Use a dataset where none does.")
    memes = dataset.memes
    values = {str(f): np.asarray(cached.read(f, range(len(memes)))) for f in cached.features}
    pictures = HashedMemes.of_dataset(dataset, cache_root(options.cache)).pictures
    families = find_families([*zip(pictures, memes, strict=True)], None, options, dataset.path)
    kin = [*map(families.kin_of, pictures, map(given_text, memes))]
    groups = find_groups(memes, kin, values.get("image.embedding"))
    y = np.array([meme.label != 0 for meme in memes], int)
    return {name: Vectors(block) for name, block in values.items()}, y, groups.ids
