"""The MLP in torch: its layers, its learned fusions, and a loop that trains all seeds at once.

Each seed has its own weights, random stream and stopping point, so it learns what it would
have learnt alone.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from memefuse.classifiers.base import HeadError, Sample, Task
from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.neighbours import row_chunks
from memefuse.classifiers.state import Arrays

# The loss is checked twice an epoch, since heads overfit within a few. A small dataset's
# epoch is only a few steps, which is too little to show a gain.
MIN_STEPS_PER_CHECK = 20
MIN_IMPROVEMENT = 1e-3

Settings = Any  # An `MlpHead`, whose module imports this one.
Streams = Sequence[torch.Generator]  # A separate random stream for each seed.


def uniform(streams: Streams, *shape: int) -> Tensor:
    return torch.stack([torch.rand(shape, generator=stream) for stream in streams])


def new_weight(streams: Streams, inputs: int, outputs: int) -> Tensor:
    """Initial weights of shape (seeds, inputs, outputs)."""
    weight: Tensor = (2 * uniform(streams, inputs, outputs) - 1) / inputs**0.5
    return weight


class Linear(nn.Module):
    """From (seeds, rows, in), or (rows, in) for all seeds, to (seeds, rows, out)."""

    def __init__(self, streams: Streams, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(new_weight(streams, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(len(streams), 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class Fusion(nn.Module):
    """Base class that projects each feature's columns to `size`. It outputs `width` columns."""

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


class StackedMlp(nn.Module):
    """One MLP per random stream. Weights are (seeds, in, out), and biases (seeds, 1, out)."""

    def __init__(
        self, head: Settings, streams: Streams, widths: Sequence[int], classes: int
    ) -> None:
        super().__init__()
        self.dropout, self.streams = head.dropout, streams
        fusion = LEARNED.get(head.fusion)
        self.front = fusion(streams, widths, head.fusion_width) if fusion else None
        inputs = self.front.width if self.front else sum(widths)
        shapes = list(pairwise([inputs, *[head.width] * head.layers, classes]))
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
        if self.training:
            x = x * (uniform(self.streams, *x.shape[1:]) >= self.dropout) / (1 - self.dropout)
        output: Tensor = x @ self.weight[layer] + self.bias[layer]
        return output


@torch.no_grad()
def apply_fusion(head: Settings, widths: Sequence[int], arrays: Arrays, x: Floats) -> Floats:
    """Apply a trained head's learned fusion to `x`, giving (seeds, memes, width)."""
    with torch.device("meta"):  # Skip initialisation, since the weights are loaded next.
        streams = [torch.Generator("cpu")] * head.seeds
        front = LEARNED[head.fusion](streams, widths, head.fusion_width)
    weights = {name: torch.from_numpy(arrays[f"front.{name}"]) for name in front.state_dict()}
    front.load_state_dict(weights, assign=True)
    fused: Floats = front(torch.from_numpy(x)).numpy()
    return fused


def train_seeds(head: Settings, task: Task, contrasts: bool) -> Arrays:
    """Each seed's weights at its lowest validation loss. `contrasts` adds RGCL's loss."""
    assert task.validation is not None
    (x, y, weight), (held_x, *held_labels) = map(_tensors, (task.train, task.validation))
    streams = [torch.Generator().manual_seed(head.seed + index) for index in range(head.seeds)]
    model = StackedMlp(head, streams, task.widths, task.classes)
    learning: list[nn.Parameter] = [*model.parameters()]
    if task.second is not None:
        second = torch.tensor(task.second, dtype=torch.long)
        second_output = Linear(streams, head.width, int(second.max()) + 1)
        learning += second_output.parameters()

    def training_losses() -> Iterator[Tensor]:
        """Each seed's loss on its own batch, epoch after epoch, with any extra losses."""
        while True:
            if contrasts:
                with torch.no_grad():
                    neighbours = retrieve(model.eval().states(x), y, torch.tensor(task.groups))
                model.train()
            order = torch.stack([torch.randperm(len(y), generator=stream) for stream in streams])
            for rows in order.tensor_split(max(1, len(y) // head.batch_size), dim=1):
                states = model.states(x[rows])
                losses = _losses(model.output_layer(states), y[rows], weight[rows])
                if task.second is not None:
                    labels, known = second[rows].clamp(min=0), second[rows] >= 0
                    losses += head.auxiliary_weight * _losses(second_output(states), labels, known)
                if contrasts:  # The triplet loss.
                    others = [model.states(x[each.gather(1, rows)]) for each in neighbours]
                    near, far = (functional.cosine_similarity(states, s, dim=-1) for s in others)
                    losses += head.contrast_weight * (far - near + head.margin).relu().mean(1)
                yield losses

    optimiser = torch.optim.AdamW(
        learning, head.learning_rate, weight_decay=head.weight_decay, fused=True
    )
    batches, steps = training_losses(), max(MIN_STEPS_PER_CHECK, len(y) // (2 * head.batch_size))
    best = {name: values.clone() for name, values in model.state_dict().items()}
    best_loss = torch.full((head.seeds,), torch.inf)
    waited = torch.zeros(head.seeds, dtype=torch.long)
    for _ in range(head.max_checks):
        model.train()
        for losses in islice(batches, steps):
            losses.sum().backward()
            optimiser.step()
            optimiser.zero_grad()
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


def retrieve(states: Tensor, y: Tensor, groups: Tensor) -> Tensor:
    """The indices of each meme's nearest positive and nearest negative, as (2, seeds, memes).

    Positives in its own group are skipped, since a duplicate teaches nothing. `states` is (seeds,
    memes, width).
    """
    unit, found = functional.normalize(states, dim=-1), []
    for rows in map(torch.from_numpy, row_chunks(len(y), len(states) * len(y))):
        cosines = unit[:, rows] @ unit.mT
        same = y[rows, None] == y
        allowed = (same & (groups[rows, None] != groups), ~same)
        # Cosines span 2, so what is not allowed is taken only when there is nothing else.
        penalties = (3.0 * ~allowed[0] + 3.0 * ~same, 3.0 * ~allowed[1])
        found.append(torch.stack([(cosines - penalty).argmax(2) for penalty in penalties]))
    return torch.cat(found, 2)


def _tensors(sample: Sample) -> tuple[Tensor, Tensor, Tensor]:
    y = torch.tensor(sample.y, dtype=torch.long)
    return torch.from_numpy(sample.x), y, torch.from_numpy(sample.weight)


def _losses(logits: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Each seed's weighted cross-entropy, of shape (seeds,)."""
    each = functional.cross_entropy(logits.mT, y.expand(len(logits), -1), reduction="none")
    return (each * weight).mean(1)
