"""The MLP's training loop: all seeds in one batched product, on tensors held in memory.

Each seed has its own weights, random stream and stopping point, so it learns what it would
have learnt alone.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from memefuse.classifiers.base import Arrays, Sample, Task
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.errors import HeadError
from memefuse.classifiers.stacked.fusions import LEARNED, Fusion
from memefuse.classifiers.stacked.layers import Linear, Streams, drop, new_weight
from memefuse.classifiers.stacked.retrieval import retrieve, triplet_losses
from memefuse.classifiers.stacked.settings import MlpSettings

# The loss is checked twice an epoch, since heads overfit within a few. A small dataset's
# epoch is only a few steps, which is too little to show a gain.
MIN_STEPS_PER_CHECK = 20
MIN_IMPROVEMENT = 1e-3


class Contrast(NamedTuple):
    """The margin and the weight of RGCL's triplet loss."""

    margin: float
    weight: float


class StackedMlp(nn.Module):
    """One MLP per random stream. Weights are (seeds, in, out), and biases (seeds, 1, out)."""

    def __init__(
        self, sizes: Sequence[int], dropout: float, streams: Streams, front: Fusion | None = None
    ) -> None:
        super().__init__()
        self.dropout, self.streams, self.front = dropout, streams, front
        shapes = list(itertools.pairwise(sizes))
        self.weight = nn.ParameterList(new_weight(streams, *shape) for shape in shapes)
        self.bias = nn.ParameterList(torch.zeros(len(streams), 1, outputs) for _, outputs in shapes)

    def forward(self, x: Tensor) -> Tensor:
        """From (seeds, rows, in), or (rows, in) for all seeds, to (seeds, rows, classes)."""
        return self.output_layer(self.states(x))

    def states(self, x: Tensor) -> Tensor:
        """The last hidden layer, before dropout."""
        x = self.front(x) if self.front else x
        x = (x @ self.weight[0] + self.bias[0]).relu()
        for layer in range(1, len(self.weight) - 1):
            x = self._layer(x, layer).relu()
        return x

    def output_layer(self, states: Tensor) -> Tensor:
        """Logits, from the last hidden layer."""
        return self._layer(states, len(self.weight) - 1)

    def _layer(self, x: Tensor, layer: int) -> Tensor:
        x = drop(x, self.dropout, self.streams) if self.training else x
        output: Tensor = x @ self.weight[layer] + self.bias[layer]
        return output


class _Objective(nn.Module):
    """The training loss: cross-entropy, plus the auxiliary and contrastive losses if enabled."""

    def __init__(
        self, model: StackedMlp, head: MlpSettings, task: Task, contrast: Contrast | None
    ) -> None:
        super().__init__()
        self.model, self.contrast, self.second_weight = model, contrast, head.auxiliary_weight
        self.x, self.y, self.weight = _tensors(task.train)
        self.groups = torch.tensor(task.groups)
        self.second = None if task.second is None else torch.tensor(task.second, dtype=torch.long)
        if self.second is not None:
            self.second_output = Linear(model.streams, head.width, int(self.second.max()) + 1)

    @torch.no_grad()
    def start_epoch(self) -> None:
        if self.contrast:
            self.neighbours = retrieve(self.model.eval().states(self.x), self.y, self.groups)
            self.model.train()

    def forward(self, rows: Tensor) -> Tensor:
        """Each seed's loss on its own rows."""
        states = self.model.states(self.x[rows])
        losses = _losses(self.model.output_layer(states), self.y[rows], self.weight[rows])
        if self.second is not None:
            known = self.second[rows] >= 0
            logits = self.second_output(states)
            losses += self.second_weight * _losses(logits, self.second[rows].clamp(min=0), known)
        if self.contrast:
            same, other = (self.model.states(self.x[n.gather(1, rows)]) for n in self.neighbours)
            losses += self.contrast.weight * triplet_losses(
                states, same, other, self.contrast.margin
            )
        return losses


def train_seeds(head: MlpSettings, task: Task, contrast: Contrast | None = None) -> Arrays:
    """Each seed's weights at its lowest validation loss."""
    assert task.validation is not None
    held_x, *held_labels = _tensors(task.validation)
    streams = [torch.Generator().manual_seed(head.seed + index) for index in range(head.seeds)]
    fusion = LEARNED.get(head.fusion)
    front = fusion(streams, task.widths, head.fusion_width) if fusion else None
    sizes = [front.width if front else held_x.shape[1], *[head.width] * head.layers, task.classes]
    model = StackedMlp(sizes, head.dropout, streams, front)
    objective = _Objective(model, head, task, contrast)
    optimiser = torch.optim.AdamW(
        objective.parameters(), head.learning_rate, weight_decay=head.weight_decay, fused=True
    )
    count = len(task.train.y)
    batches = _batches(count, head.batch_size, streams, objective.start_epoch)
    steps = max(MIN_STEPS_PER_CHECK, count // (2 * head.batch_size))

    best = {name: values.clone() for name, values in model.state_dict().items()}
    best_loss = torch.full((head.seeds,), torch.inf)
    waited = torch.zeros(head.seeds, dtype=torch.long)
    for _ in range(head.max_checks):
        model.train()
        for rows in itertools.islice(batches, steps):
            optimiser.zero_grad()
            objective(rows).sum().backward()
            optimiser.step()
        with torch.no_grad():
            loss = _losses(model.eval()(held_x), *held_labels)
        gained = (loss < best_loss - MIN_IMPROVEMENT) & (waited < head.patience)
        best_loss[gained] = loss[gained]
        for name, values in model.state_dict().items():
            best[name][gained] = values[gained]
        waited = torch.where(gained, 0, waited + 1)
        if (waited >= head.patience).all():
            break
    if not best_loss.isfinite().all():
        raise HeadError("the MLP's loss is not finite. Lower its `learning_rate` in the recipe.")
    return {name: values.numpy() for name, values in best.items()}


@torch.no_grad()
def apply_fusion(head: MlpSettings, widths: Sequence[int], arrays: Arrays, x: Floats) -> Floats:
    """Apply a trained head's learned fusion to `x`, giving (seeds, memes, width)."""
    with torch.device("meta"):  # Skip initialisation, since the weights are loaded next.
        front = LEARNED[head.fusion](
            [torch.Generator("cpu")] * head.seeds, widths, head.fusion_width
        )
    weights = {name: torch.from_numpy(arrays[f"front.{name}"]) for name in front.state_dict()}
    front.load_state_dict(weights, assign=True)
    fused: Floats = front(torch.from_numpy(x)).numpy()
    return fused


def _tensors(sample: Sample) -> tuple[Tensor, Tensor, Tensor]:
    y = torch.tensor(sample.y, dtype=torch.long)
    return torch.from_numpy(sample.x), y, torch.from_numpy(sample.weight)


def _batches(
    count: int, size: int, streams: Streams, start_epoch: Callable[[], None]
) -> Iterator[Tensor]:
    """Row numbers of shape (seeds, about `size`), epoch after epoch."""
    while True:
        start_epoch()
        order = torch.stack([torch.randperm(count, generator=stream) for stream in streams])
        yield from order.tensor_split(max(1, count // size), dim=1)


def _losses(logits: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Each seed's weighted cross-entropy, of shape (seeds,)."""
    each = functional.cross_entropy(logits.mT, y.expand(len(logits), -1), reduction="none")
    return (each * weight).mean(1)
