"""Linear layers and dropout, batched over seeds, with a separate random generator for each."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

Streams = Sequence[torch.Generator]


def uniform(streams: Streams, *shape: int) -> Tensor:
    return torch.stack([torch.rand(shape, generator=stream) for stream in streams])


def new_weight(streams: Streams, inputs: int, outputs: int) -> Tensor:
    """Initial weights of shape (seeds, inputs, outputs)."""
    weight: Tensor = (2 * uniform(streams, inputs, outputs) - 1) / inputs**0.5
    return weight


def drop(x: Tensor, share: float, streams: Streams) -> Tensor:
    return x * (uniform(streams, *x.shape[1:]) >= share) / (1 - share)


class Linear(nn.Module):
    """From (seeds, rows, in), or (rows, in) for all seeds, to (seeds, rows, out)."""

    def __init__(self, streams: Streams, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(new_weight(streams, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(len(streams), 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias
