"""The training loop of a caption decoder. An interrupted training resumes with the same result."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from memefuse.features.captions.decoders import Decoder, stack_views
from memefuse.features.captions.views import View
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.fitting.settings import CaptionerSettings
from memefuse.pipeline.fitting.state import SAVE_SECONDS, TrainingState
from memefuse.pipeline.workers import progress_bar

log = logging.getLogger(__name__)

WARM_UP_SHARE = 0.05
WEIGHT_DECAY = 0.1
LABEL_SMOOTHING = 0.1
LARGEST_GRADIENT = 1.0


@dataclass(frozen=True)
class Examples:
    view: Callable[[int], View]
    pictures: Sequence[int]  # Each caption's picture, as the row to pass to `view`.
    tokens: Sequence[Sequence[int]]  # Each caption, from START to END.


class Trainer:
    """Trains a decoder, with a checkpoint at `path` that only the same `identity` may resume."""

    def __init__(
        self, decoder: Decoder, settings: CaptionerSettings, path: Path, identity: str
    ) -> None:
        self._decoder, self._settings = decoder, settings
        parameters = list(decoder.parameters())
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
            {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        self._state = TrainingState(path, identity, decoder, self._optimiser)
        self._progress = self._state.progress

    def fit(self, examples: Examples, score: Callable[[], dict[str, float]]) -> dict[str, Tensor]:
        """Train, and return the weights of the epoch with the best CIDEr by `score`."""
        epochs = self._settings.epochs
        for epoch in range(len(self._progress.history), epochs):
            batches = self._batches(examples, epoch)
            done = self._progress.step - epoch * len(batches)
            self._decoder.train()
            name = f"epoch {epoch + 1} of {epochs}"
            with progress_bar(name, len(batches), "batch", initial=done, leave=False) as bar:
                for batch in batches[done:]:
                    loss = self._step(
                        examples, batch, self._progress.step / (epochs * len(batches))
                    )
                    bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
                    bar.update()
                    self._state.save_every(SAVE_SECONDS)
            self._decoder.eval()
            scores = score()
            log.info("%s: dev BLEU-4 %.1f, CIDEr %.1f", name, scores["bleu4"], scores["cider"])
            if all(scores["cider"] >= earlier["cider"] for earlier in self._progress.history):
                self._progress.best = {
                    n: t.cpu().clone() for n, t in self._decoder.state_dict().items()
                }
            self._progress.history.append(scores)
            self._state.save()
        return self._progress.best

    def _batches(self, examples: Examples, epoch: int) -> list[list[int]]:
        """Batch captions of equal length together, so that no work is spent on padding."""
        random, size = (
            np.random.default_rng([self._settings.seed, epoch]),
            self._settings.captions_per_step,
        )
        by_length = defaultdict(list)
        for index in random.permutation(len(examples.tokens)).tolist():
            by_length[len(examples.tokens[index])].append(index)
        batches = [
            part.tolist()
            for alike in by_length.values()
            for part in np.array_split(alike, math.ceil(len(alike) / size))
        ]
        return [batches[index] for index in random.permutation(len(batches))]

    def _step(self, examples: Examples, batch: list[int], progress: float) -> float:
        """Take one optimiser step, and return its loss. `progress` runs from 0 to 1."""
        self._progress.step += 1
        torch.manual_seed(dropout_seed(self._settings.seed, self._progress.step))
        rate = min(1, 0.1 + progress / WARM_UP_SHARE) * (1 + math.cos(math.pi * progress)) / 2
        for group in self._optimiser.param_groups:
            group["lr"] = rate * self._settings.learning_rate
        device = self._decoder.words.device
        views = stack_views([examples.view(examples.pictures[index]) for index in batch])
        tokens = torch.tensor([examples.tokens[index] for index in batch], device=device)
        memory = self._decoder.remember(**{name: part.to(device) for name, part in views.items()})
        logits, attention = self._decoder(memory, tokens[:, :-1])
        loss = functional.cross_entropy(
            logits.flatten(0, 1), tokens[:, 1:].flatten(), label_smoothing=LABEL_SMOOTHING
        )
        if not loss.isfinite():
            raise InputError("training has diverged. Lower --learning-rate.")
        total = loss + self._decoder.penalty(attention, memory.mask)
        self._optimiser.zero_grad()
        # A rare length makes a small batch, which must not count as much as a full one.
        (total * len(batch) / self._settings.captions_per_step).backward()
        torch.nn.utils.clip_grad_norm_(self._decoder.parameters(), LARGEST_GRADIENT)
        self._optimiser.step()
        return loss.item()


def dropout_seed(seed: int, step: int) -> int:
    """A seed per step. The CPU uses only the low 32 bits, where the odd factor separates seeds."""
    return (seed * 0x9E3779B1 + step) % 2**32
