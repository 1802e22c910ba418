"""A multi-layer perceptron whose seeds train together, and RGCL, which adds a loss to it."""

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Arrays, Task
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.memory.neighbours import ballots, unit, vote
from memefuse.classifiers.stacked.settings import MlpSettings


class MlpHead(MlpSettings):
    name = "mlp"
    fusions = ("concat", "late", "gated", "bilinear", "product")

    def second_label(self) -> str | None:
        return self.auxiliary

    def _fit(self, task: Task) -> Arrays:
        from memefuse.classifiers.mlp_training import train_seeds

        return train_seeds(self, task)

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        from scipy.special import softmax

        last = self.layers
        logits = self._states(arrays, x) @ arrays[f"weight.{last}"]
        probabilities: Floats = softmax(logits + arrays[f"bias.{last}"], axis=-1)
        return probabilities

    def _states(self, arrays: Arrays, x: Floats) -> Floats:
        """The last hidden layer, of shape (seeds, memes, width)."""
        if self.fusion not in ("concat", "late"):
            from memefuse.classifiers.mlp_training import apply_fusion

            x = apply_fusion(self, list(self._facts["widths"].values()), arrays, x)
        # Weights are (seeds, in, out), so each product serves all the seeds.
        for layer in range(self.layers):
            x = np.maximum(x @ arrays[f"weight.{layer}"] + arrays[f"bias.{layer}"], 0)
        return x


class RgclHead(MlpHead):
    """Retrieval-guided contrastive learning, from Mei et al. 2024."""

    name = "rgcl"

    margin: float = Field(default=0.1, ge=0)
    contrast_weight: float = Field(default=1.0, gt=0)
    # If it is given, so many nearest training memes vote, in place of the output layer.
    neighbours: int | None = Field(default=None, ge=1)

    def _fit(self, task: Task) -> Arrays:
        from memefuse.classifiers.mlp_training import Contrast, train_seeds

        arrays = train_seeds(self, task, Contrast(self.margin, self.contrast_weight))
        if self.neighbours:
            arrays |= {"memory": unit(self._states(arrays, task.train.x)), "votes": ballots(task)}
        return arrays

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        if not self.neighbours:
            return super()._predict(arrays, x)
        seeds = zip(unit(self._states(arrays, x)), arrays["memory"], strict=True)
        return np.stack([vote(own, kept, arrays["votes"], self.neighbours) for own, kept in seeds])
