"""The `mlp` head, and the `rgcl` head, which adds a contrastive loss to it."""

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Arrays, Task
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.memory.neighbours import l2_normalise, vote, weighted_votes
from memefuse.classifiers.stacked.settings import MlpSettings


class MlpHead(MlpSettings):
    """A multi-layer perceptron, trained with AdamW and early stopping. All seeds train at once.

    Attributes:
        width: The size of each hidden layer.
        layers: The number of hidden layers.
        dropout: The dropout rate after each hidden layer.
        learning_rate: AdamW's learning rate.
        weight_decay: AdamW's weight decay.
        batch_size: The memes in a training batch.
        max_checks: The maximum number of validation checks, which come about twice an epoch.
        patience: The checks without improvement before a seed stops.
        fusion_width: The output size of gated or product fusion, or the rank of bilinear fusion.
        auxiliary: The manifest column of a second label, to learn as an auxiliary task.
        auxiliary_weight: The weight of the auxiliary loss.
        weigh_features: Whether to learn a weight for each feature, with concat fusion.
    """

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
    """An MLP with retrieval-guided contrastive learning, from Mei et al. 2024.

    It also has the settings of `MlpHead`.

    Attributes:
        margin: The triplet loss's margin, in cosine similarity.
        contrast_weight: The weight of the triplet loss.
        neighbours: If set, this many nearest training memes vote, in place of the output layer.
    """

    name = "rgcl"

    margin: float = Field(default=0.1, ge=0)
    contrast_weight: float = Field(default=1.0, gt=0)
    neighbours: int | None = Field(default=None, ge=1)

    def _fit(self, task: Task) -> Arrays:
        from memefuse.classifiers.mlp_training import Contrast, train_seeds

        arrays = train_seeds(self, task, Contrast(self.margin, self.contrast_weight))
        if self.neighbours:
            arrays |= {
                "memory": l2_normalise(self._states(arrays, task.train.x)),
                "votes": weighted_votes(task),
            }
        return arrays

    def _predict(self, arrays: Arrays, x: Floats) -> Floats:
        if not self.neighbours:
            return super()._predict(arrays, x)
        seeds = zip(l2_normalise(self._states(arrays, x)), arrays["memory"], strict=True)
        return np.stack([vote(own, kept, arrays["votes"], self.neighbours) for own, kept in seeds])
