"""The training of a caption decoder."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from memefuse.classifiers.blocks import Integers
from memefuse.classifiers.neural.loop import Loop
from memefuse.features.captions.decoders import Decoder, stack_views
from memefuse.features.captions.views import View
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.fitting.job import CaptionerSettings

log = logging.getLogger(__name__)

WARM_UP_SHARE = 0.05
WEIGHT_DECAY = 0.1
LABEL_SMOOTHING = 0.1


class CaptionLoop(Loop):
    """Keeps the epoch with the best CIDEr by `score`.

    Each of `captions` is its picture, as the row to pass to `view`, and its tokens.
    """

    network: Decoder

    def __init__(
        self,
        decoder: Decoder,
        settings: CaptionerSettings,
        captions: Sequence[tuple[int, Sequence[int]]],
        view: Callable[[int], View],
        score: Callable[[Decoder], dict[str, float]],
    ) -> None:
        parameters = list(decoder.parameters())
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
            {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, settings.learning_rate, (0.9, 0.98), fused=True)
        super().__init__(
            decoder, optimiser, settings.epochs, settings.captions_per_step, settings.seed
        )
        self._captions, self._view, self._score = captions, view, score

    def _batches(self, random: np.random.Generator) -> list[Integers]:
        """Batch captions of equal length together, so that no work is spent on padding."""
        by_length = defaultdict(list)
        for index in random.permutation(len(self._captions)).tolist():
            by_length[len(self._captions[index][1])].append(index)
        return [
            part
            for alike in by_length.values()
            for part in np.array_split(alike, math.ceil(len(alike) / self.batch_size))
        ]

    def _rate(self, steps: int) -> float:
        done = self.step / steps
        return min(1, 0.1 + done / WARM_UP_SHARE) * (1 + math.cos(math.pi * done)) / 2

    def _loss(self, rows: Integers) -> Tensor:
        torch.manual_seed(dropout_seed(self.seed, self.step))
        decoder, device = self.network, self.network.words.device
        pictures, captions = zip(*(self._captions[row] for row in rows), strict=True)
        views, tokens = (
            stack_views([*map(self._view, pictures)]),
            torch.tensor(captions, device=device),
        )
        memory = decoder.remember(**{name: part.to(device) for name, part in views.items()})
        logits, attention = decoder(memory, tokens[:, :-1])
        loss = functional.cross_entropy(
            logits.flatten(0, 1), tokens[:, 1:].flatten(), label_smoothing=LABEL_SMOOTHING
        )
        if not loss.isfinite():
            raise InputError("training has diverged. Lower --learning-rate.")
        # A rare length makes a small batch, which must not count as much as a full one.
        return (loss + decoder.penalty(attention, memory.mask)) * len(rows) / self.batch_size

    def _validate(self, name: str) -> int:
        self.history.append(scores := self._score(self.network))
        log.info("%s: dev BLEU-4 %.1f, CIDEr %.1f", name, scores["bleu4"], scores["cider"])
        return int(np.argmax([each["cider"] for each in reversed(self.history)]))


def dropout_seed(seed: int, step: int) -> int:
    """A seed per step. The CPU uses only the low 32 bits, where the odd factor separates seeds."""
    return (seed * 0x9E3779B1 + step) % 2**32
