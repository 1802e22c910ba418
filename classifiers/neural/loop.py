"""The resumable training loop of every network but the MLP, and its form for classifiers."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from memefuse.classifiers.blocks import Examples, Floats, Integers, Labelled, chunks
from memefuse.classifiers.errors import HeadError

log = logging.getLogger(__name__)

WARM_UP_SHARE = 0.1
MAX_GRADIENT_NORM = 1.0
# Rows are sorted by length within runs of this many batches: little padding, and still random.
BATCHES_SORTED = 20
# A small dataset's epoch is only a few steps, which is too little to show a gain.
MIN_PATIENCE_STEPS = 100


@dataclass
class Loop(ABC):
    """Trains a network. Each step is seeded by its number, so resuming changes no result."""

    network: nn.Module
    optimiser: torch.optim.Optimizer
    epochs: int
    batch_size: int
    seed: int

    patience: float = field(default=math.inf, init=False)  # The epochs to wait for a better one.
    # Wraps an epoch's batches in a progress bar of this name.
    show: Callable[[str, Sequence[Any]], Iterable[Any]] | None = field(default=None, init=False)
    # With the weights and the optimiser's state, these three let training resume.
    step: int = field(default=0, init=False)
    best: dict[str, Tensor] = field(default_factory=dict, init=False)
    history: list[dict[str, float]] = field(default_factory=list, init=False)  # Of each epoch.

    def fit(self, checkpoint: Callable[[bool], None] = lambda _: None) -> dict[str, Tensor]:
        """Return the best epoch's weights. `checkpoint` gets False after a step, True an epoch."""
        peaks = [group["lr"] for group in self.optimiser.param_groups]
        for epoch in range(len(self.history), self.epochs):
            name, random = (
                f"epoch {epoch + 1} of {self.epochs}",
                np.random.default_rng([self.seed, epoch]),
            )
            batches = self._batches(random)
            order = random.permutation(len(batches))[self.step - epoch * len(batches) :].tolist()
            self.network.train()
            for index in self.show(name, order) if self.show else order:
                for group, peak in zip(self.optimiser.param_groups, peaks, strict=True):
                    group["lr"] = self._rate(self.epochs * len(batches)) * peak
                self.step += 1
                self.optimiser.zero_grad()
                self._loss(batches[index]).backward()
                nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
                self.optimiser.step()
                checkpoint(False)
            self.network.eval()
            if not (waited := self._validate(name)):
                self.best = trained_weights(self.network)
            checkpoint(True)
            if waited >= self.patience and waited * len(batches) >= MIN_PATIENCE_STEPS:
                break
        return self.best

    @abstractmethod
    def _batches(self, random: np.random.Generator) -> list[Integers]:
        """An epoch's batches of rows. The loop shuffles their order."""

    @abstractmethod
    def _rate(self, steps: int) -> float:
        """The factor on the peak learning rate, after `step` of `steps` steps."""

    @abstractmethod
    def _loss(self, rows: Integers) -> Tensor:
        """A batch's loss. It seeds torch's dropout by `seed` and `step` first."""

    @abstractmethod
    def _validate(self, name: str) -> int:
        """Add the scores of the epoch `name` to `history`, and return the epochs since the best."""


@dataclass
class ClassifierLoop(Loop):
    """Minimises weighted cross-entropy, and keeps the epoch with the lowest validation loss."""

    train: Labelled
    validation: Labelled
    decays: bool = False  # Linear warm-up and decay, which pretrained weights need.
    mixed_precision: bool = False  # For training only. Predictions are always in float32.

    def _batches(self, random: np.random.Generator) -> list[Integers]:
        lengths, size = self.train[0].lengths, self.batch_size
        return [
            batch
            for rows in chunks(random.permutation(len(lengths)), BATCHES_SORTED * size)
            for batch in chunks(rows[np.argsort(lengths[rows], kind="stable")], size)
        ]

    def _rate(self, steps: int) -> float:
        done = (self.step + 0.5) / steps
        return min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE)) if self.decays else 1.0

    def _loss(self, rows: Integers) -> Tensor:
        # Only a seed's lowest 32 bits count, so the two numbers are mixed.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, self.step]).generate_state(1)[0]))
        (examples, y, weight), device = self.train, next(self.network.parameters()).device
        with torch.autocast(device.type, torch.bfloat16, self.mixed_precision):
            logits = _forward(self.network, examples, rows)
        # Divide by the full batch size, so that a short last batch counts for less.
        return _total_loss(logits.float(), y[rows], weight[rows]) / min(self.batch_size, len(y))

    def _validate(self, name: str) -> int:
        examples, y, weight = self.validation
        logits = predict(self.network, examples, self.batch_size)
        loss = _total_loss(logits, y, weight).item() / len(y)
        accuracy = float(np.mean(logits.argmax(1).numpy() == y))
        if self.show:
            log.info("%s: validation loss %.3f, accuracy %.3f", name, loss, accuracy)
        self.history.append({"loss": loss, "accuracy": accuracy})
        return len(self.history) - 1 - int(np.argmin([scores["loss"] for scores in self.history]))


def has_bfloat16(device: str) -> bool:
    """Whether the device has native bfloat16. Emulated bfloat16 is slower than float32."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


def trained_weights(network: nn.Module) -> dict[str, Tensor]:
    """A CPU copy of all that training can change: the state without the frozen parameters."""
    state = network.state_dict(keep_vars=True).items()
    changing = ((n, t) for n, t in state if t.requires_grad or not isinstance(t, nn.Parameter))
    return {name: tensor.detach().cpu().clone() for name, tensor in changing}


def predict(network: nn.Module, examples: Examples, batch_size: int) -> Tensor:
    """Logits of shape (rows, classes), in the order of the rows."""
    order = np.argsort(examples.lengths, kind="stable")
    network.eval()
    with torch.no_grad():
        logits = [_forward(network, examples, rows).cpu() for rows in chunks(order, batch_size)]
    return torch.cat(logits)[torch.from_numpy(order.argsort())]


def _forward(network: nn.Module, examples: Examples, rows: Integers) -> Tensor:
    device, batch = next(network.parameters()).device, examples.batch(rows)
    logits: Tensor = network(**{name: torch.as_tensor(batch[name]).to(device) for name in batch})
    return logits


def _total_loss(logits: Tensor, y: Integers, weight: Floats) -> Tensor:
    labels = torch.tensor(y, dtype=torch.long, device=logits.device)
    each = functional.cross_entropy(logits, labels, reduction="none")
    loss = each @ torch.tensor(weight, dtype=each.dtype, device=logits.device)
    if not loss.isfinite():
        raise HeadError("training has diverged. Lower the learning rate.")
    return loss
