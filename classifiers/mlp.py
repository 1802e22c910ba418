"""A multi-layer perceptron whose seeds train together."""

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Arrays, FusedHead, Task
from memefuse.classifiers.blocks import Floats


class MlpHead(FusedHead):
    name = "mlp"

    width: int = Field(default=128, ge=1)
    layers: int = Field(default=1, ge=1)  # Hidden ones.
    dropout: float = Field(default=0.5, ge=0, lt=1)
    learning_rate: float = Field(default=3e-4, gt=0)
    weight_decay: float = Field(default=0.1, ge=0)
    batch_size: int = Field(default=64, ge=1)
    max_checks: int = Field(default=200, ge=1)  # Of the validation loss.
    patience: int = Field(default=6, ge=1)  # Checks without a gain before a seed stops.

    def _fit(self, task: Task) -> Arrays:
        from memefuse.classifiers.mlp_training import train_seeds

        return train_seeds(self, task)

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        from scipy.special import softmax

        # Weights are (seeds, in, out), so each product serves all the seeds.
        for layer in range(self.layers + 1):
            x = np.maximum(x, 0) if layer else x
            x = x @ arrays[f"weight.{layer}"] + arrays[f"bias.{layer}"]
        probabilities: Floats = softmax(x, axis=-1)
        return probabilities
