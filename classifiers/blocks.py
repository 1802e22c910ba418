"""What a head reads: named blocks, each with one entry per meme."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.errors import HeadError

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

PIECE = 256
CAPTION = "caption"  # The one column of a stage that holds text for a head to read.
RAW_TEXT = "raw-text"  # The name of the block that holds the memes' own text.


@dataclass(frozen=True)
class Vectors:
    values: Floats  # (memes, width)

    def __post_init__(self) -> None:
        if self.values.ndim != 2:
            raise ValueError(f"vectors have the shape (memes, width), not {self.values.shape}")

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Integers) -> "Vectors":
        return Vectors(self.values[rows])


@dataclass(frozen=True)
class Sequences:
    """Grids, tokens or regions, which are too large to hold, and so are read in pieces.

    `fetch` gives a (length, width) array for each of some `rows` of the source.
    """

    fetch: Callable[[list[int]], Sequence[Floats]]
    rows: Integers

    @classmethod
    def of(cls, items: Sequence[Floats]) -> "Sequences":
        return cls(lambda rows: [items[row] for row in rows], np.arange(len(items)))

    def items(self) -> list[Floats]:
        return list(self.fetch(self.rows.tolist()))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Integers) -> "Sequences":
        return Sequences(self.fetch, self.rows[rows])

    @property
    def width(self) -> int:
        return int(self.read(slice(1))[0].shape[2])

    def read(self, rows: Integers | slice) -> tuple[Floats, NDArray[np.bool_]]:
        """Zero-padded values (rows, longest, width), and a mask (rows, longest) of real ones."""
        items = self.fetch(self.rows[rows].tolist())
        lengths = np.array([len(item) for item in items])
        mask = np.arange(lengths.max()) < lengths[:, None]
        values = np.zeros((*mask.shape, items[0].shape[1]), np.float32)
        values[mask] = np.concatenate(items)
        return values, mask

    def lengths(self) -> Integers:
        pieces = (self.rows[start : start + PIECE].tolist() for start in range(0, len(self), PIECE))
        return np.array([len(item) for piece in pieces for item in self.fetch(piece)])

    def mean(self) -> Vectors:
        """Each meme's mean over its real positions."""
        pieces = (self.read(slice(start, start + PIECE)) for start in range(0, len(self), PIECE))
        means = [values.sum(1) / mask.sum(1, keepdims=True).clip(min=1) for values, mask in pieces]
        return Vectors(np.concatenate(means, dtype=np.float32))


@dataclass(frozen=True)
class Texts:
    values: Sequence[str]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Integers) -> "Texts":
        return Texts([self.values[row] for row in rows])


@dataclass(frozen=True)
class Labels:
    """A second label, which a head may learn and never reads. -1 is none."""

    values: Integers

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Integers) -> "Labels":
        return Labels(self.values[rows])


Block = Vectors | Sequences | Texts | Labels
Inputs = Mapping[str, Block]


def take(inputs: Inputs, rows: Integers) -> Inputs:
    """The same rows of every block."""
    return {name: block.take(rows) for name, block in inputs.items()}


def join(first: Block, second: Block) -> Block:
    """One block's rows, and then those of another of its kind."""
    if isinstance(first, Sequences) and isinstance(second, Sequences):
        return Sequences.of([*first.items(), *second.items()])
    if isinstance(first, Texts) and isinstance(second, Texts):
        return Texts([*first.values, *second.values])
    if isinstance(first, Vectors) and isinstance(second, Vectors):
        return Vectors(np.concatenate([first.values, second.values]))
    raise HeadError(f"cannot join {type(first).__name__} and {type(second).__name__}.")


def only_text(inputs: Inputs, head: str) -> Sequence[str]:
    """The texts, for a head that reads nothing else."""
    if list(inputs) != [RAW_TEXT] or not isinstance(block := inputs[RAW_TEXT], Texts):
        raise HeadError(f"the {head} head reads {RAW_TEXT} alone, and got {', '.join(inputs)}.")
    return block.values
