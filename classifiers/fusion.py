"""Joining several blocks into the one matrix that a head reads."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Inputs, Labels, Sequences, Texts
from memefuse.classifiers.errors import HeadError

SMALLEST_SCALE = 1e-6
FUSIONS = ("concat", "late", "gated", "bilinear", "product", "coattention")


@dataclass(frozen=True)
class Concatenation:
    """Blocks side by side, each column standardised. A sequence counts as its mean."""

    widths: dict[str, int]
    mean: Floats
    scale: Floats

    @classmethod
    def fit(cls, inputs: Inputs) -> tuple[Self, Floats]:
        """Learn the scaling from training rows, and return those rows fused."""
        parts = as_vectors(inputs)
        joined = np.hstack(list(parts.values()), dtype=np.float32)
        spread = joined.std(0, dtype=np.float64).astype(np.float32)
        fusion = cls(
            widths={name: part.shape[1] for name, part in parts.items()},
            mean=joined.mean(0, dtype=np.float64).astype(np.float32),
            scale=np.where(spread > SMALLEST_SCALE, spread, np.float32(1)),
        )
        return fusion, fusion._standardise(joined)

    def __call__(self, inputs: Inputs) -> Floats:
        """Shape (memes, total width), in the order of training."""
        parts = as_vectors(inputs)
        check_widths(self.widths, {name: part.shape[1] for name, part in parts.items()})
        return self._standardise(np.hstack([parts[name] for name in self.widths], dtype=np.float32))

    def weighted(self, shares: Floats) -> tuple[Self, Floats]:
        """With each block scaled to its share of the variance, and each column's factor."""
        widths = np.array([*self.widths.values()])
        factors = np.sqrt(shares * widths.sum() / widths).repeat(widths).astype(np.float32)
        return replace(self, scale=self.scale / factors), factors

    def _standardise(self, joined: Floats) -> Floats:
        joined -= self.mean
        joined /= self.scale
        return joined


def check_widths(trained: dict[str, int], given: dict[str, int]) -> None:
    if given != trained:
        raise HeadError(f"the head was trained on widths {trained}, and got {given}.")


def as_vectors(inputs: Inputs) -> dict[str, Floats]:
    parts = {}
    for name, block in inputs.items():
        if isinstance(block, Texts):
            raise HeadError(f"{name} is raw text, and this head reads numbers. Use a text stage.")
        if not isinstance(block, Labels):
            parts[name] = (block.mean() if isinstance(block, Sequences) else block).values
    return parts
