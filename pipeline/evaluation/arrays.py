"""A dataset's features as arrays in memory, for a user's own code."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.pipeline.data import Dataset
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.evaluation.design import group_memes, labels_of
from memefuse.pipeline.evaluation.likeness import read_likeness
from memefuse.pipeline.evaluation.splits import find_roles
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.stages.extract import fill_cache
from memefuse.pipeline.stages.inputs import Digests
from memefuse.pipeline.stages.plan import recipe_for

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FeatureArrays:
    """Each array has a row for each meme that did not fail, in manifest order."""

    # By STAGE.COLUMN: (memes, width) for vectors, and a list of arrays where lengths differ.
    features: dict[str, NDArray[Any] | list[NDArray[Any]]]
    ids: NDArray[np.str_]
    labels: Integers  # An index into `classes`, or -1 for a meme that has no label.
    splits: NDArray[np.str_]  # The dataset's own.
    groups: Integers  # Like memes share a number.
    classes: tuple[str, ...]
    failures: list[tuple[str, str]]  # The id of each meme that is left out, and the reason.

    @property
    def matrix(self) -> Floats:
        """The features side by side, as (memes, total width). All must be vectors."""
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
    """Read a dataset's features into memory, extracting what the cache lacks.

    `features` are stages, STAGE.COLUMN or imports, and by default the recipe's. `val`, `test`
    and `group_column` are those of `train`, and decide only the groups. `options` give the cache,
    the recipe and the device. Returns the arrays with each meme's id, label, split and group,
    and the memes that failed.
    """
    options = options or Options()
    recipe, digests = recipe_for(options), Digests(dataset, cache_root(options.cache))
    roles = find_roles(dataset, val, test)
    if group_column is not None:
        dataset.require_column(group_column, "group_column")
    cached = fill_cache(dataset, recipe, features, options, digests=digests)
    memes = dataset.memes
    if not (rows := [row for row in range(len(memes)) if row not in cached.failures]):
        raise InputError(f"{dataset.path}: no meme has all of these features. Load them apart.")
    worded, likeness, warnings = read_likeness(dataset, recipe, options, digests, cached)
    groups, _ = group_memes(worded, roles, digests.image, likeness, group_column, with_unused=True)
    for warning in [*warnings, *groups.exceptions]:
        log.warning("%s", warning)
    return FeatureArrays(
        features={str(feature): cached.read(feature, rows) for feature in cached.features},
        ids=np.array([memes[row].id for row in rows]),
        labels=labels_of(dataset)[rows],
        splits=np.array([memes[row].split for row in rows]),
        groups=groups.ids[rows],
        classes=dataset.classes,
        failures=[(memes[row].id, why) for row, why in sorted(cached.failures.items())],
    )
