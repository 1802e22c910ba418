"""`load_features`: a dataset's features as NumPy arrays, for training your own models."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.evaluation.design import group_memes
from memefuse.pipeline.evaluation.splits import Splits, find_roles
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.plan import recipe_for
from memefuse.pipeline.stages.posts import with_posts

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FeatureArrays:
    """A dataset's features in memory, as `load_features` returns them.

    Each array has one row per meme, in manifest order. Memes that failed are left out. A meme that
    has several views is given by its first.

    Attributes:
        features: The values of each feature, by STAGE.COLUMN: an array of shape (memes, width), or
            for a sequence a list with one array per meme.
        ids: Each meme's id, as a string.
        labels: Each meme's index into `classes`, or -1 if it has no label.
        splits: The name of each meme's split. These are the dataset's own: none is held out here.
        groups: Each meme's group number. Duplicates and near-duplicates share a number, and `train`
            keeps each group in one fold, given the same `val`, `test` and `group_column`.
        classes: The names of the classes.
        failures: The id of each meme that is left out, with the reason.
    """

    features: dict[str, NDArray[Any] | list[NDArray[Any]]]
    ids: NDArray[np.str_]
    labels: Integers
    splits: NDArray[np.str_]
    groups: Integers
    classes: tuple[str, ...]
    failures: list[tuple[str, str]]

    @property
    def matrix(self) -> Floats:
        """All features concatenated, as float32 of shape (memes, total width).

        Raises:
            InputError: If a feature is not one vector per meme. Read that one from `features`.
        """
        vectors = {
            name: values
            for name, values in self.features.items()
            if isinstance(values, np.ndarray) and values.ndim == 2
        }
        if others := [name for name in self.features if name not in vectors]:
            raise InputError(f"not a vector for each meme: {listing(others)}. Use `features`.")
        return np.hstack([*vectors.values()], dtype=np.float32)


@as_input_errors()
def load_features(
    dataset: Dataset,
    features: Sequence[str] | None = None,
    *,
    val: str | None = None,
    test: str | None = None,
    group_column: str | None = None,
    options: Options | None = None,
) -> FeatureArrays:
    """Read a dataset's features into memory, extracting those that the cache lacks.

    As in `train`, the test split is grouped separately from the training and validation memes, and
    so are unlabelled memes and unused splits. So cross-validate within the training and validation
    memes only.

    A chain of near-duplicates that is too large for one group is cut, with a warning. `train` then
    also leaves copies of held-out memes out of training, which scikit-learn's `GroupKFold` does not
    do.

    Args:
        dataset: The memes, from `read_dataset`.
        features: The features to load, each a stage, a STAGE.COLUMN or the name of an import. By
            default, the recipe's.
        val: The name of the validation split, as for `train`. It affects only the groups.
        test: The name of the test split, as for `train`. It affects only the groups.
        group_column: A manifest column. Memes with the same value in it get the same group.
        options: The cache, the recipe and the device.

    Returns:
        The features, with each meme's id, label, split and group, and the memes that failed.

    Raises:
        InputError: If a feature, split or column is unknown, or no meme has all the features.
    """
    options = options or Options()
    dataset = with_posts(dataset, recipe := recipe_for(options), features, options)
    hashed = HashedMemes.of_dataset(dataset, cache_root(options.cache))
    splits = Splits(dataset, hashed, find_roles(dataset, val, test), group_column)
    if group_column is not None:
        dataset.require_column(group_column, "group_column")
    extracted = fill_cache(dataset, recipe, features, options, hashed, one_view=True)
    memes = dataset.memes
    if not (rows := [row for row in range(len(memes)) if row not in extracted.failures]):
        raise InputError(f"{dataset.path}: no meme has all of these features. Load them apart.")
    design = group_memes(splits, extracted, recipe, options, with_unused=True)
    for warning in design.warnings:
        log.warning("%s", warning)
    return FeatureArrays(
        features={str(feature): extracted.read(feature, rows) for feature in extracted.features},
        ids=np.array([memes[row].id for row in rows]),
        labels=design.y[rows],
        splits=np.array([memes[row].split for row in rows]),
        groups=design.groups[rows],
        classes=dataset.classes,
        failures=[(memes[row].id, why) for row, why in sorted(extracted.failures.items())],
    )
