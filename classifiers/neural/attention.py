"""The co-attention network. Padding is masked, so it never affects a result."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from memefuse.classifiers.neural.networks import perceptron


class _Side(nn.Module):
    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, width))
        # A learned null token, since a picture may have no regions at all.
        self.empty = nn.Parameter(torch.zeros(1, 1, width))
        self.attend = nn.MultiheadAttention(width, heads, batch_first=True)
        self.norm = nn.LayerNorm(width)

    def embed(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        states = torch.cat([self.empty.expand(len(values), -1, -1), self.project(values)], 1)
        return states, functional.pad(mask, (1, 0), value=True)

    def forward(self, own: Tensor, mask: Tensor, other: Tensor, other_mask: Tensor) -> Tensor:
        """Attend to the other sequence, then mean-pool this one."""
        seen, _ = self.attend(own, other, other, ~other_mask, need_weights=False)
        states: Tensor = self.norm(own + seen) * mask.unsqueeze(2)
        return states.sum(1) / mask.sum(1, keepdim=True)


class CoAttention(nn.Module):
    """Cross-attention both ways between two sequences, followed by an MLP.

    `a` and `b` are (rows, length, width), with masks; `vectors` is (rows, `extra`).
    """

    def __init__(
        self,
        inputs: Sequence[int],
        extra: int,
        width: int,
        heads: int,
        dropout: float,
        classes: int,
    ) -> None:
        super().__init__()
        self.a, self.b = (_Side(each, width, heads) for each in inputs)
        self.joint = perceptron(2 * width + extra, width, dropout, classes)

    def forward(
        self, a: Tensor, a_mask: Tensor, b: Tensor, b_mask: Tensor, vectors: Tensor
    ) -> Tensor:
        first, second = self.a.embed(a, a_mask), self.b.embed(b, b_mask)
        sides = [self.a(*first, *second), self.b(*second, *first), vectors]
        logits: Tensor = self.joint(torch.cat(sides, 1))
        return logits
