"""Early fusion: concatenating and standardising blocks into one feature matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from memefuse.classifiers.blocks import Floats, Inputs, Labels, Sequences, Texts
from memefuse.classifiers.errors import HeadError

SMALLEST_SCALE = 1e-6
FUSIONS = ("concat", "late", "gated", "bilinear", "product", "coattention")


@dataclass(frozen=True)
class Concatenation:
    """Concatenates blocks and standardises each column. Sequences are mean-pooled first.

    Calling it on inputs returns their matrix, of shape (memes, total width).

    Attributes:
        widths: Each block's number of columns, by name, in the order of concatenation.
        mean: What is subtracted from each column, of shape (total width,).
        scale: What each column is then divided by, of shape (total width,).
    """

    widths: dict[str, int]
    mean: Floats
    scale: Floats

    @classmethod
    def fit(cls, inputs: Inputs) -> tuple[Self, Floats]:
        """Learn each column's mean and standard deviation.

        Args:
            inputs: The training set's blocks.

        Returns:
            The fitted concatenation, and the training matrix, of shape (memes, total width).

        Raises:
            HeadError: If a block is raw text.
        """
        parts = as_vectors(inputs)
        joined = np.hstack(list(parts.values()), dtype=np.float32)
        # By blocks, since `std` makes a float64 copy.
        spread = np.hstack([p.std(0, dtype=np.float64) for p in parts.values()], dtype=np.float32)
        fusion = cls(
            widths={name: part.shape[1] for name, part in parts.items()},
            mean=joined.mean(0, dtype=np.float64).astype(np.float32),
            scale=np.where(spread > SMALLEST_SCALE, spread, np.float32(1)),
        )
        return fusion, fusion._standardise(joined)

    def __call__(self, inputs: Inputs) -> Floats:
        """The standardised matrix (memes, total width), with blocks in their training order."""
        parts = as_vectors(inputs)
        check_widths(self.widths, {name: part.shape[1] for name, part in parts.items()})
        return self._standardise(np.hstack([parts[name] for name in self.widths], dtype=np.float32))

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


def read_score(inputs: Inputs, name: str) -> Floats:
    """A feature that is one number, of shape (memes,)."""
    return as_vectors({name: inputs[name]})[name][:, 0]
