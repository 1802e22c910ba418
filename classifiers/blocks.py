"""Input blocks for heads: vectors, sequences, texts or labels, each with one entry per meme."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.errors import HeadError

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

CHUNK_ROWS = 256
CAPTION = "caption"  # The one column of a stage that holds text for a head to read.
RAW_TEXT = "raw-text"  # The name of the block that holds the memes' own text.


@dataclass(frozen=True)
class _InMemory:
    """A block that holds its values, with one entry for each meme."""

    values: Any

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Integers) -> Self:
        """Select memes.

        Args:
            rows: Their indices in this block.

        Returns:
            A block of those memes, in that order.
        """
        is_array = isinstance(self.values, np.ndarray)
        return type(self)(self.values[rows] if is_array else [self.values[row] for row in rows])


@dataclass(frozen=True)
class Vectors(_InMemory):
    """A block with one fixed-width vector per meme, such as an embedding.

    Attributes:
        values: The vectors, of shape (memes, width). Any other rank raises ValueError.
    """

    values: Floats

    def __post_init__(self) -> None:
        if self.values.ndim != 2:
            raise ValueError(f"vectors have the shape (memes, width), not {self.values.shape}")


@dataclass(frozen=True)
class Sequences:
    """A block with a variable-length sequence per meme, such as patches, tokens or regions.

    These are too large to hold in memory, so they are read on demand.

    Attributes:
        fetch: Given row numbers in the source, returns a (length, width) array for each.
        rows: Each meme's row number in the source, of shape (memes,).
    """

    fetch: Callable[[list[int]], Sequence[Floats]]
    rows: Integers

    @classmethod
    def of(cls, items: Sequence[Floats]) -> "Sequences":
        """Wrap sequences that are already in memory.

        Args:
            items: A (length, width) array for each meme.

        Returns:
            A block that reads from `items`.
        """
        return cls(lambda rows: [items[row] for row in rows], np.arange(len(items)))

    def items(self) -> list[Floats]:
        """Read every sequence into memory.

        Returns:
            A (length, width) array for each meme.
        """
        return list(self.fetch(self.rows.tolist()))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Integers) -> "Sequences":
        """Select memes, without reading their sequences.

        Args:
            rows: Their indices in this block.

        Returns:
            A block of those memes, in that order.
        """
        return Sequences(self.fetch, self.rows[rows])

    @property
    def width(self) -> int:
        """The size of the vector at each position."""
        return int(self.read(slice(1))[0].shape[2])

    def read(self, rows: Integers | slice) -> tuple[Floats, NDArray[np.bool_]]:
        """Read some memes as a padded batch.

        Args:
            rows: Their indices in this block.

        Returns:
            Zero-padded float32 values of shape (rows, longest, width), and a mask of shape (rows,
            longest) that is False at padding.
        """
        return pad(self.fetch(self.rows[rows].tolist()), np.float32(0))

    def lengths(self) -> Integers:
        """Measure the sequences, which reads all of them.

        Returns:
            Each meme's number of positions, of shape (memes,).
        """
        parts = chunks(self.rows, CHUNK_ROWS)
        return np.array([len(item) for rows in parts for item in self.fetch(rows.tolist())])

    def mean(self) -> Vectors:
        """Mean-pool each sequence. An empty one gives zeros.

        Returns:
            Vectors of shape (memes, width).
        """
        parts = map(self.read, chunks(np.arange(len(self)), CHUNK_ROWS))
        means = [values.sum(1) / mask.sum(1, keepdims=True).clip(min=1) for values, mask in parts]
        return Vectors(np.concatenate(means, dtype=np.float32))


@dataclass(frozen=True)
class Texts(_InMemory):
    """A block of raw text.

    Attributes:
        values: One string per meme.
    """

    values: Sequence[str]


@dataclass(frozen=True)
class Labels(_InMemory):
    """A block of auxiliary labels, which are a training target and never an input.

    Attributes:
        values: The class indices, of shape (memes,), with -1 where the label is unknown.
    """

    values: Integers


Block = Vectors | Sequences | Texts | Labels
Inputs = Mapping[str, Block]


class Examples(NamedTuple):
    """A dataset that builds batches on demand.

    Attributes:
        batch: Given rows, returns the network's keyword arguments, as arrays or tensors.
        lengths: Each row's sequence length, for batching rows of similar length.
    """

    batch: Callable[[Integers], Mapping[str, Any]]
    lengths: Integers


Labelled = tuple[Examples, Integers, Floats]  # With their class indices and sample weights.


def take(inputs: Inputs, rows: Integers) -> Inputs:
    """Select the same memes from every block.

    Args:
        inputs: Blocks by name.
        rows: The memes' indices.

    Returns:
        Blocks of those memes, with the same names.
    """
    return {name: block.take(rows) for name, block in inputs.items()}


def without(inputs: Inputs, *names: str) -> Inputs:
    return {name: block for name, block in inputs.items() if name not in names}


def chunks(rows: Integers, size: int) -> list[Integers]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def pad(items: Sequence[Any], padding: np.generic) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Sequences as one array (rows, longest, ...) of `padding`'s type, and where they are real."""
    lengths = np.array([len(item) for item in items])
    mask = np.arange(lengths.max()) < lengths[:, None]
    values = np.full((*mask.shape, *np.shape(items[0])[1:]), padding)
    values[mask] = np.concatenate(items)
    return values, mask


def only_text(inputs: Inputs, head: str) -> Sequence[str]:
    """The texts, for a head that reads nothing else."""
    if list(inputs) != [RAW_TEXT] or not isinstance(block := inputs[RAW_TEXT], Texts):
        raise HeadError(f"the {head} head reads {RAW_TEXT} alone, and got {', '.join(inputs)}.")
    return block.values
