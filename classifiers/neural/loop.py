"""The mini-batch training loop, with early stopping on the validation loss."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.errors import HeadError

log = logging.getLogger(__name__)

WARM_UP_SHARE = 0.1
MAX_GRADIENT_NORM = 1.0
# Rows are sorted by length within runs of this many batches: little padding, and still random.
BATCHES_SORTED = 20
# A small dataset's epoch is only a few steps, which is too little to show a gain.
MIN_PATIENCE_STEPS = 100


@dataclass(frozen=True)
class Examples:
    """A dataset that builds batches on demand."""

    batch: Callable[[Integers], Mapping[str, Tensor]]  # Rows to the network's keyword arguments.
    lengths: Integers  # Sequence lengths, for batching rows of similar length.


@dataclass(frozen=True)
class Labelled:
    """Examples with their class indices and sample weights."""

    examples: Examples
    y: Integers
    weight: Floats


@dataclass
class Progress:
    """The loop's state. With the weights and the optimiser's state, it lets training resume."""

    step: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)  # Each epoch's scores.


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    seed: int
    patience: int | None = None  # Epochs without improvement before early stopping.
    decays: bool = False  # Linear warm-up and decay, which pretrained weights need.
    mixed_precision: bool = False  # For training only. Predictions are always in float32.


def has_bfloat16(device: str) -> bool:
    """Whether the device has native bfloat16. Emulated bfloat16 is slower than float32."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


def trained_weights(network: nn.Module) -> dict[str, Tensor]:
    """A CPU copy of the trainable parameters."""
    return {n: p.detach().cpu().clone() for n, p in network.named_parameters() if p.requires_grad}


def pad_ids(ids: Sequence[Sequence[int]], pad: int) -> dict[str, Tensor]:
    """Pad token ids into `ids` (rows, longest), with a `mask` that is False at padding."""
    padded = pad_sequence([torch.tensor(each) for each in ids], True, pad)
    lengths = torch.tensor([len(each) for each in ids])
    return {"ids": padded, "mask": torch.arange(padded.shape[1]) < lengths.unsqueeze(1)}


def predict(network: nn.Module, examples: Examples, batch_size: int) -> Tensor:
    """Logits of shape (rows, classes), in the order of the rows."""
    order = np.argsort(examples.lengths, kind="stable")
    network.eval()
    with torch.no_grad():
        logits = [_forward(network, examples, rows).cpu() for rows in _chunks(order, batch_size)]
    return torch.cat(logits)[torch.from_numpy(order.argsort())]


@dataclass
class Loop:
    """Trains a network. Each step is seeded by its number, so resuming changes no result."""

    network: nn.Module
    optimiser: torch.optim.Optimizer
    schedule: Schedule
    # Wraps an epoch's batches in a progress bar of this name. With one, each epoch is logged too.
    show: Callable[[str, Sequence[Any]], Iterable[Any]] | None = None
    after_step: Callable[[], None] = lambda: None
    progress: Progress = field(default_factory=Progress)

    def fit(self, train: Labelled, validation: Labelled) -> dict[str, Tensor]:
        """Train, and return the trainable parameters from the best epoch."""
        schedule, progress = self.schedule, self.progress
        peaks = [group["lr"] for group in self.optimiser.param_groups]
        for epoch in range(len(progress.history), schedule.epochs):
            name = f"epoch {epoch + 1} of {schedule.epochs}"
            batches = self._batches(train.examples.lengths, epoch)
            left = batches[progress.step - epoch * len(batches) :]
            self.network.train()
            for rows in self.show(name, left) if self.show else left:
                share = self._rate((progress.step + 0.5) / (schedule.epochs * len(batches)))
                for group, peak in zip(self.optimiser.param_groups, peaks, strict=True):
                    group["lr"] = share * peak
                self._learn(train, rows)
                self.after_step()
            waited = self._check(validation, name)
            if waited >= (schedule.patience or math.inf) and (
                waited * len(batches) >= MIN_PATIENCE_STEPS
            ):
                break
        return progress.best

    def _batches(self, lengths: Integers, epoch: int) -> list[Integers]:
        random, size = np.random.default_rng([self.schedule.seed, epoch]), self.schedule.batch_size
        batches = [
            batch
            for rows in _chunks(random.permutation(len(lengths)), BATCHES_SORTED * size)
            for batch in _chunks(rows[np.argsort(lengths[rows], kind="stable")], size)
        ]
        return [batches[index] for index in random.permutation(len(batches))]

    def _rate(self, done: float) -> float:
        """The factor on the peak learning rate, once the share `done` of training has passed."""
        rising, falling = done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE)
        return min(rising, falling) if self.schedule.decays else 1.0

    def _learn(self, train: Labelled, rows: Integers) -> None:
        self.progress.step += 1
        # For dropout. Only a seed's lowest 32 bits count, so the two numbers are mixed.
        mixed = np.random.SeedSequence([self.schedule.seed, self.progress.step]).generate_state(1)
        torch.manual_seed(int(mixed[0]))
        device = next(self.network.parameters()).device.type
        with torch.autocast(device, torch.bfloat16, self.schedule.mixed_precision):
            logits = _forward(self.network, train.examples, rows)
        loss = _total_loss(logits.float(), train, rows)
        self.optimiser.zero_grad()
        # Divide by the full batch size, so that a short last batch counts for less.
        (loss / min(self.schedule.batch_size, len(train.y))).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        self.optimiser.step()

    def _check(self, validation: Labelled, name: str) -> int:
        """Validate, keep the weights if they are the best, and return the epochs since the best."""
        logits = predict(self.network, validation.examples, self.schedule.batch_size)
        loss = _total_loss(logits, validation, slice(None)).item() / len(logits)
        accuracy = float(np.mean(logits.argmax(1).numpy() == validation.y))
        if self.show:
            log.info("%s: validation loss %.3f, accuracy %.3f", name, loss, accuracy)
        history = self.progress.history
        history.append({"loss": loss, "accuracy": accuracy})
        waited = len(history) - 1 - int(np.argmin([scores["loss"] for scores in history]))
        if not waited:
            self.progress.best = trained_weights(self.network)
        return waited


def _chunks(rows: Integers, size: int) -> list[Integers]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _forward(network: nn.Module, examples: Examples, rows: Integers) -> Tensor:
    device = next(network.parameters()).device
    logits: Tensor = network(**{name: t.to(device) for name, t in examples.batch(rows).items()})
    return logits


def _total_loss(logits: Tensor, labelled: Labelled, rows: Integers | slice) -> Tensor:
    y = torch.tensor(labelled.y[rows], dtype=torch.long, device=logits.device)
    each = functional.cross_entropy(logits, y, reduction="none")
    loss = each @ torch.tensor(labelled.weight[rows], dtype=each.dtype, device=logits.device)
    if not loss.isfinite():
        raise HeadError("training has diverged. Lower the learning rate.")
    return loss
