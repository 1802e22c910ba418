"""Learned fusion layers. Each reads the concatenated features, and outputs `width` columns."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from memefuse.classifiers.stacked.layers import Linear, Streams


class Fusion(nn.Module):
    """Base class that projects each feature's columns to `size`."""

    def __init__(self, streams: Streams, widths: Sequence[int], size: int) -> None:
        super().__init__()
        self.widths, self.width = list(widths), size
        self.maps = nn.ModuleList(Linear(streams, width, size) for width in widths)

    def project(self, x: Tensor) -> list[Tensor]:
        return [
            layer(part) for layer, part in zip(self.maps, x.split(self.widths, -1), strict=True)
        ]


class GatedSum(Fusion):
    """A sum of the projected features, weighted per column by softmax gates that see them all."""

    def __init__(self, streams: Streams, widths: Sequence[int], size: int) -> None:
        super().__init__(streams, widths, size)
        self.gates = Linear(streams, len(widths) * size, len(widths) * size)

    def forward(self, x: Tensor) -> Tensor:
        parts = torch.stack(self.project(x), 2).tanh()  # (seeds, rows, features, size)
        gates: Tensor = self.gates(parts.flatten(2)).view_as(parts).softmax(2)
        return (gates * parts).sum(2)


class Product(Fusion):
    """Hate-CLIPper's fusion: the first feature times the rest, each projected and normalised."""

    def __init__(self, streams: Streams, widths: Sequence[int], size: int) -> None:
        super().__init__(streams, [widths[0], sum(widths[1:])], size)
        # Features are centred, so without a bias the product would lose each side's own signal.
        for name, bias in self.named_parameters():
            if name.endswith("bias"):
                nn.init.ones_(bias)

    def forward(self, x: Tensor) -> Tensor:
        first, rest = (functional.normalize(part, dim=-1) for part in self.project(x))
        return first * rest * self.width  # Scales each column to about 1.


class Bilinear(Fusion):
    """m, h and bilinear(m, h), where m is the first feature and h the rest.

    The bilinear tensor has rank `size`. Its third factor is the layer that follows.
    """

    def __init__(self, streams: Streams, widths: Sequence[int], size: int) -> None:
        super().__init__(streams, [widths[0], sum(widths[1:])], size)
        self.width = sum(widths) + size

    def forward(self, x: Tensor) -> Tensor:
        m, h = self.project(x)
        return torch.cat([x.expand(len(m), -1, -1), m * h], -1)


LEARNED: dict[str, type[Fusion]] = {"gated": GatedSum, "product": Product, "bilinear": Bilinear}
