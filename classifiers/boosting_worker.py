"""LightGBM training and prediction. It also runs as a script, in a process without torch."""

import pickle
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Sample = tuple[Array, Array, Array]  # Inputs, classes and weights.


def fit(
    parameters: dict[str, Any], seeds: Iterable[int], train: Sample, validation: Sample
) -> list[str]:
    """One model per seed, in LightGBM's text format, cut at its best round."""
    import lightgbm

    # Binning the columns is a large part of the work, so the seeds share it.
    binning = {**parameters, "data_random_seed": 0}
    rows = lightgbm.Dataset(train[0], train[1], weight=train[2], params=binning)
    held = rows.create_valid(validation[0], validation[1], weight=validation[2])
    return [
        lightgbm.train({**binning, "seed": seed}, rows, valid_sets=[held]).model_to_string()
        for seed in seeds
    ]


def predict(models: Iterable[str], x: Array) -> Array:
    """Probabilities of shape (models, rows, classes)."""
    import lightgbm

    scores = np.array([lightgbm.Booster(model_str=model).predict(x) for model in models])
    return scores if scores.ndim == 3 else np.stack([1 - scores, scores], axis=-1)


if __name__ == "__main__":
    name, arguments = pickle.load(sys.stdin.buffer)
    with redirect_stdout(sys.stderr):
        result = globals()[name](*arguments)
    pickle.dump(result, sys.stdout.buffer)
