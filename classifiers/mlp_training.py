"""The MLP's training loop: all seeds in one batched product, on tensors held in memory.

Each seed has its own weights, random stream and stopping point, so it learns what it would
have learnt alone.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from memefuse.classifiers.base import Arrays, Sample, Task
from memefuse.classifiers.errors import HeadError

if TYPE_CHECKING:
    from memefuse.classifiers.mlp import MlpHead

# The loss is checked twice an epoch, since heads overfit within a few. A small dataset's
# epoch is only a few steps, which is too little to show a gain.
FEWEST_STEPS_PER_CHECK = 20
SMALLEST_GAIN = 1e-3


class StackedMlp(nn.Module):
    """One MLP per random stream. Weights are (seeds, in, out), and biases (seeds, 1, out)."""

    def __init__(
        self, sizes: Sequence[int], dropout: float, streams: Sequence[torch.Generator]
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.streams = streams
        shapes = list(itertools.pairwise(sizes))
        self.weight = nn.ParameterList(
            (2 * self._uniform(inputs, outputs) - 1) / inputs**0.5 for inputs, outputs in shapes
        )
        self.bias = nn.ParameterList(torch.zeros(len(streams), 1, outputs) for _, outputs in shapes)

    def forward(self, x: Tensor) -> Tensor:
        """From (seeds, rows, in), or (rows, in) for all seeds, to (seeds, rows, classes)."""
        for layer, (weight, bias) in enumerate(zip(self.weight, self.bias, strict=True)):
            if layer:
                x = x.relu()
                if self.training:
                    x = x * (self._uniform(*x.shape[1:]) >= self.dropout) / (1 - self.dropout)
            x = x @ weight + bias
        return x

    def _uniform(self, *shape: int) -> Tensor:
        return torch.stack([torch.rand(shape, generator=stream) for stream in self.streams])


def train_seeds(head: "MlpHead", task: Task) -> Arrays:
    """Each seed's weights at its lowest validation loss."""
    assert task.validation is not None
    x, y, weight = _tensors(task.train)
    validation = _tensors(task.validation)
    streams = [torch.Generator().manual_seed(head.seed + index) for index in range(head.seeds)]
    model = StackedMlp(
        [x.shape[1], *[head.width] * head.layers, task.classes], head.dropout, streams
    )
    optimiser = torch.optim.AdamW(
        model.parameters(), head.learning_rate, weight_decay=head.weight_decay, fused=True
    )
    batches = _batches(len(x), head.batch_size, streams)
    steps = max(FEWEST_STEPS_PER_CHECK, len(x) // (2 * head.batch_size))

    best = {name: values.clone() for name, values in model.state_dict().items()}
    best_loss = torch.full((head.seeds,), torch.inf)
    waited = torch.zeros(head.seeds, dtype=torch.long)
    for _ in range(head.max_checks):
        model.train()
        for rows in itertools.islice(batches, steps):
            optimiser.zero_grad()
            _losses(model, x[rows], y[rows], weight[rows]).sum().backward()
            optimiser.step()
        with torch.no_grad():
            loss = _losses(model.eval(), *validation)
        gained = (loss < best_loss - SMALLEST_GAIN) & (waited < head.patience)
        best_loss[gained] = loss[gained]
        for name, values in model.state_dict().items():
            best[name][gained] = values[gained]
        waited = torch.where(gained, 0, waited + 1)
        if (waited >= head.patience).all():
            break
    if not best_loss.isfinite().all():
        raise HeadError("the MLP's loss is not finite. Lower its `learning_rate` in the recipe.")
    return {name: values.numpy() for name, values in best.items()}


def _tensors(sample: Sample) -> tuple[Tensor, Tensor, Tensor]:
    y = torch.tensor(sample.y, dtype=torch.long)
    return torch.from_numpy(sample.x), y, torch.from_numpy(sample.weight)


def _batches(count: int, size: int, streams: Sequence[torch.Generator]) -> Iterator[Tensor]:
    """Row numbers of shape (seeds, about `size`), epoch after epoch."""
    while True:
        order = torch.stack([torch.randperm(count, generator=stream) for stream in streams])
        yield from order.tensor_split(max(1, count // size), dim=1)


def _losses(model: StackedMlp, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Each seed's weighted cross-entropy, of shape (seeds,)."""
    logits = model(x).transpose(1, 2)
    each = functional.cross_entropy(logits, y.expand(len(logits), -1), reduction="none")
    return (each * weight).mean(1)
